"""A chat request and its reply, independent of the dialect."""

from dataclasses import dataclass
from typing import Literal

from structured_router.records.base import JsonObject
from structured_router.records.conversation import Run
from structured_router.records.decisions import Usage


@dataclass(frozen=True)
class ChatRequest:
    """A validated request, independent of its dialect."""

    model: str
    messages: list[JsonObject]
    tools: list[JsonObject]
    tool_choice: Literal["none", "auto", "required"]
    allowed_tool_names: tuple[str, ...] | None
    """The only tools to offer, if the request's `tool_choice` names any."""
    parallel_tool_calls: bool
    stream: bool
    output_schema: JsonObject | None
    options: JsonObject
    """Ollama's model options."""
    settings_overrides: JsonObject
    """Fields of `Settings` that the request sets, such as `keep_alive`."""


@dataclass(frozen=True)
class ChatReply:
    text: str
    usage: Usage
    runs: tuple[Run, ...] = ()
    """The calls that the client must execute."""
    is_truncated: bool = False
    failure_notice: str = ""
    """The failures of the proxy's calls that `text` cannot state, because it is JSON."""
