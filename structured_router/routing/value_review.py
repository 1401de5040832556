"""Vetoes the optional values that nobody gave, and lists the required ones."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from structured_router.records.decisions import StageTrace
from structured_router.routing import parameters
from structured_router.routing.arguments import Draft
from structured_router.routing.guidance import copies_example
from structured_router.routing.parameters import Argument, ValuePath
from structured_router.routing.request import DecisionRequest
from structured_router.routing.scoring import Signals, compute_probability
from structured_router.routing.signals import measure_value

# A required value that is merely doubtful lowers the confidence. One below this was not given.
_MIN_REQUIRED_PROBABILITY = 0.2
_MAX_SCORED_VALUES = 200


class ScoredValue(NamedTuple):
    argument: Argument
    signals: Signals
    probability: float
    is_doubtful: bool
    """Whether it is more likely wrong than right and, if required, has no source of its own."""
    is_absent: bool


class ValueReview(NamedTuple):
    arguments: Any
    """The draft's, without the optional ones that were vetoed."""
    scored: list[ScoredValue]
    vetoed: list[Argument]
    missing: list[Argument]
    trace: list[StageTrace]

    @property
    def required(self) -> list[ScoredValue]:
        return [each for each in self.scored if each.argument.parameter.is_required]

    @property
    def notes(self) -> list[str]:
        return [f"Left out {x}, which nobody gave." for x in self.vetoed if x.value is not None]


def review_values(
    draft: Draft, request: DecisionRequest, verdicts: Mapping[ValuePath, bool] = {}
) -> ValueReview:
    """`verdicts` says for some paths whether the value stands, whatever its score."""
    document, review = draft.arguments, ValueReview(None, [], [], [], [])
    is_enabled = request.info.can_score and request.is_enabled("grounding")
    for argument in parameters.walk_arguments(parameters.read_root(draft.tool), draft.arguments):
        path, parameter, value = argument
        if any(path[: len(each.path)] == each.path for each in review.vetoed):
            continue
        is_absent = value is None and not parameter.is_nullable
        # A required object is judged by its properties.
        is_scored = value is not None and not (parameter.children and parameter.is_required)
        if not parameter.is_required and copies_example(argument, request):
            is_absent = True
        elif is_enabled and is_scored and len(review.scored) < _MAX_SCORED_VALUES:
            scored = _score_value(argument, draft, request, verdicts.get(path))
            is_absent, subject = scored.is_absent, (draft.tool.name, path, value)
            review.scored.append(scored)
            text = f"{argument}: {scored.probability:.2f} that it is right"
            review.trace.append(StageTrace("verification", text, "value", scored.signals, subject))
        if is_absent and not parameter.is_required:
            document = parameters.remove_at(document, path)
            review.vetoed.append(argument)
        elif is_absent and parameter.is_nullable:  # This is the only form that its veto can take.
            document = parameters.replace_at(document, path, None)
            review.vetoed.append(argument)
        elif is_absent:
            review.missing.append(argument)
    return review._replace(arguments=document)


def _score_value(
    argument: Argument, draft: Draft, request: DecisionRequest, verdict: bool | None
) -> ScoredValue:
    signals = measure_value(argument, draft, request)
    probability, is_required = compute_probability("value", signals), argument.parameter.is_required
    if isinstance(argument.value, str) and argument.value in request.guidance.class_values:
        verdict = True
    if verdict is not None:
        return ScoredValue(argument, signals, probability, not verdict, not verdict)
    has_source = "unquoted" not in signals and "repeated_text" not in signals
    # A write without a filter or a target that the user gave may act on more than was meant.
    is_protected = has_source and (is_required or not draft.tool.read_only)
    may_compose = is_required and (draft.tool.read_only or request.has_results)
    is_composed = may_compose and signals.get("unquoted_covered", 0) > 0.6
    is_doubtful = probability < 0.5 and not (is_protected or is_composed)
    is_absent = is_doubtful and (not is_required or probability < _MIN_REQUIRED_PROBABILITY)
    return ScoredValue(argument, signals, probability, is_doubtful, is_absent)
