"""Converts whatever a Python tool returns to JSON data."""

import base64
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import partial
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from structured_router.records.base import to_json
from structured_router.records.tools import ToolResult

_MAX_NESTING = 250


def serialize_return_value(value: Any) -> ToolResult:
    placeholders: list[str] = []
    data = _convert_value(value, (), placeholders)
    if isinstance(value, str | bytes | bytearray):
        return ToolResult(text=data)
    if placeholders:
        text = f"The tool ran, and this is the serializable part of its result:\n{to_json(data)}"
        return ToolResult(text=text)
    return ToolResult(text="" if data is None else to_json(data), structured=data)


def _convert_value(value: Any, ancestor_ids: tuple[int, ...], placeholders: list[str]) -> Any:
    """Each part that has no JSON form becomes a placeholder, which is added to `placeholders`."""
    if id(value) not in ancestor_ids and len(ancestor_ids) < _MAX_NESTING:
        ids = (*ancestor_ids, id(value))
        with suppress(Exception):
            return _convert_by_type(
                value, partial(_convert_value, ancestor_ids=ids, placeholders=placeholders)
            )
    placeholders.append(f"[{type(value).__name__}, not serializable]")
    return placeholders[-1]


def _convert_by_type(value: Any, convert: partial[Any]) -> Any:
    match value:
        case str():
            return value.encode(errors="backslashreplace").decode()
        case bytes() | bytearray() | memoryview():
            return _format_bytes(bytes(value))
        case Mapping():
            return {_format_key(convert(key)): convert(item) for key, item in value.items()}
        case list() | tuple() | set() | frozenset() | deque() | range() | Iterator():
            return [*map(convert, value)]
        case BaseModel():
            with suppress(Exception):
                return _convert_with_pydantic(value, convert)
            return convert(value.model_dump())
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: convert(getattr(value, field.name)) for field in fields(value)}
    return _convert_with_pydantic(value, convert)


def _convert_with_pydantic(value: Any, convert: partial[Any]) -> Any:
    def convert_unknown(unknown: Any) -> Any:
        # The text of an array or a table leaves out its middle.
        if hasattr(unknown, "columns") and hasattr(unknown, "to_dict"):
            return convert(unknown.to_dict())
        for name in ("tolist", "to_list", "to_pylist"):
            if hasattr(unknown, name):
                return convert(getattr(unknown, name)())
        return convert(str(unknown))

    data = to_jsonable_python(value, fallback=convert_unknown, inf_nan_mode="strings")
    to_json(data)  # Raises for an integer with too many digits.
    return data


def _format_key(key: Any) -> str:
    return key if isinstance(key, str) else to_json(key)


def _format_bytes(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return f"base64:{base64.b64encode(data).decode()}"
