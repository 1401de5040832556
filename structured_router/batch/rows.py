"""Streams rows from JSONL, CSV or plain lines. An invalid row sets `Row.error`."""

import csv
import hashlib
import io
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from structured_router.batch.lines import (
    OVERSIZED_ROW_MESSAGE,
    PREFIX_CHARACTERS,
    CsvLines,
    OversizedLine,
    OversizedRecordError,
    read_lines,
)
from structured_router.defaults import RowFormat
from structured_router.errors import UsageError
from structured_router.limits import MAX_ROW_CHARACTERS, is_nested_too_deeply
from structured_router.records.base import JsonObject

type RowSource = str | os.PathLike[str] | Iterable[str | Mapping[str, Any] | Row]
"""A file path, `-` for standard input, or an iterable of prompts and rows."""

_KNOWN_COLUMNS = ("id", "prompt", "messages", "tools", "expect", "category")
_JSON_COLUMNS = ("messages", "tools", "expect")
_FORMAT_BY_SUFFIX: dict[str, RowFormat] = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".csv": "csv",
    ".tsv": "csv",
}
_HEADER_SEARCH_LINES = 30
_MIN_ITEM_CHARACTERS = len("0, ")
_SURROGATE_PATTERN = re.compile("[\ud800-\udfff]")
_JSON_DOCUMENT_START_PATTERN = re.compile(r"\s*(\[\s*(\{.*)?|\{)\s*", re.DOTALL)


class ColumnNames(NamedTuple):
    """The user's own names for the columns `prompt` and `id`."""

    prompt: str | None = None
    id: str | None = None

    def rename_column(self, name: str) -> str:
        """A column whose standard name another one takes gets `input_` in front."""
        key = name.strip().casefold()
        given = {new: old.strip().casefold() for new, old in self._asdict().items() if old}
        new_name = next((new for new, old in given.items() if old == key), None)
        return new_name or (f"input_{name}" if key in given else name)


_DEFAULT_COLUMNS = ColumnNames()


@dataclass(frozen=True)
class Row:
    line_number: int
    fields: JsonObject = field(default_factory=dict)
    """The columns. The names in `_KNOWN_COLUMNS` are normalized to lower case."""
    error: str | None = None
    """Why the row is invalid, or None for a valid row."""
    position: int = 0
    """The 1-based index among the rows. Blank lines and title lines are not counted."""
    previous_report: JsonObject = field(default_factory=dict)
    """What an earlier run wrote for the row, if this run retries it."""

    @property
    def id(self) -> Any:
        explicit_id = self.fields.get("id")
        return str(self.position) if explicit_id in (None, "") else explicit_id

    @property
    def request(self) -> Any:
        return self.fields.get("messages") or self.fields["prompt"]

    @cached_property
    def digest(self) -> str:
        """Identifies the row in output files and journals, whatever the wording of `error`."""
        return _compute_digest([self.id, self.fields, True if self.error else None])

    def compute_format_1_digest(self, error_message: str) -> str:
        """Return the digest of an invalid row in format 1, which hashed its `error_message`."""
        return _compute_digest([self.id, self.fields, error_message])


def _compute_digest(values: list[Any]) -> str:
    return hashlib.sha256(json.dumps(values, default=str).encode()).hexdigest()[:12]


def open_rows(
    source: RowSource, format: RowFormat | None = None, columns: ColumnNames = _DEFAULT_COLUMNS
) -> Iterator[Row]:
    """Return the rows of `source`. Raises `UsageError` immediately if `source` is unreadable."""
    rows = (
        replace(row, position=position)
        for position, row in enumerate(_read_rows(source, format, columns), start=1)
    )
    return chain(list(islice(rows, 1)), rows)


def _read_rows(source: RowSource, format: RowFormat | None, columns: ColumnNames) -> Iterator[Row]:
    if not isinstance(source, str | os.PathLike):
        for line_number, item in enumerate(source, start=1):
            yield (
                item
                if isinstance(item, Row)
                else _build_python_row(line_number, _rename_keys(item, columns))
            )
        return
    with _open_text_stream(source) as stream:
        remaining_lines = read_lines(stream, source)
        leading_lines = _read_through_first_nonblank_line(remaining_lines)
        first_line = leading_lines[-1] if leading_lines else ""
        lines = chain(leading_lines, remaining_lines)
        suffix = Path(source).suffix.lower()
        format = (
            format or _FORMAT_BY_SUFFIX.get(suffix) or _detect_format(first_line.strip(), columns)
        )
        if format == "csv":
            yield from _read_csv_rows(lines, source, columns)
            return
        if format == "jsonl" and _JSON_DOCUMENT_START_PATTERN.fullmatch(first_line):
            raise UsageError(
                f"{source} is a single JSON document. Write one object on each line (JSONL)."
            )
        for line_number, line in enumerate(lines, start=1):
            if isinstance(line, OversizedLine):
                yield Row(line_number, error=OVERSIZED_ROW_MESSAGE)
            elif text := line.lstrip("\ufeff").strip():
                yield (
                    _parse_json_row(line_number, text, columns)
                    if format == "jsonl"
                    else _build_row(line_number, {"prompt": text})
                )


