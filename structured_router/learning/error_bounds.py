"""Finds the confidence above which the share of wrong rows is bounded.

It is fixed-sequence testing with exact binomial tests, as in Learn then Test (arXiv 2110.01052).
Each sequence starts at a number of rows that no label affects, and lowers the threshold until a
test fails. Two sequences share the risk, so that a few early errors do not end the search.
"""

import math
from collections.abc import Sequence
from itertools import accumulate

import mpmath

CONFIDENCE_LEVEL = 0.9
_START_SHARES = (0.2, 0.5)
_RISK = (1 - CONFIDENCE_LEVEL) / len(_START_SHARES)
_MAX_TESTS = 100


def count_required_rows(max_error: float) -> int:
    """Return how many unflagged rows prove `max_error`, if none of them is wrong."""
    return math.ceil(math.log(_RISK) / math.log1p(-max_error))


def find_threshold(rows: Sequence[tuple[float, bool]], max_error: float) -> float | None:
    """`rows` holds each row's confidence, and whether it is wrong. None means that none is safe."""
    ranked = sorted(rows, key=lambda row: -row[0])
    error_counts = [0, *accumulate(is_wrong for _, is_wrong in ranked)]
    # A threshold cannot separate rows of equal confidence.
    sizes = [
        n for n in range(1, len(ranked) + 1) if n == len(ranked) or ranked[n][0] < ranked[n - 1][0]
    ]
    sizes = sizes[::-1][:: len(sizes) // _MAX_TESTS + 1][::-1]
    best_size = 0
    for share in _START_SHARES:
        start = max(count_required_rows(max_error), share * len(ranked))
        for size in (each for each in sizes if each >= start):
            if _compute_p_value(error_counts[size], size, max_error) > _RISK:
                break
            best_size = max(best_size, size)
    return ranked[best_size - 1][0] if best_size else None


def _compute_p_value(error_count: int, row_count: int, max_error: float) -> float:
    """Return the probability of so few errors, if each row is wrong with `max_error`."""
    if error_count >= row_count * max_error:
        return 1
    tail = mpmath.betainc(error_count + 1, row_count - error_count, 0, max_error, regularized=True)
    return float(1 - tail)
