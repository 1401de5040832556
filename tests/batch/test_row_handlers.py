from pathlib import Path

import pytest

from structured_router import Policy, Router
from structured_router.batch import run_batch
from structured_router.testing import ScriptedModel, call, raw, say
from tests.batch.helpers import OUTPUT_PATH, PROMPTS, read_output_rows, run_route_batch
from tests.cli.fork_server import run_forked_cli
from tests.conftest import FAULTY_SERVER, read_call_log

EXECUTE_ARGUMENTS = ("--out", OUTPUT_PATH, "--execute")


def pay_invoice(invoice: int) -> str:
    if invoice == 13:
        raise ValueError("the account is closed")
    return "paid"


def execute_script(script, **settings):
    with Router(ScriptedModel(script), tools=[pay_invoice], **settings) as router:
        run_batch(router, ["Pay the invoices"], OUTPUT_PATH, execute=True)
    (output_row,) = read_output_rows()
    return output_row


def test_no_call_is_repeated_after_sigkill(ollama):
    Path("in.txt").write_text(
        'write {"text": "a"}\nkill_parent {"text": "b"}\nwrite {"text": "c"}\n'
    )
    arguments = ["batch", "in.txt", *EXECUTE_ARGUMENTS, "-s", FAULTY_SERVER, "--yes"]
    assert run_forked_cli(*arguments).returncode == -9
    assert run_forked_cli(*arguments).returncode == 1
    first_row, interrupted_row, last_row = read_output_rows()
    assert (first_row["error"], last_row["error"]) == (None, None)
    assert "outcome is unknown" in interrupted_row["error"]
    assert "unknown outcome" in interrupted_row["review_reason"]
    assert read_call_log() == ["a", "b", "c"]
    assert list(Path().glob("out*")) == [OUTPUT_PATH]


def test_row_that_needs_approval_pauses_and_resumes(ollama, faulty_server_url):
    arguments = ("batch", "-", *EXECUTE_ARGUMENTS, "-s", faulty_server_url)
    process = run_forked_cli(*arguments, stdin='write {"text": "a"}')
    (row,) = read_output_rows()
    assert (process.returncode, row["review"], read_call_log()) == (3, True, [])
    assert (
        run_forked_cli(
            "resume", row["conversation"], "--approve", "-s", faulty_server_url
        ).returncode
        == 0
    )
    assert read_call_log() == ["a"]


def test_low_confidence_is_marked_for_review(ollama):
    assert run_route_batch(PROMPTS[:2], policy=Policy(min_confidence=0.5)).review == 2


def test_executed_row_has_documented_keys():
    assert list(execute_script([call("pay_invoice", invoice=1), say("Paid.")])) == [
        *("id", "line", "review", "review_reason", "status", "response", "calls"),
        *("supporting_calls", "conversation"),
        *(
            "pending",
            "confidence",
            "error",
            *("model", "usage", "repairs", "seconds"),
            "settings_digests",
            "input_digest",
            "prompt",
        ),
    ]


@pytest.mark.parametrize("last_reply", [say("All paid."), raw("not JSON")])
def test_failed_call_needs_review_although_later_call_succeeds(last_reply):
    script = [call("pay_invoice", invoice=13), call("pay_invoice", invoice=14), last_reply]
    row = execute_script(script, max_repairs=0)
    assert row["error"].startswith("Line 1: ") and row["review"]
    assert "pay_invoice failed" in row["review_reason"] and "13" in row["review_reason"]


@pytest.mark.parametrize("execute", [False, True])
@pytest.mark.parametrize(
    ("call_count", "max_calls", "response", "expected_reason"),
    [
        (8, 8, "Paid.", "max_calls=8"),
        (0, 8, "Which invoice?", "question"),
        (7, 8, "Paid.", None),
        (1, 1, "Paid.", None),
    ],
)
def test_incomplete_row_needs_review(execute, call_count, max_calls, response, expected_reason):
    calls = [call("pay_invoice", invoice=number) for number in range(call_count)]
    model = ScriptedModel([*filter(None, [calls]), say(response)])
    with Router(model, tools=[pay_invoice], max_calls=max_calls) as router:
        summary = run_batch(router, ["Pay the invoices"], OUTPUT_PATH, execute=execute)
    (row,) = read_output_rows()
    assert (row["review"], summary.succeeded) == (bool(expected_reason), not expected_reason)
    assert expected_reason is None or expected_reason in row["review_reason"]


def test_step_limit_fails_row():
    row = execute_script([call("pay_invoice", invoice=1), say("Paid one.")], max_steps=1)
    assert row["status"] == "limit_reached" and "max_steps=1" in row["error"]


def test_row_reports_calls_that_ran_before_validator_exception():
    script = [call("pay_invoice", invoice=1), call("pay_invoice", invoice=0)]
    row = execute_script(script, validators={"pay_invoice": lambda values: 1 / values["invoice"]})
    assert "ZeroDivisionError" in row["error"]
    assert [run["result"] for run in row["calls"]] == ["paid"]


def test_row_reports_calls_that_ran_before_exception():
    row = execute_script([call("pay_invoice", invoice=1), raw("not JSON")], max_repairs=0)
    assert row["error"].startswith("Line 1: ") and "status" not in row
    assert [run["result"] for run in row["calls"]] == ["paid"]


@pytest.mark.parametrize("execute", [False, True])
def test_typed_output_is_written_as_json(execute):
    schema = {"properties": {"count": {"type": "integer"}}}
    with Router(ScriptedModel([raw('{"count": 2}')])) as router:
        run_batch(router, ["Count"], OUTPUT_PATH, execute=execute, output=schema)
    assert read_output_rows()[0]["output"] == {"count": 2}
