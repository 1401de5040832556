import json
from pathlib import Path

import pytest
from mcp.server import MCPServer

from benchmarks.fake_ollama import serve_app
from structured_router import Router
from structured_router.errors import UsageError
from structured_router.testing import ScriptedModel, say
from tests.cli.fork_server import run_forked_cli


@pytest.fixture
def handbook():
    server = MCPServer("handbook", log_level=None)

    @server.resource("book://hours")
    def read_hours() -> str:
        return "Open until six."

    @server.resource("book://room/{number}")
    def read_room(number: str) -> str:
        return f"Room {number} has a piano."

    @server.prompt()
    def greet(name: str) -> str:
        return f"Greet {name}."

    return server


def test_library_lists_attaches_and_runs(make_router, handbook, notes):
    with make_router(ScriptedModel([say("Six."), say("Hello.")]), [notes, handbook]) as router:
        assert [each.is_template for each in router.list_resources()] == [False, True]
        answer = router.ask("Until when?", resources=["book://hours", "book://room/4"])
        assert all(text in answer.conversation.turn.prompt for text in ("six", "Room 4", "when?"))
        assert router.ask(router.get_prompt("greet", {"name": "all"})).text == "Hello."
        with pytest.raises(UsageError, match="needs name"):
            router.get_prompt("greet")
        with pytest.raises(UsageError, match="No server lists"):
            router.read_resource("other://x")


def test_commands_and_chat_reach_resources_and_prompts(ollama, handbook):
    with serve_app(handbook.streamable_http_app()) as url:
        server = ("-s", f"{url}/mcp")
        assert "book://hours" in run_forked_cli("resources", *server).stdout
        assert "greet name=..." in run_forked_cli("prompts", *server).stdout
        options = ("--prompt", "greet", "--arg", "name=all", "--resource", "book://hours")
        output = run_forked_cli("ask", *options, *server).stdout
        assert "Greet all." in output and "until six" in output
        lines = '/attach book://room/2\nWhat?\n/reload\n/prompt greet name="the band"\n/stats\n'
        output = run_forked_cli("chat", *server, stdin=lines).stdout
    assert all(text in output for text in ("Room 2", "Reloaded", "Greet the band.", "2 turns"))


def test_reload_reads_the_config_again_and_keeps_the_old_servers_on_an_error(faulty_server_url):
    path = Path("config.yaml")
    path.write_text("mcpServers: {}")
    with Router(config=path) as router:
        path.write_text(json.dumps({"mcpServers": {"added": {"url": faulty_server_url}}}))
        router.reload_servers()
        path.write_text("mcpServers: [")
        with pytest.raises(UsageError, match="not valid YAML at line 1"):
            router.reload_servers()
        assert {tool.server for tool in router.toolset} == {"added"}
