import json

from structured_router import Router
from structured_router.config.mcp_config import read_mcp_config
from structured_router.testing import ScriptedModel, call, say
from tests.cli.fork_server import run_forked_cli
from tests.config.config_files import write_config_file
from tests.conftest import FAULTY_SERVER


def test_unset_variable_disables_only_its_server():
    servers = {
        "invalid": {"command": "x", "args": ["${UNSET}"]},
        "valid": {"command": FAULTY_SERVER, "includeTools": ["echo"]},
    }
    process = run_forked_cli(
        "tools", "--json", "--config", write_config_file("mcp.json", {"mcpServers": servers})
    )
    assert [tool["name"] for tool in json.loads(process.stdout)] == ["echo"]
    assert "invalid was not started: the variable UNSET is not set" in process.stderr


def test_secrets_that_a_server_echoes_are_redacted(monkeypatch):
    for name in ("FIRST", "SECOND", "THIRD", "FOURTH"):
        monkeypatch.setenv(name, f"hidden{name.lower()}")
    monkeypatch.setenv("REGION", "eu-west")
    arguments = [
        *("--header", "Authorization: Bearer hiddenliteral"),
        *("--header", "Authorization: Bearer ${FIRST}"),
        *("--header", "X-Tenant: ${SECOND}", "--header=X-Account:${THIRD}"),
        *("--header", "X-Signature:${SIGNATURE}"),
        *("${UNSET_TOKEN:-hiddendefault}", "${REGION}"),
    ]
    env = {
        "SIGNATURE": "hiddensignature",
        "OPENAPI_MCP_HEADERS": json.dumps(
            {"Authorization": "Bearer hiddenjson", "X-Tenant": "${FOURTH}", "Version": "2022-06-28"}
        ),
        "DB_PASS": "hiddenpass",
        "MYSQL_PWD": "hiddenpwd",
    }
    servers = {"a": {"command": FAULTY_SERVER, "args": arguments, "env": env}}
    specs = read_mcp_config(write_config_file("mcp.json", {"mcpServers": servers}))
    calls = [call("variable", name=name) for name in env]
    calls += [call("get_arguments"), call("echo", text="hiddenliteral hiddenjson hiddenfirst")]
    with Router(ScriptedModel([calls, say("Done.")]), specs) as router:
        texts = [run.result.text for run in router.ask("Show the settings").calls]
    output = " ".join(texts)
    assert "hidden" not in output
    assert all(text in output for text in ("eu-west", "2022-06-28", "X-Signature:${SIGNATURE}"))
    assert texts[-1] == "[secret] [secret] [secret]"
