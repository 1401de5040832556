"""Three logistic scorers. `python -m training.fit` writes their weights."""

import json
import math
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Literal

type Scorer = Literal["value", "call", "decision"]
"""Whether a value is right, whether a call should be made, and whether a decision is right."""
type Signals = dict[str, float]

_MAX_LOG_ODDS = 8.0


@cache
def _load_weights() -> dict[str, Signals]:
    return dict(json.loads((files(__package__) / "weights.json").read_bytes()))


def compute_probability(scorer: Scorer, signals: Mapping[str, float]) -> float:
    return apply_weights(_load_weights()[scorer], signals)


def apply_weights(weights: Mapping[str, float], signals: Mapping[str, float]) -> float:
    log_odds = sum(weights.get(name, 0) * value for name, value in signals.items())
    return 1 / (1 + math.exp(-max(log_odds, -30)))


def compute_log(probability: float) -> float:
    """Bounded, so that one token cannot outweigh all other evidence."""
    return max(math.log(max(probability, 1e-9)), -_MAX_LOG_ODDS)


def compute_log_odds(probability: float) -> float:
    return compute_log(probability) - compute_log(1 - probability)


def normalize_weights(weights: Mapping[str, float]) -> dict[str, float]:
    """Return probabilities that are proportional to `weights`, the highest first."""
    total = sum(weights.values()) or 1
    return {name: weights[name] / total for name in sorted(weights, key=lambda n: -weights[n])}
