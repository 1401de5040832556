"""Writes a batch's output as CSV that a spreadsheet opens without running any of it."""

import csv
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from structured_router.errors import UsageError
from structured_router.records.base import JsonObject, to_json
from structured_router.storage.private_files import replace_file

_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")
_RESULT_COLUMNS = ("response", "confidence", "review", "review_reason", "error", "model")


def escape_cell(value: Any) -> str:
    if not isinstance(value, str):
        return "" if value is None else to_json(value)
    is_formula = value.lstrip().startswith(_FORMULA_STARTS) or value.startswith(("\t", "\r"))
    return f"'{value}" if is_formula else value


def unescape_cell(text: str) -> str:
    return text[1:] if text[:1] == "'" and escape_cell(text[1:]) == text else text


def find_row_file(path: Path) -> Path:
    """Return the JSONL file behind the output `path`, which is what a batch resumes from."""
    if path.suffix.lower() != ".csv":
        return path
    row_path = path.with_name(f"{path.name}.jsonl")
    if row_path.exists() or not (path.exists() and path.stat().st_size):
        return row_path
    with path.open("rb") as file:
        if file.read(7) == b'{"id": ':  # Format 1 wrote JSONL under any name.
            return path
    raise UsageError(
        f"{path} exists, and is not the output of a batch that {row_path.name} records. "
        "The file is unchanged. Choose another --out, or delete the file."
    )


def write_csv(row_path: Path, path: Path) -> None:
    def read_rows() -> Iterator[dict[tuple[int, str], Any]]:
        with row_path.open("rb") as lines:
            yield from (_flatten_row(json.loads(line)) for line in lines)

    keys = sorted({key: None for row in read_rows() for key in row}, key=lambda key: key[0])
    header: list[str] = []
    for group, name in reversed(keys):
        while name in header:
            name = f"{'input' if group == 1 else 'argument'}_{name}"
        header.insert(0, name)
    # Excel reads UTF-8 only after a byte order mark. Quotes keep any separator inside its cell.
    with replace_file(path, "utf-8-sig") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_ALL)
        writer.writerow(map(escape_cell, header))
        writer.writerows([escape_cell(row.get(key)) for key in keys] for row in read_rows())


def _flatten_row(row: JsonObject) -> dict[tuple[int, str], Any]:
    """The keys hold the index of each column's group: id, input, tool, values, the rest."""
    names = list(row)
    calls, output = row.get("calls") or [], row.get("output")
    values = calls[0]["arguments"] if len(calls) == 1 else {}
    if output is not None:
        values = output if isinstance(output, dict) else {"output": output}
    groups = [
        {},
        {name: row[name] for name in names[names.index("input_digest") + 1 :]},
        {},
        values,
        {name: row.get(name) for name in _RESULT_COLUMNS} | {"calls": calls or None},
    ]
    groups[0]["id"] = row["id"]
    groups[2]["tool"] = ", ".join(call["name"] for call in calls)
    return {(index, name): x for index, group in enumerate(groups) for name, x in group.items()}