@contextmanager
def _open_text_stream(source: str | os.PathLike[str]) -> Iterator[TextIO]:
    try:
        # Unbuffered, because an interrupted read would hold a buffer's lock and block the exit.
        binary_stream = (
            io.FileIO(sys.stdin.fileno(), closefd=False)
            if source == "-"
            else Path(source).open("rb")  # noqa: SIM115
        )
    except OSError as exc:
        raise UsageError(f"Cannot read {source}: {exc.strerror}. Check the path.") from exc
    # Undecodable bytes become surrogates, so that they invalidate only their own row.
    with io.TextIOWrapper(binary_stream, encoding="utf-8-sig", errors="surrogateescape") as stream:
        yield stream


def _read_through_first_nonblank_line(lines: Iterator[str]) -> list[str]:
    leading_lines = []
    for line in lines:
        leading_lines.append(line)
        if line.strip():
            break
    return leading_lines


def _detect_format(first_line: str, columns: ColumnNames) -> RowFormat:
    if re.match(r'\{\s*("|$)|\[\s*(\{|$)', first_line):
        return "jsonl"
    is_csv = (
        any(columns)
        or _detect_header_delimiter(first_line, columns)
        or first_line.lower().startswith("sep=")
    )
    return "csv" if is_csv else "lines"


def _detect_header_delimiter(line: str, columns: ColumnNames) -> str | None:
    """Return the delimiter with which `line` parses as a CSV header, or None."""
    prefix = line[:PREFIX_CHARACTERS]
    for delimiter in ",;\t|":
        cells = next(csv.reader([prefix], delimiter=delimiter, skipinitialspace=True), [])
        if {"prompt", "messages"} & {columns.rename_column(x).strip().lower() for x in cells}:
            return delimiter
    return None


def find_csv_header(
    lines: Iterator[str], source: object, columns: ColumnNames
) -> tuple[int, str, str]:
    """Consume `lines` through the header, and return its index, its text and its delimiter."""
    for index, line in enumerate(islice(lines, _HEADER_SEARCH_LINES)):
        if not isinstance(line, OversizedLine) and (
            delimiter := _detect_header_delimiter(line, columns)
        ):
            return index, line, delimiter
    raise UsageError(
        f"{source} has no header with a `{columns.prompt or 'prompt'}` or `messages` column in its "
        f"first {_HEADER_SEARCH_LINES} lines. Add one, or name it with --prompt-column."
    )


