"""Serves the proxy on a socket, and shuts it down without interrupting a write."""

import asyncio
import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from structured_router.async_router import AsyncRouter
from structured_router.proxy.app import build_app
from structured_router.proxy.endpoint import ProxyEndpoint
from structured_router.proxy.guard import ProxySettings

_GRACE_PERIOD_SECONDS = 5
_ERROR_SEND_TIMEOUT_SECONDS = 1
# Exceeds the clients' keep-alive timeouts, so that none reuses a connection while it closes.
_KEEP_ALIVE_TIMEOUT_SECONDS = 120

log = logging.getLogger(__name__)


class ProxyServer(uvicorn.Server):
    def __init__(self, router: AsyncRouter, settings: ProxySettings) -> None:
        self._endpoint = ProxyEndpoint(router, settings)
        self._abort_event = asyncio.Event()
        app = build_app(self._endpoint, settings)
        super().__init__(
            uvicorn.Config(
                app,
                log_config=None,
                log_level="warning",
                timeout_keep_alive=_KEEP_ALIVE_TIMEOUT_SECONDS,
            )
        )

    def request_stop(self) -> None:
        """Start the shutdown. A second call ends the running requests and writes at once."""
        if self.should_exit:
            self._abort_event.set()
        self.should_exit = True

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The caller handles signals, since uvicorn's forced exit skips the app's shutdown."""
        yield

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # uvicorn closes the listeners, and then waits for the requests without a timeout.
        drain_task = asyncio.create_task(self._drain_requests())
        try:
            await super().shutdown(sockets)
        finally:
            drain_task.cancel()

    async def _drain_requests(self) -> None:
        self._log_running_writes()
        async with asyncio.TaskGroup() as tasks:
            abort_task = tasks.create_task(self._abort_event.wait())
            graceful_task = tasks.create_task(self._interrupt_after_grace_period())
            await asyncio.wait((abort_task, graceful_task), return_when=asyncio.FIRST_COMPLETED)
            abort_task.cancel()
            graceful_task.cancel()
        await self._endpoint.interrupt_requests(cancel_writes=True)
        # A client that does not read its error must not delay the exit.
        await asyncio.sleep(_ERROR_SEND_TIMEOUT_SECONDS)
        for connection in list(self.server_state.connections):
            connection.transport.abort()

    async def _interrupt_after_grace_period(self) -> None:
        await asyncio.sleep(_GRACE_PERIOD_SECONDS)
        self._log_running_writes()
        await self._endpoint.interrupt_requests(cancel_writes=False)

    def _log_running_writes(self) -> None:
        if names := self._endpoint.list_running_writes():
            log.warning(
                "Waiting for writes in progress: %s. Ctrl-C stops now, with unknown outcomes.",
                ", ".join(names),
            )
