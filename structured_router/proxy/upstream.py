"""Forwards requests to Ollama."""

import json
from contextlib import aclosing, suppress

import httpx
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Send

from structured_router.adapters.ollama_http import OllamaHttp
from structured_router.adapters.ollama_models import can_chat, check_not_remote, is_remote
from structured_router.errors import ModelError, ModelUnavailable
from structured_router.proxy.guard import HttpError

_READ_ONLY_PATHS = (
    *("/", "/api/tags", "/api/ps", "/api/version", "/api/show", "/api/chat", "/api/generate"),
    *("/api/embed", "/api/embeddings", "/v1/models", "/v1/chat/completions", "/v1/completions"),
    *("/v1/embeddings", "/v1/responses", "/v1/messages", "/v1/messages/count_tokens"),
    *("/v1/systemone", "/v1/audio/transcriptions", "/v1/images/generations", "/v1/images/edits"),
)
_MANAGEMENT_PATHS = ("/api/pull", "/api/push", "/api/create", "/api/copy", "/api/delete")
# Credentials and cookies are addressed to the proxy, so they are not forwarded.
_FORWARDED_REQUEST_HEADERS = ("content-type", "content-encoding", "accept", "anthropic-version")
_FORWARDED_RESPONSE_HEADERS = (b"content-type", b"content-encoding", b"content-length")


def check_path(path: str, *, manage_models: bool) -> None:
    """Raise `HttpError` unless `path` is an endpoint that the proxy serves."""
    is_read_only = path in _READ_ONLY_PATHS or path.startswith("/v1/models/")
    is_management = path in _MANAGEMENT_PATHS or path.startswith("/api/blobs/")
    if ".." in path.split("/") or not (is_read_only or is_management):
        raise HttpError(
            403, f"Path {path!r} is not an endpoint that the proxy forwards. Check the URL."
        )
    if is_management and not manage_models:
        raise HttpError(
            403,
            f"Path {path!r} modifies models. Start the proxy with --manage-models to allow it.",
        )


async def check_model_is_local(ollama: OllamaHttp, model_name: str) -> None:
    """Raise `UsageError` for a cloud model, whose requests Ollama forwards to a remote host."""
    with suppress(ModelUnavailable):
        check_not_remote(model_name, await ollama.fetch_json("/api/show", {"model": model_name}))


async def is_local_chat_model(ollama: OllamaHttp, model_name: object) -> bool:
    # The forwarded request gets Ollama's own error for a missing or invalid model.
    with suppress(ModelError):
        details = await ollama.fetch_json("/api/show", {"model": model_name})
        return can_chat(details) and not is_remote(details)
    return False


async def forward_request(
    ollama: OllamaHttp, request: Request, body: bytes, send: Send, *, timeout_seconds: float
) -> None:
    """Stream Ollama's response to `send`. Only the response of `/api/show` is modified."""
    path = request.scope["path"]
    headers = {
        name: request.headers[name]
        for name in _FORWARDED_REQUEST_HEADERS
        if name in request.headers
    }
    upstream_request = ollama.http_client.build_request(
        request.method,
        httpx.URL(path=path.replace("?", "%3F").replace("#", "%23")),
        params=request.url.query or None,
        content=body,
        headers=headers | {"accept-encoding": "identity"},
        timeout=timeout_seconds,
    )
    try:
        response = await ollama.http_client.send(
            upstream_request, stream=True, follow_redirects=False
        )
        async with aclosing(response):
            if path == "/api/show" and response.is_success:
                content = _add_tools_capability(await response.aread())
                await Response(content, media_type="application/json")(
                    request.scope, request.receive, send
                )
            else:
                await _stream_response(response, send)
    except (httpx.HTTPError, ValueError) as exc:
        raise HttpError(
            502,
            f"The request to Ollama at {ollama.address} failed with {type(exc).__name__}. "
            "Check that Ollama is running.",
        ) from exc


async def _stream_response(response: httpx.Response, send: Send) -> None:
    headers = [
        (name.lower(), value)
        for name, value in response.headers.raw
        if name.lower() in _FORWARDED_RESPONSE_HEADERS
    ]
    await send({"type": "http.response.start", "status": response.status_code, "headers": headers})
    async for chunk in response.aiter_raw():
        await send({"type": "http.response.body", "body": chunk, "more_body": True})
    await send({"type": "http.response.body"})


def _add_tools_capability(response_body: bytes) -> str:
    """Add `tools` to the capabilities, which clients check before they send tool definitions."""
    model_details = json.loads(response_body)
    capabilities = model_details.setdefault("capabilities", ["completion"])
    if "completion" in capabilities and "tools" not in capabilities:
        capabilities.append("tools")
    return json.dumps(model_details)
