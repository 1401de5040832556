import json
import signal
import subprocess

import pytest
from starlette.responses import JSONResponse

from tests.cli.conftest import ADD_PROMPT, run_cli_in_shell, start_cli, wait_for_status
from tests.cli.fork_server import run_forked_cli
from tests.conftest import FAULTY_SERVER

WRITE_THEN_BLOCK_PROMPT = 'write {"text": "a"}\nslow {}'


def get_outcomes(report):
    return [(call["name"], call["outcome"]) for call in report["calls"]]


def test_model_failure_after_call_reports_call_and_conversation(ollama, faulty_server_url):
    options = ("-s", faulty_server_url, "--json")
    paused_report = json.loads(run_forked_cli("ask", 'write {"text": "a"}', *options).stdout)
    conversation_id = paused_report["conversation"]
    ollama.faults += [JSONResponse({"error": "invalid request"}, 400)] * 5
    process = run_forked_cli("resume", conversation_id, "--approve", *options)
    report = json.loads(process.stdout)
    assert (process.returncode, report["conversation"]) == (1, conversation_id)
    assert get_outcomes(report) == [("write", "succeeded")]
    assert process.stderr.count("write (succeeded)") == 1
    assert f"Continue with -c {conversation_id}" in process.stderr


def test_store_failure_reports_result_that_was_not_saved(ollama):
    arguments = ("ask", 'get_large_text {"size": 500000}', "-s", FAULTY_SERVER, "--json")
    process = run_cli_in_shell('ulimit -f 400; "$@"', *arguments)
    report = json.loads(process.stdout)
    assert (process.returncode, get_outcomes(report)) == (1, [("get_large_text", "succeeded")])
    assert "conversations.db" in report["error"]


@pytest.mark.parametrize(
    ("signal_number", "flags"), [(signal.SIGINT, []), (signal.SIGTERM, ["--no-save"])]
)
def test_signal_reports_call_in_progress_as_unknown(ollama, signal_number, flags):
    arguments = ("ask", WRITE_THEN_BLOCK_PROMPT, "-s", FAULTY_SERVER, "--yes", "--json", *flags)
    with start_cli(*arguments) as process:
        wait_for_status(process, "-> slow")
        process.send_signal(signal_number)
        report = json.loads(process.stdout.read())
        assert process.wait(60) == 128 + signal_number
    assert get_outcomes(report) == [("write", "succeeded"), ("slow", "unknown")]
    assert (report["conversation"] is None) == bool(flags)


def test_interrupted_chat_turn_reports_calls(ollama):
    with start_cli("chat", "-s", FAULTY_SERVER, stdin=subprocess.PIPE) as process:
        print("slow {}", file=process.stdin, flush=True)
        wait_for_status(process, "-> slow")
        process.send_signal(signal.SIGINT)
        wait_for_status(process, "slow (unknown)")
        process.stdin.close()
        wait_for_status(process, "Continue with -c")
        assert process.wait(60) == 0


def test_interrupted_call_command_reports_unknown_outcome():
    with start_cli("call", "slow", "-s", FAULTY_SERVER, "--json", "--trace") as process:
        wait_for_status(process, "-> slow")
        process.terminate()
        assert json.loads(process.stdout.read())["outcome"] == "unknown"
        assert process.wait(60) == 128 + signal.SIGTERM


def test_broken_pipe_reports_calls_without_error_message(ollama):
    with start_cli("ask", ADD_PROMPT, "-s", "calculator") as process:
        process.stdout.close()
        status_text = process.stderr.read()
        assert process.wait(60) == 1
    assert "add (succeeded)" in status_text
    assert "Continue with -c" in status_text
    assert "Error" not in status_text


def test_demo_failure_prints_error_object(ollama):
    ollama.faults += [JSONResponse({"error": "invalid request"}, 400)] * 5
    process = run_forked_cli("demo", "--json")
    report = json.loads(process.stdout)
    assert (process.returncode, report["calls"], report["conversation"]) == (1, [], None)
    assert "invalid request" in report["error"]
