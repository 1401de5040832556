"""What the strategies `union` and `native` share: one request gives the calls or the answer."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from structured_router.records.decisions import Decision
from structured_router.records.tools import Call
from structured_router.routing.context_window import Window
from structured_router.routing.repair import run_with_repairs
from structured_router.routing.session import Session, report_invalid_call
from structured_router.schema.toolset import Toolset


class Outcome(NamedTuple):
    calls: Sequence[Call]
    response: str | None
    confidence: float | None


type Generate = Callable[[Window, bool], Awaitable[Outcome]]
"""Takes the prompt and whether it is a repair. Raises `InvalidReply`."""


async def decide_calls(session: Session, window: Window, generate: Generate) -> Decision | None:
    """Return None where no call is possible or new, and an answer has yet to be written."""
    if session.request.goal.may_call:
        calls, response, confidence = await repair_outcome(session, window, generate)
        if not calls:
            return session.build_decision(response=response, confidence=confidence)
        if calls := session.remove_duplicates(calls):
            return session.build_decision(calls, confidence=confidence)
    return None if session.request.goal.needs_answer else session.build_decision()


async def repair_outcome(session: Session, window: Window, generate: Generate) -> Outcome:
    toolset = session.request.goal.toolset
    return await run_with_repairs(
        session,
        lambda corrections: generate(window.extend(*corrections), bool(corrections)),
        lambda outcome: [(toolset[call.name], call.arguments) for call in outcome.calls],
    )


async def validate_call(toolset: Toolset, reply_text: str, name: str, arguments: Any) -> Call:
    with report_invalid_call(reply_text, [(toolset[name], arguments)] if name in toolset else []):
        return await toolset.validate_async(name, arguments)
