"""The response model: a list of calls, each tagged with its tool's name, or a direct answer."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Union

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, RootModel, create_model
from pydantic.json_schema import SkipJsonSchema

from structured_router.records.base import JsonObject
from structured_router.schema.contract import Contract

# The build is deferred, because a union member needs a validator only when its tool is called.
_MODEL_CONFIG = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class DirectAnswer(BaseModel):
    model_config = _MODEL_CONFIG

    response: str


def build_call_model(contract: Contract) -> type[BaseModel]:
    """Build one tool's union member, which accepts exactly the values that its schema accepts."""

    def check_cost(value: Any) -> Any:
        contract.annotation_cost.check_validation_cost(value, is_pydantic=True)
        return value

    compiled: Any = Annotated[contract.annotation, BeforeValidator(check_cost)]
    # A value that the schema allows remains a dict if the compiled type rejects it or is too slow.
    arguments: Any = Annotated[
        Union[compiled, SkipJsonSchema[JsonObject]],  # noqa: UP007
        Field(union_mode="left_to_right"),
        BeforeValidator(contract.check_schema),
    ]
    # Grammars emit keys in order, so the name must precede its arguments. Some versions of
    # Ollama sort the keys, hence "parameters" and not "arguments".
    name_literal: Any = Literal[contract.name]
    return create_model(
        "Call", __config__=_MODEL_CONFIG, name=(name_literal, ...), parameters=(arguments, ...)
    )


def build_response_model(
    call_models: Sequence[type[BaseModel]],
    *,
    max_calls: int | None = None,
    allow_answer: bool = True,
) -> type[BaseModel]:
    union_members: list[Any] = []
    if call_models:
        call_type: Any = Annotated[Union[tuple(call_models)], Field(discriminator="name")]  # noqa: UP007
        calls_field = (list[call_type], Field(min_length=1, max_length=max_calls))
        union_members.append(create_model("Calls", __config__=_MODEL_CONFIG, calls=calls_field))
    if allow_answer or not call_models:
        union_members.append(DirectAnswer)
    root: type[BaseModel] = RootModel[Union[tuple(union_members)]]  # type: ignore[misc, assignment] # noqa: UP007
    return create_model("Response", __base__=root)
