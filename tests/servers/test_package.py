import asyncio
import subprocess
import sys
from pathlib import Path

import pytest
from mcp import Client

from structured_router import Router
from structured_router.servers import calculator, magic, memory


def test_tools_declare_their_effects_and_required_arguments():
    async def list_tools(module):
        async with Client(module.server) as client:
            return (await client.list_tools()).tools

    all_tools = [
        tool for module in (magic, calculator, memory) for tool in asyncio.run(list_tools(module))
    ]
    assert {tool.name: tool.input_schema.get("required", []) for tool in all_tools} == {
        "magicoutput": ["obj1", "obj2"],
        "add": ["a", "b"],
        "calculate": ["expression"],
        "remember": ["content"],
        "recall": [],
        "search": ["query"],
        "browse": [],
        "forget": ["id"],
    }
    write_tools = [tool for tool in all_tools if not tool.annotations.read_only_hint]
    destructive = {tool.name: tool.annotations.destructive_hint for tool in write_tools}
    assert destructive == {"remember": False, "forget": True}
    assert all(
        parameter["description"]
        for tool in all_tools
        for parameter in tool.input_schema["properties"].values()
    )


def test_import_creates_no_files_or_log_handlers(database_path):
    code = "from structured_router.servers import calculator, magic, memory; import logging; "
    subprocess.run([sys.executable, "-c", code + "assert not logging.root.handlers"], check=True)
    assert not database_path.parent.exists()


def test_every_tool_runs_without_warnings_in_a_subprocess():
    arguments_by_tool = {
        "magicoutput": {"obj1": "dog", "obj2": "cat"},
        "add": {"a": 1, "b": 2},
        "calculate": {"expression": "sqrt(2) / 3"},
        "remember": {"content": "note"},
        "recall": {"since": "2025-03-14"},
        "search": {"query": "note"},
        "browse": {},
        "forget": {"id": 1},
    }
    with Router(servers=["magic", "calculator", "memory"], embeddings=False) as router:
        assert set(router.toolset.names) == set(arguments_by_tool)
        for name, arguments in arguments_by_tool.items():
            result = router.call(name, arguments)
            assert not result.is_error, result.text


@pytest.mark.parametrize("category", ["DeprecationWarning", "MCPDeprecationWarning"])
def test_deprecation_warning_in_a_server_subprocess_fails_the_call(category):
    Path("deprecated_server.py").write_text(f"""
import warnings
from mcp.server import MCPServer
from mcp.shared.exceptions import MCPDeprecationWarning

server = MCPServer("deprecated")

@server.tool()
def get_value(should_warn: bool) -> str:
    if should_warn:
        warnings.warn("deprecated API", {category})
    return "value"

server.run()
""")
    with Router(servers=["deprecated_server.py"], embeddings=False) as router:
        assert not router.call("get_value", {"should_warn": False}).is_error
        assert router.call("get_value", {"should_warn": True}).is_error
