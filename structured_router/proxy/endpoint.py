"""Checks each request, routes it or forwards it to Ollama, and reports how it ended."""

import asyncio
import json
import logging
import time
import traceback
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, nullcontext
from functools import partial
from urllib.parse import quote

from anyio import to_thread
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from structured_router import errors
from structured_router.adapters.ollama_http import OllamaHttp
from structured_router.async_router import AsyncRouter, stream_events
from structured_router.defaults import ACCESS_LOGGER_NAME
from structured_router.limits import is_nested_too_deeply
from structured_router.proxy.attempt import Attempt, AttemptInterrupted, format_outcomes
from structured_router.proxy.chat_handler import ChatHandler
from structured_router.proxy.chat_records import ChatReply
from structured_router.proxy.dialects import Dialect, OllamaDialect, OpenAIDialect
from structured_router.proxy.guard import (
    HttpError,
    ProxySettings,
    check_api_key,
    check_host_header,
    check_origin_header,
)
from structured_router.proxy.load_options import add_load_options, get_default_load_options
from structured_router.proxy.messages_api import MessagesDialect
from structured_router.proxy.request_identity import identify_request
from structured_router.proxy.response_writer import ResponseWriter
from structured_router.proxy.responses_api import ResponsesDialect
from structured_router.proxy.retry_log import RetryLog
from structured_router.proxy.upstream import (
    check_model_is_local,
    check_path,
    forward_request,
    is_local_chat_model,
)
from structured_router.records.base import JsonObject
from structured_router.records.events import EventCallback, Text
from structured_router.records.secrets import redact_credentials, redact_secrets
from structured_router.runtime.readiness import check_readiness

_DIALECTS_BY_PATH: dict[str, type[Dialect]] = {
    "/v1/responses": ResponsesDialect,
    "/v1/messages": MessagesDialect,
    "/api/chat": OllamaDialect,
    "/v1/chat/completions": OpenAIDialect,
}
_PATHS_WITH_OPTIONS = ("/api/chat", "/api/generate")
_TOKEN_COUNT_PATH = "/v1/messages/count_tokens"
_BYTES_PER_TOKEN = 4
_MAX_INLINE_BYTES = 16 * 1024
_UPLOAD_TIMEOUT_SECONDS = 120
_MAX_CONTAINER_COUNT = 1_000_000

log = logging.getLogger(__name__)
access_log = logging.getLogger(ACCESS_LOGGER_NAME)


