"""Reads the right decision of a labelled row: from `expect`, or from a spreadsheet's columns."""

import json
import re
from contextlib import suppress
from typing import Any

from structured_router.batch.rows import Row
from structured_router.batch.spreadsheets import unescape_cell
from structured_router.errors import UsageError
from structured_router.records.base import JsonObject
from structured_router.records.tools import Tool
from structured_router.routing.parameters import Parameter, read_root
from structured_router.schema.contract import Contract
from structured_router.schema.toolset import Toolset

OUTPUT_NAME = "output"
TOOL_COLUMNS = ("tool", "tool_name", "expected_tool", "right_tool", "correct_tool", "function")
_NO_CALL_CELLS = ("", "-", "none", "null", "no_tool", "no_call")
_BOOLEAN_CELLS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_DECIMAL_COMMA = re.compile(r"-?\d+,(\d{1,2}|\d{4,})")


def normalize_name(name: str) -> str:
    return "_".join(name.casefold().replace("-", " ").split()) or name.strip()


def read_expected_calls(row: Row, toolset: Toolset, output: Contract | None) -> list[JsonObject]:
    """Return them in the form of `expect`. A typed output is one call. Raises `UsageError`."""
    expected = row.fields.get("expect")
    if output and isinstance(expected, dict):
        return [{"name": OUTPUT_NAME, "arguments": expected}]
    if output and isinstance(expected, list) and output.schema.get("type") == "array":
        return [{"name": OUTPUT_NAME, "arguments": expected}]
    if isinstance(expected, list) and all(map(_is_expected_call, expected)):
        return expected
    cells = {normalize_name(str(name)): value for name, value in row.fields.items()}
    tool_column = next((name for name in TOOL_COLUMNS if name in cells), None)
    if expected not in (None, "") or not (output or tool_column):
        raise UsageError(
            '`expect` is missing or invalid. Set it to a list of {"name", "arguments"} objects, '
            "or to [] for no call. Or add a `tool` column, and one for each argument."
        )
    if output:
        tool = Tool(name=OUTPUT_NAME, input_schema=output.schema)
    elif (cell := str(cells[tool_column or ""] or "").strip()) in toolset:
        tool = toolset[cell]
    elif cell == "-" or normalize_name(cell) in _NO_CALL_CELLS:
        return []
    else:
        names = (x for x in toolset.names if normalize_name(x) == normalize_name(cell))
        tool = toolset[next(names, cell)]
    arguments = {
        each.name: [convert_to_expected(_parse_cell(value, each))]
        for each in read_root(tool).children
        if (value := cells.get(normalize_name(each.name))) is not None and str(value).strip()
        if each.name not in ("id", "prompt") or output is None
    }
    nullable = (each.name for each in read_root(tool).children if each.is_nullable)
    return [{"name": tool.name, "arguments": {x: ["", None] for x in nullable} | arguments}]


def _is_expected_call(call: Any) -> bool:
    return isinstance(call, dict) and "name" in call and isinstance(call.get("arguments", {}), dict)


def _parse_cell(cell: Any, parameter: Parameter) -> Any:
    if not isinstance(cell, str):
        return cell
    text = unescape_cell(cell.strip())
    for member in parameter.members if parameter.accepts_type("") else ():
        if normalize_name(str(member)) == normalize_name(text):
            return member
    if (
        parameter.accepts_type(True)
        and not parameter.accepts_type("")
        and text.lower() in _BOOLEAN_CELLS
    ):
        return _BOOLEAN_CELLS[text.lower()]
    is_decimal = any(shape.get("format") == "decimal" for shape in parameter.shapes)
    if parameter.accepts_type("") and not is_decimal:
        return text
    with suppress(ValueError, RecursionError):
        value = json.loads(text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text)
        if parameter.accepts_type(
            int(value) if isinstance(value, float) and value.is_integer() else value
        ):
            return value
    types = " or ".join(name for shape in parameter.shapes for name in shape.types or ())
    raise UsageError(
        f"The `{parameter.name}` cell is not of type {types}. Write it as JSON, without units or "
        "thousands separators."
    )


def convert_to_expected(value: Any) -> Any:
    """Return `value` in the form of `expect`, where each key lists its allowed values."""
    if isinstance(value, dict):
        return {key: [convert_to_expected(item)] for key, item in value.items()}
    return [*map(convert_to_expected, value)] if isinstance(value, list) else value


def select_expected_value(expected: Any) -> Any:
    """The inverse of `convert_to_expected`, which takes each key's first allowed value."""
    if isinstance(expected, dict):
        options = {key: x if isinstance(x, list) and x else [x] for key, x in expected.items()}
        return {key: select_expected_value(x[0]) for key, x in options.items() if x[0] != ""}
    return [*map(select_expected_value, expected)] if isinstance(expected, list) else expected
