import json
from pathlib import Path

import pytest

from tests.cli.fork_server import run_forked_cli
from tests.schema.sample_schemas import EDGE_CASE_SCHEMAS, build_tool_definition


@pytest.fixture
def tools_path():
    path = Path("tools.json")
    path.write_text(json.dumps({"tools": [build_tool_definition(EDGE_CASE_SCHEMAS["pattern"])]}))
    return path


def test_route_selects_call_from_definitions(ollama, tools_path):
    report = json.loads(
        run_forked_cli("route", 't {"v": "12345"}', "--tools", tools_path, "--json").stdout
    )
    assert report["calls"] == [{"name": "t", "arguments": {"v": "12345"}}]
    assert report["error"] is None


def test_tools_lists_unenforced_keywords(tools_path):
    assert "v: pattern" in run_forked_cli("tools", "--tools", tools_path).stdout


def test_schema_omits_unenforced_keywords(tools_path):
    schema = json.loads(run_forked_cli("schema", "--tools", tools_path).stdout)
    assert "pattern" not in json.dumps(schema)


def test_comma_separated_deny_flag_bans_each_tool(monkeypatch, calculator_url):
    monkeypatch.setenv("STRUCTURED_ROUTER_DENY", "tool_of_another_server")
    process = run_forked_cli("tools", "-s", calculator_url, "--deny", "add, calculate,", "--json")
    denied_names = {
        tool["name"] for tool in json.loads(process.stdout) if tool["approval"] == "deny"
    }
    assert denied_names == {"add", "calculate"}


def test_call_reports_outcome(calculator_url):
    process = run_forked_cli("call", "add", '{"a": 1, "b": 2}', "-s", calculator_url, "--json")
    assert json.loads(process.stdout)["outcome"] == "succeeded"
