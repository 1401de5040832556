"""Lowers the JSON Schema of a Pydantic model to the subset that Ollama's grammar supports.

Ollama passes `format` to llama.cpp's converter, where a pattern, a long repetition, a backslash in
a literal or an oversized grammar can crash the model's process. Therefore only allowlisted
keywords are copied. The others are reported as unenforced, and only validation checks them.
"""

import json
import math
import re
from typing import Any

from structured_router.records.base import JsonObject, Record, to_json
from structured_router.schema.compiler import UNENFORCED_KEY
from structured_router.schema.shapes import get_json_type

MAX_GRAMMAR_BYTES = 1024 * 1024
# Ollama truncates the grammar to a buffer of four times the schema's size, with this minimum.
_MIN_BUFFER_BYTES = 32 * 1024
_MAX_REPETITIONS = 500
_MAX_ENUM_MEMBERS = 1000
_MAX_PROPERTIES = 250
_MAX_INTEGER_BOUND = 2**31 - 2
_ENFORCED_FORMATS = ("date", "date-time")
_ALL_JSON_TYPES = ("string", "number", "boolean", "null", "array", "object")
_CONSTRAINT_KEYWORDS = (
    *("minLength", "maxLength", "pattern", "minItems", "maxItems", "uniqueItems", "multipleOf"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
    *("minProperties", "maxProperties"),
)


class Grammar(Record):
    format: JsonObject
    """The value for Ollama's `format`."""
    unenforced: tuple[str, ...]
    """`path: keyword`, for each constraint that only validation checks."""
    size: int
    """An upper estimate of the size, in bytes, of the grammar that Ollama generates."""


def lower_schema(schema: JsonObject) -> Grammar:
    lowerer = _SchemaLowerer(schema.get("$defs", {}))
    # If the root is a reference, the converter drops the other references.
    root = lowerer.lower_node(
        lowerer.resolve_reference(schema) if "$ref" in schema else schema, "", 0
    )
    while lowerer.pending_definitions:
        name, target, path = lowerer.pending_definitions.pop(0)
        root.setdefault("$defs", {})[name] = lowerer.lower_node(target, path, len(name))
    if lowerer.size > _MIN_BUFFER_BYTES:
        required_length = min(lowerer.size, MAX_GRAMMAR_BYTES) // 4 + 1
        serialized = json.dumps(root, separators=(",", ":"), ensure_ascii=False)
        if (padding_length := required_length - len(serialized)) > 0:
            root["$comment"] = "padding, which enlarges the grammar's buffer".ljust(
                padding_length, "."
            )
    return Grammar(format=root, unenforced=tuple(lowerer.unenforced), size=lowerer.size)


def is_grammar_literal(value: Any) -> bool:
    """Whether `value` can be a grammar literal. The converter does not escape backslashes."""
    return "\\" not in to_json(value)


class _SchemaLowerer:
    def __init__(self, definitions: JsonObject) -> None:
        self._definitions = definitions
        self._definition_names: dict[str, str] = {}
        self.pending_definitions: list[tuple[str, JsonObject, str]] = []
        self.unenforced: dict[str, None] = {}
        self.size = 4096  # The converter's built-in rules.

    def resolve_reference(self, schema: JsonObject) -> JsonObject:
        definition: JsonObject = self._definitions[schema["$ref"].removeprefix("#/$defs/")]
        return definition

    def lower_node(self, schema: Any, path: str, rule_name_length: int) -> JsonObject:
        """Lower one subschema. `rule_name_length` is the length of its rule's name."""
        self.size += 2 * rule_name_length + 120
        schema = schema if isinstance(schema, dict) else {}
        lowered = self._lower_structure(schema, path, rule_name_length)
        enforced_keywords = {*lowered, *("exclusive" + key.title() for key in lowered)}
        constraint_keywords = [
            key for key in _CONSTRAINT_KEYWORDS if schema.get(key, False) is not False
        ]
        self._record_unenforced(
            path,
            *schema.get(UNENFORCED_KEY, ()),
            *(key for key in constraint_keywords if key not in enforced_keywords),
        )
        return lowered

    def _record_unenforced(self, path: str, *keywords: str) -> None:
        self.unenforced |= dict.fromkeys(f"{path or '(root)'}: {key}" for key in keywords)

    def _lower_structure(self, schema: JsonObject, path: str, rule_name_length: int) -> JsonObject:
        if (reference := schema.get("$ref")) is not None:
            if reference not in self._definition_names:
                self._definition_names[reference] = f"Def{len(self._definition_names)}"
                self.pending_definitions.append(
                    (self._definition_names[reference], self.resolve_reference(schema), path)
                )
            return {"$ref": f"#/$defs/{self._definition_names[reference]}"}
        if options := schema.get("anyOf") or schema.get("oneOf"):
            return {
                "anyOf": [
                    self.lower_node(option, path, rule_name_length + 14) for option in options
                ]
            }
        if "const" in schema or "enum" in schema:
            return self._lower_enum(schema.get("enum") or [schema["const"]], path)
        match type_name := schema.get("type"):
            case "object":
                return self._lower_object(schema, path, rule_name_length)
            case "array":
                return self._lower_array(schema, path, rule_name_length)
            case "string" if schema.get("format") in _ENFORCED_FORMATS:
                return {"type": type_name, "format": schema["format"]}
            case "string":
                return {
                    "type": type_name,
                    **_get_repetition_bounds(schema, "minLength", "maxLength"),
                }
            case "integer":
                bounds = _get_integer_bounds(schema)
                self.size += 1000 * len(bounds)
                return {"type": type_name, **bounds}
        self.size += 0 if type_name else 6 * rule_name_length
        return {"type": type_name or list(_ALL_JSON_TYPES)}

    def _lower_enum(self, members: list[Any], path: str) -> JsonObject:
        # The grammar accepts only the compact serialization of a list or an object.
        if len(members) <= _MAX_ENUM_MEMBERS and is_grammar_literal(members):
            self.size += 2 * len(json.dumps(members)) + 8 * len(members)
            return {"const": members[0]} if len(members) == 1 else {"enum": members}
        self._record_unenforced(path, "enum")
        type_names = list(dict.fromkeys(map(get_json_type, members)))
        return {"type": type_names[0] if len(type_names) == 1 else type_names}

    def _lower_array(self, schema: JsonObject, path: str, rule_name_length: int) -> JsonObject:
        if prefix_items := schema.get("prefixItems"):
            lowered = [
                self.lower_node(item, f"{path}[]", rule_name_length + 10) for item in prefix_items
            ]
            bounds = dict.fromkeys(("minItems", "maxItems"), len(prefix_items))
            return {"type": "array", "prefixItems": lowered, **bounds}
        items = self.lower_node(schema.get("items"), f"{path}[]", rule_name_length + 5)
        self.size += 2 * rule_name_length
        return {
            "type": "array",
            "items": items,
            **_get_repetition_bounds(schema, "minItems", "maxItems"),
        }

    def _lower_object(self, schema: JsonObject, path: str, rule_name_length: int) -> JsonObject:
        additional_properties = schema.get("additionalProperties", False)
        if "properties" not in schema:
            if not isinstance(additional_properties, dict):
                return {"type": "object"}
            value_schema = self.lower_node(
                additional_properties, f"{path}.*".lstrip("."), rule_name_length + 18
            )
            return {"type": "object", "additionalProperties": value_schema}
        names = list(schema["properties"])
        # The rule for additional keys puts the names, unescaped, into character classes.
        has_safe_names = (
            all(re.fullmatch(r"\w+", name, re.ASCII) for name in names) or not additional_properties
        )
        if (
            not (has_safe_names and is_grammar_literal(names))
            or "$ref" in names
            or len(names) > _MAX_PROPERTIES
        ):
            self._record_unenforced(path, "properties")
            return {"type": "object"}
        properties = {}
        for name, subschema in schema["properties"].items():
            child_name_length = rule_name_length + 1 + len(name.encode())
            self.size += 9 * child_name_length + (
                40 * len(name) + len(names) if additional_properties else 0
            )
            properties[name] = self.lower_node(
                subschema, f"{path}.{name}" if path else name, child_name_length
            )
        return {
            "type": "object",
            "properties": properties,
            "required": schema.get("required", []),
            "additionalProperties": bool(additional_properties),
        }


def _get_repetition_bounds(
    schema: JsonObject, min_keyword: str, max_keyword: str
) -> dict[str, int]:
    counts = {
        key: int(schema[key])
        for key in (min_keyword, max_keyword)
        if schema.get(key, math.inf) <= _MAX_REPETITIONS
    }
    return counts if counts.get(min_keyword, 0) <= counts.get(max_keyword, math.inf) else {}


def _get_integer_bounds(schema: JsonObject) -> dict[str, int]:
    def get_bound(key: str) -> list[float]:
        value = schema.get(key)
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        return [schema[key]] if is_number and abs(schema[key]) < _MAX_INTEGER_BOUND else []

    lower_bounds = [*map(math.ceil, get_bound("minimum"))]
    lower_bounds += [math.floor(value) + 1 for value in get_bound("exclusiveMinimum")]
    upper_bounds = [*map(math.floor, get_bound("maximum"))]
    upper_bounds += [math.ceil(value) - 1 for value in get_bound("exclusiveMaximum")]
    bounds = {"minimum": max(lower_bounds)} if lower_bounds else {}
    bounds |= {"maximum": min(upper_bounds)} if upper_bounds else {}
    return bounds if bounds.get("minimum", -math.inf) <= bounds.get("maximum", math.inf) else {}
