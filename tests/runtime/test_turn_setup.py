"""Every interface gives its goal the servers' instructions and the working directory."""

import sys
from pathlib import Path

import pytest
from mcp.server import MCPServer

from benchmarks.fake_ollama import serve_app
from structured_router import AsyncRouter, Policy, Router, ServerSpec
from structured_router.batch import run_batch
from structured_router.runtime.driver import Driver
from structured_router.testing import ScriptedModel, call, say
from tests.proxy.conftest import OLLAMA_CHAT_PATH, build_chat_body, serve_proxy

SERVER_PROGRAM = """
import os
from mcp.server import MCPServer

server = MCPServer("files", instructions=f" Use {os.environ['API_TOKEN']}.\\n", log_level=None)
server.add_tool(lambda: "saved", name="save")
server.run()
"""
STDIO_SERVER = ServerSpec(
    name="files", command=(sys.executable, "-c", SERVER_PROGRAM), env={"API_TOKEN": "s3cr3t-value"}
)
EXPECTED_INSTRUCTIONS = {"files": "Use [secret]."}


@pytest.fixture
def goal_contexts(monkeypatch):
    """The `server_instructions` and `working_directory` of each decision's goal."""
    contexts, make_decision = [], Driver.make_decision

    async def record_context(driver, conversation, goal):
        contexts.append((goal.server_instructions, goal.working_directory))
        return await make_decision(driver, conversation, goal)

    monkeypatch.setattr(Driver, "make_decision", record_context)
    return contexts


def build_server(name, instructions):
    server = MCPServer(name, instructions=instructions, log_level=None)
    server.add_tool(lambda: name, name=f"get_{name}")
    return server


def test_stdio_server_context_reaches_ask_resume_route_and_batch(goal_contexts):
    model = ScriptedModel([call("save"), *[say("Done.")] * 4])
    with Router(model, [STDIO_SERVER]) as router:
        router.resume(router.ask("Save").conversation, approved=True)
        router.route("Hello")
        run_batch(router, ["Hello"], "out.jsonl", execute=True)
        assert goal_contexts == [(EXPECTED_INSTRUCTIONS, str(Path.cwd()))] * 4
        router.route("Hello", tools=[{"name": "other"}])
    assert goal_contexts[-1] == ({}, None)


def test_other_servers_give_instructions_and_no_directory(goal_contexts):
    """An in-process server uses discovery, and an HTTP server the initialization handshake."""
    with serve_app(build_server("remote", "Remote rule.").streamable_http_app()) as url:
        servers = [
            build_server("embedded", "Embedded rule."),
            build_server("blank", " \n"),
            build_server("excluded", "Excluded rule."),
            ServerSpec(name="remote", url=f"{url}/mcp"),
            "magic",
        ]
        with Router(ScriptedModel([say("Hi.")]), servers, exclude=["excluded/*"]) as router:
            router.ask("Hello")
    assert goal_contexts == [({"embedded": "Embedded rule.", "remote": "Remote rule."}, None)]


def test_deleted_working_directory_is_omitted(goal_contexts, tmp_path, monkeypatch):
    with Router(ScriptedModel([say("Hi.")]), [STDIO_SERVER]) as router:
        (directory := tmp_path / "deleted").mkdir()
        monkeypatch.chdir(directory)
        directory.rmdir()
        router.ask("Hello")
    assert goal_contexts == [(EXPECTED_INSTRUCTIONS, None)]


def test_proxy_omits_directory_for_client_tools(ollama, goal_contexts):
    router = AsyncRouter(None, [STDIO_SERVER], policy=Policy(allow=["save"]))
    with serve_proxy(router) as client:
        for body in (build_chat_body("Hello", tools=[]), build_chat_body("Hello")):
            client.post(OLLAMA_CHAT_PATH, json=body).raise_for_status()
    assert goal_contexts == [
        (EXPECTED_INSTRUCTIONS, str(Path.cwd())),
        (EXPECTED_INSTRUCTIONS, None),
    ]
