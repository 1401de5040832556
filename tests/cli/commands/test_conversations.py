import json
from pathlib import Path

from structured_router.records.conversation import Conversation, Run, Step, Turn
from structured_router.records.decisions import Decision
from structured_router.records.settings import get_home_directory
from structured_router.records.tools import Call, ToolResult
from structured_router.storage.sqlite import SqliteStore
from tests.cli.conftest import ADD_PROMPT, run_cli_in_shell
from tests.cli.fork_server import run_forked_cli


def test_show_and_export_print_stored_conversation(ollama):
    process = run_forked_cli("ask", ADD_PROMPT, "-s", "calculator", "--json")
    conversation_id = json.loads(process.stdout)["conversation"]
    assert "<- 42" in run_forked_cli("conversations", "show", conversation_id).stdout
    exported_json = run_forked_cli("conversations", "export", conversation_id).stdout
    assert json.loads(exported_json)["servers"] == ["calculator"]
    assert (
        run_forked_cli("conversations", "export", conversation_id, "--json").stdout == exported_json
    )


def test_export_help_lists_json_flag(monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    help_text = run_forked_cli("conversations", "export", "--help").stdout
    assert "--json" in help_text
    assert "always JSON" in help_text


def test_delete_erases_text_from_database_file(ollama):
    process = run_forked_cli("ask", "Hi", "--json", stdin="piped text")
    conversation_id = json.loads(process.stdout)["conversation"]
    assert run_forked_cli("conversations", "delete", conversation_id).returncode == 0
    assert run_forked_cli("conversations", "delete", conversation_id).returncode == 1
    assert b"piped text" not in (get_home_directory() / "conversations.db").read_bytes()


def save_conversation(result):
    call = Call(name="add", arguments={})
    run = Run(call=call, seal="seal").with_state("finished", result)
    step = Step(decision=Decision(calls=(call,)), runs=(run,))
    conversation = Conversation(turns=(Turn(prompt="Add.", steps=(step,)),))
    SqliteStore().save(conversation)
    return conversation.id


def test_failed_export_leaves_no_file():
    conversation_id = save_conversation(ToolResult(text="x" * 500_000))
    arguments = ("conversations", "export", conversation_id, "--out", "export.json")
    process = run_cli_in_shell('ulimit -f 100; "$@"', *arguments)
    assert (process.returncode, Path("export.json").exists()) == (1, False)
    assert "Cannot write --out export.json" in process.stderr


def test_deeply_nested_result_can_be_shown_exported_continued_and_deleted(ollama):
    structured = json.loads('{"a":' * 195 + "1" + "}" * 195)
    result = ToolResult(text="timeout", outcome="unknown", structured=structured)
    conversation_id = save_conversation(result)
    shown_text = run_forked_cli("conversations", "show", conversation_id).stdout
    assert "<- (outcome unknown) timeout" in shown_text
    (turn,) = json.loads(run_forked_cli("conversations", "export", conversation_id).stdout)["turns"]
    assert turn["steps"][0]["runs"][0]["result"]["structured"] == structured
    assert run_forked_cli("ask", "Hello", "-c", conversation_id).returncode == 0
    assert run_forked_cli("conversations", "delete", conversation_id).returncode == 0
