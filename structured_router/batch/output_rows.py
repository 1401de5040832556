"""Builds output rows from results, and matches the rows of an earlier run to the input."""

import json
from collections.abc import Iterator
from itertools import takewhile

from structured_router.batch.output import OutputFile
from structured_router.batch.results import RowResult, prefix_clashing_columns
from structured_router.batch.rows import Row
from structured_router.batch.settings_digests import SettingsDigests, check_settings_digests
from structured_router.errors import UsageError
from structured_router.records.base import JsonObject
from structured_router.records.secrets import redact_json

_OMITTED_INPUT_COLUMNS = ("id", "messages", "tools")
_OPTIONAL_FIELDS = ("retry", "attempts", "settings_digests")


def extract_report(output_row: JsonObject) -> JsonObject:
    """Return the fields before `input_digest`. The input's columns follow it, under any name."""
    return dict(takewhile(lambda item: item[0] != "input_digest", output_row.items()))


class OutputRows:
    def __init__(
        self, file: OutputFile, digests: SettingsDigests, secrets: set[str], *, execute: bool
    ) -> None:
        self._file = file
        self._digests = digests
        self._secrets = secrets
        self._has_recorded_digests = False
        # Part of `input_digest`, so that one mode never resumes the output of the other.
        self._mode_prefix = "x" if execute else "d"

    def match_written_rows(self, rows: Iterator[Row]) -> Iterator[tuple[Row, JsonObject]]:
        """Advance `rows` past the rows already written, and yield each with its output row.

        Raises `UsageError` if a line does not match its input row or the current settings.
        """
        for line_number, output_row in enumerate(self._file.read_rows(), start=1):
            row = next(rows, None)
            if row is None or not self._matches_input_row(output_row, row):
                raise UsageError(
                    f"{self._file.path} belongs to another input or mode: its line {line_number} "
                    "has no matching `input_digest`. The file is unchanged. Choose another --out, "
                    "or delete the file."
                )
            if recorded_digests := extract_report(output_row).get("settings_digests"):
                check_settings_digests(recorded_digests, self._digests, self._file.path)
                self._has_recorded_digests = True
            yield row, output_row

    def write_result(self, result: RowResult) -> JsonObject:
        """Append the output row of `result`, or replace the row that it retries. Return it."""
        row, report = result.row, self._redact_fields(result.to_report())
        if not self._has_recorded_digests or "settings_digests" in row.previous_report:
            report["settings_digests"] = self._digests
        report["input_digest"] = self._mode_prefix + row.digest
        input_columns = self._redact_fields(
            {
                name: value
                for name, value in row.fields.items()
                # `review` needs the request of a flagged row.
                if name not in _OMITTED_INPUT_COLUMNS or (name == "messages" and report["review"])
            }
        )
        output_row = report | prefix_clashing_columns(input_columns, {*report, *_OPTIONAL_FIELDS})
        if row.previous_report:
            self._file.replace_row(row.position, output_row)
        else:
            self._file.append_row(output_row)
            self._has_recorded_digests = True
        self._file.sync_periodically()
        return output_row

    def update_written_row(
        self, row: Row, output_row: JsonObject, review_reason: str | None
    ) -> JsonObject:
        """Redact a row of an earlier run, and mark it if there is a `review_reason`. Return it."""
        report = extract_report(output_row)
        digests = {
            "input_digest": output_row["input_digest"],
            **{name: value for name, value in report.items() if name == "settings_digests"},
        }
        updated_row: JsonObject = redact_json(output_row, self._secrets) | digests
        if review_reason:
            columns = {name: value for name, value in updated_row.items() if name not in report}
            report = extract_report(updated_row) | {"review": True, "review_reason": review_reason}
            updated_row = report | prefix_clashing_columns(columns, report)
        if updated_row != output_row:
            self._file.replace_row(row.position, updated_row)
        return updated_row

    def _redact_fields(self, fields: JsonObject) -> JsonObject:
        # The round trip converts a Python row's objects to the strings that are written.
        json_fields = json.loads(json.dumps(fields, default=str))
        redacted_fields: JsonObject = redact_json(json_fields, self._secrets)
        return redacted_fields

    def _matches_input_row(self, output_row: JsonObject, row: Row) -> bool:
        digests = [row.digest]
        if row.error and isinstance(written_error := output_row.get("error"), str):
            # The message that format 1 hashed follows "Line N: ".
            digests.append(row.compute_format_1_digest(written_error.partition(": ")[2]))
        return output_row.get("input_digest") in [self._mode_prefix + digest for digest in digests]
