"""A schema with its derived validator, Pydantic type and grammar."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from itertools import islice
from typing import Any

import jsonschema_rs
from pydantic import TypeAdapter, ValidationError

from structured_router.errors import InvalidCall, SchemaError
from structured_router.limits import (
    MAX_DEPTH,
    MAX_SCHEMA_BYTES,
    VALIDATOR_TIMEOUT_SECONDS,
    is_nested_too_deeply,
)
from structured_router.records.base import JsonObject
from structured_router.schema.compiler import compile_schema
from structured_router.schema.cost import CostEstimator
from structured_router.schema.decimals import DECIMAL_FORMAT, quote_decimals
from structured_router.schema.grammar import MAX_GRAMMAR_BYTES, Grammar, lower_schema
from structured_router.schema.python_types import build_adapter, validate_json_value
from structured_router.schema.shapes import ShapeReader
from structured_router.schema.validators import (
    Validator,
    check_validator_types,
    run_validator,
    run_validator_async,
)

__all__ = ["Contract", "Validator", "copy_json_value", "describe_error"]

_MAX_REPORTED_ERRORS = 3
_MAX_ERROR_CHARACTERS = 300
# The validator ignores these under a draft that predates them.
_NEWER_FORMATS = (
    *("duration", "idn-hostname", "iri", "iri-reference", "json-pointer"),
    *("relative-json-pointer", "uri-reference", "uri-template", "uuid"),
)
_OLDER_DRAFT_URIS = (
    "http://json-schema.org/draft-07/schema#",
    "http://json-schema.org/draft-04/schema#",
)


class Contract:
    """Raises `SchemaError` for a schema that cannot be used. Compiles on first use.

    With `model`, a value must also validate as that Python type,
    and `validators` receive the instance.
    Without `check_formats`, `format` is only an annotation.
    """

    def __init__(
        self,
        schema: JsonObject,
        *,
        name: str,
        arguments: bool = True,
        check_formats: bool = False,
        model: Any = None,
        validators: Sequence[Validator] = (),
    ) -> None:
        check_validator_types(validators)
        self.name = name
        self.schema = _copy_schema(schema)
        self.model = model
        self._is_arguments = arguments
        self.validators = validators
        CostEstimator(self.schema).check_expansion()
        schema_text = json.dumps(self.schema)
        self._has_unevaluated_keyword = '"unevaluated' in schema_text
        self._has_decimal = f'"format": "{DECIMAL_FORMAT}"' in schema_text
        self._schema_validator = _build_schema_validator(self.schema, check_formats)

    @property
    def annotation(self) -> Any:
        return self._annotation_and_grammar[0]

    @property
    def grammar(self) -> Grammar:
        return self._annotation_and_grammar[1]

    @cached_property
    def _annotation_and_grammar(self) -> tuple[Any, Grammar]:
        title = "".join(
            word[:1].upper() + word[1:] for word in re.findall("[a-zA-Z0-9]+", self.name)
        )
        try:
            annotation = compile_schema(
                self.schema, name=title or "Tool", is_arguments=self._is_arguments
            )
            grammar = lower_schema(TypeAdapter(annotation).json_schema())
            if grammar.size <= MAX_GRAMMAR_BYTES // 2:
                return annotation, grammar
        except RecursionError:
            pass  # Pydantic resolves references recursively, and a dense graph exceeds the limit.
        annotation = JsonObject if self._is_arguments else Any
        fallback_grammar = lower_schema(TypeAdapter(annotation).json_schema())
        return annotation, fallback_grammar.model_copy(
            update={"unenforced": ("(root): the whole schema",)}
        )

    @cached_property
    def annotation_cost(self) -> CostEstimator:
        """Estimates validation by `annotation`, whose unions differ from those of `schema`."""
        return CostEstimator(TypeAdapter(self.annotation).json_schema())

    def check_schema(self, value: Any) -> Any:
        """Return a copy of `value` if the original schema accepts it, else raise `ValueError`."""
        if is_nested_too_deeply(value):
            raise ValueError(f"the value is nested more than {MAX_DEPTH} levels deep")
        if self._has_decimal:
            value = quote_decimals(value, [self.schema], ShapeReader(self.schema))
        value = copy_json_value(value)
        if self._has_unevaluated_keyword:
            CostEstimator(self.schema).check_validation_cost(value, is_pydantic=False)
        if not self._schema_validator.is_valid(value):
            if not CostEstimator(self.schema).can_collect_errors(value):
                raise ValueError(
                    "the value does not match the schema, and is too large or too deeply nested "
                    "for its errors to be listed"
                )
            errors = islice(self._schema_validator.iter_errors(value), _MAX_REPORTED_ERRORS)
            raise ValueError(
                "; ".join(_format_error(error.instance_path, error.message) for error in errors)
            )
        return value

    def run_validators(self, value: Any) -> Any:
        """Apply `model` and `validators`. Return the model's instance, or `value` without one."""
        with self._translate_rejection():
            instance = self._build_instance(value)
            for validator in self.validators:
                run_validator(validator, self._get_validator_input(instance))
        return instance

    async def run_validators_async(
        self, value: Any, *, timeout_seconds: float = VALIDATOR_TIMEOUT_SECONDS
    ) -> Any:
        """As `run_validators`, and awaits each async validator for up to `timeout_seconds`."""
        with self._translate_rejection():
            instance = self._build_instance(value)
            for validator in self.validators:
                await run_validator_async(
                    validator, self._get_validator_input(instance), timeout_seconds
                )
        return instance

    def validate_value(self, value: Any) -> Any:
        """Apply the schema, `model` and `validators`.

        Raises `InvalidCall` for an invalid value, and `UsageError` for an async validator.
        """
        with self._translate_rejection():
            return self.run_validators(self.check_schema(value))

    async def validate_value_async(self, value: Any) -> Any:
        """As `validate_value`, and awaits async validators."""
        with self._translate_rejection():
            return await self.run_validators_async(self.check_schema(value))

    def _build_instance(self, value: Any) -> Any:
        if self.model is None:
            return value
        CostEstimator(self.schema).check_validation_cost(value, is_pydantic=True)
        return validate_json_value(self._model_adapter, value)

    @cached_property
    def _model_adapter(self) -> TypeAdapter[Any]:
        return build_adapter(self.model, self.model)

    def _get_validator_input(self, instance: Any) -> Any:
        # The copy prevents a validator from mutating the value that is sent.
        return instance if self.model else copy_json_value(instance)

    @contextmanager
    def _translate_rejection(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, AssertionError) as exc:
            raise self.build_invalid_call_error(exc) from exc

    def build_invalid_call_error(self, cause: Exception) -> InvalidCall:
        subject = f"arguments for {self.name}" if self._is_arguments else self.name
        return InvalidCall(f"Invalid {subject}: {describe_error(cause).rstrip('.')}.")


