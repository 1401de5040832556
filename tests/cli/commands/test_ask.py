import json
from pathlib import Path

from starlette.responses import JSONResponse

from structured_router.records.settings import get_home_directory
from tests.cli.conftest import ADD_PROMPT
from tests.cli.fork_server import run_forked_cli
from tests.conftest import run_cli
from tests.schema.sample_schemas import build_object_schema


def test_ask_prints_report_and_continues_in_new_process(ollama):
    report = json.loads(run_forked_cli("ask", ADD_PROMPT, "-s", "calculator", "--json").stdout)
    assert (report["status"], report["response"]) == ("answered", "Result of add: 42")
    (call,) = report["calls"]
    assert call.pop("id").startswith("call_")
    assert call == {
        "name": "add",
        "arguments": {"a": 12, "b": 30},
        "result": "42",
        "is_error": False,
        "outcome": "succeeded",
    }

    process = run_cli(
        "ask", 'add {"a": 1, "b": 777}', "-c", report["conversation"], "--trace", stdin="piped text"
    )
    assert process.stdout == "Result of add: 778\n"
    assert "-> add" in process.stderr
    assert "777" not in process.stderr.replace(report["conversation"], "")
    assert f"User: {ADD_PROMPT}\n" in ollama.decision_prompts[-1]
    assert "Request: piped text\n\nadd" in ollama.decision_prompts[-1]
    assert json.loads(run_forked_cli("conversations", "--json").stdout)[0]["turns"] == 2


def test_no_save_returns_typed_output_without_storing(ollama):
    Path("schema.json").write_text(json.dumps(build_object_schema({"type": "integer"})))
    process = run_forked_cli(
        "ask", '{"v": 3}', "--output-schema", "schema.json", "--no-save", "--json"
    )
    report = json.loads(process.stdout)
    assert (report["output"], report["conversation"]) == ({"v": 3}, None)
    assert not get_home_directory().exists()


def test_resume_uses_output_schema_of_paused_turn(ollama, faulty_server_url):
    Path("schema.json").write_text(json.dumps(build_object_schema({"type": "integer"})))
    options = ("-s", faulty_server_url, "--json")
    process = run_forked_cli(
        "ask", 'write {"text": "a"}', "--output-schema", "schema.json", *options
    )
    conversation_id = json.loads(process.stdout)["conversation"]
    replies = ['"answer"', '{"v": 3}']
    ollama.faults += [JSONResponse({"response": reply, "done": True}) for reply in replies]
    process = run_forked_cli("resume", conversation_id, "--approve", *options)
    assert json.loads(process.stdout)["output"] == {"v": 3}
