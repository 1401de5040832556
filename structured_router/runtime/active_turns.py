"""Tracks the requests in flight, so that closing a router can wait for them or cancel them."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from structured_router.errors import RouterClosed

_CANCELLATION_TIMEOUT_SECONDS = 30


class ActiveTurns:
    def __init__(self) -> None:
        self._turns: dict[asyncio.Timeout, asyncio.Future[None]] = {}

    @asynccontextmanager
    async def track_turn(self) -> AsyncIterator[None]:
        """A cancelled turn raises `RouterClosed`, and its caller's task goes on."""
        scope, finished = asyncio.timeout(None), asyncio.get_running_loop().create_future()
        try:
            async with scope:
                self._turns[scope] = finished
                yield
        except TimeoutError as exc:
            if not scope.expired():
                raise
            error = RouterClosed("The router was closed before this finished.")
            error.call_log = " ".join(getattr(exc.__cause__, "__notes__", ()))
            raise error from None
        finally:
            self._turns.pop(scope, None)
            finished.set_result(None)

    async def finish_turns(self, timeout_seconds: float) -> None:
        """Wait for up to `timeout_seconds`, and then cancel the turns that remain."""
        try:
            if self._turns and timeout_seconds:
                await asyncio.wait(self._turns.values(), timeout=timeout_seconds)
        finally:
            for scope in self._turns:
                if not scope.expired():
                    scope.reschedule(0)
        if self._turns:
            await asyncio.wait(self._turns.values(), timeout=_CANCELLATION_TIMEOUT_SECONDS)