def describe_error(error: Exception) -> str:
    """Format a validation error as one short line, for a user or a model."""
    if not isinstance(error, ValidationError):
        return str(error)
    return "; ".join(
        _format_error(detail["loc"], detail["msg"].removeprefix("Value error, "))
        for detail in error.errors()[:_MAX_REPORTED_ERRORS]
    )


def _format_error(path: Sequence[str | int], message: str) -> str:
    if len(message) > _MAX_ERROR_CHARACTERS:
        half_length = _MAX_ERROR_CHARACTERS // 2
        message = f"{message[:half_length]} ... {message[-half_length:]}"
    return f"{'.'.join(map(str, path))}: {message}" if path else message


def _encode_json(value: Any) -> bytes:
    try:
        return json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
    except (TypeError, ValueError) as exc:
        raise ValueError(f"the value is not JSON data ({exc})") from exc


def copy_json_value(value: Any) -> Any:
    return json.loads(_encode_json(value))


def _copy_schema(schema: JsonObject) -> JsonObject:
    if is_nested_too_deeply(schema):
        raise SchemaError(f"its schema is nested more than {MAX_DEPTH} levels deep")
    try:
        encoded = _encode_json(schema)
    except ValueError as exc:
        raise SchemaError(f"its schema is not serializable: {exc}") from exc
    if len(encoded) > MAX_SCHEMA_BYTES:
        raise SchemaError(
            f"its schema has {len(encoded):,} bytes; the maximum is {MAX_SCHEMA_BYTES:,}"
        )
    schema_copy: JsonObject = json.loads(encoded)
    return schema_copy


def _reject_remote_reference(uri: str) -> Any:
    raise LookupError("remote references are never fetched")


@cache
def _build_format_checks() -> dict[str, Callable[[str], bool]]:
    return {
        name: jsonschema_rs.Draft202012Validator({"format": name}, validate_formats=True).is_valid
        for name in _NEWER_FORMATS
    }


def _build_schema_validator(schema: JsonObject, check_formats: bool) -> Any:
    """Servers often use an older draft without declaring `$schema`, so those are tried too."""
    errors = []
    for draft in ({}, *({"$schema": uri} for uri in _OLDER_DRAFT_URIS)):
        try:
            return jsonschema_rs.validator_for(
                {**draft, **schema},
                validate_formats=check_formats,
                formats=_build_format_checks() if check_formats else None,
                retriever=_reject_remote_reference,
            )
        except (ValueError, jsonschema_rs.ReferencingError) as exc:
            errors.append(exc)
    reason = _format_error(getattr(errors[0], "instance_path", ()), str(errors[0]).splitlines()[0])
    raise SchemaError(f"its schema is not valid JSON Schema: {reason}") from errors[0]
