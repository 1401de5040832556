"""Derives the JSON Schema that a model is asked to follow from a Python type."""

import json
from collections.abc import Iterator
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema

from structured_router.records.base import JsonObject
from structured_router.records.run_context import get_run_context
from structured_router.schema.decimals import DECIMAL_SCHEMA
from structured_router.schema.signatures import import_type_checking_names

_BOUND_KEYWORDS = {
    "ge": "minimum",
    "gt": "exclusiveMinimum",
    "le": "maximum",
    "lt": "exclusiveMaximum",
}


class _SchemaGenerator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonObject:
        limits: JsonObject = dict(schema)
        bounds = {key: float(limits[x]) for x, key in _BOUND_KEYWORDS.items() if x in limits}
        return DECIMAL_SCHEMA | bounds

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonObject:
        result = super().default_schema(schema)
        try:
            json.dumps(result.get("default"), allow_nan=False)
        except ValueError:  # Infinity or NaN.
            del result["default"]
        return result


def build_adapter(python_type: Any, definition: Any) -> TypeAdapter[Any]:
    """Raises `NameError` for a type that the module of `definition` does not import at all."""
    adapter: TypeAdapter[Any] = TypeAdapter(python_type)
    if not adapter.pydantic_complete:
        adapter.rebuild(_types_namespace=import_type_checking_names(definition))
    return adapter


def generate_schema(adapter: TypeAdapter[Any]) -> JsonObject:
    schema = adapter.json_schema(schema_generator=_SchemaGenerator)
    for union in _walk_objects(schema):
        if isinstance(tag := union.get("discriminator"), dict) and "oneOf" in union:
            for member in union["oneOf"]:
                name = member.get("$ref", "").rpartition("/")[2]
                _require_property(schema.get("$defs", {}).get(name, member), tag["propertyName"])
    return schema


def _require_property(schema: JsonObject, name: str) -> None:
    """Pydantic needs a union's tag in the input, even where the field has a default."""
    if name in schema.get("properties", ()):
        schema["properties"] = {name: schema["properties"][name], **schema["properties"]}
        schema["required"] = list(dict.fromkeys([name, *schema.get("required", ())]))


def _walk_objects(node: Any) -> Iterator[JsonObject]:
    if isinstance(node, dict):
        yield node
    if isinstance(node, dict | list):
        for child in list(node.values() if isinstance(node, dict) else node):
            yield from _walk_objects(child)


def validate_json_value(adapter: TypeAdapter[Any], value: Any) -> Any:
    """JSON mode lets a strict model take a date or an enum member from a string."""
    return adapter.validate_json(
        json.dumps(value), context=get_run_context(), by_alias=True, by_name=True
    )
