"""Has the model split a request of several actions into items, and tracks which remain."""

import re

from structured_router.routing.prompts import questions
from structured_router.routing.prompts.transcript import Transcript
from structured_router.routing.request import DecisionRequest
from structured_router.routing.selection import Selection
from structured_router.routing.session import MeteredModel
from structured_router.routing.words import estimate_tokens, split_words

type Plan = tuple[str, ...]

_MIN_REQUEST_WORDS, _MAX_REQUEST_WORDS = 7, 120
_MIN_WRITE_SHARE = 0.1
_MIN_OTHER_TOOL_PROBABILITY = 0.2
_MIN_COVERAGE = 0.5
_ITEM_NUMBER = re.compile(r"\n\d+\. ")


def is_split_between_writes(selection: Selection) -> bool:
    is_read_only = selection.transcript.request.goal.toolset.is_read_only
    shares = (x for name, x in selection.tool_shares.items() if not is_read_only(name))
    return selection.call_probability >= 0.5 and sum(x >= _MIN_WRITE_SHARE for x in shares) > 1


def expects_other_tool(next_selection: Selection | None, name: str) -> bool:
    if next_selection is None:
        return False
    other_share = 1 - next_selection.tool_shares.get(name, 0)
    return next_selection.call_probability * other_share >= _MIN_OTHER_TOOL_PROBABILITY


async def create_plan(model: MeteredModel, transcript: Transcript) -> Plan:
    """Return no items for a single action, or if the model adds an item of its own."""
    request, prompt = transcript.request, transcript.request.turn.prompt
    if not _MIN_REQUEST_WORDS <= len(split_words(prompt)) <= _MAX_REQUEST_WORDS:
        return ()
    window = transcript.render().add_request(questions.PLAN_QUESTION)
    max_tokens = 2 * estimate_tokens(prompt) + 20
    reply = await model.complete(
        window, prefill=questions.PLAN_PREFILL, stop=('"done"', "\n\n"), max_tokens=max_tokens
    )
    items = tuple(" ".join(item.split()) for item in _ITEM_NUMBER.split(reply.text))
    is_given = all(request.sources.request.measure_covered(x) >= _MIN_COVERAGE for x in items)
    return items if reply.complete and is_given and items[1:] else ()


def find_open_items(request: DecisionRequest) -> Plan:
    """An item is done once the tool that was first chosen for it has succeeded."""
    steps, is_read_only = request.turn.steps, request.goal.toolset.is_read_only
    plan, run = steps[-1].decision.evidence.plan, steps[-1].runs[-1]
    first = next(step for step in steps if step.decision.evidence.plan == plan)
    choice, name = first.decision.evidence.candidates[0].name, first.runs[0].call.name
    is_lookup = is_read_only(name) and not is_read_only(choice)
    return plan if run.failed or run.call.name != (choice if is_lookup else name) else plan[1:]
