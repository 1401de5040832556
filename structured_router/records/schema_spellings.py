"""Reads the invalid JSON Schemas that libraries write. A valid one is unchanged."""

from typing import Any

from structured_router.records.base import JsonObject

_TYPE_NAMES = {
    **{
        name: name for name in ("string", "integer", "number", "boolean", "array", "object", "null")
    },
    "str": "string",
    "int": "integer",
    "float": "number",
    "double": "number",
    "bool": "boolean",
    "list": "array",
    "tuple": "array",
    "dict": "object",
    "none": "null",
    "nonetype": "null",
}
_MAP_KEYWORDS = ("properties", "patternProperties", "$defs", "definitions")
_SCHEMA_KEYWORDS = (
    "items",
    "prefixItems",
    "additionalProperties",
    "anyOf",
    "oneOf",
    "allOf",
    "not",
)
_NULLABLE_KEYWORDS = ("default", "const")


def normalize_schema(schema: Any) -> Any:
    if isinstance(schema, list):
        return [*map(normalize_schema, schema)]
    if not isinstance(schema, dict):
        return schema
    result: JsonObject = {}
    for keyword, value in schema.items():
        if keyword in _MAP_KEYWORDS and (isinstance(value, dict) or value == []):
            result[keyword] = {name: _normalize_property(x) for name, x in dict(value).items()}
        elif keyword in _SCHEMA_KEYWORDS and value is not None:
            result[keyword] = normalize_schema(value)
        elif keyword == "type" and not (isinstance(value, str) and _TYPE_NAMES.get(value) == value):
            result |= _normalize_type(value)
        elif keyword == "required" and not isinstance(value, list):
            continue  # Null, or a Boolean, which the parent reads.
        elif value is not None or keyword in _NULLABLE_KEYWORDS:
            result[keyword] = value
    properties = schema.get("properties")
    children = properties.items() if isinstance(properties, dict) else ()
    if marked := [
        name for name, x in children if isinstance(x, dict) and x.get("required") is True
    ]:
        required = result.get("required", [])
        result["required"] = [*required, *(name for name in marked if name not in required)]
    return result


def _normalize_property(schema: Any) -> Any:
    if isinstance(schema, str) and schema.lower() in _TYPE_NAMES:
        return _normalize_type(schema)
    return {} if schema is None else normalize_schema(schema)


def _normalize_type(value: Any) -> JsonObject:
    if value is None or value == "any":
        return {}
    words = value.replace("|", ",").split(",") if isinstance(value, str) else value
    if not isinstance(words, list):
        return {"type": value}
    names = [*dict.fromkeys(_TYPE_NAMES.get(str(x).strip().lower(), str(x)) for x in words)]
    return {"type": names[0] if isinstance(value, str) and len(names) == 1 else names}
