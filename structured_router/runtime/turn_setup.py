"""Turns a request into the conversation and goal that the driver takes, for every interface."""

import glob
from collections.abc import Iterable, Sequence
from pathlib import Path

from structured_router.core.actions import cancel_pending_calls
from structured_router.core.goal import Goal
from structured_router.errors import UsageError
from structured_router.records.base import JsonObject
from structured_router.records.conversation import Conversation, Turn
from structured_router.runtime.chat_messages import read_messages
from structured_router.runtime.driver import Driver
from structured_router.runtime.paused_outputs import describe_output
from structured_router.runtime.toolbox import Toolbox
from structured_router.schema.contract import Contract
from structured_router.schema.toolset import Toolset, ToolSource


async def prepare_turn(
    driver: Driver,
    request: str | Sequence[JsonObject],
    *,
    history: Conversation | None = None,
    system: str | None = None,
    tools: Iterable[ToolSource | str] | None = None,
    output: Contract | None = None,
) -> tuple[Conversation, Goal]:
    """Return `history` with `request`, a prompt or chat messages, as its current turn.

    A call that `history` left pending is cancelled. `tools` replaces the driver's own tools.
    Secrets are redacted from the results in `request`, and never from the user's own words.
    Raises `UsageError` for a request that cannot be read.
    """
    toolbox = driver.toolbox
    if isinstance(request, str):
        _check_prompt(request)
        incoming = Conversation(turns=(Turn(prompt=request),))
    else:
        incoming = read_messages(request, toolbox.secrets)
    if output is not None:
        incoming = incoming.with_turn(
            incoming.turn.model_copy(update={"output": describe_output(output)})
        )
    toolset = await toolbox.select_toolset(tools)
    conversation = history or Conversation(system=driver.settings.system)
    if conversation.turns:
        conversation = conversation.with_turn(cancel_pending_calls(conversation.turn))
    changes = {
        "system": system or incoming.system or conversation.system,
        "turns": (*conversation.turns, *incoming.turns),
    }
    header = await driver.build_header()
    if tools is not None:  # A turn that is resumed without its `tools` must not gain others.
        header = header.model_copy(update={"only": tuple(map(glob.escape, toolset.names))})
    conversation = conversation.model_copy(update=changes).with_header(header)
    return conversation, build_goal(toolbox, toolset, output=output)


def build_goal(toolbox: Toolbox, toolset: Toolset, *, output: Contract | None = None) -> Goal:
    """Return a goal with the instructions and the working directory that apply to `toolset`."""
    # A proxy client's tools run in another directory, to which this one would misdirect paths.
    has_client_tool = any(tool.origin == "client" for tool in toolset)
    needs_directory = not has_client_tool and toolbox.has_external_stdio_tool(toolset)
    return Goal(
        toolset,
        output=output,
        server_instructions=toolbox.get_server_instructions(toolset),
        working_directory=_get_working_directory() if needs_directory else None,
    )


def _get_working_directory() -> str | None:
    """Return None if the directory was deleted, or if its path cannot be sent as UTF-8."""
    try:
        return str(Path.cwd()).encode().decode()
    except OSError, UnicodeEncodeError:
        return None


def _check_prompt(prompt: str) -> None:
    if not prompt.strip():
        raise UsageError("The prompt is empty. Give a request as text.")
    try:
        prompt.encode()
    except UnicodeEncodeError as exc:
        raise UsageError(
            f"The prompt is not valid text at index {exc.start}. Save or type it as UTF-8."
        ) from exc
