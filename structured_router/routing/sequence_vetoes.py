"""Vetoes a call by the calls that its turn has already made."""

from structured_router.records.tools import Call
from structured_router.routing.grounding import Source
from structured_router.routing.request import DecisionRequest
from structured_router.routing.words import split_words

_MIN_WRITE_SHARE = 0.3


def find_veto(call: Call, request: DecisionRequest) -> str | None:
    if _reapplies_request(call, request):
        return "it applies the request to its own result"
    if _reverses_write(call, request):
        return "it reverses a write of this turn"
    if _repeats_failed_guess(call, request):
        return "a call has already failed with this value, which nobody gave"
    return "only a result suggests it" if _is_unrequested_write(call, request) else None


def _reapplies_request(call: Call, request: DecisionRequest) -> bool:
    """Whether `call` spends a number of the request again, and adds only its tool's own result."""
    runs = [run for run in request.turn.runs if run.call.name == call.name and not run.failed]
    earlier = Source.from_values(run.call.arguments for run in runs).words
    results = {word for run in runs if run.result for word in split_words(run.result.text)}
    words = Source.from_values([call.arguments]).words
    taken_words = words & request.sources.request.words
    is_spent = taken_words <= earlier and any(map(str.isdigit, taken_words))
    return is_spent and all(map(str.isdigit, results)) and words - earlier <= results


def _reverses_write(call: Call, request: DecisionRequest) -> bool:
    """Whether the last write had the same tool and the same values, in other positions."""
    writes = [run.call for run in request.list_writes(request.turn)]
    values = [
        sorted(Source.from_values([x.arguments]).text.split("\n")) for x in (*writes[-1:], call)
    ]
    return bool(writes) and writes[-1].name == call.name and values[0] == values[1]


def _repeats_failed_guess(call: Call, request: DecisionRequest) -> bool:
    runs = list(request.turn.runs)
    failed = [value for run in runs if run.failed for value in run.call.arguments.values()]
    given = [run.result.text for run in runs if run.result and not run.failed]
    known = Source([*given, request.sources.spoken.text])
    directory = request.goal.working_directory or ""
    texts = [value for value in call.arguments.values() if isinstance(value, str)]
    guesses = [
        x
        for x in texts
        if split_words(rest := x.removeprefix(directory)) and not known.quotes(rest)
    ]
    return bool(guesses) and all(guess in failed for guess in guesses)


def _is_unrequested_write(call: Call, request: DecisionRequest) -> bool:
    """Whether it writes values from a result, for a request that was taken as a read."""
    tool, sources, steps = request.goal.toolset[call.name], request.sources, request.turn.steps
    # The steps that a proxy's client sends back have no candidates.
    if not (tool.writes and steps and steps[0].decision.evidence.candidates):
        return False
    values = [x for x in call.arguments.values() if x]
    is_copied = sources.results.measure_quoted(values) == 1 > sources.spoken.measure_quoted(values)
    return (
        is_copied
        and not steps[0].decision.evidence.plan
        and request.measure_write_share() < _MIN_WRITE_SHARE
    )
