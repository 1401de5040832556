"""Reads a JSON Schema as a list of alternatives that contain no `$ref`, `allOf` or union."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from structured_router.records.base import JsonObject
from structured_router.schema.references import resolve_pointer

MAX_ALTERNATIVES = 64
_MAX_EXPANSIONS = 20_000
_MAX_REFERENCE_CHAIN = 32
_IMPLIED_TYPES = {
    "object": ("properties", "required", "additionalProperties"),
    "array": ("items", "prefixItems"),
    "string": ("pattern", "minLength", "maxLength"),
    "number": ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
}
_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array"}


def get_json_type(value: Any) -> str:
    return "null" if value is None else _JSON_TYPES.get(type(value), "object")


@dataclass(frozen=True)
class Shape:
    """One alternative: a value must satisfy all of its parts."""

    parts: tuple[JsonObject, ...] = ()
    unexpanded_keywords: tuple[str, ...] = ()
    """Keywords that were not expanded into `parts`, and that only validation checks."""

    def get_all_values(self, keyword: str) -> list[Any]:
        """Return the value of `keyword` in every part that has it."""
        return [part[keyword] for part in self.parts if keyword in part]

    def get(self, keyword: str, default: Any = None) -> Any:
        return next(iter(self.get_all_values(keyword)), default)

    @property
    def types(self) -> list[str] | None:
        """The JSON types that the parts declare or imply. None means any type."""
        declared_types = [
            [type_name] if isinstance(type_name, str) else type_name
            for type_name in self.get_all_values("type")
        ]
        if not declared_types:
            implied_types = [
                type_name
                for type_name, keys in _IMPLIED_TYPES.items()
                if any(map(self.get_all_values, keys))
            ]
            return implied_types or None
        return [
            type_name
            for type_name in dict.fromkeys(
                type_name for type_names in declared_types for type_name in type_names
            )
            if all(
                type_name in type_names or (type_name == "integer" and "number" in type_names)
                for type_names in declared_types
            )
        ]

    @property
    def members(self) -> list[Any] | None:
        """The values that `enum` and `const` allow. None if neither is present."""
        enums = [*self.get_all_values("enum"), *([value] for value in self.get_all_values("const"))]
        if not enums:
            return None
        allowed_types = {*(self.types or ())} if self.get_all_values("type") else None
        if allowed_types and allowed_types & {"integer", "number"}:
            allowed_types |= {"integer", "number"}
        return [
            value
            for value in enums[0]
            if all(value in other_enum for other_enum in enums[1:])
            and (allowed_types is None or get_json_type(value) in allowed_types)
        ]

    @property
    def required(self) -> list[str]:
        return list(
            dict.fromkeys(name for names in self.get_all_values("required") for name in names)
        )

    @property
    def properties(self) -> dict[str, list[Any]]:
        """The schemas of each property, required ones first, as the grammar orders them."""
        schemas_by_name: dict[str, list[Any]] = {}
        for declared_properties in self.get_all_values("properties"):
            for name, schema in declared_properties.items():
                schemas_by_name.setdefault(name, []).append(schema)
        required = dict.fromkeys(self.required)
        schemas_by_name |= {name: [] for name in required if name not in schemas_by_name}
        return dict(sorted(schemas_by_name.items(), key=lambda item: item[0] not in required))

    @property
    def items(self) -> list[Any]:
        return [schema for schema in self.get_all_values("items") if not isinstance(schema, list)]

    @property
    def prefix_items(self) -> list[Any]:
        """The schemas of a tuple's elements."""
        array_form_items = [
            schema for schema in self.get_all_values("items") if isinstance(schema, list)
        ]
        return list(next(iter([*self.get_all_values("prefixItems"), *array_form_items]), []))


class ShapeReader:
    """Expands the subschemas of one root. The work is bounded, even for cyclic references."""

    def __init__(self, root: JsonObject) -> None:
        self._root = root
        self._remaining_expansions = _MAX_EXPANSIONS
        self._shape_cache: dict[int, tuple[Any, list[Shape]]] = {}

    def read_shapes(self, schemas: Sequence[Any]) -> list[Shape]:
        """Return the alternatives that satisfy all of `schemas`; empty if unsatisfiable."""
        for schema in schemas:
            # The cache saves expansions, and references the schema so that its id is not reused.
            if id(schema) not in self._shape_cache:
                self._shape_cache[id(schema)] = (schema, self._expand_schema(schema, ()))
        return _intersect_factors([self._shape_cache[id(schema)][1] for schema in schemas], "allOf")

    def _expand_schema(self, schema: Any, ancestor_ids: tuple[int, ...]) -> list[Shape]:
        if not isinstance(schema, dict):
            return [] if schema is False else [Shape()]
        self._remaining_expansions -= 1
        if (
            id(schema) in ancestor_ids
            or len(ancestor_ids) > _MAX_REFERENCE_CHAIN
            or self._remaining_expansions < 0
        ):
            return [Shape(unexpanded_keywords=("$ref",))]
        factors = [[Shape((schema,))], *self._iterate_factors(schema, (*ancestor_ids, id(schema)))]
        return _intersect_factors(factors, "anyOf")

    def _iterate_factors(
        self, schema: JsonObject, ancestor_ids: tuple[int, ...]
    ) -> Iterator[list[Shape]]:
        if "$ref" in schema:
            target = self._resolve_reference(schema["$ref"])
            yield (
                [Shape(unexpanded_keywords=("$ref",))]
                if target is None
                else self._expand_schema(target, ancestor_ids)
            )
        for subschema in schema.get("allOf", ()):
            yield self._expand_schema(subschema, ancestor_ids)
        for keyword in ("anyOf", "oneOf"):
            if keyword in schema:
                yield [
                    shape
                    for subschema in schema[keyword]
                    for shape in self._expand_schema(subschema, ancestor_ids)
                ]

    def _resolve_reference(self, reference: str) -> Any:
        """Resolve a JSON pointer. Only the validator resolves anchors and ids."""
        if reference != "#" and not reference.startswith("#/"):
            return None
        return resolve_pointer(self._root, reference)


def _intersect_factors(factors: list[list[Shape]], keyword: str) -> list[Shape]:
    shapes = [Shape()]
    for factor in factors:
        if len(shapes) > 1 and len(shapes) * len(factor) > MAX_ALTERNATIVES:
            factor = [Shape(unexpanded_keywords=(keyword,))]
        shapes = [
            Shape(
                tuple({id(part): part for part in left_shape.parts + right_shape.parts}.values()),
                tuple(
                    dict.fromkeys(left_shape.unexpanded_keywords + right_shape.unexpanded_keywords)
                ),
            )
            for left_shape, right_shape in product(shapes, factor)
        ]
    return shapes
