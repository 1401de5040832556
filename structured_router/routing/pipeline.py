"""The strategy `auto`: runs the stages once for each call, and collects what they decide."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from structured_router.core.failures import find_failures, format_failure_notice
from structured_router.records.base import to_json
from structured_router.records.decisions import Candidate, Decision, StageTrace
from structured_router.records.tools import Call
from structured_router.routing import lookups, planning, verification
from structured_router.routing.answer import generate_answer
from structured_router.routing.arguments import Draft, generate_arguments
from structured_router.routing.guidance import add_vote
from structured_router.routing.parameters import Parameter
from structured_router.routing.prompts.questions import OPEN_ITEMS, format_missing_question
from structured_router.routing.prompts.transcript import Transcript
from structured_router.routing.repair import Corrections, run_with_repairs
from structured_router.routing.request import DecisionRequest
from structured_router.routing.retrieval import Candidates
from structured_router.routing.selection import Selection, select_tool
from structured_router.routing.session import InvalidReply, Session
from structured_router.routing.signals import CallContext, count_unused_numbers
from structured_router.routing.value_candidates import offer_candidates
from structured_router.routing.verification import Accept, AskUser, Reject, Retry, Verification

# Below these probabilities of a call, no arguments are written. They only save time.
_MIN_FIRST_CALL_PROBABILITY = 0.02
_MIN_FURTHER_CALL_PROBABILITY_BY_UNUSED_NUMBERS = (0.1, 0.03, 0.001)
_MIN_UNEXAMPLED_CALL_PROBABILITY = 0.7
_MIN_RUNNER_UP_SHARE = 0.2
_MIN_FALLBACK_SHARE = 0.08
_STOP_AFTER_DUPLICATE = 0.7
_MAX_STOP_FOR_WRITE = 0.6
_REPORTED_CANDIDATES = 8


class _Trial(NamedTuple):
    """One tool, taken through the stages."""

    draft: Draft
    verification: Verification
    transcript: Transcript
    """It ends in this call."""
    next_selection: Selection | None


class _Step(NamedTuple):
    transcript: Transcript
    accepted: tuple[tuple[Draft, Verification], ...] = ()
    calls: tuple[Call, ...] = ()
    missing: Sequence[Parameter] = ()
    stop_probability: float = 1


async def decide(session: Session, candidates: Candidates) -> Decision:
    request = session.request
    step, confidence = _Step(Transcript(request, candidates.text, candidates.is_menu)), None
    has_plan = any(each.decision.evidence.plan for each in request.turn.steps[-1:])
    session.plan = planning.find_open_items(request) if has_plan else ()
    is_denied = any(run.state in ("denied", "blocked") for run in request.turn.runs)
    if request.goal.may_call and (not has_plan or (session.plan and not is_denied)):
        session.trace.append(StageTrace("retrieval", candidates.summary))
        step = await run_with_repairs(
            session,
            partial(_run_step, session, candidates, step.transcript),
            lambda step: [(draft.tool, draft.arguments) for draft, _ in step.accepted],
        )
        _, accepted, _, _, stop_probability = step
        confidence, entry = verification.estimate_confidence(request, accepted, stop_probability)
        plan_entries = [StageTrace("plan", "; ".join(session.plan))] * bool(session.plan)
        session.trace += [*plan_entries, entry]
    names = [tool.name for tool in step.transcript.focus] or [call.name for call in step.calls]
    session.shown = tuple(dict.fromkeys(names))
    session.add_notes(*(note for _, each in step.accepted for note in each.values.notes))
    if len(step.calls) == request.max_calls > 1 and not request.goal.runs_calls:
        session.add_warning(f"Stopped at the limit of {len(step.calls)} calls. There may be more.")
    if step.calls:
        return session.build_decision(step.calls, confidence=confidence)
    if step.missing:
        names = [parameter.name for parameter in step.missing]
        return session.build_question(format_missing_question(step.missing), names, confidence)
    # Without probabilities there is no confidence, and only the answer says why no tool fits.
    if not request.goal.needs_answer and (request.info.can_score or request.goal.output):
        return session.build_decision(confidence=confidence)
    if request.info.can_score:  # After a denial, small models tend to report the call as made.
        session.opening = format_failure_notice(find_failures(request.turn))
        if session.plan and request.turn.steps:
            session.opening += OPEN_ITEMS.format(items="; ".join(session.plan).rstrip(".")) + "\n"
    window = replace(step.transcript, subrequest="", shows_examples=False).render()
    response = await generate_answer(session, window, _is_write_expected(session, step))
    return session.build_decision(response=response, confidence=confidence)


def _is_write_expected(session: Session, step: _Step) -> bool:
    """Whether the model began the turn with a marked write, whatever became of it."""
    is_likely = session.request.turn.steps or step.stop_probability < _MAX_STOP_FOR_WRITE
    return bool(is_likely) and session.request.measure_write_share(session.candidates) >= 0.5


async def _run_step(
    session: Session, candidates: Candidates, transcript: Transcript, corrections: Corrections
) -> _Step:
    """Add calls until the model stops or one is not accepted. Raises `InvalidReply`."""
    request, model = session.request, session.model
    transcript = replace(transcript, corrections=corrections)
    selection = await select_tool(
        model, replace(transcript, subrequest="".join(session.plan[:1])), candidates
    )
    may_plan = request.goal.runs_calls and request.info.can_score and request.is_enabled("plan")
    # A proxy's client does not return the plan with its results.
    has_client_tool = any(tool.origin == "client" for tool in request.goal.toolset)
    may_plan = may_plan and not (request.turn.steps or corrections or has_client_tool)
    if may_plan and planning.is_split_between_writes(selection):
        session.plan, may_plan = await planning.create_plan(model, selection.transcript), False
        if session.plan:
            transcript = replace(transcript, subrequest=session.plan[0])
            selection = await select_tool(model, transcript, candidates)
    shares = list(selection.tool_shares.items())[:_REPORTED_CANDIDATES]
    session.candidates = tuple(Candidate(name=n, probability=round(x, 3)) for n, x in shares)
    step = _Step(selection.transcript)
    while True:
        session.trace.append(StageTrace("selection", selection.summary))
        stop_probability = 1 - selection.call_probability
        if not _is_worth_trying(selection, request, step.calls):
            return step._replace(stop_probability=stop_probability)
        try:
            trial = await _try_tools(session, candidates, step, selection)
            if request.goal.runs_calls and request.info.can_score and not step.calls:
                trial = await _try_lookup(session, candidates, step, selection, trial)
        except InvalidReply:
            if step.calls and stop_probability >= 0.5:  # The model did not mean to write it.
                return step._replace(stop_probability=stop_probability)
            raise
        if not trial:
            return step._replace(stop_probability=max(stop_probability, _STOP_AFTER_DUPLICATE))
        draft, result = trial.draft, trial.verification
        match result.verdict:
            case Accept(call):
                accepted = (*step.accepted, (draft, result))
                step = _Step(trial.transcript, accepted, (*step.calls, call))
                if may_plan and planning.expects_other_tool(trial.next_selection, call.name):
                    session.plan = await planning.create_plan(model, trial.transcript)
                may_plan = False
                if trial.next_selection is None or session.plan:
                    return step
                selection = trial.next_selection
                continue
            case Retry(error):
                written_call = (draft.tool, result.values.arguments)
                raise InvalidReply(trial.transcript.written_calls, error, [written_call])
            case AskUser(parameters):
                reason = f"no value was given for {', '.join(each.name for each in parameters)}"
                session.add_notes(f"Made no call to {draft.tool.name}: {reason}.")
                step = step._replace(missing=parameters)
            case Reject(reason):
                session.trace.append(StageTrace("verification", f"No {draft.tool.name}: {reason}"))
        return step._replace(stop_probability=1 - result.probability)


def _is_worth_trying(selection: Selection, request: DecisionRequest, calls: Sequence[Call]) -> bool:
    if request.must_call and not calls:
        return True
    if not (earlier_calls := [*(run.call for run in request.turn.runs), *calls]):
        return add_vote(selection.call_probability, request, None) >= _MIN_FIRST_CALL_PROBABILITY
    if request.guidance.examples and not any(x.calls[1:] for x in request.guidance.examples):
        return selection.call_probability >= _MIN_UNEXAMPLED_CALL_PROBABILITY
    unused_count = count_unused_numbers(request, [call.arguments for call in earlier_calls])
    probability = selection.call_probability * selection.listed_probability
    return probability >= _MIN_FURTHER_CALL_PROBABILITY_BY_UNUSED_NUMBERS[min(unused_count, 2)]


async def _try_lookup(
    session: Session,
    candidates: Candidates,
    step: _Step,
    selection: Selection,
    trial: _Trial | None,
) -> _Trial | None:
    """Return an accepted call that has to come first, or else `trial`."""
    result = trial and trial.verification
    if lookups.needs_lookup(session.request, selection, result) and (
        lookup := await lookups.select_lookup(
            session.model, step.transcript, candidates, selection, result
        )
    ):
        session.trace.append(StageTrace("selection", f"look up first, {lookup.summary}"))
        with suppress(InvalidReply):
            found = await _try_tools(
                session, candidates, step._replace(transcript=lookup.transcript), lookup
            )
            return found if found and isinstance(found.verification.verdict, Accept) else trial
    return trial


async def _try_tools(
    session: Session, candidates: Candidates, step: _Step, selection: Selection
) -> _Trial | None:
    """Try the best tool, and the runner-up if it is close or the best cannot be called."""
    best_name, *other_names = selection.tool_shares
    best = await _try_tool(session, candidates, step, selection, best_name)
    if not other_names or step.calls or not session.request.is_enabled("comparison"):
        return best
    is_blocked = not best or best.verification.is_blocked
    min_share = _MIN_FALLBACK_SHARE if is_blocked else _MIN_RUNNER_UP_SHARE
    if selection.tool_shares[other_names[0]] < min_share:
        return best
    if is_blocked:
        selection = selection.without_tool(best_name)
    trials = [best]
    with suppress(InvalidReply):  # The model did not choose this call, so it needs no repair.
        trials.append(await _try_tool(session, candidates, step, selection, other_names[0]))
    return max(filter(None, trials), key=lambda each: each.verification.rank, default=None)


async def _try_tool(
    session: Session, candidates: Candidates, step: _Step, selection: Selection, name: str
) -> _Trial | None:
    """Return None for a call that the turn has already made."""
    request, model, toolset = session.request, session.model, session.request.goal.toolset
    tool, transcript = toolset[name], step.transcript
    if tool not in transcript.focus:
        transcript = transcript.with_focus([*(transcript.focus if step.calls else ()), tool])

    def is_duplicate(arguments: object) -> bool:
        if not isinstance(arguments, dict) or (request.must_call and not step.calls):
            return False
        calls = [*step.calls, Call(name=name, arguments=arguments)]
        return len(session.remove_duplicates(calls)) < len(calls)

    draft = await generate_arguments(model, transcript, tool, toolset.contract(name))
    if not is_duplicate(draft.arguments):
        draft = await offer_candidates(model, transcript, draft)
    session.trace.append(StageTrace("arguments", f"{name} {to_json(draft.arguments)}"))
    if is_duplicate(draft.arguments):
        return None
    extended, next_selection = transcript.with_call(name, draft.arguments), None
    has_room = len(step.calls) + 1 < request.max_calls and not (selection.is_lookup or session.plan)
    if has_room or not request.info.can_score:
        # Read now, while Ollama's cache ends in this call. Verification replaces that end.
        next_selection = await select_tool(model, extended, candidates)
    first_check = step.accepted[0][1].check_probability if step.accepted else None
    context = CallContext(request, selection, step.calls, first_check)
    result = await verification.verify_call(model, transcript, draft, context)
    session.trace += result.trace
    trial = _Trial(draft, result, extended, next_selection)
    verdict = result.verdict
    return (
        None
        if is_duplicate(
            verdict.call.arguments if isinstance(verdict, Accept) else result.values.arguments
        )
        else trial
    )
