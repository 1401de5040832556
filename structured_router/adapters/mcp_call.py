"""One attempt at a tool call: sends it, waits for it, and determines its outcome."""

import asyncio
from collections.abc import Callable
from typing import Any, NamedTuple

import anyio
from mcp import MCPError, types
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from structured_router.adapters.mcp_errors import (
    AUTHORIZATION_STATUSES,
    SIGN_IN_REMEDY,
    format_error,
)
from structured_router.adapters.mcp_http import Delivery, current_delivery
from structured_router.adapters.mcp_responses import unwrap_result
from structured_router.adapters.mcp_results import convert_call_result
from structured_router.adapters.mcp_session import Session
from structured_router.records.base import JsonObject
from structured_router.records.tools import Tool, ToolResult

type ProgressCallback = Callable[[float, float | None, str | None], None]

# The SDK generates errors with these codes when a response is missing or cannot be parsed.
_TRANSPORT_ERROR_CODES = (
    types.PARSE_ERROR,
    types.INVALID_REQUEST,
    types.CONNECTION_CLOSED,
    types.REQUEST_TIMEOUT,
)
_URL_ELICITATION_REQUIRED = -32042


class AttemptResult(NamedTuple):
    result: ToolResult
    can_retry: bool = False


class CallAttempt:
    """A write is never cancelled once it is sent, even if its caller stops waiting.

    A server does not respond to a cancelled request, so the end of the write could not be
    detected, and the cancellation could leave it partially applied.
    """

    def __init__(self, session: Session, tool: Tool, timeout_seconds: float) -> None:
        self._session = session
        self._tool = tool
        self._timeout_seconds = timeout_seconds
        self._delivery = Delivery()
        self._request_scope = anyio.CancelScope()
        self._is_waiting = True
        # The SDK's own timeout starts only after the write, which an unresponsive server can block.
        self.timeout_scope = anyio.move_on_after(timeout_seconds)

    async def run_call(
        self, arguments: JsonObject, on_progress: ProgressCallback | None
    ) -> AttemptResult:
        task = asyncio.create_task(self._send_request(arguments, on_progress))
        self._session.track_call(task, self._tool)
        sse_failure = self._delivery.sse_failure
        futures: list[asyncio.Future[Any]] = [task, sse_failure]
        try:
            with self.timeout_scope:
                await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._is_waiting = False
            if self._tool.read_only or self._delivery.is_refused:
                self._request_scope.cancel()
        if task.done() and (response := task.result()) is not None:
            return await self._read_response(response)
        if sse_failure.done():
            self._session.untrack_call(task)
            return await self._classify_error(self._delivery.error)
        self._session.needs_health_check = True
        text = (
            f"{self._tool.name} timed out after {self._timeout_seconds:g} s, "
            "and may or may not have run. If it needs more time, increase --timeout."
        )
        return AttemptResult(ToolResult(text=text, outcome="unknown"))

    async def _send_request(
        self, arguments: JsonObject, on_progress: ProgressCallback | None
    ) -> types.CallToolResult | Exception | None:
        async def report_progress(
            progress: float, total: float | None, message: str | None
        ) -> None:
            if on_progress and self._is_waiting:
                on_progress(progress, total, message)

        current_delivery.set(self._delivery)
        name = self._tool.original_name or self._tool.name
        callback = report_progress if on_progress else None
        with self._request_scope:
            try:
                return await self._session.client.call_tool(name, arguments, None, callback)
            except Exception as exc:
                return exc
        return None

    async def _read_response(self, response: types.CallToolResult | Exception) -> AttemptResult:
        body = self._delivery.body
        is_parse_error = isinstance(response, MCPError) and response.code == types.PARSE_ERROR
        if not isinstance(response, Exception):
            result = convert_call_result(unwrap_result(response))
        elif is_parse_error and body and (message := body.find_response()):
            result = convert_call_result(message["result"])
        else:
            return await self._classify_error(response)
        return AttemptResult(result)

    async def _classify_error(self, error: Exception | None) -> AttemptResult:
        session, delivery = self._session, self._delivery
        detail = f": {format_error(session.spec, error)}" if error else ""
        is_session_expired = isinstance(error, SessionNotFoundError)
        is_disconnected = isinstance(error, ConnectionClosedError) or delivery.error is not None
        code = error.code if isinstance(error, MCPError) else None
        if is_session_expired or (
            isinstance(error, ConnectionClosedError) and not session.has_stream_per_call
        ):
            session.retire()
        elif is_disconnected or delivery.status in (400, 404):
            # A restarted server can reject its previous session ID with either status.
            session.needs_health_check = True

        if isinstance(error, MCPError) and code == _URL_ELICITATION_REQUIRED:
            urls = _find_urls(error.data)
            text = (
                f"{self._tool.name} did not run. The server {session.spec.name} first needs you "
                f"to open {' and '.join(urls) or 'its own page'} in a browser. Then ask again."
            )
            return AttemptResult(ToolResult(text=text, outcome="not_run"))
        # The stateless protocol returns HTTP 400 for this error even if the tool raised it.
        is_tool_error = delivery.status == 400 and code == types.INVALID_PARAMS
        if delivery.is_refused and not is_tool_error:
            cause = f"refused the call (HTTP {delivery.status})"
            text = (
                f"{self._tool.name} did not run. The server {session.spec.name} "
                f"{cause if delivery.status else 'did not receive the call'}{detail}."
            )
            text += f" {SIGN_IN_REMEDY}." * (delivery.status in AUTHORIZATION_STATUSES)
            can_retry = is_session_expired or delivery.status in (400, 404)
            return AttemptResult(ToolResult(text=text, outcome="not_run"), can_retry)
        if is_disconnected:
            text = (
                f"The connection to the server {session.spec.name} was lost during the call, "
                f"which may or may not have run.{await session.stderr_tail.format_suffix()}"
            )
            can_retry = self._tool.read_only or self._tool.idempotent
            return AttemptResult(ToolResult(text=text, outcome="unknown"), can_retry)
        if delivery.status >= 300 and not is_tool_error:
            cause = f"the server or a gateway returned HTTP {delivery.status}"
        elif code is None or code in _TRANSPORT_ERROR_CODES:
            cause = "no readable response was received"
        else:
            text = f"The server returned an error{detail}"
            return AttemptResult(ToolResult(text=text, outcome="failed"))
        text = f"The call may or may not have run, because {cause}{detail}."
        return AttemptResult(ToolResult(text=text, outcome="unknown"))


def _find_urls(data: Any) -> list[str]:
    match data:
        case {"elicitations": list(entries)}:
            return [
                str(each["url"]) for each in entries if isinstance(each, dict) and "url" in each
            ]
    return []
