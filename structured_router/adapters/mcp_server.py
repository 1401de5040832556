"""The client of one MCP server: lists tools, calls them with timeouts, and reconnects."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import anyio
from mcp import Client, MCPError

from structured_router.adapters import mcp_content
from structured_router.adapters.mcp_call import AttemptResult, CallAttempt, ProgressCallback
from structured_router.adapters.mcp_errors import (
    AUTHORIZATION_STATUSES,
    SIGN_IN_REMEDY,
    format_error,
)
from structured_router.adapters.mcp_session import Session
from structured_router.adapters.mcp_transport import LIFETIME_KEY
from structured_router.errors import SchemaError, ServerError
from structured_router.limits import MAX_TOOLS
from structured_router.records.base import JsonObject
from structured_router.records.elicitation import Elicit, ServerQuestion
from structured_router.records.server_content import Resource, ServerPrompt
from structured_router.records.server_specs import ServerSpec
from structured_router.records.settings import Settings
from structured_router.records.tools import Tool, ToolResult

_HEALTH_CHECK_TIMEOUT_SECONDS = 2
_MAX_UNRESPONSIVE_SECONDS = 300
_ELICITATION_TIMEOUT_SECONDS = 600
_OAUTH_TIMEOUT_SECONDS = 240
# A remote server's notifications can be lost without any sign of it.
_MAX_REMOTE_LIST_AGE_SECONDS = 300
_RETRY_DELAYS_SECONDS = (0, 1, 2, 5, 10, 30, 60)
_MIN_RESTART_DELAY_SECONDS = 10
# A request waits for each retry, so a server that fails slowly is tried less often.
_RETRY_DELAY_FACTOR = 10

logger = logging.getLogger(__name__)


class McpServer:
    def __init__(
        self,
        spec: ServerSpec,
        settings: Settings,
        elicit: Elicit | None,
        in_process_server: Any = None,
    ) -> None:
        self.spec = spec.model_copy(update={"oauth": spec.oauth or settings.oauth})
        self.tools: list[Tool] = []
        self.instructions = ""
        """From initialization or discovery, whichever the protocol version has. Not redacted."""
        self._tools_expiry_time = 0.0
        self._failure_count = 0
        self._task_only_names: set[str] = set()
        self._call_timeout_seconds = spec.timeout or settings.timeout
        self._startup_timeout_seconds = spec.startup_timeout or settings.startup_timeout
        if self.spec.oauth and spec.url:
            self._startup_timeout_seconds += _OAUTH_TIMEOUT_SECONDS
        self._elicit = elicit
        self._in_process_server = in_process_server
        self._session: Session | None = None
        self._open_sessions: set[Session] = set()
        self._connect_lock = asyncio.Lock()
        self._health_check: asyncio.Task[None] | None = None
        self._unresponsive_since: float | None = None
        self._elicitation_scopes: set[anyio.CancelScope] = set()
        self._timeout_scopes: set[anyio.CancelScope] = set()
        self._is_closed = False

    async def close(self) -> None:
        self._is_closed = True
        self._cancel_elicitations()
        await asyncio.gather(*(session.close() for session in self._open_sessions))
        if self._health_check:
            await self._health_check

    @property
    def has_stale_tools(self) -> bool:
        """Whether `tools` may be out of date, or a failed listing is due for a retry."""
        return time.monotonic() >= self._tools_expiry_time

    async def refresh_tools(self) -> None:
        """Connect if necessary, and list the tools. On `ServerError`, the old ones stay."""
        self._tools_expiry_time, start_time = math.inf, time.monotonic()
        try:
            self.tools = await self._send_query("list its tools", self._list_tools)
            self._failure_count = 0
        except ServerError:
            delay: float = _RETRY_DELAYS_SECONDS[
                min(self._failure_count, len(_RETRY_DELAYS_SECONDS) - 1)
            ]
            if not (self.spec.url or self._session):
                delay = (
                    math.inf if self.spec.config_error else max(delay, _MIN_RESTART_DELAY_SECONDS)
                )
            if (duration := time.monotonic() - start_time) > 1:
                delay = max(delay, _RETRY_DELAY_FACTOR * duration)
            self._tools_expiry_time = time.monotonic() + delay
            self._failure_count += 1
            raise
        except asyncio.CancelledError:
            self._mark_tools_stale()
            raise

    async def _send_query[T](
        self, action: str, query: Callable[[Client], Awaitable[T]], *, may_retry: bool = True
    ) -> T:
        """Send requests that change nothing, on a new session if this one has expired."""
        session = await self._ensure_session()
        try:
            with anyio.fail_after(self._startup_timeout_seconds):
                return await query(session.client)
        except Exception as exc:
            if may_retry and session.last_http_status in (400, 404):
                session.needs_health_check = True
                return await self._send_query(action, query, may_retry=False)
            detail = format_error(session.spec, exc)
            if isinstance(exc, TimeoutError):
                detail = (
                    f"it did not respond in {self._startup_timeout_seconds:g} s (startup_timeout)"
                )
            elif session.last_http_status in AUTHORIZATION_STATUSES:
                detail = f"it denied access (HTTP {session.last_http_status}). {SIGN_IN_REMEDY}"
            raise ServerError(
                f"The server {self.spec.name} could not {action}: {detail}."
                f"{await session.stderr_tail.format_suffix()}"
            ) from exc

    async def _list_tools(self, client: Client) -> list[Tool]:
        tools: dict[str, Tool] = {}
        lifetime = _MAX_REMOTE_LIST_AGE_SECONDS if self.spec.url else math.inf
        capabilities, task_only_names = client.server_capabilities, set()
        try:
            async for page in mcp_content.read_pages(client.list_tools):
                # Where notifications arrive, the default of 0 need not cost a request each time.
                is_notified = self._session and self._session.is_subscribed
                milliseconds = (page.meta or {}).get(LIFETIME_KEY, page.ttl_ms or None)
                if isinstance(milliseconds, int) and (milliseconds > 0 or not is_notified):
                    lifetime = min(lifetime, max(milliseconds, 0) / 1000 or 1)
                for sdk_tool in page.tools:
                    if sdk_tool.execution and sdk_tool.execution.task_support == "required":
                        task_only_names.add(sdk_tool.name)
                    if sdk_tool.name not in tools and (tool := self._read_tool(sdk_tool)):
                        tools[tool.name] = tool
                if len(tools) > MAX_TOOLS:
                    raise ValueError(f"it lists more than {MAX_TOOLS} tools, which is the maximum")
        except MCPError:
            if capabilities.tools is not None:
                raise
        if not (
            tools
            or any(
                x is not None
                for x in (capabilities.tools, capabilities.resources, capabilities.prompts)
            )
        ):
            logger.warning(
                "The server %s lists no tools, and has no `capabilities.tools`.", self.spec.name
            )
        self._task_only_names = task_only_names
        self._tools_expiry_time = min(self._tools_expiry_time, time.monotonic() + lifetime)
        return list(tools.values())

    def _read_tool(self, sdk_tool: Any) -> Tool | None:
        definition = {**sdk_tool.model_dump(by_alias=True), "inputSchema": sdk_tool.input_schema}
        try:
            return Tool.from_definition(definition, server=self.spec.name, origin="server")
        except SchemaError as exc:
            logger.warning(
                "The server %s lists an invalid tool, which is skipped. %s", self.spec.name, exc
            )
            return None

    async def list_resources(self) -> list[Resource]:
        return await self._send_query(
            "list its resources", lambda x: mcp_content.list_resources(x, self.spec.name)
        )

    async def list_prompts(self) -> list[ServerPrompt]:
        return await self._send_query(
            "list its prompts", lambda x: mcp_content.list_prompts(x, self.spec.name)
        )

    async def read_resource(self, uri: str) -> ToolResult:
        return await self._send_query(
            "read the resource", lambda x: mcp_content.read_resource(x, uri)
        )

    async def get_prompt(
        self, name: str, arguments: Mapping[str, str]
    ) -> list[tuple[str, ToolResult]]:
        return await self._send_query(
            f"give the prompt {name}", lambda x: mcp_content.get_prompt(x, name, arguments)
        )

    async def _ensure_session(self) -> Session:
        if self._session and self._session.is_connected and self._session.needs_health_check:
            await self._require_responsive_server(self._session)
        async with self._connect_lock:
            if self._session and self._session.is_connected:
                return self._session
            if self.spec.config_error or self._is_closed:
                reason = self.spec.config_error or "the router is closed"
                raise ServerError(f"The server {self.spec.name} was not started: {reason}.")
            session = Session(
                self.spec,
                self._in_process_server,
                self._elicit and self._forward_elicitation,
                self._mark_tools_stale,
            )
            self._open_sessions.add(session)
            session.task.add_done_callback(lambda _: self._open_sessions.discard(session))
            try:
                await session.wait_until_connected(self._startup_timeout_seconds)
            except asyncio.CancelledError:
                session.request_shutdown()
                raise
            if self._session is not None:
                self._mark_tools_stale()
            self._session, self._unresponsive_since = session, None
            self.instructions = session.instructions
            return session

    async def _require_responsive_server(self, session: Session) -> None:
        """Retire an unresponsive session, or raise `ServerError` if it is busy with a write."""
        if self._health_check is None or self._health_check.done():
            self._health_check = asyncio.create_task(self._check_health(session))
        await asyncio.shield(self._health_check)
        if session.is_connected and self._unresponsive_since is not None:
            raise ServerError(
                f"The server {self.spec.name} accepts no requests, because it has not finished "
                f"{', '.join(session.list_pending_writes()) or 'an earlier call'}. Try again later."
            )

    async def _check_health(self, session: Session) -> None:
        """Distinguish a slow tool from an unresponsive server, whose restart loses its state."""
        try:
            with anyio.fail_after(_HEALTH_CHECK_TIMEOUT_SECONDS):
                await session.client.list_tools()
        except TimeoutError:
            self._unresponsive_since = self._unresponsive_since or anyio.current_time()
            # A second process could conflict with the write, so it is only started after a delay.
            is_overdue = anyio.current_time() - self._unresponsive_since > _MAX_UNRESPONSIVE_SECONDS
            if is_overdue or not session.list_pending_writes():
                session.retire()
        except Exception:
            session.retire()
        else:
            if self._unresponsive_since is not None:
                self._mark_tools_stale()
            session.needs_health_check, self._unresponsive_since = False, None

    def _mark_tools_stale(self) -> None:
        self._tools_expiry_time = 0

    async def _forward_elicitation(self, question: ServerQuestion) -> JsonObject | None:
        """Suspend the timeouts of the active calls while the user answers."""
        assert self._elicit is not None
        has_pending_write = any(session.list_pending_writes() for session in self._open_sessions)
        if self._is_closed or (has_pending_write and not self._timeout_scopes):
            return None  # The caller of the write has stopped waiting.
        remaining_seconds_by_scope = {
            scope: scope.deadline - anyio.current_time() for scope in self._timeout_scopes
        }
        for scope in remaining_seconds_by_scope:
            scope.deadline += _ELICITATION_TIMEOUT_SECONDS
        elicitation_scope = anyio.move_on_after(_ELICITATION_TIMEOUT_SECONDS)
        self._elicitation_scopes.add(elicitation_scope)
        try:
            with elicitation_scope:
                return await self._elicit(question)
            return None
        finally:
            self._elicitation_scopes.discard(elicitation_scope)
            for scope, remaining_seconds in remaining_seconds_by_scope.items():
                scope.deadline = anyio.current_time() + remaining_seconds

    def _cancel_elicitations(self) -> None:
        """Decline the open questions, so that a write that waits for an answer can finish."""
        for scope in self._elicitation_scopes:
            scope.cancel()

    async def call_tool(
        self, tool: Tool, arguments: JsonObject, on_progress: ProgressCallback | None
    ) -> ToolResult:
        """Call `tool`. Every fault is returned as an error result.

        After a lost connection the call is retried once, if it provably did not run or if the
        tool is read-only or idempotent.
        """
        if (tool.original_name or tool.name) in self._task_only_names:
            text = (
                f"{tool.name} did not run. The server {self.spec.name} runs it only as an MCP "
                "task, which structured-router does not support. Exclude the tool."
            )
            return ToolResult(text=text, outcome="not_run")
        first_result, can_retry = await self._attempt_call(tool, arguments, on_progress)
        if not can_retry:
            return first_result
        result, _ = await self._attempt_call(tool, arguments, on_progress)
        # The retry of a write can fail because the first attempt took effect.
        is_inconclusive = result.outcome == "not_run" or (
            result.outcome == "failed" and not tool.read_only
        )
        if first_result.outcome == "unknown" and is_inconclusive:
            text = f"{first_result.text}\nThe retry had an error: {result.text}"
            return ToolResult(text=text, outcome="unknown")
        return result

    async def _attempt_call(
        self, tool: Tool, arguments: JsonObject, on_progress: ProgressCallback | None
    ) -> AttemptResult:
        try:
            session = await self._ensure_session()
        except ServerError as exc:
            return AttemptResult(ToolResult(text=str(exc), outcome="not_run"))
        attempt = CallAttempt(session, tool, self._call_timeout_seconds)
        self._timeout_scopes.add(attempt.timeout_scope)
        try:
            return await attempt.run_call(arguments, on_progress)
        finally:
            self._timeout_scopes.discard(attempt.timeout_scope)
            if not self._timeout_scopes:
                self._cancel_elicitations()
