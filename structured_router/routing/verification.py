"""Stage 4: accepts a draft, asks the model or the user again, or rejects it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from structured_router.errors import InvalidCall
from structured_router.records.decisions import StageTrace
from structured_router.records.profile import NO_CALL
from structured_router.records.tools import Call, Tool
from structured_router.routing.arguments import Draft
from structured_router.routing.guidance import add_vote, get_vote
from structured_router.routing.parameters import Parameter
from structured_router.routing.prompts import questions
from structured_router.routing.prompts.transcript import Transcript
from structured_router.routing.request import DecisionRequest
from structured_router.routing.scoring import compute_log, compute_log_odds, compute_probability
from structured_router.routing.sequence_vetoes import find_veto
from structured_router.routing.session import MeteredModel
from structured_router.routing.signals import (
    CallContext,
    count_unused_numbers,
    measure_call,
    measure_length,
    measure_size,
    round_signals,
)
from structured_router.routing.value_review import ValueReview, review_values

_MIN_READ_PROBABILITY = 0.15


class Accept(NamedTuple):
    call: Call


class Retry(NamedTuple):
    error: InvalidCall


class AskUser(NamedTuple):
    parameters: list[Parameter]


class Reject(NamedTuple):
    reason: str


class Verification(NamedTuple):
    verdict: Accept | Retry | AskUser | Reject
    values: ValueReview
    probability: float = 1
    """That the call should be made."""
    check_probability: float | None = None
    trace: tuple[StageTrace, ...] = ()

    @property
    def is_blocked(self) -> bool:
        return any(each.is_doubtful for each in self.values.required)

    @property
    def rank(self) -> tuple[bool, bool, float]:
        """Orders rival calls: one that can be made, then a question, then by probability."""
        verdict = self.verdict
        return isinstance(verdict, Accept | Retry), isinstance(verdict, AskUser), self.probability


async def verify_call(
    model: MeteredModel, transcript: Transcript, draft: Draft, context: CallContext
) -> Verification:
    request, values = context.request, review_values(draft, context.request)
    result = Verification(Reject("the request does not seem to ask for it"), values)
    missing = [x.parameter for x in values.missing] or _find_missing_target(draft.tool, values)
    is_forced = request.must_call and not context.step_calls
    if request.info.can_score and isinstance(values.arguments, dict):
        call = Call(name=draft.tool.name, arguments=values.arguments)
        if not is_forced and (reason := find_veto(call, request)):
            return Verification(Reject(reason), values, 0)
        if _needs_result(values, context):
            return Verification(Reject("it may need the result of this step"), values, 0)
        check = await _ask_for_check(model, transcript, draft)
        weakest_value = min((each.probability for each in values.required), default=1)
        signals = measure_call(call, context, weakest_value, check)
        probability = relevance = context.selection.call_probability
        if request.is_enabled("relevance"):
            probability = compute_probability("call", signals)
            relevance = compute_probability("call", measure_call(call, context, 1, check))
        if not context.step_calls:
            probability, relevance = (
                add_vote(x, request, call.name) for x in (probability, relevance)
            )
        text = f"{call}: {probability:.2f} that it should be made"
        trace = (*values.trace, StageTrace("verification", text, "call", signals, call))
        result = result._replace(probability=probability, check_probability=check, trace=trace)
        doubtful = [each.argument.parameter for each in values.required if each.is_doubtful]
        is_cheap = draft.tool.read_only and request.goal.runs_calls and not doubtful
        if probability < _get_min_probability(context, is_cheap) and not is_forced:
            missing = doubtful  # `relevance` is the probability if the user gave those values.
            if relevance < 0.5 or not missing:
                return result
    if missing and not is_forced:
        if (
            draft.tool.read_only
            and request.has_results
            and not (transcript.corrections or context.step_calls)
        ):
            problem = questions.UNUSED_RESULTS.format(name=missing[0].name)
            return result._replace(verdict=Retry(InvalidCall(problem)))
        return result._replace(verdict=AskUser(missing))
    try:
        call = await request.goal.toolset.validate_async(draft.tool.name, values.arguments)
    except InvalidCall as error:
        return result._replace(verdict=Retry(error))
    return result._replace(verdict=Accept(call))


def _needs_result(values: ValueReview, context: CallContext) -> bool:
    """Whether a further call has a value without a source, which a read of this step may give."""
    goal = context.request.goal
    has_read = any(goal.toolset.is_read_only(call.name) for call in context.step_calls)
    return goal.runs_calls and has_read and any(x.probability < 0.5 for x in values.required)


def _get_min_probability(context: CallContext, is_cheap: bool) -> float:
    """Where calls are run, a needless read costs a second, and a skipped one a made-up answer."""
    if not is_cheap or context.step_calls:
        return 0.5
    if context.selection.is_lookup:
        return 0
    step_count = len(context.request.turn.steps)
    return 0.4 if context.request.has_results else _MIN_READ_PROBABILITY / (1 + step_count)


def _find_missing_target(tool: Tool, values: ValueReview) -> list[Parameter]:
    """Without the name that the model made up, a write may act on everything."""
    if tool.read_only or values.arguments:
        return []
    names = (each for each in values.vetoed if each.value and isinstance(each.value, str | list))
    return [each.parameter for each in names if not each.parameter.members][:1]


async def _ask_for_check(model: MeteredModel, transcript: Transcript, draft: Draft) -> float | None:
    """Put a write back to the model, and return the probability that it stands by it."""
    if draft.tool.read_only or not transcript.request.is_enabled("check"):
        return None
    question = questions.format_check_question(draft.tool, draft.arguments)
    return await model.ask_question(
        replace(transcript, subrequest="").render(), question, questions.CHECK_OPTIONS
    )


def estimate_confidence(
    request: DecisionRequest,
    accepted: Sequence[tuple[Draft, Verification]],
    stop_probability: float,
) -> tuple[float, StageTrace]:
    """Return the probability that a whole decision is right, with or without calls."""
    size = measure_size(request.info)
    # An empty value means the same as none, so nothing depends on its veto.
    scored = [
        x for _, each in accepted for x in each.values.scored if x.argument.value not in ("", [])
    ]
    kept = [each.signals for each in scored if not each.is_absent]
    certainties = [1 - each.probability if each.is_absent else each.probability for each in scored]
    checks = [check for _, result in accepted if (check := result.check_probability)]
    documents = [result.values.arguments for _, result in accepted]
    call_signals = {
        "bias": 1,
        "size": size,
        "calls": sum(compute_log(result.probability) for _, result in accepted),
        "values": max(sum(map(compute_log, certainties)), -4),
        "weakest_value": compute_log_odds(min(certainties, default=0.95)),
        "stop": compute_log(stop_probability),
        "min_token": min((each.get("min_token", 0) for each in kept), default=0),
        "unquoted_values": min(sum(each.get("unquoted", 0) for each in kept), 2),
        "value_count": math.log1p(len(kept)),
        "checked": bool(checks),
        "check": compute_log_odds(min(checks, default=0.5)),
        "request_length": measure_length(request),
        "omission": max((draft.omission_probability for draft, _ in accepted), default=0),
        "unused_numbers": min(count_unused_numbers(request, documents), 2),
    }
    reply_signals = {"bias": 1, "size": size, "stop": compute_log_odds(stop_probability)}
    signals = round_signals(call_signals) if accepted else round_signals(reply_signals, "reply_")
    confidence = compute_probability("decision", signals)
    if request.guidance.support and not request.goal.output:
        confidence *= get_vote(request, accepted[0][0].tool.name if accepted else NO_CALL) ** 0.5
    text = f"{confidence:.2f} that the decision is right"
    return confidence, StageTrace("confidence", text, "decision", signals)
