"""Derives tool definitions from typed Python functions and Pydantic models."""

import inspect
import re
from collections.abc import Callable, Iterator
from functools import partial, wraps
from inspect import Parameter
from typing import (
    Annotated,
    Any,
    NotRequired,
    Protocol,
    Required,
    Unpack,
    get_args,
    get_origin,
    get_type_hints,
)

from pydantic import BaseModel, Field, PydanticUserError

from structured_router.errors import SchemaError
from structured_router.records.base import JsonObject
from structured_router.records.tools import Tool
from structured_router.schema.cost import CostEstimator
from structured_router.schema.python_types import (
    build_adapter,
    generate_schema,
    validate_json_value,
)
from structured_router.schema.signatures import (
    find_definition,
    get_callable_name,
    is_context_parameter,
    read_parameters,
    require_context,
)

_HINTS_ATTRIBUTE = "__tool_hints__"
_OMITTED = object()


class ToolDecorator(Protocol):
    def __call__[Source: Callable[..., Any]](self, source: Source, /) -> Source: ...


def tool(
    *,
    read_only: bool = False,
    destructive: bool = True,
    idempotent: bool = False,
    open_world: bool = True,
) -> ToolDecorator:
    """Give a function, a method or a Pydantic model the hints that an MCP tool has.

    Unless `read_only` is true, the tool is a write, and its calls wait for approval. A function
    without this decorator is a write too, but waits only below `Policy.min_write_confidence`. For a
    function or a method, only the returned wrapper has the hints. A class is marked in place.
    """
    hints = {
        "read_only": read_only,
        "writes": not read_only,
        "destructive": destructive,
        "idempotent": idempotent,
        "open_world": open_world,
    }

    def attach_hints(source: Any, /) -> Any:
        if isinstance(source, staticmethod | classmethod):
            return type(source)(attach_hints(source.__func__))
        target = source if isinstance(source, type) else _wrap_function(source)
        setattr(target, _HINTS_ATTRIBUTE, hints)
        return target

    return attach_hints


def _wrap_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """A bound method accepts no attributes, and a function may be marked twice, differently."""

    @wraps(function, updated=())
    def call_function(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    call_function.__name__ = get_callable_name(function)
    if inspect.iscoroutinefunction(function):
        inspect.markcoroutinefunction(call_function)
    return call_function


def is_pydantic_model(source: Any) -> bool:
    return isinstance(source, type) and issubclass(source, BaseModel)


class PythonTool:
    """Any callable or Pydantic model as a tool. Raises `SchemaError` if it cannot be one."""

    def __init__(self, source: Callable[..., Any]) -> None:
        self.source = source
        name, definition = get_callable_name(source), find_definition(source)
        if name == "<lambda>":
            raise SchemaError(
                f"{source!r} has no name. Pass a function that is defined with `def`."
            )
        description, descriptions = _read_docstring(definition)
        try:
            self._parameters = [] if is_pydantic_model(source) else read_parameters(source)
            target = source if is_pydantic_model(source) else _build_binder(self._parameters)
            self._adapter = build_adapter(target, definition)
            schema = generate_schema(self._adapter)
        except (PydanticUserError, NameError, TypeError, ValueError, AttributeError) as exc:
            raise SchemaError(
                f"Cannot create a tool from {name}: {str(exc).splitlines()[0].rstrip('.')}. "
                "Annotate its parameters with JSON types or Pydantic models, or as RunContext."
            ) from exc
        for key, node in schema.get("properties", {}).items():
            if key in descriptions:
                node.setdefault("description", descriptions[key])
        self._cost = CostEstimator(schema)
        hints = getattr(source, _HINTS_ATTRIBUTE, None) or _find_hints(source)
        name = re.sub(r"[\[\], ]+", "_", name).rstrip("_") if isinstance(source, type) else name
        self.tool = Tool(
            name=name, description=description, input_schema=schema, origin="function", **hints
        )

    def bind_arguments(self, arguments: JsonObject) -> Any:
        """Return the function's values by name, or the model's instance, without a call."""
        self._cost.check_validation_cost(arguments, is_pydantic=True)
        return validate_json_value(self._adapter, arguments)

    def prepare_call(self, values: JsonObject) -> Callable[[], Any]:
        """Raises `UsageError` if the function needs dependencies that the request lacks."""
        values = {name: value for name, value in values.items() if value is not _OMITTED}
        has_variadic = any(each.kind is each.VAR_POSITIONAL for each in self._parameters)
        positional = []
        for each in self._parameters:
            if is_context_parameter(each):
                values[each.name] = require_context(each, self.tool.name)
            if each.kind is each.VAR_POSITIONAL:
                positional += values.pop(each.name, ())
            elif each.kind is each.POSITIONAL_ONLY or (
                has_variadic and each.kind is each.POSITIONAL_OR_KEYWORD
            ):
                positional.append(values.pop(each.name))
        return partial(self.source, *positional, **values)


def _find_hints(source: Any) -> JsonObject:
    """A partial has the hints of its function, and a callable object those of its method."""
    inner = source.func if isinstance(source, partial) else type(source).__call__
    hints = getattr(inner, _HINTS_ATTRIBUTE, None)
    return hints or (_find_hints(inner) if isinstance(source, partial) else {})


def _read_docstring(definition: Any) -> tuple[str, dict[str, str]]:
    """Return the description of a tool, and those of its parameters."""
    is_object = not (inspect.isroutine(definition) or isinstance(definition, type))
    method = vars(type(definition)).get("__call__") if is_object else None
    text = inspect.cleandoc((method and method.__doc__) or definition.__doc__ or "")
    if "\n" not in text:
        return text, {}
    import docstring_parser

    parsed = docstring_parser.parse(text)
    descriptions = {x.arg_name.lstrip("*"): x.description for x in parsed.params if x.description}
    return (parsed.description or "").strip() if descriptions else text, descriptions


def _build_binder(parameters: list[Parameter]) -> Callable[..., JsonObject]:
    """Build a function that takes the model's arguments as keywords, and returns them."""

    def return_arguments(**arguments: Any) -> JsonObject:
        return arguments

    keywords = [
        x
        for each in parameters
        if not is_context_parameter(each)
        for x in _convert_to_keywords(each)
    ]
    return_arguments.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    return_arguments.__annotations__ = {each.name: each.annotation for each in keywords}
    return return_arguments


def _convert_to_keywords(parameter: Parameter) -> Iterator[Parameter]:
    annotation = parameter.annotation
    if parameter.kind is parameter.VAR_KEYWORD and get_origin(annotation) is Unpack:
        (keys,) = get_args(annotation)
        for name, hint in get_type_hints(keys, include_extras=True).items():
            is_marked = get_origin(hint) in (Required, NotRequired)
            is_optional = get_origin(hint) is NotRequired or name in keys.__optional_keys__
            default = Field(default_factory=lambda: _OMITTED) if is_optional else Parameter.empty
            hint = get_args(hint)[0] if is_marked else hint
            yield from _convert_to_keywords(
                Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=hint)
            )
        return
    if parameter.kind is parameter.VAR_POSITIONAL:
        annotation = list[annotation]  # type: ignore[valid-type]
    elif get_origin(annotation) is Annotated:
        base, *metadata = get_args(annotation)
        metadata = [Field(description=x) if isinstance(x, str) else x for x in metadata]
        annotation = Annotated[base, *metadata]
    kind = parameter.kind if parameter.kind is parameter.VAR_KEYWORD else parameter.KEYWORD_ONLY
    yield parameter.replace(kind=kind, annotation=annotation)
