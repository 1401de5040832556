"""Reads the name and the typed parameters of any callable."""

import ast
import inspect
import pkgutil
import sys
from annotationlib import Format
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from importlib.util import resolve_name
from inspect import Parameter
from types import SimpleNamespace
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from structured_router.errors import UsageError
from structured_router.records.run_context import RunContext, get_run_context


def find_definition(source: Any) -> Any:
    """Return the function, method, class or callable object behind partials and decorators."""
    while isinstance(source := inspect.unwrap(source), partial):
        source = source.func
    return source


def get_callable_name(source: Any) -> str:
    definition = find_definition(source)
    name = getattr(source, "__name__", None) or getattr(definition, "__name__", None)
    return name or type(definition).__name__


def read_parameters(source: Callable[..., Any]) -> list[Parameter]:
    """Return the parameters that no partial has bound. Raises `NameError` for an undefined type."""
    bound_names: set[str] = set()
    layer = source
    while isinstance(layer := inspect.unwrap(layer), partial):
        bound_names |= layer.keywords.keys()
        layer = layer.func
    signature = inspect.signature(source, annotation_format=Format.FORWARDREF)
    return [
        parameter.replace(annotation=_resolve_annotation(parameter.annotation, layer))
        for parameter in signature.parameters.values()
        if parameter.name not in bound_names
    ]


def _resolve_annotation(annotation: Any, definition: Any) -> Any:
    if annotation is Parameter.empty:
        return Any
    holder = SimpleNamespace(__annotations__={"value": annotation})
    names = getattr(sys.modules.get(definition.__module__), "__dict__", {})
    names = getattr(definition, "__globals__", names)
    type_parameters = {each.__name__: each for each in getattr(definition, "__type_params__", ())}
    resolve = partial(get_type_hints, holder, names, include_extras=True)
    try:
        return resolve(type_parameters)["value"]
    except NameError:
        return resolve(import_type_checking_names(definition) | type_parameters)["value"]


def import_type_checking_names(definition: Any) -> dict[str, Any]:
    """Perform the imports under `if TYPE_CHECKING:` in the module of `definition`."""
    names = {}
    with suppress(OSError, TypeError, KeyError):  # The module has no source.
        module = sys.modules[definition.__module__]
        for name, path in _list_guarded_imports(ast.parse(inspect.getsource(module))):
            with suppress(ImportError, AttributeError, ValueError):
                names[name] = pkgutil.resolve_name(resolve_name(path, module.__package__))
    return names


def _list_guarded_imports(module: ast.Module) -> Iterator[tuple[str, str]]:
    blocks = (node for node in module.body if isinstance(node, ast.If))
    for block in (each for each in blocks if ast.unparse(each.test).endswith("TYPE_CHECKING")):
        for node in block.body:
            if isinstance(node, ast.Import):
                for alias in node.names:
                    yield alias.asname or alias.name, alias.name
                    yield (alias.name.partition(".")[0],) * 2
            elif isinstance(node, ast.ImportFrom):
                prefix = "." * node.level + (f"{node.module}." if node.module else "")
                yield from ((x.asname or x.name, prefix + x.name) for x in node.names)


def is_context_parameter(parameter: Parameter) -> bool:
    annotation = parameter.annotation
    if get_origin(annotation) is Annotated:
        annotation = get_args(annotation)[0]
    return (get_origin(annotation) or annotation) is RunContext


def require_context(parameter: Parameter, callable_name: str) -> RunContext:
    """Raises `UsageError` if `parameter` declares dependencies and the request has none."""
    context, declared_types = get_run_context(), get_args(parameter.annotation)
    is_optional = {Any, type(None)} & {*declared_types, *map(_find_none, declared_types)}
    if context.deps is None and declared_types and not is_optional:
        raise UsageError(
            f"{callable_name} needs dependencies for its parameter {parameter.name}. Pass deps=."
        )
    return context


def _find_none(annotation: Any) -> Any:
    return type(None) if annotation is None or type(None) in get_args(annotation) else annotation
