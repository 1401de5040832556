"""Picks the way in which a decision is reached."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from structured_router.core.failures import find_failures, format_failure_notice
from structured_router.errors import ContextOverflow, RouterError
from structured_router.records.decisions import Decision
from structured_router.records.events import EventCallback
from structured_router.records.model import Model
from structured_router.routing import native, pipeline, union
from structured_router.routing.context_window import Window
from structured_router.routing.output import decide_output
from structured_router.routing.prompts.transcript import Transcript
from structured_router.routing.repair import ValueRejected
from structured_router.routing.request import DecisionRequest
from structured_router.routing.retrieval import retrieve_tools
from structured_router.routing.session import InvalidReply, Session
from structured_router.routing.tool_index import ToolIndexes
from structured_router.routing.words import estimate_tokens

type _Strategy = tuple[Callable[[], Awaitable[Decision]], Callable[[], Transcript | Window]]
"""Makes a decision, and builds the prompt that a typed output continues."""

_CONTEXT_SHARES = (1.0, 0.6, 0.35)


async def decide(
    model: Model, request: DecisionRequest, indexes: ToolIndexes, emit: EventCallback | None = None
) -> Decision:
    """Tokens are only estimated, so a refused prompt is made again with less history."""
    context = request.info.context
    # Far past any doubt about the estimate, so that no time goes into reading it.
    if estimate_tokens(request.turn.prompt[: 20 * context]) > 2 * context:
        raise ContextOverflow(
            f"The request does not fit the model's context of {context} tokens. "
            "Shorten it, or raise --context."
        )
    if request.goal.output is not None:  # The typed answer takes the place of one in words.
        request = replace(request, goal=replace(request.goal, needs_answer=False))
    has_history = len(request.conversation.turns) > 1 or request.turn.steps
    for share in _CONTEXT_SHARES[:-1] if has_history else ():
        with suppress(ContextOverflow):
            session = Session(model, replace(request, context_share=share), emit)
            return await _decide(session, indexes)
    request = replace(request, context_share=_CONTEXT_SHARES[-1] if has_history else 1)
    return await _decide(Session(model, request, emit), indexes)


async def _decide(session: Session, indexes: ToolIndexes) -> Decision:
    try:
        return await _run_strategy(session, indexes)
    except InvalidReply as truncation:
        return session.build_truncated_decision(truncation.attempt.reply)
    except RouterError as error:
        error.usage = session.model.usage
        raise


async def _run_strategy(session: Session, indexes: ToolIndexes) -> Decision:
    goal, failures = session.request.goal, find_failures(session.request.turn)
    session.opening = format_failure_notice(run for run in failures if run.state != "denied")
    make_decision, build_prompt = await _select_strategy(session, indexes)
    if goal.output is None or (goal.may_call and goal.toolset):
        try:
            decision = await make_decision()
        except ValueRejected as error:
            if goal.output is not None or goal.must_call:
                raise
            return session.build_question(error.question, [error.parameter_name])
        if decision.calls or goal.output is None:
            return decision
    return await decide_output(session, goal.output, build_prompt())


async def _select_strategy(session: Session, indexes: ToolIndexes) -> _Strategy:
    request = session.request
    strategy, info, toolset = request.settings.strategy, request.info, request.goal.toolset
    has_images = request.images.entries or any(turn.images for turn in request.conversation.turns)
    is_staged = strategy == "auto" and info.can_complete and not has_images
    if strategy == "native" or (info.can_complete and not toolset):
        build_prompt = Transcript if is_staged else native.build_window
        return partial(native.decide, session), lambda: build_prompt(request)
    names = toolset.names
    if strategy == "auto" and toolset:
        tools = await retrieve_tools(session.model, request, indexes, with_parameters=not is_staged)
        if is_staged:
            build_transcript = partial(Transcript, request, tools.text, tools.is_menu)
            return partial(pipeline.decide, session, tools), build_transcript
        names = tools.names
    return partial(union.decide, session, names), partial(union.build_window, request, names)
