"""The background thread. Work arrives on its queue, and each item has its own future."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from structured_router.defaults import APP_NAME
from structured_router.errors import RouterClosed, UsageError

_JOIN_TIMEOUT_SECONDS = 30
_CLOSED_MESSAGE = "The router was closed before this finished."


class Worker:
    """Runs coroutines concurrently on one thread, for callers on any other."""

    def __init__(self) -> None:
        # The loop's own thread-safe queue of callbacks is the work queue.
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run_loop, name=APP_NAME, daemon=True)
        self._tasks: dict[Future[Any], asyncio.Task[None]] = {}
        self._lock = threading.Lock()
        self._is_closed = False
        self._thread.start()

    def _run_loop(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop):
            self._loop.run_forever()

    def submit[T](self, work: Callable[[], Awaitable[T]]) -> Future[T]:
        """Queue `work`. Raises `RouterClosed` once the worker is closing."""
        if threading.current_thread() is self._thread:
            raise UsageError("A Router cannot wait for itself. Use AsyncRouter in async tools.")
        future: Future[T] = Future()
        with self._lock:
            if self._is_closed:
                raise RouterClosed
            self._loop.call_soon_threadsafe(self._start_task, work, future)
        return future

    def run[T](self, work: Callable[[], Awaitable[T]]) -> T:
        """Wait for `work`. An interrupted wait, as by Ctrl-C, cancels the work first."""
        future = self.submit(work)
        try:
            return future.result()
        except BaseException as interruption:
            self.cancel_work(future, interruption)
            raise

    def cancel_work(self, future: Future[Any], interruption: BaseException) -> None:
        """Cancel unfinished work, wait for its cleanup, and note on `interruption` what it ran."""
        if future.done():
            return
        with self._lock:
            if not self._is_closed:
                self._loop.call_soon_threadsafe(self._cancel_task, future)
        with suppress(TimeoutError):
            if call_log := getattr(future.exception(_JOIN_TIMEOUT_SECONDS), "call_log", ""):
                interruption.add_note(call_log)

    def close(self, cleanup: Callable[[], Awaitable[None]]) -> None:
        """Fail all pending work with `RouterClosed`, run `cleanup`, and end the thread."""
        with self._lock:
            if not self._is_closed:
                self._is_closed = True
                asyncio.run_coroutine_threadsafe(self._shut_down(cleanup), self._loop)
        if threading.current_thread() is not self._thread:
            self._thread.join(_JOIN_TIMEOUT_SECONDS)

    def _start_task[T](self, work: Callable[[], Awaitable[T]], future: Future[T]) -> None:
        async def resolve_future() -> None:
            try:
                future.set_result(await work())
            except (Exception, KeyboardInterrupt, SystemExit) as exc:
                future.set_exception(exc)
            except asyncio.CancelledError as exc:
                # The notes state which calls ran.
                error = RouterClosed(_CLOSED_MESSAGE)
                error.call_log = " ".join(getattr(exc, "__notes__", ()))
                future.set_exception(error)
                raise

        def remove_task(_: asyncio.Task[None]) -> None:
            del self._tasks[future]
            if not future.done():
                future.set_exception(RouterClosed(_CLOSED_MESSAGE))

        self._tasks[future] = self._loop.create_task(resolve_future())
        self._tasks[future].add_done_callback(remove_task)

    def _cancel_task(self, future: Future[Any]) -> None:
        if task := self._tasks.get(future):
            task.cancel()

    async def _shut_down(self, cleanup: Callable[[], Awaitable[None]]) -> None:
        try:
            tasks = list(self._tasks.values())
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await cleanup()
        finally:
            self._loop.stop()
