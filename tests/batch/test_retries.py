import json
import resource
import shlex
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from structured_router import Policy, Router
from structured_router.batch import run_batch
from structured_router.errors import ModelError, ModelUnavailable, RouterError, ServerError
from structured_router.testing import ScriptedModel, call, say
from tests.batch.helpers import (
    OUTPUT_PATH,
    PROMPTS,
    TOOLS,
    build_faults,
    read_output_rows,
    run_route_batch,
)
from tests.conftest import COMMAND, FAULTY_SERVER, read_call_log

JOURNAL_PATH = Path("out.jsonl.journal")
FORMAT_1_MODEL_ERROR = "Line 1: Ollama at http://127.0.0.1:11434 failed with status 500: EOF"
FORMAT_1_DISK_ERROR = (
    "Line 1: Cannot use out.jsonl.journal: database or disk is full. Check the file, its "
    "permissions and the disk's space, or move STRUCTURED_ROUTER_HOME."
)


class Ledger:
    def __init__(self):
        self.paid_invoices = []

    def pay(self, invoice: int) -> str:
        self.paid_invoices.append(invoice)
        return "paid"

    def execute_batch(self, script, source=("Pay 1",)):
        with Router(ScriptedModel(script), tools=[self.pay]) as router:
            return run_batch(router, source, OUTPUT_PATH, execute=True)


def convert_output_to_format_1(**changes):
    (row,) = read_output_rows()
    del row["review_reason"], row["settings_digests"]
    OUTPUT_PATH.write_text(json.dumps(row | changes) + "\n")


def test_failing_host_stops_run_and_next_run_retries_row(ollama):
    ollama.faults = build_faults(100)
    with pytest.raises(ModelUnavailable, match="status 500"):
        run_route_batch(PROMPTS[:5])
    assert [row["retry"] for row in read_output_rows()] == [True]
    ollama.faults = []
    assert run_route_batch(PROMPTS[:5]).ok == 5
    assert [row["calls"][0]["arguments"]["v"] for row in read_output_rows()] == list(range(5))


@pytest.mark.parametrize(("status", "retry_count"), [(500, 1), (400, 0)])
def test_row_that_fails_on_healthy_host_does_not_stop_run(ollama, status, retry_count):
    ollama.faults = build_faults(1, status)
    summary = run_route_batch(PROMPTS[:3])
    assert (summary.ok, summary.failed, summary.retryable) == (2, 1, retry_count)
    assert run_route_batch(PROMPTS[:3]).ok == 2 + retry_count


def test_row_that_times_out_is_retryable(ollama):
    with (
        Router("fake-model", tools=TOOLS, model_timeout=1e-9) as router,
        pytest.raises(ModelUnavailable, match="model_timeout"),
    ):
        run_batch(router, PROMPTS[:2], OUTPUT_PATH)
    assert run_route_batch(PROMPTS[:2]).ok == 2


def test_row_that_always_stops_run_does_not_block_other_rows():
    crash, source = ModelUnavailable("Crashed."), ["Poison", "Pay 1"]
    for script in ([crash], [crash], [say("Done."), crash]):
        with pytest.raises(ModelUnavailable):
            Ledger().execute_batch(script, source)
    poison_row, valid_row = read_output_rows()
    assert (poison_row["attempts"], valid_row["response"]) == (3, "Done.")


@pytest.mark.parametrize("is_journal_deleted", [False, True])
def test_retry_repeats_no_call(is_journal_deleted):
    ledger = Ledger()
    assert ledger.execute_batch([call("pay", invoice=1), ModelError("Status 500.")]).retryable == 1
    if is_journal_deleted:
        JOURNAL_PATH.unlink()
    assert ledger.execute_batch([say("Paid.")]).failed == is_journal_deleted
    assert [run["result"] for run in read_output_rows()[0]["calls"]] == ["paid"]
    assert ledger.paid_invoices == [1] and not JOURNAL_PATH.exists()


