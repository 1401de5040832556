import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import pytest
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response

from benchmarks.fake_ollama import serve_app
from structured_router import Router


@contextmanager
def serve_behind_gateway(server, path, intercept_call):
    """Yield the URL. `intercept_call(message)` returns an ASGI app, or None to forward the call."""
    app = server.sse_app() if path == "/sse" else server.streamable_http_app()

    async def handle_request(scope, receive, send):
        if scope["type"] != "http" or scope["method"] != "POST":
            return await app(scope, receive, send)
        body = await Request(scope, receive).body()
        message = json.loads(body)
        if message.get("method") == "tools/call" and (response := intercept_call(message)):
            return await response(scope, receive, send)
        buffered_events = [{"type": "http.request", "body": body}]

        async def replay_body():
            return buffered_events.pop() if buffered_events else await receive()

        return await app(scope, replay_body, send)

    with serve_app(handle_request) as url:
        yield url + path


def build_error_response(message, code, status=200):
    error = {"code": code, "message": "rejected"}
    return JSONResponse({"jsonrpc": "2.0", "id": message["id"], "error": error}, status)


def build_truncated_response(content_type):
    async def send_response(scope, receive, send):
        headers = [(b"content-type", content_type), (b"content-length", b"100")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": b" ", "more_body": True})

    return send_response


HTTP_FAULTS = {
    "gateway_timeout": (lambda _: HTMLResponse("Gateway Timeout", 504), "unknown"),
    "gateway_json_error": (lambda message: build_error_response(message, -32603, 502), "unknown"),
    "request_timeout": (lambda _: Response(status_code=408), "unknown"),
    "html_body": (lambda _: HTMLResponse("Sign in"), "unknown"),
    "truncated_json": (lambda _: Response("{", media_type="application/json"), "unknown"),
    "json_rpc_error": (lambda message: build_error_response(message, -32603), "failed"),
    "invalid_params": (lambda message: build_error_response(message, -32602, 400), "failed"),
    "session_not_found": (lambda _: Response(status_code=404), "not_run"),
    "unauthorized": (lambda _: Response(status_code=401), "not_run"),
    "rate_limit": (lambda message: build_error_response(message, -32000, 429), "not_run"),
}


@pytest.mark.parametrize(("build_response", "expected"), HTTP_FAULTS.values(), ids=HTTP_FAULTS)
def test_outcome_of_http_fault(notes, build_response, expected):
    with (
        serve_behind_gateway(notes, "/mcp", build_response) as url,
        Router(servers=[url]) as router,
    ):
        result = router.call("forget", {"key": "a"})
    assert result.outcome == expected, result.text


@pytest.mark.parametrize(
    ("path", "response", "expected"),
    [
        ("/mcp", Response(status_code=504), "unknown"),
        ("/mcp", Response(status_code=403), "not_run"),
        ("/mcp", build_truncated_response(b"text/event-stream"), "unknown"),
        ("/mcp", build_truncated_response(b"application/json"), "unknown"),
        ("/sse", Response(status_code=504), "unknown"),
        ("/sse", Response(status_code=403), "not_run"),
        ("/sse", build_truncated_response(b"text/plain"), "unknown"),
    ],
)
def test_http_fault_affects_only_its_call(notes, path, response, expected):
    started, released = Event(), Event()

    @notes.tool()
    def pay() -> str:
        started.set()
        assert released.wait(30)
        return "paid"

    def intercept_call(message):
        return response if message["params"]["name"] == "forget" else None

    with (
        serve_behind_gateway(notes, path, intercept_call) as url,
        Router(servers=[url]) as router,
        ThreadPoolExecutor() as pool,
    ):
        concurrent_call = pool.submit(router.call, "pay")
        assert started.wait(30)
        result = router.call("forget", {"key": "a"})
        later_result = router.call("read", {"key": "a"})
        released.set()
        assert concurrent_call.result(30).text == "paid"
    assert (result.outcome, later_result.outcome) == (expected, "succeeded"), result.text
    assert "timed out" not in result.text


@pytest.mark.parametrize(("path", "expected"), [("/mcp", "failed"), ("/sse", "not_run")])
def test_delayed_response_is_independent_of_a_concurrent_504(notes, path, expected):
    started, released = Event(), Event()

    def intercept_call(message):
        async def send_delayed_response(*arguments):
            started.set()
            await asyncio.to_thread(released.wait, 30)
            status = 200 if path == "/mcp" else 429
            await build_error_response(message, -32603, status)(*arguments)

        is_delayed = message["params"]["arguments"]["key"] == "delayed"
        return send_delayed_response if is_delayed else Response(status_code=504)

    with (
        serve_behind_gateway(notes, path, intercept_call) as url,
        Router(servers=[url]) as router,
        ThreadPoolExecutor() as pool,
    ):
        delayed_call = pool.submit(router.call, "forget", {"key": "delayed"})
        assert started.wait(30)
        assert "HTTP 504" in router.call("forget", {"key": "a"}).text
        assert not delayed_call.done()
        released.set()
        assert delayed_call.result(30).outcome == expected


@pytest.mark.parametrize("path", ["/mcp", "/sse"])
def test_redirected_call_runs_once(notes, path):
    async def redirect_to_same_url(scope, receive, send):
        await RedirectResponse(Request(scope).url)(scope, receive, send)

    responses = iter([redirect_to_same_url, None])
    with (
        serve_behind_gateway(notes, path, lambda _: next(responses)) as url,
        Router(servers=[url]) as router,
    ):
        assert router.call("forget", {"key": "a"}).outcome == "succeeded"
    assert notes.calls == ["a"]


def test_refused_connection_has_outcome_not_run(notes):
    with serve_app(notes.streamable_http_app()) as url:
        router = Router(servers=[f"{url}/mcp"])
        assert router.call("read", {"key": "a"}).outcome == "succeeded"
    with router:
        assert router.call("forget", {"key": "a"}).outcome == "not_run"
