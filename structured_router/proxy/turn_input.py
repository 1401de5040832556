"""Compiles a chat request for the driver. Its cost grows with the body, so it runs in a thread."""

import logging
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from structured_router.core.goal import Goal
from structured_router.errors import SchemaError, UsageError
from structured_router.proxy.chat_records import ChatRequest
from structured_router.proxy.hidden_steps import TurnKey
from structured_router.records.conversation import Conversation
from structured_router.records.tools import Tool
from structured_router.runtime.chat_messages import read_messages
from structured_router.runtime.driver import Driver
from structured_router.runtime.turn_setup import build_goal
from structured_router.schema.output import build_output_contract

_MAX_CLIENT_TOOL_COUNT = 2000


@dataclass(frozen=True)
class TurnInput:
    conversation: Conversation
    """As the client sent it, without hidden steps."""
    goal: Goal
    key: TurnKey
    unanswered_key: TurnKey | None
    """The key of the previous turn, if a user message ended it before its answer."""


def build_turn_input(
    request: ChatRequest, driver: Driver, proxy_tools: list[Tool], client_id: str
) -> TurnInput:
    """Raises `UsageError` or `SchemaError` for invalid messages, tools or response format."""
    tools = _collect_tools(request, proxy_tools)
    conversation = read_messages(request.messages, driver.toolbox.secrets)
    system = conversation.system or driver.settings.system
    conversation = conversation.model_copy(update={"system": system})
    toolset = driver.toolbox.build_request_toolset(tools)
    if request.tool_choice == "required" and not toolset:
        causes = " ".join(toolset.skipped.values())
        raise SchemaError(
            f"`tool_choice` requires a call, and no tool is usable. {causes}".rstrip()
        )
    goal = _apply_request_options(build_goal(driver.toolbox, toolset), request)
    if driver.settings.strategy == "union" and goal.may_call and toolset:
        # Fills the toolset's cache, since the strategy would compile this on the event loop.
        max_calls = goal.max_calls or driver.settings.max_calls
        toolset.get_subset_response(toolset.names, max_calls, not goal.must_call)
    history = conversation.model_copy(update={"turns": conversation.turns[:-1]})
    is_unanswered = history.turns and history.turn.response is None
    return TurnInput(
        conversation,
        goal,
        key=TurnKey.from_conversation(conversation, client_id),
        unanswered_key=TurnKey.from_conversation(history, client_id) if is_unanswered else None,
    )


def _collect_tools(request: ChatRequest, proxy_tools: list[Tool]) -> list[Tool]:
    if len(request.tools) > _MAX_CLIENT_TOOL_COUNT:
        raise UsageError(
            f"`tools` has {len(request.tools)} entries; the maximum is "
            f"{_MAX_CLIENT_TOOL_COUNT}. Send fewer tools."
        )
    tools: dict[str, Tool] = {}
    for definition in request.tools:
        try:
            tool = _read_client_tool(definition)
            if tools.setdefault(tool.name, tool) != tool:
                raise SchemaError(f"Two different tools are named {tool.name}.")
        except SchemaError as error:
            _warn_once(str(error))
    tools |= {tool.name: tool for tool in proxy_tools if tool.name not in tools}
    allowed_names = request.allowed_tool_names
    if missing_names := [name for name in allowed_names or () if name not in tools]:
        raise UsageError(
            f"`tool_choice` names {missing_names[0]!r}, which is not a function in `tools`. "
            "Add its definition or name another tool."
        )
    return [tool for tool in tools.values() if allowed_names is None or tool.name in allowed_names]


def _read_client_tool(definition: Any) -> Tool:
    kind = definition.get("type") if isinstance(definition, dict) else None
    # Anthropic's ordinary tools are of type `custom`, and OpenAI's take free text.
    if kind not in (None, "function") and "input_schema" not in definition:
        raise SchemaError(f"Only functions are supported, got a tool of type {str(kind)[:40]!r}.")
    return Tool.from_definition(definition, origin="client")


@lru_cache(maxsize=256)
def _warn_once(problem: str) -> None:
    logging.getLogger(__name__).warning("A client's tool is left out. %s", problem)


def _apply_request_options(goal: Goal, request: ChatRequest) -> Goal:
    # Ollama uses negative values of `num_predict` for "no limit".
    max_tokens = request.options.get("num_predict", 0)
    schema = request.output_schema
    return replace(
        goal,
        may_call=request.tool_choice != "none",
        must_call=request.tool_choice == "required",
        output=None if schema is None else build_output_contract(schema),
        max_calls=None if request.parallel_tool_calls else 1,
        max_tokens=max_tokens if max_tokens > 0 else None,
        reports_truncation=True,
        options=request.options,
    )
