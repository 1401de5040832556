"""Compiles a JSON Schema into Pydantic types.

The types describe the structure that a model must generate. Validity is decided by the original
schema, in `contract.py`. Constraints are attached as JSON Schema extras for the grammar.
"""

import keyword
from collections.abc import Sequence
from typing import Annotated, Any, ForwardRef, Literal, Union

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StrictBool,
    StrictFloat,
    StrictInt,
    StrictStr,
    WithJsonSchema,
    create_model,
)

from structured_router.records.base import JsonObject
from structured_router.schema.decimals import DECIMAL_FORMAT
from structured_router.schema.shapes import Shape, ShapeReader

UNENFORCED_KEY = "x-validated"
"""The key in a compiled schema that lists the original keywords which the types do not express."""

# Beyond these limits a subschema compiles to any JSON value, and is still fully validated.
_MAX_NESTING = 12
_MAX_MODELS = 400
_MAX_TYPES = 5_000
# Pydantic resolves references recursively, so a long chain can exceed the recursion limit.
_MAX_RECURSIVE_MODELS = 24

_SCALAR_TYPES: dict[str, Any] = {
    "string": StrictStr,
    "integer": StrictInt,
    "number": Annotated[StrictInt | StrictFloat, WithJsonSchema({"type": "number"})],
    "boolean": StrictBool,
    "null": None,
}
_NUMERIC_KEYWORDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_CONSTRAINT_KEYWORDS = {
    "string": ("minLength", "maxLength", "pattern", "format"),
    "integer": _NUMERIC_KEYWORDS,
    "number": _NUMERIC_KEYWORDS,
    "array": ("minItems", "maxItems", "uniqueItems"),
    "object": ("minProperties", "maxProperties"),
}
_INEXPRESSIBLE_KEYWORDS = (
    *("not", "if", "oneOf", "contains", "patternProperties", "propertyNames", "dependencies"),
    *("dependentRequired", "dependentSchemas", "unevaluatedItems", "unevaluatedProperties"),
    *("$dynamicRef", "$recursiveRef"),
)
_PROPERTY_KEYWORDS = {"properties", "required", "additionalProperties", "patternProperties"}
_UNSATISFIABLE = object()


def compile_schema(schema: JsonObject, *, name: str, is_arguments: bool) -> Any:
    """Return the type for `schema`, which is a Pydantic model for an object with properties.

    If `is_arguments` is true, the value must be an object. Empty `properties` at the root mean
    that no keys are allowed.
    """
    compiler = _Compiler(schema, name)
    compiled = compiler.compile_schemas(
        [schema, {"type": "object"}] if is_arguments else [schema], depth=0
    )
    compiler.resolve_forward_references()
    return (
        _attach_extras(Any, {UNENFORCED_KEY: ["false"]}) if compiled is _UNSATISFIABLE else compiled
    )