def _read_csv_rows(lines: Iterator[str], source: object, columns: ColumnNames) -> Iterator[Row]:
    header_index, header, delimiter = find_csv_header(lines, source, columns)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    csv_lines = CsvLines(chain([header], lines), line_number=header_index)
    reader = csv.reader(csv_lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        column_names = [columns.rename_column(cell.strip()) for cell in next(reader)]
    except (csv.Error, OversizedRecordError) as exc:
        raise UsageError(
            f"The header of {source}, in line {header_index + 1}, has an unclosed or misplaced "
            "quotation mark. Quote the entire column name."
        ) from exc
    lowercase_names = [name.lower() for name in column_names if name]
    if columns.id and "id" not in lowercase_names:
        raise UsageError(f"{source} has no column {columns.id!r}. Check --id-column.")
    if duplicates := [name for name in lowercase_names if lowercase_names.count(name) > 1]:
        raise UsageError(f"{source} has two columns named {duplicates[0]!r}. Rename one.")
    while True:
        line_number = csv_lines.line_number + 1
        csv_lines.start_record()
        try:
            cells = next(reader)
        except StopIteration:
            return
        except (csv.Error, OversizedRecordError) as exc:
            end_line = csv_lines.line_number
            line_range = f" in lines {line_number} to {end_line}" if end_line > line_number else ""
            error = (
                f"A quotation mark is unclosed or misplaced{line_range} ({exc}). "
                "Quote the entire cell, and double each quotation mark inside it."
                if isinstance(exc, csv.Error)
                else OVERSIZED_ROW_MESSAGE.replace("The row", f"The row{line_range}")
            )
            yield Row(line_number, error=error)
            continue
        if any(map(str.strip, cells)):
            yield _parse_csv_row(line_number, column_names, cells, delimiter)


def _parse_csv_row(
    line_number: int, column_names: list[str], cells: list[str], delimiter: str
) -> Row:
    column_count = len(column_names)
    named_cells = zip(column_names, [*cells, *[""] * column_count], strict=False)
    fields: JsonObject = {}
    error = None
    for column_number, (name, cell) in enumerate(named_cells, start=1):
        if name.lower() in _JSON_COLUMNS and cell.strip():
            try:
                fields[name] = json.loads(cell)
            except (ValueError, RecursionError) as exc:
                error = f"The `{name}` cell is not valid JSON ({exc}). Write it as a JSON array."
        elif name or cell.strip():
            value = cell.strip() if name.lower() in _KNOWN_COLUMNS else cell
            fields[name or f"column_{column_number}"] = value
    if any(map(str.strip, cells[column_count:])):
        error = (
            f"The row has {len(cells)} cells, but the header has {column_count}. "
            f"Quote each cell that contains {delimiter!r}."
        )
    return _build_row(line_number, fields, error)


def _parse_json_row(line_number: int, text: str, columns: ColumnNames) -> Row:
    try:
        # NaN and Infinity become null, or the output row would be invalid JSON.
        value = json.loads(text.removesuffix(","), parse_constant=lambda _: None)
    except (ValueError, RecursionError) as exc:
        cause = getattr(exc, "msg", "a number is too large, or the nesting too deep")
        error = f"The row is not valid JSON ({cause}). Write one JSON object on each line."
        return Row(line_number, error=error)
    value = {"prompt": value} if isinstance(value, str) else _rename_keys(value, columns)
    return _build_row(line_number, value)


def _rename_keys(value: Any, columns: ColumnNames) -> Any:
    if not (any(columns) and isinstance(value, Mapping)):
        return value
    names = {str(name).strip().casefold() for name in value}
    columns = ColumnNames(*(x if x and x.strip().casefold() in names else None for x in columns))
    return {columns.rename_column(str(name)): item for name, item in value.items()}


def _build_python_row(line_number: int, item: Any) -> Row:
    columns = {"prompt": item} if isinstance(item, str) else item
    if _exceeds_size_limit(columns):
        return Row(line_number, error=OVERSIZED_ROW_MESSAGE)
    try:
        return _build_row(line_number, dict(columns) if isinstance(columns, Mapping) else columns)
    except (TypeError, ValueError) as exc:
        return Row(line_number, error=f"The row is not JSON data ({exc}). Convert its values.")


def _exceeds_size_limit(value: Any) -> bool:
    """Measure without serializing, and stop at the limit, also for a value that contains itself."""
    size, pending_values = 0, [value]
    while pending_values and size < MAX_ROW_CHARACTERS:
        match pending_values.pop():
            case str() | bytes() as text:
                size += len(text)
            case Mapping() as mapping:
                size += _MIN_ITEM_CHARACTERS * 2 * len(mapping)
                pending_values += chain(mapping, mapping.values())
            case list() | tuple() as items:
                size += _MIN_ITEM_CHARACTERS * len(items)
                pending_values += items
    return size >= MAX_ROW_CHARACTERS


def _build_row(line_number: int, columns: Any, error: str | None = None) -> Row:
    if structure_error := _find_structure_error(columns):
        return Row(line_number, error=structure_error)
    fields: JsonObject = {}
    for name, value in columns.items():
        normalized_name = str(name).strip().lower()
        key = normalized_name if normalized_name in _KNOWN_COLUMNS else name
        if key in fields:
            error = f"The row has two columns named {key!r}. Rename one."
        fields[key] = value
    if _SURROGATE_PATTERN.search(text := json.dumps(fields, ensure_ascii=False, default=str)):
        fields = json.loads(_SURROGATE_PATTERN.sub("\ufffd", text))
        error = "The row is not UTF-8 text. Save the file as UTF-8."
    prompt = fields.get("prompt")
    if not (fields.get("messages") or (isinstance(prompt, str) and prompt.strip())):
        error = error or "The row needs a `prompt` that is a non-empty string, or `messages`."
    return Row(line_number, fields, error)


def _find_structure_error(columns: Any) -> str | None:
    if not isinstance(columns, Mapping):
        return (
            f"The row must be an object with `prompt` or `messages`, got {type(columns).__name__}."
        )
    if is_nested_too_deeply(columns):
        return "The row exceeds the maximum nesting depth. Flatten its values."
    return None
