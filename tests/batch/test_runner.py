import inspect
import json

from structured_router.batch import run_batch_async
from structured_router.batch.runner import BatchOptions
from tests.batch.helpers import OUTPUT_PATH, PROMPTS, TOOLS, read_output_rows
from tests.cli.fork_server import run_forked_cli


def test_command_writes_one_output_row_per_input_row(ollama):
    input_rows = [
        {"id": "a", "prompt": PROMPTS[1], "tools": TOOLS, "error": "input value"},
        {"id": "b"},
        {"messages": [{"role": "user", "content": "Hi"}], "tools": TOOLS},
    ]
    stdin = "\n".join(map(json.dumps, input_rows))
    process = run_forked_cli("batch", "-", "--out", OUTPUT_PATH, stdin=stdin)
    prompt_row, invalid_row, messages_row = read_output_rows()
    assert (prompt_row["id"], prompt_row["calls"]) == ("a", [{"name": "t", "arguments": {"v": 1}}])
    assert (prompt_row["error"], prompt_row["input_error"]) == (None, "input value")
    assert invalid_row["error"].startswith("Line 2:")
    assert (messages_row["id"], messages_row["calls"]) == ("3", [])
    assert process.returncode == 1 and "2 ok, 1 failed" in process.stderr


def test_command_exits_with_3_if_row_reaches_max_calls(ollama):
    input_row = {"prompt": "\n".join(PROMPTS[:8]), "tools": TOOLS}
    process = run_forked_cli("batch", "-", "--out", OUTPUT_PATH, stdin=json.dumps(input_row))
    assert process.returncode == 3 and "max_calls=8" in read_output_rows()[0]["review_reason"]


def test_batch_options_match_keywords_of_run_batch_async():
    assert BatchOptions.__annotations__ == {
        name: parameter.annotation
        for name, parameter in inspect.signature(run_batch_async).parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY
    }
