"""Opens the streams to a remote MCP server, and records the HTTP result of each tool call."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from typing import Any

import anyio
import httpx2
from anyio.abc import TaskGroup
from mcp.client.oauth import BrowserAuth, FileOAuthStore, OAuthError, ServerSettings
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from structured_router.adapters.mcp_responses import parse_response
from structured_router.defaults import APP_NAME
from structured_router.limits import MAX_RESULT_CHARACTERS
from structured_router.records.base import JsonObject
from structured_router.records.server_specs import ServerSpec, is_loopback
from structured_router.records.settings import get_home_directory

_CONNECT_TIMEOUT_SECONDS = 30
# JSON escapes and `structuredContent` make a result's event larger than its text.
_MAX_EVENT_BYTES = 4 * MAX_RESULT_CHARACTERS
_REDIRECT_STATUSES = (307, 308)
# Gateways also return 408, 409, 424 and 499 for a request that they have forwarded.
_REFUSAL_STATUSES = frozenset((*range(400, 408), *range(410, 418), 421, 422, 426, 428, 429, 431))
_UNSENT_ERRORS = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError, OAuthError)


class _RecordedBody(httpx2.AsyncByteStream):
    """Copies a response's body as the SDK reads it, since the SDK discards what it cannot parse."""

    def __init__(self, response: httpx2.Response) -> None:
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        self._stream = response.stream
        self._headers = response.headers
        self._content = bytearray()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._stream:
            if len(self._content) < _MAX_EVENT_BYTES:
                self._content += chunk
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()

    def find_response(self) -> JsonObject | None:
        """Return the JSON-RPC response with a result, from a JSON body or an event stream."""
        try:
            text = httpx2.Response(200, headers=self._headers, content=bytes(self._content)).text
        except httpx2.DecodingError:
            return None
        events = text.replace("\r\n", "\n").split("\n\n")
        messages = ["\n".join(re.findall(r"(?m)^data:(.*)", event)) for event in events]
        return next(filter(None, map(parse_response, [text, *messages])), None)


class Delivery:
    """The HTTP results of one tool call, which the SDK's errors omit."""

    def __init__(self) -> None:
        self.status = 0
        """The last HTTP status, or 0 if there was no response."""
        self.error: Exception | None = None
        self.body: _RecordedBody | None = None
        self.was_accepted = False
        """Whether any request of the call, which can have several, may have reached the tool."""
        self.sse_failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        """Completes when a POST of the SSE transport fails, which the SDK does not report."""

    @property
    def is_refused(self) -> bool:
        """Whether the call provably did not run."""
        has_failed = self.status in _REFUSAL_STATUSES or self.error is not None
        return has_failed and not self.was_accepted

    def record_status(self, status: int) -> None:
        self.status = status
        self.was_accepted |= status not in _REFUSAL_STATUSES and status not in _REDIRECT_STATUSES

    def record_error(self, error: Exception) -> None:
        self.status, self.error = 0, error
        self.was_accepted |= not isinstance(error, _UNSENT_ERRORS)


# The SDK sends each message in the context of the task that issued it.
current_delivery: ContextVar[Delivery | None] = ContextVar("current_delivery", default=None)


async def _get_delivery(request: httpx2.Request) -> Delivery | None:
    """A call's context also sends its cancellation and its answers, which are not recorded."""
    delivery = current_delivery.get()
    if delivery is None or request.method != "POST":
        return None
    return delivery if json.loads(await request.aread()).get("method") == "tools/call" else None


class _RecordingClient(httpx2.AsyncClient):
    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        if (delivery := await _get_delivery(request)) is None:
            return await super().send(request, **options)
        try:
            response = await super().send(request, **options)
        except Exception as exc:
            delivery.record_error(exc)
            raise
        delivery.record_status(response.status_code)
        if response.is_success:
            response.stream = delivery.body = _RecordedBody(response)
        return response


