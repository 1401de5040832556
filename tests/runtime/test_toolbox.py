import pytest
from mcp.server import MCPServer

from structured_router import InvalidCall, Router
from structured_router.errors import ServerError, UsageError
from structured_router.testing import ScriptedModel, call, say


def build_named_server(name):
    server = MCPServer(name, log_level=None)
    server.add_tool(lambda: name, name="get_name")
    server.add_tool(lambda: name, name=f"only_{name}")
    return server


def test_only_duplicate_tool_names_get_a_prefix():
    with Router(servers=[build_named_server("a"), build_named_server("b")]) as router:
        assert router.toolset.names == ("a_get_name", "only_a", "b_get_name", "only_b")
        assert [router.call(name).text for name in ("a_get_name", "b_get_name")] == ["a", "b"]


def test_filters_apply_to_listing_and_calling():
    model = ScriptedModel([call("only_b"), say("No.")])
    with Router(
        model,
        [build_named_server("a"), build_named_server("b")],
        only=["get_name", "only_*"],
        exclude=["b/*"],
    ) as router:
        assert router.toolset.names == ("a_get_name", "only_a")
        assert router.ask("Go").calls == ()
        with pytest.raises(InvalidCall):
            router.call("b_get_name")
    with (
        pytest.raises(ServerError, match="required tool missing"),
        Router(servers=[build_named_server("a")], require=["missing"]),
    ):
        pass


def test_local_only_rejects_remote_hosts_before_connecting():
    with (
        pytest.raises(UsageError, match="loopback"),
        Router(servers=["http://remote.invalid/mcp"], local_only=True),
    ):
        pass
    with (
        Router("m", host="remote.invalid", local_only=True) as router,
        pytest.raises(UsageError, match="loopback"),
    ):
        router.ask("Hi")
