from tests.cli.conftest import ADD_PROMPT
from tests.cli.fork_server import run_forked_cli


def test_chat_preserves_conversation_and_runs_slash_commands(ollama):
    lines = ["/system Be brief.", ADD_PROMPT, "/tools", "/model other", "/stats"]
    lines += ["/new", "Hello", "/stats"]
    process = run_forked_cli("chat", "-s", "calculator", stdin="\n".join(lines) + "\n")
    assert "Result of add: 42" in process.stdout
    assert "add: Add two numbers." in process.stdout
    assert "1 turns, 1 calls, 35 prompt tokens" in process.stdout
    assert "1 turns, 0 calls" in process.stdout
    assert "has no model other" in process.stderr
    assert "\nBe brief.\nTools:" in ollama.decision_prompts[-1]