class _SseClient(_RecordingClient):
    """The SDK's SSE transport posts one message at a time, and none after the first failure.

    This client therefore reports HTTP 202 to the SDK, and a failure only to the affected call.
    """

    def __init__(self, task_group: TaskGroup, **options: Any) -> None:
        super().__init__(**options)
        self._task_group = task_group

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        if request.method != "POST":
            return await super().send(request, **options)
        if delivery := await _get_delivery(request):
            self._task_group.start_soon(self._post_call, request, delivery)
        else:
            with suppress(httpx2.RequestError):
                response = await super().send(request, **options)
                if not response.is_error:
                    return response
                await response.aclose()
        return httpx2.Response(202, request=request)

    async def _post_call(self, request: httpx2.Request, delivery: Delivery) -> None:
        with suppress(Exception):  # `delivery` has recorded it.
            for _ in range(self.max_redirects):
                response = await super().send(request)
                if response.is_success:
                    return
                redirect = response.next_request
                if not redirect or response.status_code not in _REDIRECT_STATUSES:
                    break
                if redirect.url.join("/") != request.url.join("/"):
                    break  # The headers are for the configured origin only.
                request = redirect
        if not delivery.sse_failure.done():
            delivery.sse_failure.set_result(None)


@asynccontextmanager
async def open_http_transport(
    spec: ServerSpec,
    transport_type: str,
    on_status: Callable[[int], None],
    *,
    accepts_issuer_path: bool = False,
) -> AsyncIterator[Any]:
    url = spec.url or ""
    options = _build_client_options(spec, on_status, accepts_issuer_path)
    if transport_type == "sse":
        async with anyio.create_task_group() as task_group:

            def create_client(*_: Any, **__: Any) -> httpx2.AsyncClient:
                return _SseClient(task_group, **options)

            async with sse_client(
                url, httpx_client_factory=create_client, max_sse_event_size=_MAX_EVENT_BYTES
            ) as streams:
                yield streams
            task_group.cancel_scope.cancel()
    else:
        async with (
            _RecordingClient(**options) as http_client,
            streamable_http_client(
                url,
                http_client=http_client,
                max_sse_event_size=_MAX_EVENT_BYTES,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams


def is_issuer_on_own_origin(spec: ServerSpec, error: BaseException | None) -> bool:
    """Whether the SDK refused metadata at the server's origin that names an issuer on that origin.

    The 2025-03-26 specification allows it, and no other party's credentials are involved.
    """
    while error and not isinstance(error, OAuthError):
        error = error.__cause__
    if not (isinstance(error, OAuthError) and error.reason == "issuer_mismatch"):
        return False
    origins = [httpx2.URL(url).join("/") for url in re.findall(r"'(https?://[^']+)'", str(error))]
    return origins == [httpx2.URL(spec.url or "").join("/")] * 2


def _build_client_options(
    spec: ServerSpec, on_status: Callable[[int], None], accepts_issuer_path: bool
) -> dict[str, Any]:
    auth = None
    if spec.oauth and not any(name.lower() == "authorization" for name in spec.headers):
        auth = BrowserAuth(
            APP_NAME,
            store=FileOAuthStore(get_home_directory(), encryption_key=None),
            server_settings={
                spec.url or "": ServerSettings(skip_issuer_metadata_validation=accepts_issuer_path)
            },
        )

    async def report_status(response: httpx2.Response) -> None:
        on_status(response.status_code)

    return {
        "headers": spec.headers,
        "auth": auth,
        # Each call has its own timeout, and an idle event stream is not an error.
        "timeout": httpx2.Timeout(_CONNECT_TIMEOUT_SECONDS, read=None),
        # A write keeps its connection after its timeout, which must not delay other calls.
        "limits": httpx2.Limits(max_connections=None, max_keepalive_connections=20),
        "trust_env": not is_loopback(httpx2.URL(spec.url or "").host),
        "event_hooks": {"response": [report_status]},
    }
