import json
import random
import sys
from pathlib import Path

import httpx
import ollama
import pytest

from structured_router import Router, Toolset
from structured_router.errors import ContextOverflow
from tests.conftest import run_cli
from tests.schema.sample_schemas import (
    EDGE_CASE_SCHEMAS,
    build_object_schema,
    build_tool_definition,
    generate_random_schema,
)

pytestmark = [pytest.mark.live, pytest.mark.timeout(600)]

CUSTOM_SERVER_SOURCE = '''
from mcp.server import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("lighthouses")

@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def lighthouse_height(name: str) -> str:
    """Get the height of a lighthouse."""
    return f"{len(name) * 13} metres"

server.run()
'''
TOOLS_TEMPLATE = """{{- if .Tools }}<|im_start|>system
You are an expert in composing functions. You have access to the following tools:
<tools>{{ .Tools }}</tools>
To call one, reply <tool_call>[{"name": "name", "arguments": {"key": "value"}}]</tool_call>
Once you have its result, answer in plain words.<|im_end|>
{{ end }}{{- range .Messages }}<|im_start|>{{ if eq .Role "tool" }}user
The tool returned {{ .Content }}. Tell me that in plain words.{{ else }}{{ .Role }}
{{ .Content }}{{ if eq .Role "user" }} Reply only with a <tool_call>.{{ end }}{{ end }}
{{- if .ToolCalls }}<tool_call>[{{ range .ToolCalls }}
{{- "" }}{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
{{- end }}]</tool_call>{{ end }}<|im_end|>
{{ end }}<|im_start|>assistant
"""


def run_ask_command(*arguments):
    process = run_cli("ask", *arguments, "--json")
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


def test_ollama_accepts_every_format_schema(family_model, live_host):
    rng = random.Random(0)
    schemas = [
        *EDGE_CASE_SCHEMAS.values(),
        *(build_object_schema(generate_random_schema(rng)) for _ in range(40)),
    ]
    toolset = Toolset(
        build_tool_definition(schema, f"t{index}") for index, schema in enumerate(schemas)
    )
    assert len(toolset) == len(schemas)
    format_schemas = [
        toolset.format,
        *(toolset.contract(name).grammar.format for name in toolset.names),
    ]
    with httpx.Client(base_url=live_host, timeout=120) as client:
        for format_schema in {json.dumps(each): each for each in format_schemas}.values():
            # Ollama builds the grammar before the first token, which is enough to show it applied.
            options = {"num_predict": 1, "temperature": 0}
            body = {
                "model": family_model,
                "prompt": "x",
                "raw": True,
                "format": format_schema,
                "options": options,
                "stream": False,
            }
            assert (
                client.post("/api/generate", json=body).json().get("response", "").startswith("{")
            ), format_schema


def test_demo_succeeds(small_model, request):
    if small_model == "smol:135m":
        # 135M selects the wrong tool for the demo prompt, so use the same fallback as `demo`.
        request.getfixturevalue("large_model")
    process = run_cli("demo")
    assert process.returncode == 0 and "391" in process.stdout.splitlines()[-1]


def test_doctor_passes_every_check(family_model):
    process = run_cli("doctor", "-s", "calculator")
    assert process.returncode == 0, process.stdout + process.stderr


def test_oversized_prompt_raises_context_overflow(family_model):
    with Router(family_model, ["magic"]) as router, pytest.raises(ContextOverflow):
        router.route("word " * 5000)


def test_calculator_question_is_answered_from_tool_result(family_model):
    report = run_ask_command("What is 17 * 23?", "-s", "calculator")
    # Whether a redundant call follows depends on the model's accuracy, which benchmarks measure.
    assert report["calls"][0]["result"] == "391"
    assert "391" in report["response"]


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("Get the magic output for Wombat and Dog.", "WomboWombat"),
        ("What is 12 plus 30?", "42"),
    ],
)
def test_answer_contains_server_tool_result(large_model, prompt, expected):
    report = run_ask_command(prompt, "-s", "magic", "-s", "calculator")
    assert [call["result"] for call in report["calls"]] == [expected]
    assert expected in report["response"]


def test_greeting_calls_no_tool(large_model):
    report = run_ask_command("Hello!", "-s", "magic", "-s", "calculator")
    assert report["calls"] == [] and report["response"]


def test_custom_server_tool_is_called(large_model):
    Path("lighthouses.py").write_text(CUSTOM_SERVER_SOURCE)
    report = run_ask_command(
        "How tall is the Fastnet lighthouse?", "-s", f"{sys.executable} lighthouses.py"
    )
    assert report["calls"][0]["result"].split()[0] in report["response"]


def test_conversation_continues_in_new_process(large_model):
    first_report = run_ask_command("What is 17 * 23?", "-s", "calculator")
    assert (
        "400"
        in run_ask_command("Now add 9 to that.", "-c", first_report["conversation"])["response"]
    )


def test_saved_memory_is_retrieved_in_new_conversation(large_model):
    paused_process = run_cli(
        "ask", "Remember that my locker code is 4821.", "-s", "memory", "--json"
    )
    assert paused_process.returncode == 3
    assert (
        run_cli("resume", json.loads(paused_process.stdout)["conversation"], "--approve").returncode
        == 0
    )
    assert "4821" in run_ask_command("What is my locker code?", "-s", "memory")["response"]


def test_union_strategy_routes_call(large_model):
    report = json.loads(
        run_cli(
            "route",
            "Add 12 and 30.",
            "-s",
            "calculator",
            "--only",
            "add",
            "--strategy",
            "union",
            "--json",
        ).stdout
    )
    assert report["calls"] == [{"name": "add", "arguments": {"a": 12, "b": 30}}]


def test_native_strategy_streams_tool_call_and_answer(large_model, live_host):
    with ollama.Client(live_host) as client:
        client.create("smol-tools:1.7b", from_=large_model, template=TOOLS_TEMPLATE)
        try:
            with Router(
                "smol-tools:1.7b", ["calculator"], only=["add"], strategy="native"
            ) as router:
                events = list(router.stream("Add 12 and 30."))
        finally:
            client.delete("smol-tools:1.7b")
    assert [run.result.text for run in events[-1].answer.calls] == ["42"]
    assert "42" in "".join(event.text for event in events if event.type == "text")
