"""Weighs a profile's examples against the model, and keeps their values out of other calls."""

import math

from structured_router.records.profile import NO_CALL
from structured_router.routing.grounding import Source
from structured_router.routing.parameters import Argument, walk_scalars
from structured_router.routing.request import DecisionRequest
from structured_router.routing.scoring import compute_log_odds
from structured_router.routing.words import split_words

# Similar words can have the opposite meaning, so the model can always outweigh the examples.
_MAX_VOTE_LOG_ODDS = 3
_MODEL_WEIGHT = 0.7
_MIN_VOTE = 0.005


def get_vote(request: DecisionRequest, name: str) -> float:
    """A tool that has no examples gets an equal share."""
    support = request.guidance.support
    return max(support.get(name, 1 / len(support)), _MIN_VOTE)


def add_vote(probability: float, request: DecisionRequest, name: str | None) -> float:
    """Combine the probability of calling `name`, or any tool if it is None, with the examples'."""
    support = request.guidance.support
    if not support or request.goal.output:
        return probability
    vote = 1 - get_vote(request, NO_CALL) if name is None else get_vote(request, name)
    vote_log_odds = min(max(compute_log_odds(vote), -_MAX_VOTE_LOG_ODDS), _MAX_VOTE_LOG_ODDS)
    return 1 / (1 + math.exp(-_MODEL_WEIGHT * compute_log_odds(probability) - vote_log_odds))


def copies_example(argument: Argument, request: DecisionRequest) -> bool:
    """Whether a free value has a word that only a shown example supplies."""
    if not ((guidance := request.guidance).examples and argument.is_free):
        return False
    texts = [value for x in guidance.examples for value in (x.request, *(a for _, a in x.calls))]
    foreign_words = Source.from_values(texts).words - request.sources.everything.words
    values = (str(x) for _, x in walk_scalars(argument.value))
    return any(x not in guidance.class_values and foreign_words & {*split_words(x)} for x in values)