@pytest.mark.parametrize(
    ("error", "call_result", "is_retried"),
    [
        (FORMAT_1_MODEL_ERROR, None, True),
        ("Line 1: Ollama at http://127.0.0.1:11434 gave no reply in 600 s.", None, True),
        ("Line 1: The call to pay failed.", "The server bank did not start: it exited.", True),
        ("Line 1: The call to pay failed.", "The account is closed.", False),
        (FORMAT_1_MODEL_ERROR.replace("500", "400"), None, False),
        (FORMAT_1_MODEL_ERROR, "The account is closed.", False),
        (FORMAT_1_DISK_ERROR, None, False),
    ],
)
def test_format_1_row_is_retried_only_if_no_call_may_have_run(error, call_result, is_retried):
    ledger = Ledger()
    ledger.execute_batch([say("Nothing to pay.")])
    run = {"name": "pay", "arguments": {"invoice": 1}, "result": call_result, "is_error": True}
    convert_output_to_format_1(error=error, calls=[run] if call_result else [])
    summary = ledger.execute_batch([call("pay", invoice=1), say("Paid.")])
    assert (summary.ok, len(ledger.paid_invoices)) == (is_retried, is_retried)


def test_format_1_question_is_marked_for_review():
    Ledger().execute_batch([say("Paid.")])
    convert_output_to_format_1(response="Which invoice?")
    assert Ledger().execute_batch([]).review == 1
    assert "question" in read_output_rows()[0]["review_reason"]


def test_server_that_does_not_start_stops_run_before_first_row():
    server = shlex.join([sys.executable, "-c", "pass"])
    with (
        Router(ScriptedModel([]), [server], tools=TOOLS) as router,
        pytest.raises(ServerError, match="servers are unavailable"),
    ):
        run_batch(router, PROMPTS, OUTPUT_PATH)
    assert not OUTPUT_PATH.exists()


def test_call_whose_server_does_not_restart_runs_in_next_run():
    server = shlex.join(["sh", "-c", f"test ! -e started && touch started && exec {FAULTY_SERVER}"])
    source, policy = ["Crash", "Write a"], Policy(allow=["*"])
    script = [call("die"), say("Crashed."), call("write", text="a")]
    with (
        Router(ScriptedModel(script), [server], policy=policy) as router,
        pytest.raises(ServerError, match="did not start"),
    ):
        run_batch(router, source, OUTPUT_PATH, execute=True)
    assert "a" not in read_call_log()
    Path("started").unlink()
    with Router(ScriptedModel([say("Written.")]), [server], policy=policy) as router:
        assert run_batch(router, source, OUTPUT_PATH, execute=True).ok == 1
    assert read_call_log().count("a") == 1


@contextmanager
def limit_file_size(byte_count):
    """Make a write past `byte_count` fail in this process and its children, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_full_disk_stops_command_with_one_message_and_batch_resumes(ollama):
    Path("in.txt").write_text("\n".join(PROMPTS))
    Path("tools.json").write_text(json.dumps(TOOLS))
    command = [COMMAND, "batch", "in.txt", "--out", OUTPUT_PATH, "--tools", "tools.json"]
    process = subprocess.run(
        ["sh", "-c", 'ulimit -f 4 && exec "$@"', "sh", *command],
        capture_output=True,
        text=True,
        timeout=120,
    )
    (message,) = process.stderr.splitlines()
    assert process.returncode == 1 and "Cannot write out.jsonl" in message
    written_count = len(read_output_rows())
    summary = run_route_batch("in.txt")
    assert written_count > 0 and (summary.resumed, summary.ok) == (written_count, 40)


def test_result_that_journal_cannot_save_is_kept():
    paid_invoices = []
    with ExitStack() as stack:

        def pay(invoice: int) -> str:
            paid_invoices.append(invoice)
            if invoice == 1:
                stack.enter_context(limit_file_size(4096))
            return "paid"

        script = [call("pay", invoice=1), say("Paid."), call("pay", invoice=2), say("Paid.")]
        with Router(ScriptedModel(script), tools=[pay]) as router:
            with pytest.raises(RouterError, match=r"out\.jsonl\.journal.*disk space"):
                run_batch(router, ["Pay 1", "Pay 2"], OUTPUT_PATH, execute=True)
            stack.close()
            assert paid_invoices == [1]
            assert run_batch(router, ["Pay 1", "Pay 2"], OUTPUT_PATH, execute=True).ok == 2
    assert paid_invoices == [1, 2]