class ProxyEndpoint:
    def __init__(self, router: AsyncRouter, settings: ProxySettings) -> None:
        self._ollama = OllamaHttp(router.settings.host, local_only=router.settings.local_only)
        self._router = router
        self._settings = settings
        self._chat_handler = ChatHandler(router, settings.concurrency)
        self._retry_log = RetryLog()
        self._secrets: set[str] = set()
        self._attempts: set[Attempt] = set()

    @asynccontextmanager
    async def open_resources(self) -> AsyncIterator[None]:
        async with self._router, self._ollama:
            yield

    def list_running_writes(self) -> list[str]:
        """Return the tool name of each write in progress."""
        return [run.call.name for each in self._attempts if (run := each.running_write)]

    async def interrupt_requests(self, *, cancel_writes: bool) -> None:
        """End each request with a 503, and return once all have ended."""
        tasks = [attempt.task for attempt in self._attempts if attempt.task]
        for attempt in self._attempts:
            attempt.interrupt(cancel_write=cancel_writes)
        if tasks:
            await asyncio.wait(tasks)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, attempt = Request(scope, receive), Attempt()
        writer, start_time = ResponseWriter(request, send), time.perf_counter()
        try:
            check_origin_header(request, self._settings)
            check_host_header(request, self._settings)
            if scope["path"] == "/health":
                await self._send_health(writer)
                return
            check_api_key(request, self._settings)
            check_path(scope["path"], manage_models=self._settings.manage_models)
            await self._run_attempt(request, writer, attempt)
        except HTTPException:
            raise  # Starlette answers a body that exceeds `max_body_size`.
        except Exception as error:
            if not writer.is_complete:
                await self._report_error(error, writer, attempt)
        finally:
            milliseconds = 1000 * (time.perf_counter() - start_time)
            path, status = quote(scope["path"][:200]), writer.status_code or 413
            access_log.info("%s %s %d %.0f ms", request.method, path, status, milliseconds)

    async def _send_health(self, writer: ResponseWriter) -> None:
        """It needs no key, so the causes go to the log alone."""
        readiness = await check_readiness(await self._router.get_driver(), needs_model=False)
        if readiness:
            await writer.send_json({"status": "ok"})
        else:
            log.warning("The proxy is not ready. %s", " ".join(readiness.problems.values()))
            await writer.send_json({"status": "unavailable"}, 503)

    async def _run_attempt(
        self, request: Request, writer: ResponseWriter, attempt: Attempt
    ) -> None:
        """Handle the request in its own task, which `attempt.interrupt` cancels."""
        if len(self._attempts) >= self._settings.max_requests:
            raise HttpError(
                429,
                f"The proxy is at its limit of max_requests={self._settings.max_requests} running "
                "or queued requests. Retry later, or raise --max-requests.",
            )
        task = attempt.task = asyncio.create_task(self._handle_request(request, writer, attempt))
        self._attempts.add(attempt)
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            attempt.interrupt(cancel_write=True)
            await asyncio.gather(task, return_exceptions=True)
            _log_undelivered_writes(attempt)
            raise
        finally:
            self._attempts.remove(attempt)
            attempt.task = None  # Avoids a cycle, which would keep the body until a collection.
        if task.cancelled():
            raise AttemptInterrupted
        task.result()

    async def _report_error(
        self, error: Exception, writer: ResponseWriter, attempt: Attempt
    ) -> None:
        should_retry = True
        match error:
            case AttemptInterrupted() | ClientDisconnect():
                # Only a shutdown leaves a client to read this. A restart loses the retry log.
                status_code, should_retry = 503, not any(map(attempt.is_write, attempt.runs))
                message = "The proxy was stopped before this request finished."
                _log_undelivered_writes(attempt)
            case HttpError():
                status_code, should_retry = error.status_code, error.should_retry
                message = str(error)
            case errors.RouterError():
                # The driver's call log would include the client's calls.
                status_code = _get_status_code(error)
                message = str(error).removesuffix(error.call_log).rstrip()
            case _:
                details = redact_secrets("".join(traceback.format_exception(error)), self._secrets)
                log.error("A request failed unexpectedly.\n%s", redact_credentials(details))
                status_code = 500
                message = f"The proxy failed with {type(error).__name__}. See its log."
        if (call_log := format_outcomes(attempt.runs)) not in message:
            message = f"{message} {call_log}"
        message = redact_secrets(message, self._secrets)
        if status_code == 502:
            # A repair's problem can quote the request.
            cause = type(error).__name__ if isinstance(error, errors.RepairFailed) else message
            log.error("A request failed with status 502: %s", cause)
        await writer.send_error(status_code, message, should_retry=should_retry)

    async def _handle_request(
        self, request: Request, writer: ResponseWriter, attempt: Attempt
    ) -> None:
        self._secrets = (await self._router.get_driver()).toolbox.secrets
        body = await _read_body(request)

        async def interrupt_on_disconnect() -> None:
            await request.receive()
            if not writer.is_complete:
                attempt.interrupt()  # This closes the request to Ollama, which stops generating.

        disconnect_task = asyncio.create_task(interrupt_on_disconnect())
        try:
            await self._dispatch_request(request, body, writer, attempt)
        finally:
            disconnect_task.cancel()

    async def _dispatch_request(
        self, request: Request, body: bytes, writer: ResponseWriter, attempt: Attempt
    ) -> None:
        settings = self._router.settings
        is_post = request.method == "POST"
        dialect_class = _DIALECTS_BY_PATH.get(request.scope["path"]) if is_post else None
        takes_options = is_post and request.scope["path"] in _PATHS_WITH_OPTIONS
        load_options = get_default_load_options(settings) if takes_options else {}
        needs_fields = dialect_class or load_options or settings.local_only
        fields = (
            await _run_by_size(len(body), partial(_parse_json_object, body)) if needs_fields else {}
        )
        if settings.local_only and isinstance(fields.get("model"), str):
            await check_model_is_local(self._ollama, fields["model"])
        proxy_tools = await self._chat_handler.list_proxy_tools() if dialect_class else []
        has_request = fields.get("messages") or fields.get("input")
        if request.scope["path"] == _TOKEN_COUNT_PATH:
            await writer.send_json({"input_tokens": len(body) // _BYTES_PER_TOKEN})
        elif dialect_class and (dialect_class.uses_tools(fields) or proxy_tools) and has_request:
            dialect, identity = await _run_by_size(
                len(body), lambda: (dialect_class(fields), identify_request(request, fields))
            )
            may_write = any(not tool.read_only for tool in proxy_tools)
            async with (
                self._retry_log.record_attempt(identity, attempt) if may_write else nullcontext()
            ):
                await self._send_chat_reply(dialect, writer, attempt, identity.client_id)
        else:
            if load_options and await is_local_chat_model(self._ollama, fields.get("model")):
                body = await to_thread.run_sync(add_load_options, body, fields, load_options)
            await forward_request(
                self._ollama,
                request,
                body,
                writer.send_message,
                timeout_seconds=settings.model_timeout,
            )

    async def _send_chat_reply(
        self, dialect: Dialect, writer: ResponseWriter, attempt: Attempt, client_id: str
    ) -> None:
        if dialect.request.stream:
            reply = await self._stream_text(dialect, writer, attempt, client_id)
            chunks = dialect.format_final_chunks(reply)
            await writer.send_chunk(chunks, dialect.stream_content_type, is_last=True)
        else:
            reply = await self._chat_handler.generate_reply(dialect.request, attempt, client_id)
            await writer.send_json(dialect.format_response(reply))
        attempt.is_delivered = not attempt.is_interrupted

    async def _stream_text(
        self, dialect: Dialect, writer: ResponseWriter, attempt: Attempt, client_id: str
    ) -> ChatReply:
        replies: list[ChatReply] = []

        async def collect_reply(on_event: EventCallback) -> None:
            reply = await self._chat_handler.generate_reply(
                dialect.request, attempt, client_id, lambda text: on_event(Text(text=text))
            )
            replies.append(reply)

        async with aclosing(stream_events(collect_reply)) as events:
            async for event in events:
                assert isinstance(event, Text)
                chunk = dialect.format_chunk(event.text)
                await writer.send_chunk(chunk, dialect.stream_content_type)
        return replies[0]


async def _run_by_size[T](byte_count: int, work: Callable[[], T]) -> T:
    """For a small body, a switch of threads costs more than the work."""
    return work() if byte_count <= _MAX_INLINE_BYTES else await to_thread.run_sync(work)


def _log_undelivered_writes(attempt: Attempt) -> None:
    if any(map(attempt.is_write, attempt.runs)):
        log.warning("A request ended before its reply. %s", format_outcomes(attempt.runs))


async def _read_body(request: Request) -> bytes:
    try:
        async with asyncio.timeout(_UPLOAD_TIMEOUT_SECONDS):
            return await request.body()
    except TimeoutError:
        raise HttpError(
            408,
            f"The request body was not received within {_UPLOAD_TIMEOUT_SECONDS} seconds. "
            "Retry the request.",
        ) from None


def _get_status_code(error: errors.RouterError) -> int:
    match error:
        case errors.UsageError() | errors.SchemaError() | errors.ContextOverflow():
            return 400
        case errors.ModelNotFound():
            return 404
        case errors.RouterClosed():
            return 503
        case _:
            return 502


def _parse_json_object(body: bytes) -> JsonObject:
    # The parser holds the GIL, so even in a thread it delays every other request.
    if body.count(b"{") + body.count(b"[") > _MAX_CONTAINER_COUNT:
        raise HttpError(
            413,
            f"The request body has more than {_MAX_CONTAINER_COUNT:,} opening braces and "
            "brackets. Send less data.",
        )
    try:
        fields = json.loads(body or b"{}")
        # `json.loads` accepts unpaired surrogates, which UTF-8 cannot encode.
        json.dumps(fields, ensure_ascii=False).encode()
    except (ValueError, RecursionError) as exc:
        raise HttpError(
            400, "The request body is not valid JSON. Send a JSON object encoded as UTF-8."
        ) from exc
    if not isinstance(fields, dict):
        raise HttpError(
            400, f"The request body must be a JSON object, got {type(fields).__name__}."
        )
    if is_nested_too_deeply(fields):
        raise HttpError(400, "The request body exceeds the maximum nesting depth. Flatten it.")
    return fields
