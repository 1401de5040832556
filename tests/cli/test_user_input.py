from tests.cli.conftest import run_cli_in_terminal
from tests.cli.fork_server import run_forked_cli
from tests.conftest import FAULTY_SERVER, read_call_log


def test_approval_prompt_accepts_no_once_and_always(ollama, faulty_server_url):
    prompt = "\n".join(f'write {{"text": "{text}"}}' for text in "abcd")
    exchanges = [
        ('"text": "a"', ""),
        ("[N] no: ", "\n"),
        ("[N] no: ", "y\n"),
        ("[N] no: ", "a\n"),
        ("Continue", ""),
    ]
    assert run_cli_in_terminal(["ask", prompt, "-s", faulty_server_url], exchanges) == 0
    assert read_call_log() == ["b", "c", "d"]


def test_always_does_not_cover_call_after_unknown_outcome(ollama):
    prompt = 'die {"attempt": 1}\ndie {"attempt": 2}'
    exchanges = [
        ("[N] no: ", "a\n"),
        ("die outcome unknown", ""),
        ("An earlier call to die has an unknown outcome", ""),
        ("[y] once, [N] no: ", "n\n"),
        ("The user denied this call", ""),
        ("Continue", ""),
    ]
    assert run_cli_in_terminal(["ask", prompt, "-s", FAULTY_SERVER], exchanges) == 0
    assert read_call_log() == ["die"]


def test_pause_after_unknown_outcome_states_reason_and_does_not_advise_yes(ollama):
    prompt = 'die {"attempt": 1}\ndie {"attempt": 2}'
    process = run_forked_cli("ask", prompt, "-s", FAULTY_SERVER, "--yes", "--no-save")
    assert (process.returncode, read_call_log()) == (3, ["die"])
    assert "<- die outcome unknown" in process.stderr
    assert "An earlier call to die has an unknown outcome" in process.stderr
    assert "--yes" not in process.stderr


def test_elicitation_prompt_returns_input_to_server():
    exchanges = [
        ("Answer it? [y/N]: ", "y\n"),
        ("colour (string): ", "teal\n"),
        ("teal", ""),  # The terminal's echo.
        ("teal", ""),  # The tool's result.
    ]
    assert run_cli_in_terminal(["call", "ask_colour", "-s", FAULTY_SERVER], exchanges) == 0
