"""Narrows the choice to tools that can supply what a call lacks, or remedy its failure."""

from dataclasses import replace

from structured_router.records.tools import Tool
from structured_router.routing.prompts import questions
from structured_router.routing.prompts.transcript import Transcript
from structured_router.routing.request import DecisionRequest
from structured_router.routing.retrieval import Candidates
from structured_router.routing.selection import Selection, select_tool
from structured_router.routing.session import MeteredModel
from structured_router.routing.verification import Reject, Verification

_MIN_CALL_PROBABILITY = 0.3
_MAX_STEPS = 2


def needs_lookup(
    request: DecisionRequest, selection: Selection, result: Verification | None
) -> bool:
    """`result` is None where the model repeated a call."""
    turn = request.turn
    has_failed = any(run.failed and run.state == "finished" for run in turn.runs)
    if request.list_writes(turn) or len(turn.steps) > _MAX_STEPS:
        return result is None and bool(_find_remedies(request))
    if result is None:
        return has_failed
    if selection.call_probability < 0.5:
        return (
            not turn.steps
            and result.is_blocked
            and selection.call_probability >= _MIN_CALL_PROBABILITY
        )
    if not request.has_results:
        is_rejected = isinstance(result.verdict, Reject) and (has_failed or not turn.steps)
        return result.is_blocked or is_rejected
    is_write = not request.goal.toolset.is_read_only(next(iter(selection.tool_shares)))
    return is_write and bool(result.values.missing)


async def select_lookup(
    model: MeteredModel,
    transcript: Transcript,
    candidates: Candidates,
    selection: Selection,
    result: Verification | None,
) -> Selection | None:
    """The model chooses among the remedies, or else among the best tool's read-only peers."""
    toolset = transcript.request.goal.toolset
    best = toolset[next(iter(selection.tool_shares))]
    peers = [toolset[name] for name in candidates.names if name != best.name]
    subject = next(iter(result.values.required), None) if result else None
    is_known = bool(subject and result and result.is_blocked and not subject.is_doubtful)
    hint = questions.format_lookup_hint(subject and subject.argument, is_known=is_known)
    if tools := [tool for tool in _find_remedies(transcript.request) if tool in peers]:
        hint = questions.REMEDY_HINT
    elif not (tools := [tool for tool in peers if tool.read_only and tool.server == best.server]):
        return None
    candidates = candidates._replace(names=tuple(tool.name for tool in tools))
    lookup = await select_tool(model, replace(transcript, focus=(), subrequest=hint), candidates)
    transcript = replace(lookup.transcript, subrequest=transcript.subrequest)
    return lookup._replace(
        call_probability=selection.call_probability, transcript=transcript, is_lookup=True
    )


def _find_remedies(request: DecisionRequest) -> list[Tool]:
    """Return the harmless tools of its own server that the last call's error names."""
    toolset, runs = request.goal.toolset, list(request.turn.runs)
    if not (runs and (result := runs[-1].result) and result.outcome == "failed"):
        return []
    name = runs[-1].call.name
    words = {word.strip(".,;:`'\"()") for word in result.text.split()} - {name}
    named = (tool for tool in toolset if tool.name in words and name in toolset)
    return [
        x for x in named if x.server == toolset[name].server and (x.read_only or not x.destructive)
    ]
