"""A remote server over a long session. It writes the protocol itself, to send imperfect replies."""

import time

import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from benchmarks.fake_ollama import serve_app
from structured_router import Router


class RemoteServer:
    def __init__(self):
        self.capabilities = {"tools": {}}
        self.pages = {None: {"tools": [{"name": "first"}]}}
        self.statuses = []
        self.call_reply = {"result": {"content": [{"type": "text", "text": "ran"}]}}
        self.session_number = self.call_count = 0

    async def handle_request(self, request):
        message = await request.json()
        method, headers = message["method"], {"mcp-session-id": str(self.session_number)}
        if method == "initialize":
            reply = {"result": {"protocolVersion": "2025-11-25", "capabilities": self.capabilities}}
        elif "id" not in message:
            return Response(status_code=202)
        elif request.headers.get("mcp-session-id") != str(self.session_number):
            return Response("No valid session", 400)
        elif self.statuses:
            return Response(status_code=self.statuses.pop())
        elif method == "tools/list":
            reply = {"result": self.pages[(message.get("params") or {}).get("cursor")]}
        else:
            self.call_count += 1
            reply = self.call_reply
        return JSONResponse({"jsonrpc": "2.0", "id": message["id"], **reply}, headers=headers)


@pytest.fixture
def remote():
    server = RemoteServer()
    with serve_app(Starlette(routes=[Route("/", server.handle_request, methods=["POST"])])) as url:
        server.router = Router(servers=[url], tools=[{"name": "local"}])
        yield server
        server.router.close()


def test_tools_return_after_a_failed_listing(remote):
    remote.statuses = [503]
    assert remote.router.toolset.names == ("local", "first")


def test_list_is_read_again_after_its_lifetime(remote):
    remote.pages[None]["ttlMs"] = 1
    assert "first" in remote.router.toolset
    remote.pages[None], remote.session_number = {"tools": [{"name": "second"}]}, 1
    deadline = time.monotonic() + 30
    while "second" not in remote.router.toolset:
        assert time.monotonic() < deadline


def test_empty_cursor_is_followed(remote):
    remote.pages = {x: {"tools": [{"name": f"tool{x}"}], "nextCursor": ""} for x in (None, "")}
    assert remote.router.toolset.names == ("local", "toolNone", "tool")


@pytest.mark.parametrize("capabilities", [{}, None, {"tools": True}, {"tools": [], "logging": 1}])
def test_odd_capabilities_still_give_the_tools(remote, capabilities):
    remote.capabilities = capabilities
    assert "first" in remote.router.toolset


def test_session_that_expires_with_400_is_replaced(remote):
    assert remote.router.call("first").text == "ran"
    remote.session_number += 1
    assert (remote.router.call("first").text, remote.call_count) == ("ran", 2)


def test_refusals_name_their_cause(remote):
    remote.pages[None]["tools"].append({"name": "slow", "execution": {"taskSupport": "required"}})
    assert "only as an MCP task" in remote.router.call("slow").text
    remote.statuses = [401]
    assert "--oauth" in remote.router.call("first").text
    data = {"elicitations": [{"mode": "url", "url": "https://example.test/connect"}]}
    remote.call_reply = {"error": {"code": -32042, "message": "More is needed", "data": data}}
    result = remote.router.call("first")
    assert result.outcome == "not_run" and "https://example.test/connect" in result.text
