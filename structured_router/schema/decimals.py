"""Carries a number from the model's reply to a `Decimal` with all its digits."""

import json
from typing import Any, Self

from structured_router.records.base import JsonObject
from structured_router.schema.shapes import ShapeReader

DECIMAL_FORMAT = "decimal"
DECIMAL_SCHEMA: JsonObject = {
    "type": ["number", "string"],
    "format": DECIMAL_FORMAT,
    "pattern": r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$",
}
"""The grammar admits only the number. The string is the form in which it is kept."""


class JsonFloat(float):
    """A float that remembers how it was written."""

    literal: str

    def __new__(cls, literal: str) -> Self:
        number = super().__new__(cls, literal)
        number.literal = str(literal)
        return number


def parse_json(text: str) -> Any:
    return json.loads(text, parse_float=JsonFloat)


def quote_decimals(value: Any, schemas: list[Any], reader: ShapeReader) -> Any:
    """Return `value` with each number that `schemas` declare a decimal as a string."""
    if isinstance(value, str | bool | None) or not schemas:
        return value
    shapes = [shape for schema in schemas for shape in reader.read_shapes([schema])]
    if isinstance(value, dict):
        others = [x for shape in shapes for x in shape.get_all_values("additionalProperties")]
        return {
            key: quote_decimals(
                item, [x for shape in shapes for x in shape.properties.get(key, others)], reader
            )
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [
            quote_decimals(
                item, [x for s in shapes for x in s.prefix_items[i : i + 1] or s.items], reader
            )
            for i, item in enumerate(value)
        ]
    number_shapes = [shape for shape in shapes if {"number", "integer"} & {*(shape.types or ())}]
    if number_shapes and number_shapes[0].get("format") == DECIMAL_FORMAT:
        is_kept_as_text = "string" in (number_shapes[0].types or ())
        return getattr(value, "literal", str(value)) if is_kept_as_text else value
    return value
