"""The next action of a turn, as a pure function of the conversation."""

from collections.abc import Callable
from dataclasses import dataclass

from structured_router.core.policy import Policy
from structured_router.errors import ConversationError
from structured_router.records.conversation import (
    Conversation,
    PauseReason,
    Run,
    RunState,
    Status,
    Turn,
    compute_seal,
)
from structured_router.records.settings import Settings
from structured_router.records.tools import Tool, ToolResult
from structured_router.schema.toolset import Toolset


@dataclass(frozen=True)
class Generate:
    at_limit: bool


@dataclass(frozen=True)
class Execute:
    run: Run


@dataclass(frozen=True)
class Skip:
    """Record `run`, which has its result already, and execute nothing."""

    run: Run


@dataclass(frozen=True)
class Stop:
    status: Status
    pause_reason: PauseReason | None = None


def next_action(
    conversation: Conversation, toolset: Toolset, settings: Settings, policy: Policy
) -> Generate | Execute | Skip | Stop:
    """A call of a proxy client's tool pauses the turn, as one that needs approval does."""
    turn = conversation.turn
    if (run := turn.pending) is None:
        if turn.steps and not turn.steps[-1].runs:
            return Stop("limit_reached" if turn.steps[-1].at_limit else "answered")
        return Generate(at_limit=len(turn.steps) >= settings.max_steps)
    if run.state == "started":
        return Skip(_mark_interrupted(run))
    if run.call.name not in toolset:
        return Skip(_mark_not_run(run, "blocked", "The tool is no longer available"))
    tool = toolset[run.call.name]
    permission = policy.get_permission(tool)
    if permission == "deny":
        return Skip(_mark_not_run(run, "blocked", "The approval policy denies this call"))
    if tool.origin == "client":
        return Stop("needs_approval", "client_tool")
    if run.state == "approved":
        return Execute(run)
    if not tool.read_only and _has_unknown_outcome(conversation, tool):
        return Stop("needs_approval", "unknown_outcome")
    confidence, is_write = turn.steps[-1].decision.confidence, not tool.read_only
    if policy.is_low_confidence(confidence, is_write=is_write, is_destructive=tool.destructive):
        return Stop("needs_approval", "low_confidence")
    return Stop("needs_approval", "policy") if permission == "ask" else Execute(run)


def _has_unknown_outcome(conversation: Conversation, tool: Tool) -> bool:
    """Whether the last call of `tool` that was sent, in any turn, may or may not have run."""
    for turn in reversed(conversation.turns):
        for run in reversed(list(turn.runs)):
            if run.result and run.result.outcome != "not_run" and run.call.name in tool.aliases:
                return run.result.outcome == "unknown"
    return False


def deny_call(turn: Turn, run: Run) -> Turn:
    return turn.with_run(_mark_not_run(run, "denied", "The user denied this call"))


async def approve_call(
    turn: Turn, run: Run, toolset: Toolset, get_server_identity: Callable[[Tool], str | None]
) -> Turn:
    """An approval holds only for the exact call that was shown, on the same server."""
    name = run.call.name
    if name not in toolset:
        raise ConversationError(
            f"The pending call needs the tool {name}. Resume with the same servers as before."
        )
    if run.seal != compute_seal(run.call, toolset[name].server):
        raise ConversationError(
            f"The pending call of {name}, or its server, is not the one that was shown, so it was "
            "not run. Resume with the same servers as before, or deny it."
        )
    # The later calls of the step would follow on the same servers.
    for other in turn.steps[-1].runs:
        if other.result is None and other.server_identity and other.call.name in toolset:
            tool = toolset[other.call.name]
            if other.server_identity != get_server_identity(tool):
                raise ConversationError(
                    f"The server {tool.server} has another address, command, environment or "
                    f"credential than when {tool.name} was paused, so nothing was run. Resume "
                    "with the same server as before, or deny the call."
                )
    await toolset.validate_async(name, run.call.arguments)
    return turn.with_run(run.with_state("approved"))


def cancel_pending_calls(
    turn: Turn, reason: str = "The user sent a new request without approving this call"
) -> Turn:
    """Give each pending call of `turn` a result, and run none."""
    while (run := turn.pending) is not None:
        turn = turn.with_run(
            _mark_interrupted(run)
            if run.state == "started"
            else _mark_not_run(run, "denied", reason)
        )
    return turn


def _mark_not_run(run: Run, state: RunState, reason: str) -> Run:
    result = ToolResult(text=f"{reason}, so it was not run.", outcome="not_run")
    return run.with_state(state, result)


def _mark_interrupted(run: Run) -> Run:
    text = "The call was interrupted, so its outcome is unknown. It was not run again."
    return run.with_state("unknown", ToolResult(text=text, outcome="unknown"))
