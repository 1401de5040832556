"""Calls user-defined validators, and interprets what they return so that they fail closed."""

import inspect
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any

import anyio

from structured_router.errors import UsageError
from structured_router.schema.signatures import (
    is_context_parameter,
    read_parameters,
    require_context,
)

type Validator = Callable[..., object]
"""A user-defined check, sync or async. It rejects a value by raising `ValueError` or by
returning False. A further parameter may be annotated as `RunContext`."""

_REMEDY = "A validator must return or raise, or be defined with `async def`."


def check_validator_types(validators: Iterable[Validator]) -> None:
    """Raise `UsageError` for a validator whose body a call would not execute."""
    for validator in validators:
        if not callable(validator):
            raise UsageError(f"A validator must be callable, got {type(validator).__name__}.")
        if inspect.isgeneratorfunction(validator) or inspect.isasyncgenfunction(validator):
            raise UsageError(f"The validator {_get_name(validator)} is a generator. {_REMEDY}")


def run_validator(validator: Validator, value: Any) -> None:
    """Raise `ValueError` if `validator` rejects `value`, and `UsageError` if it is async."""
    _check_return_value(validator, _call_validator(validator, value))


async def run_validator_async(validator: Validator, value: Any, timeout_seconds: float) -> None:
    """Raise `ValueError` if `validator` rejects `value`, and `UsageError` if it times out."""
    return_value = _call_validator(validator, value)
    if inspect.isawaitable(return_value):
        with anyio.move_on_after(timeout_seconds) as scope:
            while inspect.isawaitable(return_value):
                return_value = await return_value
        if scope.cancelled_caught:
            raise UsageError(
                f"The validator {_get_name(validator)} did not finish in {timeout_seconds:g} s, "
                "so the value was not accepted. Check the service that it waits for."
            )
    _check_return_value(validator, return_value)


def _call_validator(validator: Validator, value: Any) -> Any:
    try:
        parameters = read_parameters(validator)
    except NameError, ValueError, TypeError, AttributeError:  # A built-in has no signature.
        return validator(value)
    contexts = [each for each in parameters if is_context_parameter(each)]
    if contexts == parameters[:1] and contexts:
        return validator(require_context(contexts[0], _get_name(validator)), value)
    return validator(value, **{x.name: require_context(x, _get_name(validator)) for x in contexts})


def _check_return_value(validator: Validator, return_value: Any) -> None:
    name = _get_name(validator)
    if inspect.isawaitable(return_value):
        if inspect.iscoroutine(return_value):
            return_value.close()
        raise UsageError(
            f"The validator {name} returned an awaitable, which a synchronous method cannot "
            "await. Use `await toolset.validate_async(...)`."
        )
    if (
        inspect.isgenerator(return_value)
        or inspect.isasyncgen(return_value)
        or isinstance(return_value, Future)
    ):
        raise UsageError(
            f"The validator {name} returned a value of type {type(return_value).__name__}. "
            f"{_REMEDY}"
        )
    if return_value is False or _contains_numpy_false(return_value):
        raise ValueError(f"{name} rejected the value")


def _contains_numpy_false(value: Any) -> bool:
    """A comparison with a NumPy operand returns a Boolean scalar or array, not a `bool`."""
    return getattr(getattr(value, "dtype", None), "kind", None) == "b" and not value.all()


def _get_name(validator: Validator) -> str:
    function = getattr(validator, "func", validator)  # A `functools.partial` has no name.
    return getattr(function, "__name__", type(function).__name__)
