import subprocess

from tests.cli.conftest import run_cli_in_shell, start_cli, wait_for_status


def test_input_from_slow_producer_reaches_model(ollama):
    with start_cli("ask", "Summarize.", "--no-save", stdin=subprocess.PIPE) as process:
        wait_for_status(process, "for piped input")
        process.communicate("late data", timeout=60)
    assert process.returncode == 0
    assert ollama.generations[0]["messages"][-1]["content"] == "late data\n\nSummarize."


def test_idle_pipe_times_out_without_sending_request(ollama):
    with start_cli("ask", "Hi", "--stdin-timeout", "1", stdin=subprocess.PIPE) as process:
        assert process.wait(60) == 2
        assert "</dev/null" in process.stderr.read().partition("Error:")[2]
    assert ollama.requests == []


def test_unbounded_input_is_refused():
    process = run_cli_in_shell('yes | "$@"', "ask", "Summarize.")
    assert process.returncode == 2
    assert "limit of 16 MiB" in process.stderr
