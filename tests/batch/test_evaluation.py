import json
from pathlib import Path

import pytest

from structured_router import Router
from structured_router.batch.evaluation import evaluate_cases, judge_calls
from structured_router.testing import ScriptedModel, call
from tests.batch.helpers import PROMPTS, TOOLS
from tests.cli.fork_server import run_forked_cli
from tests.schema.sample_schemas import build_object_schema, build_tool_definition


def build_calls(*argument_objects):
    return [{"name": "t", "arguments": arguments} for arguments in argument_objects]


@pytest.mark.parametrize(
    ("actual_arguments", "expected_arguments", "verdict"),
    [
        ([{"v": "New York"}], [{"v": ["New York"], "w": ["", 1]}], "correct"),
        ([{"v": 1}, {"v": 2}], [{"v": [1, 2]}, {"v": [1]}], "correct"),
        ([{"v": {"x": [1, 2]}}], [{"v": [{"x": [[1.0, 2.0]]}]}], "correct"),
        ([{"v": True}], [{"v": [1]}], "wrong_call"),
        ([{"v": 1, "w": 1}], [{"v": [1]}], "wrong_call"),
        ([{"v": 1}], [], "wrong_call"),
        ([{"v": 1}], [{"v": [1]}, {"v": [2]}], "missed_call"),
    ],
)
def test_judge_calls_returns_verdict(actual_arguments, expected_arguments, verdict):
    assert judge_calls(build_calls(*actual_arguments), build_calls(*expected_arguments)) == verdict


@pytest.mark.parametrize(
    ("actual", "expected"),
    [("1.5", "15"), ("-5", "5"), ("rm *.log", "rm log"), (["new-york"], ["New York"])],
)
def test_strings_match_exactly_unless_bfcl_is_chosen(actual, expected):
    tools = [build_tool_definition(build_object_schema({}))]
    cases = [{"prompt": "Run it", "expect": build_calls({"v": [expected]})}]
    with Router(ScriptedModel([call("t", v=actual)] * 2), tools=tools) as router:
        exact_report = router.run(lambda: evaluate_cases(router.aio, cases))
        bfcl_report = router.run(lambda: evaluate_cases(router.aio, cases, match="bfcl"))
    assert (exact_report.overall.wrong_calls, bfcl_report.overall.correct) == (1, 1)


def test_eval_reports_scores_by_category(ollama):
    cases = [
        {"category": "a", "prompt": PROMPTS[1], "expect": build_calls({"v": [1]})},
        {"category": "a", "prompt": PROMPTS[2], "expect": build_calls({"v": [1]})},
        {"category": "b", "prompt": "Hi", "expect": build_calls({"v": [1]})},
        {"category": "b", "prompt": "Hi"},
    ]
    Path("cases.jsonl").write_text("\n".join(json.dumps(case | {"tools": TOOLS}) for case in cases))
    report = json.loads(run_forked_cli("eval", "cases.jsonl", "--json").stdout)
    category_score = report["categories"]["a"]
    assert (category_score["accuracy"], category_score["interval"]) == (50, [9.5, 90.5])
    # Each case takes three requests, with 7 prompt tokens of which 5 are cached.
    assert (category_score["prompt_tokens"], category_score["evaluated_tokens"]) == (21, 6)
    verdicts = [failure["verdict"] for failure in report["failures"]]
    assert verdicts == ["wrong_call", "missed_call", "error"]
    assert "25.0%" in run_forked_cli("eval", "cases.jsonl").stdout
