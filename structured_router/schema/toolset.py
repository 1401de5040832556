"""A set of tools and the response model that combines them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from functools import cached_property, lru_cache
from typing import Any

from pydantic import BaseModel

from structured_router.errors import InvalidCall, SchemaError
from structured_router.limits import MAX_TOOLS, VALIDATOR_TIMEOUT_SECONDS
from structured_router.records.base import JsonObject
from structured_router.records.tools import Call, Tool
from structured_router.schema.contract import Contract, Validator
from structured_router.schema.grammar import Grammar, is_grammar_literal, lower_schema
from structured_router.schema.python import PythonTool, is_pydantic_model
from structured_router.schema.response import build_call_model, build_response_model

type ToolSource = Tool | PythonTool | Mapping[str, Any] | Callable[..., Any]
type Validators = Mapping[str, Validator | Sequence[Validator]]


def read_tool(source: ToolSource) -> Tool | PythonTool:
    if isinstance(source, Tool | PythonTool):
        return source
    if isinstance(source, BaseModel):  # A tool object of the MCP SDK.
        source = source.model_dump(by_alias=True, exclude_none=True)
    return PythonTool(source) if callable(source) else Tool.from_definition(source)


def _select_validators(tool: Tool, validators: Validators) -> list[Validator]:
    """Match every alias, because a tool's name depends on which other servers are running."""
    selected: list[Validator] = []
    for alias in tool.aliases:
        configured = validators.get(alias, ())
        selected.extend([configured] if callable(configured) else configured)
    return selected


class Toolset:
    """Tools from MCP or OpenAI definitions, typed functions or Pydantic models.

    Requires no model and no server, and compiles each tool on first use. A tool with an unusable
    schema is omitted and listed in `skipped`. Raises `SchemaError` for an invalid definition, a
    duplicate name, or more than `MAX_TOOLS` tools.
    """

    def __init__(
        self, tools: Iterable[ToolSource], *, validators: Validators | None = None
    ) -> None:
        self.skipped: dict[str, str] = {}
        self.functions: dict[str, PythonTool] = {}
        self._tools: dict[str, Tool] = {}
        self._contracts: dict[str, Contract] = {}
        self._call_models: dict[str, type[BaseModel]] = {}
        self.get_subset_response = lru_cache(maxsize=32)(self._build_subset_response)
        for tool_count, source in enumerate(tools, start=1):
            if tool_count > MAX_TOOLS:
                raise SchemaError(f"tools has more than {MAX_TOOLS} entries. Pass fewer tools.")
            self._add_tool(read_tool(source), validators or {})

    def _add_tool(self, source: Tool | PythonTool, validators: Validators) -> None:
        tool = source if isinstance(source, Tool) else source.tool
        if isinstance(source, Tool) and self._tools.get(tool.name) == tool:
            return
        if tool.name in self._tools or tool.name in self.skipped:
            raise SchemaError(f"Two tools are named {tool.name}. Rename one of them.")
        tool_validators = _select_validators(tool, validators)
        model: Any = None
        if isinstance(source, PythonTool):
            self.functions[tool.name] = source
            model = source.source if is_pydantic_model(source.source) else None
            tool_validators = (
                tool_validators if model else [source.bind_arguments, *tool_validators]
            )
        try:
            if not is_grammar_literal(tool.name):
                raise SchemaError("its name contains a quote, a backslash or a control character")
            contract = Contract(
                tool.input_schema, name=tool.name, model=model, validators=tool_validators
            )
        except SchemaError as exc:
            self.skipped[tool.name] = f"The tool {tool.name} cannot be used: {exc}."
        else:
            self._tools[tool.name], self._contracts[tool.name] = tool, contract

    def __iter__(self) -> Iterator[Tool]:
        return iter(self._tools.values())

    def __len__(self) -> int:
        return len(self._tools)

    def __contains__(self, name: object) -> bool:
        return name in self._tools

    def __getitem__(self, name: str) -> Tool:
        """Raises `InvalidCall` for an unknown name, and `SchemaError` for a skipped tool."""
        if name in self.skipped:
            raise SchemaError(self.skipped[name])
        if name not in self._tools:
            prefixed_names = [
                tool_name for tool_name in self._tools if tool_name.endswith(f"_{name}")
            ]
            suggestions = prefixed_names or get_close_matches(name, self._tools) or self.names[:8]
            hint = (
                f"Did you mean {', '.join(suggestions)}?" if suggestions else "There are no tools."
            )
            raise InvalidCall(f"There is no tool named {name}. {hint}")
        return self._tools[name]

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(self._tools)

    def is_read_only(self, name: str) -> bool:
        """Return False for an unknown name."""
        return name in self._tools and self._tools[name].read_only

    def contract(self, name: str) -> Contract:
        return self._contracts[self[name].name]

    def get_call_model(self, name: str) -> type[BaseModel]:
        """Return the tool's union member, which has the fields `name` and `parameters`."""
        if name not in self._call_models:
            self._call_models[name] = build_call_model(self.contract(name))
        return self._call_models[name]

    @cached_property
    def response_model(self) -> type[BaseModel]:
        """Accepts `{"calls": [{"name", "parameters"}, ...]}` or `{"response": text}`."""
        return build_response_model([self.get_call_model(name) for name in self.names])

    @property
    def format(self) -> JsonObject:
        """The whole response model as Ollama's `format`."""
        return lower_schema(self.response_model.model_json_schema()).format

    def _build_subset_response(
        self, names: tuple[str, ...], max_calls: int, allow_answer: bool
    ) -> tuple[type[BaseModel], Grammar]:
        call_models = [self.get_call_model(name) for name in names]
        model = build_response_model(call_models, max_calls=max_calls, allow_answer=allow_answer)
        return model, lower_schema(model.model_json_schema())

    def unenforced(self, name: str) -> tuple[str, ...]:
        """Return the tool's constraints that the grammar omits and only validation checks."""
        return self.contract(name).grammar.unenforced

    def validate(self, name: str, arguments: Any) -> Call:
        """Return the call with its arguments unchanged.

        Raises `InvalidCall` if it is invalid, and `UsageError` if a validator is async.
        """
        arguments = self._check_arguments(name, arguments)
        return self._build_call(name, arguments, self.contract(name).run_validators(arguments))

    async def validate_async(
        self, name: str, arguments: Any, *, timeout_seconds: float = VALIDATOR_TIMEOUT_SECONDS
    ) -> Call:
        """As `validate`, and awaits async validators.

        Raises `UsageError` if one of them takes longer than `timeout_seconds`.
        """
        arguments = self._check_arguments(name, arguments)
        instance = await self.contract(name).run_validators_async(
            arguments, timeout_seconds=timeout_seconds
        )
        return self._build_call(name, arguments, instance)

    def _check_arguments(self, name: str, arguments: Any) -> Any:
        contract = self.contract(name)
        try:
            arguments = contract.check_schema(arguments)
            if not isinstance(arguments, dict):
                raise ValueError(f"expected a JSON object, got {type(arguments).__name__}")
        except ValueError as exc:
            raise contract.build_invalid_call_error(exc) from exc
        return arguments

    def _build_call(self, name: str, arguments: JsonObject, instance: Any) -> Call:
        has_model = self.contract(name).model is not None
        return Call(name=name, arguments=arguments, instance=instance if has_model else None)
