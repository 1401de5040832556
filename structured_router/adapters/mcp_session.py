"""One session with an MCP server, owned by a dedicated task for its whole lifetime."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

import anyio
from mcp import Client, MCPError, types
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError

from structured_router.adapters.mcp_errors import AUTHORIZATION_STATUSES, describe_startup_failure
from structured_router.adapters.mcp_http import is_issuer_on_own_origin, open_http_transport
from structured_router.adapters.mcp_stderr import StderrTail
from structured_router.adapters.mcp_stdio import open_stdio_transport
from structured_router.adapters.mcp_transport import Transport, monitor_transport
from structured_router.adapters.mcp_watchdog import DEFAULT_GRACE_SECONDS, Watchdog
from structured_router.errors import ServerError
from structured_router.records.elicitation import Elicit, ServerQuestion
from structured_router.records.server_specs import ServerSpec
from structured_router.records.tools import Tool

# With the SDK's shutdown sequence, this must be less than the timeout of `Worker.close`.
_WRITE_GRACE_SECONDS = 20
_DISCONNECT_TIMEOUT_SECONDS = 5
_MAX_SUBSCRIPTION_DELAY_SECONDS = 30

logger = logging.getLogger(__name__)


class Session:
    """The SDK's client must be entered and exited in the same task, and cannot reconnect."""

    def __init__(
        self,
        spec: ServerSpec,
        in_process_server: Any,
        elicit: Elicit | None,
        on_tools_changed: Callable[[], None],
    ) -> None:
        self.spec = spec
        self._in_process_server = in_process_server
        self._elicit = elicit
        self._on_tools_changed = on_tools_changed
        self._cancel_scope = anyio.CancelScope()
        self._startup_finished = asyncio.Event()
        self._closed_event = asyncio.Event()
        self._first_error: BaseException | None = None
        self.last_http_status = 0
        self._watchdog = Watchdog()
        self._pending_calls: dict[asyncio.Task[Any], Tool] = {}
        self._has_write_grace = False
        self._is_retired = False
        self._is_closing = False
        self.stderr_tail = StderrTail(spec.secrets)
        self.instructions = ""
        self.needs_health_check = False
        self.is_subscribed = False
        self._accepts_issuer_path = False
        self.has_stream_per_call = False
        """Whether a broken stream affects only one call, as on Streamable HTTP."""
        self._client: Client | None = None
        self.task = asyncio.create_task(self._run_session())

    @property
    def is_connected(self) -> bool:
        return self._client is not None and not (self._is_retired or self._closed_event.is_set())

    @property
    def client(self) -> Client:
        assert self._client is not None
        return self._client

    async def wait_until_connected(self, timeout_seconds: float) -> None:
        """Raises `ServerError` with the cause and the tail of the server's stderr."""
        with anyio.move_on_after(timeout_seconds):
            await self._startup_finished.wait()
        if self._client is None:
            self.request_shutdown()
            cause = describe_startup_failure(
                self.spec, self._first_error, self.last_http_status, timeout_seconds
            )
            suffix = await self.stderr_tail.format_suffix()
            raise ServerError(f"The server {self.spec.name} did not start: {cause}.{suffix}")

    def track_call(self, task: asyncio.Task[Any], tool: Tool) -> None:
        self._pending_calls[task] = tool
        task.add_done_callback(self.untrack_call)
        self._apply_pending_calls()

    def untrack_call(self, task: asyncio.Task[Any]) -> None:
        self._pending_calls.pop(task, None)
        self._apply_pending_calls()

    def list_pending_writes(self) -> list[str]:
        """Return the names of the tools that are not read-only and have yet to respond."""
        return sorted({tool.name for tool in self._pending_calls.values() if not tool.read_only})

    def retire(self) -> None:
        """Accept no more calls, and shut down when no write is pending."""
        self._is_retired = True
        self._apply_pending_calls()

    def _apply_pending_calls(self) -> None:
        has_writes = bool(self.list_pending_writes())
        # An exit during `close` interrupts its wait, which the watchdog must not prolong.
        has_write_grace = has_writes and not self._is_closing
        if has_write_grace != self._has_write_grace:
            self._has_write_grace = has_write_grace
            seconds = _WRITE_GRACE_SECONDS if has_write_grace else DEFAULT_GRACE_SECONDS
            self._watchdog.set_grace_period(seconds)
        # A remote server's reads can still succeed, and each has a timeout.
        if self._is_retired and not (self._pending_calls if self.spec.url else has_writes):
            self.request_shutdown()

    async def close(self) -> None:
        """Wait a bounded time for the pending writes, then shut down."""
        self._is_closing = True
        self.retire()
        try:
            await self._wait_for_writes()
        finally:
            self.request_shutdown()
        await asyncio.wait([self.task])

    async def _wait_for_writes(self) -> None:
        tasks = [task for task, tool in self._pending_calls.items() if not tool.read_only]
        if not tasks:
            return
        logger.warning(
            "Waiting up to %d s for the server %s to finish %s.",
            _WRITE_GRACE_SECONDS,
            self.spec.name,
            ", ".join(self.list_pending_writes()),
        )
        await asyncio.wait(tasks, timeout=_WRITE_GRACE_SECONDS)
        if tool_names := self.list_pending_writes():
            logger.warning(
                "The server %s is closed during %s, which may be partially applied.",
                self.spec.name,
                ", ".join(tool_names),
            )

    def request_shutdown(self) -> None:
        """Return immediately. `task` finishes, in bounded time, when cleanup is complete."""
        if self._client is None:
            # Task.cancel would interrupt the SDK's shielded cleanup.
            self._cancel_scope.cancel()
        elif self.spec.url and not self._closed_event.is_set():
            # The SDK's DELETE request has no timeout of its own.
            self._cancel_scope.deadline = anyio.current_time() + _DISCONNECT_TIMEOUT_SECONDS
        self._closed_event.set()

    async def _run_session(self) -> None:
        with self._cancel_scope:
            try:
                await self._negotiate_connection()
            finally:
                self._closed_event.set()
                self._startup_finished.set()

    async def _negotiate_connection(self) -> None:
        # The legacy handshake is first: older servers ignore the newer probe for 10 s, or exit.
        protocol_modes = ["auto"] if self._in_process_server else ["legacy", "auto"]
        for transport_type in _list_transport_types(self.spec):
            for protocol_mode in protocol_modes:
                try:
                    return await self._run_client(transport_type, protocol_mode)
                except Exception as exc:
                    error = _unwrap_exception_group(exc)
                    if not self._accepts_issuer_path and is_issuer_on_own_origin(self.spec, error):
                        self._accepts_issuer_path = True
                        return await self._negotiate_connection()
                    self._first_error = self._first_error or error
                    is_unauthorized = self.last_http_status in AUTHORIZATION_STATUSES
                    if self._client is not None or is_unauthorized:
                        return None
                    if not isinstance(error, MCPError) or isinstance(error, ConnectionClosedError):
                        break
        return None

    async def _run_client(self, transport_type: str, protocol_mode: str) -> None:
        closed_event = asyncio.Event()
        server = self._in_process_server or monitor_transport(
            self._create_transport(transport_type), closed_event.set
        )
        async with (
            Client(
                server,
                mode=protocol_mode,
                cache=None,
                # Validation would discard a result that violates the tool's output schema.
                validate_tool_results=False,
                message_handler=self._handle_message,
                elicitation_callback=self._handle_elicitation if self._elicit else None,
                elicitation_capabilities=types.ElicitationCapability(),
            ) as client,
            anyio.create_task_group() as task_group,
        ):
            if self._closed_event.is_set():
                return
            self._client, self._closed_event = client, closed_event
            self.instructions = (client.instructions or "").strip()
            self.has_stream_per_call = bool(self.spec.url) and transport_type == "http"
            self._startup_finished.set()
            task_group.start_soon(self._subscribe_to_tool_changes, client)
            await closed_event.wait()
            task_group.cancel_scope.cancel()

    def _create_transport(self, transport_type: str) -> Transport:
        if self.spec.url:
            return open_http_transport(
                self.spec,
                transport_type,
                self._record_http_status,
                accepts_issuer_path=self._accepts_issuer_path,
            )
        return open_stdio_transport(self.spec, self.stderr_tail, self._watchdog)

    def _record_http_status(self, status: int) -> None:
        self.last_http_status = status

    async def _subscribe_to_tool_changes(self, client: Client) -> None:
        """Servers that use the stateless protocol notify only subscribers."""
        delay_seconds = 0.0
        while True:
            try:
                async with client.listen(tools_list_changed=True) as notifications:
                    self.is_subscribed = True
                    if delay_seconds:  # A change may have been missed.
                        self._on_tools_changed()
                    async for _ in notifications:
                        delay_seconds = 0
                        self._on_tools_changed()
            except ListenNotSupportedError:
                return
            except (SubscriptionLost, MCPError, TimeoutError) as error:
                if isinstance(error, MCPError) and error.code == types.METHOD_NOT_FOUND:
                    return
            if self.is_subscribed:
                self.is_subscribed = False
                self._on_tools_changed()
            delay_seconds = min(2 * delay_seconds or 0.2, _MAX_SUBSCRIPTION_DELAY_SECONDS)
            await anyio.sleep(delay_seconds)

    async def _handle_message(self, message: Any) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._on_tools_changed()

    async def _handle_elicitation(self, context: Any, params: Any) -> types.ElicitResult:
        assert self._elicit is not None
        form = getattr(params, "requested_schema", {})
        question = ServerQuestion(server=self.spec.name, message=params.message, form=form)
        values = await self._elicit(question)
        if values is None:
            return types.ElicitResult(action="decline")
        return types.ElicitResult(action="accept", content=question.defaults | values)


def _list_transport_types(spec: ServerSpec) -> list[str]:
    """Return the transport types to try, in order."""
    if spec.transport or not spec.url:
        return [spec.transport or "http"]
    has_sse_path = spec.url.split("?")[0].rstrip("/").endswith("/sse")
    return ["sse", "http"] if has_sse_path else ["http", "sse"]


def _unwrap_exception_group(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