class _Compiler:
    def __init__(self, root: JsonObject, name: str) -> None:
        self._reader = ShapeReader(root)
        self._name = name
        self._model_cache: dict[tuple[int, ...], Any] = {}
        self._models: dict[str, type[BaseModel]] = {}
        self._is_recursive = False
        self._remaining_type_count = _MAX_TYPES

    def resolve_forward_references(self) -> None:
        for model in self._models.values():
            model.model_rebuild(_types_namespace=self._models)

    def compile_schemas(self, schemas: Sequence[Any], depth: int) -> Any:
        self._remaining_type_count -= 1
        if depth > _MAX_NESTING or self._remaining_type_count < 0:
            return _attach_extras(Any, {UNENFORCED_KEY: ["nesting"]})
        shapes = self._reader.read_shapes(schemas)
        self._remaining_type_count -= len(shapes[1:])
        types = [annotation for shape in shapes for annotation in self._compile_shape(shape, depth)]
        return Union[tuple(types)] if types else _UNSATISFIABLE  # noqa: UP007

    def _compile_shape(self, shape: Shape, depth: int) -> list[Any]:
        unenforced = [
            *shape.unexpanded_keywords,
            *filter(shape.get_all_values, _INEXPRESSIBLE_KEYWORDS),
        ]
        if (members := shape.members) is not None:
            return [_compile_enum(members, unenforced)] if members else []
        if shape.types is None:
            return [_attach_extras(Any, {UNENFORCED_KEY: unenforced})]
        is_decimal = shape.get("format") == DECIMAL_FORMAT and "number" in shape.types
        type_names = [name for name in shape.types if not (is_decimal and name == "string")]
        return [self._compile_type(name, shape, unenforced, depth) for name in type_names]

    def _compile_type(self, type_name: str, shape: Shape, unenforced: list[str], depth: int) -> Any:
        keys = [key for key in _CONSTRAINT_KEYWORDS.get(type_name, ()) if shape.get_all_values(key)]
        extras = {key: shape.get(key) for key in keys}
        extras[UNENFORCED_KEY] = [
            *unenforced,
            *(key for key in keys if len(shape.get_all_values(key)) > 1),
        ]
        if type_name == "object":
            return self._compile_object(shape, extras, depth)
        return _attach_extras(
            self._compile_array(shape, depth) if type_name == "array" else _SCALAR_TYPES[type_name],
            extras,
        )

    def _compile_child(self, schemas: Sequence[Any], depth: int) -> Any:
        compiled = self.compile_schemas(schemas, depth + 1)
        return (
            _attach_extras(Any, {UNENFORCED_KEY: ["false"]})
            if compiled is _UNSATISFIABLE
            else compiled
        )

    def _compile_array(self, shape: Shape, depth: int) -> Any:
        if not shape.prefix_items:
            return list[self._compile_child(shape.items, depth)]  # type: ignore[misc]
        if shape.get("minItems", 0) > len(shape.prefix_items) or any(shape.items):
            return _attach_extras(list[Any], {UNENFORCED_KEY: ["prefixItems"]})
        return tuple[tuple(self._compile_child([item], depth) for item in shape.prefix_items)]  # type: ignore[misc]

    def _compile_object(self, shape: Shape, extras: JsonObject, depth: int) -> Any:
        additional_schemas = shape.get_all_values("additionalProperties")
        has_pattern_properties = bool(shape.get_all_values("patternProperties"))
        allows_extra_keys = has_pattern_properties or (
            bool(additional_schemas) and False not in additional_schemas
        )
        forbids_extra_keys = False in additional_schemas or (
            depth == 0 and bool(shape.get_all_values("properties"))
        )
        if not shape.properties and (allows_extra_keys or not forbids_extra_keys):
            value_type = self._compile_child(
                [] if has_pattern_properties else additional_schemas, depth
            )
            return _attach_extras(dict[str, value_type], extras)  # type: ignore[valid-type]
        # Each reference is a distinct part, so only parts with property keywords identify a model.
        cache_key = tuple(id(part) for part in shape.parts if part.keys() & _PROPERTY_KEYWORDS)
        if cache_key in self._model_cache:
            self._is_recursive |= isinstance(self._model_cache[cache_key], ForwardRef)
            return self._model_cache[cache_key]
        if len(self._model_cache) >= (_MAX_RECURSIVE_MODELS if self._is_recursive else _MAX_MODELS):
            return _attach_extras(dict[str, Any], {UNENFORCED_KEY: ["properties"]})
        if any(
            isinstance(additional_schema, dict) and additional_schema
            for additional_schema in additional_schemas
        ):
            extras[UNENFORCED_KEY].append("additionalProperties")
        return self._build_model(
            cache_key, shape, {**extras, "additionalProperties": allows_extra_keys}, depth
        )

    def _build_model(
        self, cache_key: tuple[int, ...], shape: Shape, extras: JsonObject, depth: int
    ) -> Any:
        reference_name = f"Model{len(self._model_cache)}"
        self._model_cache[cache_key] = ForwardRef(reference_name)
        fields: dict[str, Any] = {}
        required = set(shape.required)
        properties = shape.properties
        for name, schemas in properties.items():
            compiled = self.compile_schemas(schemas, depth + 1)
            if compiled is _UNSATISFIABLE or not name:
                # Pydantic does not support an empty alias, and no value satisfies a `false` schema.
                extras[UNENFORCED_KEY].append("properties")
                extras["additionalProperties"] |= not name
                continue
            parts = tuple(schema for schema in schemas if isinstance(schema, dict))
            description = Shape(parts).get("description")
            default = ... if name in required else None
            field = Field(default, alias=name, description=description)
            fields[_choose_field_name(name, len(fields), properties)] = (compiled, field)
        config = ConfigDict(
            extra="allow",
            json_schema_extra=_drop_empty_lists(extras),
            serialize_by_alias=True,
            defer_build=True,
        )
        title = self._name if depth == 0 else f"{self._name}{reference_name}"
        model = create_model(title, __config__=config, **fields)
        self._model_cache[cache_key] = self._models[reference_name] = model
        return model


def _choose_field_name(name: str, index: int, reserved_names: JsonObject) -> str:
    """Return `name` if Python and Pydantic allow it, else a generated name. JSON uses the alias."""
    is_identifier = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
    if (
        is_identifier
        and not name.startswith(("_", "model_", "Config"))
        and not hasattr(BaseModel, name)
    ):
        return name
    field_name = f"field_{index}"
    while field_name in reserved_names:
        field_name += "_"
    return field_name


def _compile_enum(members: list[Any], unenforced: list[str]) -> Any:
    if all(isinstance(member, str) for member in members):
        return _attach_extras(Literal[tuple(members)], {UNENFORCED_KEY: unenforced})
    if "$ref" in repr(members):  # Pydantic would resolve it, although it is a literal.
        return _attach_extras(Any, {UNENFORCED_KEY: [*unenforced, "enum"]})
    return Annotated[
        Any, WithJsonSchema(_drop_empty_lists({"enum": members, UNENFORCED_KEY: unenforced}))
    ]


def _drop_empty_lists(extras: JsonObject) -> JsonObject:
    return {key: value for key, value in extras.items() if value != []}


def _attach_extras(annotation: Any, extras: JsonObject) -> Any:
    extras = _drop_empty_lists(extras)
    return Annotated[annotation, Field(json_schema_extra=extras)] if extras else annotation
