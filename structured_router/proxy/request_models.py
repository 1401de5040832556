"""Validates the request bodies of the chat APIs, and converts them to a `ChatRequest`."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from structured_router.errors import UsageError
from structured_router.proxy.chat_records import ChatRequest
from structured_router.records.base import JsonObject, to_json
from structured_router.text import truncate_text

_MAX_QUOTED_LENGTH = 40
_MAX_NAME_LENGTH = 512
_PROMPT_FIELDS = ("messages", "tools", "input", "system", "instructions")
_JSON_TYPE_NAMES: dict[type, str] = {str: "a string", list: "an array", dict: "an object"}


def _merge_union_errors(expected: str) -> WrapValidator:
    """Return a validator that reports one error for a union, instead of one for each member."""

    def validate_union(value: object, handler: ValidatorFunctionWrapHandler) -> object:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(f"Input should be {expected}") from None

    return WrapValidator(validate_union)


def _convert_integral_float(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _wrap_string_in_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


type Integer = Annotated[int, BeforeValidator(_convert_integral_float)]
type _ShortString = Annotated[str, Field(max_length=_MAX_NAME_LENGTH)]
type _StopSequences = Annotated[
    list[str],
    BeforeValidator(_wrap_string_in_list),
    _merge_union_errors("a string or an array of strings"),
]


class JsonModel(BaseModel):
    """A JSON object in which null is equivalent to an absent field."""

    model_config = ConfigDict(frozen=True, strict=True, extra="ignore")

    @model_validator(mode="before")
    @classmethod
    def drop_null_fields(cls, fields: object) -> object:
        if not isinstance(fields, dict):
            raise ValueError("Input should be an object")
        return {name: value for name, value in fields.items() if value is not None}


class _NamedChoice(JsonModel):
    """`{"function": {"name": ...}}`, or `{"type": "function", "name": ...}`."""

    name: str = Field(validation_alias=AliasChoices(AliasPath("function", "name"), "name"))
    mode: Literal["required"] = "required"

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name,)


class _AllowedTools(JsonModel):
    type: Literal["allowed_tools"]
    mode: Literal["auto", "required"] = Field(
        default="auto", validation_alias=AliasChoices(AliasPath("allowed_tools", "mode"), "mode")
    )
    tools: list[JsonObject] = Field(
        validation_alias=AliasChoices(AliasPath("allowed_tools", "tools"), "tools")
    )

    @property
    def names(self) -> tuple[str, ...]:
        functions = (each for each in self.tools if each.get("type", "function") == "function")
        return tuple(_NamedChoice.model_validate(each).name for each in functions)

    @model_validator(mode="after")
    def check_names(self) -> Self:
        _ = self.names
        return self


type _ToolChoice = Annotated[
    Literal["none", "auto", "required", "any"] | _AllowedTools | _NamedChoice,
    _merge_union_errors('"none", "auto", "required" or {"function": {"name": ...}}'),
]


class SamplingOptions(JsonModel):
    """The options that have the same name in every API."""

    temperature: float | None = None
    top_p: float | None = None
    seed: Integer | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    stop: _StopSequences | None = None

    def get_options(self, max_tokens: int | None) -> JsonObject:
        options = self.model_dump(include=set(SamplingOptions.model_fields), exclude_none=True)
        return options if max_tokens is None else options | {"num_predict": max_tokens}


class ChatBody(JsonModel):
    model: str = Field(min_length=1, max_length=_MAX_NAME_LENGTH)
    messages: list[JsonObject] = []
    tools: list[Any] = []
    tool_choice: _ToolChoice = "auto"
    parallel_tool_calls: bool = True
    stream: bool = False

    @classmethod
    def parse_fields(cls, fields: JsonObject) -> Self:
        """Validate a decoded body. Raises `UsageError`, which names the first invalid field."""
        try:
            return cls.model_validate(fields)
        except ValidationError as exc:
            # The cause is suppressed because its text quotes the input, which may be a prompt.
            raise UsageError(_format_validation_error(exc)) from None

    def build_request(
        self, options: JsonObject, output_schema: JsonObject | None, **fields: Any
    ) -> ChatRequest:
        """`fields` are those that an API has in a form of its own."""
        choice = self.tool_choice
        mode = choice if isinstance(choice, str) else choice.mode
        own_fields: JsonObject = {
            "messages": self.messages,
            "tools": self.tools,
            "tool_choice": mode if mode in ("none", "auto") else "required",
            "allowed_tool_names": None if isinstance(choice, str) else choice.names,
            "parallel_tool_calls": self.parallel_tool_calls,
            "settings_overrides": {},
        }
        return ChatRequest(
            model=self.model,
            stream=self.stream,
            output_schema=output_schema,
            options=options,
            **own_fields | fields,
        )


class _OllamaOptions(SamplingOptions):
    """Undeclared options are forwarded for Ollama to validate."""

    model_config = ConfigDict(extra="allow")

    num_ctx: Integer | None = Field(default=None, ge=0)
    num_predict: Integer | None = None


class OllamaChatBody(ChatBody):
    """The body of `POST /api/chat`."""

    stream: bool = True
    options: _OllamaOptions = _OllamaOptions()
    format: Annotated[
        Literal["", "json"] | JsonObject, _merge_union_errors('"json" or a JSON Schema object')
    ] = ""
    keep_alive: (
        Annotated[_ShortString | float, _merge_union_errors("a string or a number")] | None
    ) = None
    think: Annotated[bool | _ShortString, _merge_union_errors("a boolean or a string")] | None = (
        None
    )

    def to_request(self) -> ChatRequest:
        output_schema = self.format if isinstance(self.format, dict) else {"type": "object"}
        return self.build_request(
            options=self.options.model_dump(exclude_none=True),
            output_schema=output_schema if self.format else None,
            settings_overrides=self.model_dump(include={"keep_alive", "think"}, exclude_none=True),
        )


class _StreamOptions(JsonModel):
    include_usage: bool = False


class _JsonSchemaFormat(JsonModel):
    output_schema: JsonObject | None = Field(default=None, alias="schema")


class _ResponseFormat(JsonModel):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: _JsonSchemaFormat = _JsonSchemaFormat()

    @model_validator(mode="after")
    def check_schema_is_present(self) -> Self:
        if self.type == "json_schema" and self.json_schema.output_schema is None:
            raise ValueError('Input of type "json_schema" should have `json_schema.schema`')
        return self

    def get_output_schema(self) -> JsonObject | None:
        if self.type == "json_schema":
            return self.json_schema.output_schema
        return {"type": "object"} if self.type == "json_object" else None


class OpenAIChatBody(ChatBody, SamplingOptions):
    """The body of `POST /v1/chat/completions`."""

    n: Literal[1] = 1
    max_tokens: Integer | None = None
    max_completion_tokens: Integer | None = None
    stream_options: _StreamOptions = _StreamOptions()
    response_format: _ResponseFormat = _ResponseFormat()
    functions: list[Any] = []
    function_call: _ToolChoice = "auto"

    def to_request(self) -> ChatRequest:
        body = self
        if self.functions and not self.tools:
            changes = {"tools": self.functions, "tool_choice": self.function_call}
            body = self.model_copy(update=changes | {"parallel_tool_calls": False})
        max_tokens = (
            self.max_tokens if self.max_completion_tokens is None else self.max_completion_tokens
        )
        return body.build_request(
            self.get_options(max_tokens), self.response_format.get_output_schema()
        )


def _format_validation_error(validation_error: ValidationError) -> str:
    error = validation_error.errors()[0]
    field_path = ".".join(map(str, error["loc"]))
    if error["type"] == "missing":
        return f"`{field_path}` is required. Add it to the request body."
    value = error["input"]
    may_hold_prompt = isinstance(value, list | dict) or error["loc"][0] in _PROMPT_FIELDS
    if may_hold_prompt and type(value) in _JSON_TYPE_NAMES:
        actual = _JSON_TYPE_NAMES[type(value)]
    else:
        actual = truncate_text(to_json(value), _MAX_QUOTED_LENGTH)
    return f"`{field_path}` is invalid. {error['msg'].removeprefix('Value error, ')}, got {actual}."
