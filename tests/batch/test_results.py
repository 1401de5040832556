from structured_router.batch.results import RowResult, prefix_clashing_columns
from structured_router.batch.rows import Row


def test_failed_result_reports_route_fields_and_line_number():
    result = RowResult(row=Row(line_number=7, position=3), failure_reason="Invalid.")
    assert result.to_report() == {
        "id": "3",
        "line": 7,
        "review": False,
        "review_reason": None,
        "calls": [],
        "response": None,
        "confidence": None,
        "error": "Line 7: Invalid.",
        "model": None,
        "usage": {"prompt_tokens": 0, "output_tokens": 0, "requests": 0},
        "repairs": 0,
        "seconds": 0,
    }


def test_prefixing_preserves_every_column():
    columns = {"error": 1, "input_error": 2, "team": 3}
    expected = {"input_error": 1, "input_input_error": 2, "team": 3}
    assert prefix_clashing_columns(columns, {"error"}) == expected
