import random
from pathlib import Path

import pytest

from structured_router.config.mcp_config import read_mcp_config
from structured_router.errors import UsageError
from tests.cli.fork_server import run_forked_cli
from tests.config.config_files import write_config_file
from tests.schema.sample_schemas import generate_random_value


def test_reads_vs_code_format(tmp_path):
    write_config_file(".env", "FROM_FILE=1\nBOTH=file\n")
    text = """\ufeff{ // a comment\r
      "servers": {"a": {"command": "node",
        "args": ["${workspaceFolder}/s.js", "http://x//y",],
        /* b */
        "envFile": "${workspaceFolder}/.env", "cwd": "sub",
        "env": {"BOTH": "${env:TOKEN}", "N": 5, "K": "${input:token}"},},},
    }"""
    (spec,) = read_mcp_config(write_config_file(".vscode/mcp.json", text))
    assert spec.command == ("node", f"{tmp_path}/s.js", "http://x//y")
    assert spec.env == {"FROM_FILE": "1", "BOTH": "test-token", "N": "5", "K": "test-token"}
    assert (spec.cwd, spec.secrets) == (tmp_path / "sub", {"test-token"})


def test_reads_claude_cursor_and_windsurf_formats():
    servers = {
        "claude": {
            "type": "sse",
            "url": "${UNSET:-http://localhost}/e",
            "headers": {"X": "Bearer ${TOKEN}"},
        },
        "cursor": {"command": "npx -y package", "env": {"PASSWORD": "pa$TOKEN"}},
        "windsurf": {"serverUrl": "http://localhost/mcp", "disabledTools": ["rm"]},
        "disabled": {"command": "x", "disabled": True},
    }
    claude, cursor, windsurf = read_mcp_config(
        write_config_file("mcp.json", {"mcpServers": servers})
    )
    assert (claude.url, claude.transport, claude.headers) == (
        "http://localhost/e",
        "sse",
        {"X": "Bearer test-token"},
    )
    assert (cursor.command, cursor.env) == (("npx", "-y", "package"), {"PASSWORD": "pa$TOKEN"})
    assert (windsurf.url, windsurf.exclude) == ("http://localhost/mcp", ("rm",))


def test_reads_gemini_format():
    servers = {
        "a": {
            "command": "x",
            "env": {"K": "$TOKEN"},
            "timeout": 30000,
            "includeTools": ["p", "q"],
            "excludeTools": ["q"],
        },
        "b": {"httpUrl": "http://localhost/mcp"},
    }
    (spec,) = read_mcp_config(
        write_config_file(
            ".gemini/settings.json", {"mcpServers": servers, "mcp": {"excluded": ["b"]}}
        )
    )
    assert (spec.env, spec.timeout, spec.only, spec.exclude) == (
        {"K": "test-token"},
        30,
        ("p", "q"),
        ("q",),
    )


def test_reads_codex_format():
    text = """
    [mcp_servers.a]
    command = "x"
    env_vars = ["TOKEN"]
    enabled_tools = []
    tool_timeout_sec = 5
    [mcp_servers.b]
    url = "http://localhost/mcp"
    bearer_token_env_var = "TOKEN"
    disabled_tools = ["rm"]
    [mcp_servers.c]
    command = "x"
    enabled = false
    """
    stdio_spec, http_spec = read_mcp_config(write_config_file("config.toml", text))
    assert (stdio_spec.env, stdio_spec.only, stdio_spec.timeout) == ({"TOKEN": "test-token"}, (), 5)
    assert (http_spec.headers, http_spec.exclude) == (
        {"Authorization": "Bearer test-token"},
        ("rm",),
    )


@pytest.mark.parametrize(
    ("path", "settings", "expected_seconds"),
    [
        ("cline_mcp_settings.json", {"timeout": 1800}, 1800),
        (".roo/mcp.json", {"timeout": 3600}, 3600),
        (".mcp.json", {"timeout": 1800, "autoApprove": []}, 1800),
        (".mcp.json", {"timeout": 30000}, 30),
        (".mcp.json", {"timeout": 500}, 500),
        (".claude.json", {"timeout": 30000}, 30),
        (".copilot/mcp-config.json", {"timeout": 30000}, 30),
        (".gemini/settings.json", {"timeout": 1800}, 1.8),
        ("copy.json", {"timeout": 30000, "trust": False}, 30),
        ("mcp.json", {"timeout": 1800}, 1800),
        ("mcp.json", {"timeout": 7200}, 7200),
        ("mcp.json", {"timeout": 600000}, 86400),
        ("mcp.json", {"timeout": 0}, None),
        (".mcp.json", {"tool_timeout_sec": 1800}, 1800),
    ],
)
def test_timeout_unit_depends_on_dialect(path, settings, expected_seconds):
    servers = {"a": {"command": "x", **settings}}
    (spec,) = read_mcp_config(write_config_file(path, {"mcpServers": servers}))
    assert (spec.timeout, spec.config_error) == (expected_seconds, None)


@pytest.mark.parametrize("key", ["timeout", "tool_timeout_sec", "startup_timeout_sec"])
@pytest.mark.parametrize("value", [float("inf"), float("nan"), -1, "long"])
def test_invalid_timeout_is_a_config_error(key, value):
    servers = {"a": {"command": "x", key: value}}
    (spec,) = read_mcp_config(write_config_file("mcp.json", {"mcpServers": servers}))
    assert spec.config_error == f"`{key}` must be a positive, finite number"


def test_config_in_working_directory_starts_no_server():
    for name in (".mcp.json", "mcp.json", ".vscode/mcp.json"):
        write_config_file(name, {"mcpServers": {"a": {"command": "touch", "args": ["started"]}}})
    write_config_file("settings.toml", 'servers = ["touch started"]')
    assert run_forked_cli("tools").returncode == 2
    assert not Path("started").exists()


@pytest.mark.parametrize(
    ("text", "expected_message"), [("[]", "defines no MCP servers"), ('{"servers": 3}', "must map")]
)
def test_invalid_structure_raises_usage_error(text, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        read_mcp_config(write_config_file("mcp.json", text))


def test_random_entry_yields_server_or_config_error():
    rng = random.Random(0)
    keys = [
        "command",
        "args",
        "env",
        "cwd",
        "url",
        "headers",
        "envFile",
        "timeout",
        "tools",
        "toolFilter",
        "env_vars",
        "oauth",
    ]
    for _ in range(400):
        entry = {"command": "x"} | {key: generate_random_value(rng) for key in rng.sample(keys, 2)}
        (spec,) = read_mcp_config(write_config_file("mcp.json", {"mcpServers": {"a": entry}}))
        assert spec.config_error or spec.command or spec.url
