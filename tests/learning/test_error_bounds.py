import random

import pytest

from structured_router.learning.error_bounds import count_required_rows, find_threshold


@pytest.mark.parametrize(("row_count", "max_error"), [(60, 0.3), (240, 0.1), (240, 0.2)])
def test_bound_holds_in_nine_of_ten_simulations(row_count, max_error):
    """A row of confidence c is wrong with 0.6 (1 - c), so those above t with 0.3 (1 - t)."""
    generator, thresholds = random.Random(row_count), []
    for _ in range(150):
        confidences = [generator.random() for _ in range(row_count)]
        rows = [(each, generator.random() < 0.6 * (1 - each)) for each in confidences]
        thresholds.append(find_threshold(rows, max_error))
    found = [each for each in thresholds if each is not None]
    assert sum(0.3 * (1 - each) > max_error for each in found) <= 15 < len(found)


def test_required_rows_are_exactly_enough():
    row_count = count_required_rows(0.1)
    assert find_threshold([(0.9, False)] * row_count, 0.1) == 0.9
    assert find_threshold([(0.9, False)] * (row_count - 1), 0.1) is None
