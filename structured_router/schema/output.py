"""The contract of a typed output."""

from collections.abc import Sequence
from types import UnionType
from typing import Any

from pydantic import PydanticUserError

from structured_router.errors import SchemaError
from structured_router.records.base import JsonObject
from structured_router.schema.contract import Contract, Validator
from structured_router.schema.python_types import build_adapter, generate_schema

type OutputSpec[OutputT = Any] = type[OutputT] | UnionType | JsonObject
"""A JSON Schema, or any type that Pydantic validates, such as `list[Ticket]`."""


def build_output_contract(output: OutputSpec, validators: Sequence[Validator] = ()) -> Contract:
    """Raises `SchemaError` unless `output` is a usable type or JSON Schema."""
    model = None if isinstance(output, dict) else output
    if isinstance(output, str | bytes | list | int):
        raise SchemaError(
            "output must be a Pydantic model, another type or a JSON Schema object, "
            f"got {type(output).__name__}."
        )
    try:
        schema = (
            output if isinstance(output, dict) else generate_schema(build_adapter(model, model))
        )
        # A model has its own rules: for example, it accepts a datetime without a time zone.
        return Contract(
            schema,
            name="output",
            arguments=False,
            check_formats=model is None,
            model=model,
            validators=validators,
        )
    except (SchemaError, PydanticUserError, NameError) as exc:
        raise SchemaError(f"The output cannot be used: {str(exc).splitlines()[0]}.") from exc
