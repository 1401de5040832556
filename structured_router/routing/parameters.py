"""The properties of a schema, and the values that a JSON document gives them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import getitem
from typing import Any, NamedTuple

from structured_router.records.base import to_json
from structured_router.records.tools import Tool
from structured_router.routing.caching import cache_by_size
from structured_router.schema.shapes import Shape, ShapeReader, get_json_type

type ValuePath = tuple[str | int, ...]


@dataclass(frozen=True)
class Parameter:
    name: str
    is_required: bool
    shapes: list[Shape]
    reader: ShapeReader

    @cached_property
    def description(self) -> str:
        texts = (text for shape in self.shapes for text in shape.get_all_values("description"))
        return next((text for text in texts if isinstance(text, str)), "")

    @cached_property
    def element_shapes(self) -> list[Shape]:
        """Its own shapes, and those of its items if it is a list."""
        items = (self.reader.read_shapes(shape.items) for shape in self.shapes if shape.items)
        return [*self.shapes, *(shape for shapes in items for shape in shapes)]

    @cached_property
    def members(self) -> list[Any]:
        """The members of its enum, or of its items' enum."""
        return [m for shape in self.element_shapes for m in shape.members or () if m is not None]

    @cached_property
    def children(self) -> list[Parameter]:
        """The properties of the object, or of the list's objects."""
        return _merge_properties([s for s in self.element_shapes if s.properties], self.reader)

    @property
    def is_nullable(self) -> bool:
        return any("null" in (shape.types or ()) for shape in self.shapes)

    def accepts_type(self, value: Any) -> bool:
        names = {get_json_type(value), *(["number"] if type(value) is int else [])}
        return any(shape.types is None or names & {*shape.types} for shape in self.shapes)

    def is_default(self, value: Any) -> bool:
        return any(value in shape.get_all_values("default") for shape in self.shapes)


class Argument(NamedTuple):
    """The value of one property, at any depth."""

    path: ValuePath
    parameter: Parameter
    value: Any

    @property
    def is_free(self) -> bool:
        """Whether it holds text or numbers that no enum prescribes."""
        is_structured = self.parameter.children or self.parameter.members
        return not (is_structured or self.value in (None, []) or isinstance(self.value, bool))

    def __str__(self) -> str:
        return f"{format_path(self.path)} = {to_json(self.value)}"


@cache_by_size
def read_root(tool: Tool) -> Parameter:
    """Return the whole input of `tool` as one parameter, whose children are its parameters."""
    reader = ShapeReader(tool.input_schema)
    return Parameter(tool.name, True, reader.read_shapes([tool.input_schema]), reader)


def _merge_properties(shapes: Sequence[Shape], reader: ShapeReader) -> list[Parameter]:
    """Required ones come first. In a union, these are the ones that every alternative requires."""
    shapes_by_name: dict[str, list[Shape]] = {}
    for shape in shapes:
        for name, schemas in shape.properties.items():
            known = shapes_by_name.setdefault(name, [])
            known += [each for each in reader.read_shapes(schemas) if each not in known]
    required = set.intersection(*(set(shape.required) for shape in shapes)) if shapes else set()
    parameters = [
        Parameter(name, name in required, options, reader)
        for name, options in shapes_by_name.items()
        if options
    ]
    return sorted(parameters, key=lambda parameter: not parameter.is_required)


def walk_arguments(parent: Parameter, value: Any, path: ValuePath = ()) -> Iterator[Argument]:
    """Yield each declared property in `value`, an object before its own properties."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from walk_arguments(parent, item, (*path, index))
    elif isinstance(value, dict):
        for child in parent.children:
            if child.name in value:
                yield Argument((*path, child.name), child, value[child.name])
                yield from walk_arguments(child, value[child.name], (*path, child.name))


def walk_scalars(value: Any, path: ValuePath = ()) -> Iterator[tuple[ValuePath, Any]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from walk_scalars(item, (*path, key))
    else:
        yield path, value


def replace_at(document: Any, path: ValuePath, value: Any) -> Any:
    """Return a copy of `document` with `value` at `path`."""
    if not path:
        return value
    copy = document.copy()
    copy[path[0]] = replace_at(document[path[0]], path[1:], value)
    return copy


def get_at(document: Any, path: ValuePath) -> Any:
    return reduce(getitem, path, document)


def remove_at(document: Any, path: ValuePath) -> Any:
    """Return a copy of `document` without the property at `path`."""
    parent = get_at(document, path[:-1]).copy()
    del parent[path[-1]]
    return replace_at(document, path[:-1], parent)


def format_path(path: ValuePath) -> str:
    return ".".join(map(str, path))
