"""Appends reviewed rows to a file of cases, in that file's own form."""

import csv
import io
import json
from pathlib import Path
from typing import Any

from structured_router.batch.labels import (
    OUTPUT_NAME,
    TOOL_COLUMNS,
    convert_to_expected,
    normalize_name,
)
from structured_router.batch.rows import ColumnNames, find_csv_header, open_rows
from structured_router.batch.spreadsheets import escape_cell, unescape_cell
from structured_router.errors import UsageError
from structured_router.records.base import JsonObject
from structured_router.storage.private_files import open_private_file


class CasesFile:
    def __init__(self, path: Path, columns: ColumnNames) -> None:
        self._path, self._columns = path, columns
        self._is_csv = path.suffix.lower() in (".csv", ".tsv")
        rows = (
            open_rows(path, "csv" if self._is_csv else "jsonl", columns) if self._has_rows else ()
        )
        self._requests = {_format_request(row.request) for row in rows if not row.error}

    @property
    def _has_rows(self) -> bool:
        return self._path.exists() and self._path.stat().st_size > 0

    def has_request(self, request: Any) -> bool:
        return _format_request(request) in self._requests

    def append_case(self, id: Any, request: Any, calls: list[JsonObject]) -> None:
        """Raises `UsageError` if a CSV file has no column for one of the values."""
        expected = [
            {"name": x["name"], "arguments": convert_to_expected(x["arguments"])} for x in calls
        ]
        is_output = [call["name"] for call in calls] == [OUTPUT_NAME]
        case = {
            "id": id,
            "prompt" if isinstance(request, str) else "messages": request,
            "expect": expected[0]["arguments"] if is_output else expected,
        }
        text = self._format_csv_row(case, calls) if self._is_csv else f"{json.dumps(case)}\n"
        if self._has_rows and not self._path.read_bytes().endswith(b"\n"):
            text = f"\n{text}"
        with open(self._path, "a", encoding="utf-8", newline="", opener=open_private_file) as file:
            file.write(text)
        self._requests.add(_format_request(request))

    def _format_csv_row(self, case: JsonObject, calls: list[JsonObject]) -> str:
        buffer, header, delimiter = io.StringIO(), ["id", "prompt", "messages", "expect"], ","
        if self._has_rows:
            with self._path.open(encoding="utf-8-sig", errors="replace") as lines:
                _, line, delimiter = find_csv_header(lines, self._path, self._columns)
            header = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        else:
            csv.writer(buffer).writerow(header)
        names = [normalize_name(self._columns.rename_column(name)) for name in header]
        if (
            "expect" not in names
            and not calls[1:]
            and all(isinstance(x["arguments"], dict) for x in calls)
        ):
            case.pop("expect")
            for call in calls:
                if call["name"] != OUTPUT_NAME:
                    case[next((x for x in TOOL_COLUMNS if x in names), "tool")] = call["name"]
                case |= {
                    normalize_name(k): x for k, x in call["arguments"].items() if x is not None
                }
        if missing := [name for name in case if name not in (*names, "id")]:
            raise UsageError(
                f"{self._path} has no column {', '.join(missing)}. Add it, or use a JSONL file."
            )
        csv.writer(buffer, delimiter=delimiter).writerow(escape_cell(case.get(x)) for x in names)
        return buffer.getvalue()


def _format_request(request: Any) -> str:
    return json.dumps(unescape_cell(request.strip()) if isinstance(request, str) else request)
