import subprocess
import sys
from importlib.metadata import version

import pytest

from structured_router import Settings
from structured_router.proxy import ProxySettings
from tests.cli.fork_server import run_forked_cli
from tests.conftest import run_cli


@pytest.mark.parametrize(
    ("arguments", "expected_exit_code", "expected_message"),
    [
        (["call", "add", "{a: 1}", "-s", "calculator"], 2, "not JSON"),
        (["call", "add", "[1]", "-s", "calculator"], 2, "JSON object, got list"),
        (["ask", "Hi"], 1, "No Ollama at"),
        (["ask", " "], 2, "prompt is empty"),
        (["ask", "Hi", "-c", "nope"], 1, "no conversation nope"),
        (["tools", "-s", "calcultor"], 1, "no program calcultor"),
        (["tools", "--tools", "nope.json"], 2, "Cannot read nope.json"),
        (["tools", "--timeout", "-1"], 2, "timeout"),
        (["tools", "--strategy", "unknown"], 2, "'unknown' is not one of"),
        (["eval", "cases.jsonl", "--format", "xml"], 2, "'xml' is not one of"),
        (["resume", "x"], 2, "either"),
    ],
)
def test_failure_prints_message_and_sets_exit_code(arguments, expected_exit_code, expected_message):
    process = run_forked_cli(*arguments)
    assert (process.returncode, process.stdout) == (expected_exit_code, "")
    assert expected_message in process.stderr


@pytest.mark.parametrize(
    ("tool_name", "arguments_json", "expected_message"),
    [
        ("add", '{"a": 1}', '"b" is a required property'),
        ("calculate", '{"expression": "1/0"}', "zero"),
    ],
)
def test_failed_call_exits_with_1(calculator_url, tool_name, arguments_json, expected_message):
    process = run_forked_cli("call", tool_name, arguments_json, "-s", calculator_url)
    assert (process.returncode, process.stdout) == (1, "")
    assert expected_message in process.stderr


def test_version_prints_installed_version():
    process = run_cli("--version")
    assert process.returncode == 0
    assert process.stdout == f"structured-router {version('structured-router')}\n"


@pytest.mark.parametrize(
    "arguments",
    [["--help"], ["serve", "--help"], ["conversations", "show", "-h"], ["--version"]],
    ids=" ".join,
)
def test_help_and_version_do_not_import_pydantic_or_mcp(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "structured_router", *arguments]
    import_log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    modules = {line.rpartition("|")[2].strip() for line in import_log.splitlines()}
    assert "typer" in modules
    assert not modules & {"pydantic", "mcp"}


def test_help_states_default_settings(monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    help_lines = run_forked_cli("serve", "--help").stdout.splitlines()
    settings, proxy_settings = Settings(), ProxySettings()
    for flag, default in {
        "--strategy": settings.strategy,
        "--timeout": f"{settings.timeout:g}",
        "--max-steps": settings.max_steps,
        "--max-calls": settings.max_calls,
        "--port": proxy_settings.port,
        "--max-requests": proxy_settings.max_requests,
    }.items():
        assert any(flag in line and f"Default: {default}." in line for line in help_lines), flag
