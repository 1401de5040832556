"""Processes rows concurrently on one or more hosts, and delivers the results in input order."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace

import anyio

from structured_router.adapters.ollama import OllamaModel
from structured_router.async_router import AsyncRouter, resolve_model
from structured_router.batch.results import RowResult
from structured_router.batch.rows import Row
from structured_router.errors import (
    ModelError,
    ModelUnavailable,
    RouterClosed,
    ServerError,
    UsageError,
)
from structured_router.records.model import Message, Prompt
from structured_router.runtime.driver import Driver

type RowHandler = Callable[[Driver, Row], Awaitable[RowResult]]

# Bounds the rows that are read but not yet delivered, while an earlier row is still running.
_WINDOW_ROWS_PER_SLOT = 16
_PROBE_PROMPT = Prompt(messages=(Message(role="user", content="Hello"),), max_tokens=1)

logger = logging.getLogger(__name__)


class DriverPool:
    """Gives each driver `concurrency` slots. A row uses one host, to reuse its prompt cache."""

    def __init__(self, drivers: Sequence[Driver], concurrency: int) -> None:
        self.first_driver = drivers[0]
        self._available_driver_ids = {id(driver) for driver in drivers}
        self._window_size = _WINDOW_ROWS_PER_SLOT * concurrency * len(drivers)
        self._idle_drivers: asyncio.Queue[Driver] = asyncio.Queue()
        self._fatal_error: Exception | None = None
        for driver in list(drivers) * concurrency:
            self._idle_drivers.put_nowait(driver)

    async def process_rows(
        self, rows: Iterator[Row], handler: RowHandler, on_result: Callable[[RowResult], None]
    ) -> None:
        """Call `on_result` with the result of each row, in the order of `rows`.

        Raises the error once no host is available, or a server or a store fails. The row that
        met the error gets a retryable result, and the rows that have not started get none.
        """
        task_queue: asyncio.Queue[asyncio.Task[RowResult] | None] = asyncio.Queue()
        window_semaphore = asyncio.Semaphore(self._window_size)
        pending_tasks: set[asyncio.Task[RowResult]] = set()

        async def schedule_rows() -> None:
            while await window_semaphore.acquire():
                # Reading standard input can block, so `next` runs on a thread.
                row = await anyio.to_thread.run_sync(next, rows, None, abandon_on_cancel=True)
                if row is None:
                    return
                row_task = asyncio.create_task(self._process_row(row, handler))
                pending_tasks.add(row_task)
                task_queue.put_nowait(row_task)

        scheduler_task = asyncio.create_task(schedule_rows())
        scheduler_task.add_done_callback(lambda _: task_queue.put_nowait(None))
        try:
            while (next_task := await task_queue.get()) is not None:
                on_result(await next_task)
                pending_tasks.discard(next_task)
                window_semaphore.release()
                if self._fatal_error and not pending_tasks:
                    raise self._fatal_error
            scheduler_task.result()
        except Exception as exc:
            # Running rows finish, because a cancelled call would have an unknown outcome.
            self._fatal_error = self._fatal_error or exc
            scheduler_task.cancel()
            await asyncio.gather(*pending_tasks, return_exceptions=True)
            raise
        finally:
            for task in (scheduler_task, *pending_tasks):
                task.cancel()
            await asyncio.gather(scheduler_task, *pending_tasks, return_exceptions=True)

    async def _process_row(self, row: Row, handler: RowHandler) -> RowResult:
        if row.error:
            return RowResult(row=row, failure_reason=row.error)
        while True:
            driver = await self._idle_drivers.get()
            if not self._is_available(driver):
                continue
            start_time = time.perf_counter()
            try:
                if self._fatal_error:
                    raise self._fatal_error
                result = await self._attempt_row(driver, row, handler)
            finally:
                if self._is_available(driver):
                    self._idle_drivers.put_nowait(driver)
            if result:
                return replace(result, seconds=round(time.perf_counter() - start_time, 4))

    async def _attempt_row(self, driver: Driver, row: Row, handler: RowHandler) -> RowResult | None:
        """Return None if the driver's host failed, and another host has to take the row."""
        try:
            return await handler(driver, row)
        except RouterClosed:
            raise
        except Exception as exc:
            result = RowResult.from_exception(row, exc, driver.toolbox.secrets)
            if not result.is_retryable:
                return result
            if not isinstance(exc, ModelError):
                self._fatal_error = self._fatal_error or exc
            elif await _has_host_failed(driver, exc) and self._remove_driver(driver, exc):
                return None
            return result

    def _is_available(self, driver: Driver) -> bool:
        return id(driver) in self._available_driver_ids

    def _remove_driver(self, driver: Driver, error: ModelError) -> bool:
        """Return whether another driver remains."""
        if self._available_driver_ids == {id(driver)}:
            # The last driver stays in the queue, so that each waiting task wakes and raises.
            self._fatal_error = self._fatal_error or _convert_to_unavailable(error)
            return False
        if self._is_available(driver):
            self._available_driver_ids.discard(id(driver))
            logger.warning("%s This host's rows are reassigned to the other hosts.", error)
        return True


async def probe_host(driver: Driver) -> None:
    """Raise `ModelUnavailable` unless Ollama answers a minimal request. Other models pass."""
    if isinstance(driver.model, OllamaModel):
        try:
            await driver.model.chat(_PROBE_PROMPT)
        except ModelError as exc:
            raise _convert_to_unavailable(exc) from None


async def _has_host_failed(driver: Driver, error: ModelError) -> bool:
    """Distinguish a host that fails every request from one that fails only this row's."""
    if not isinstance(driver.model, OllamaModel):
        return isinstance(error, ModelUnavailable)
    try:
        await probe_host(driver)
    except ModelUnavailable:
        return True
    return False


def _convert_to_unavailable(error: ModelError) -> ModelUnavailable:
    if isinstance(error, ModelUnavailable):
        return error
    converted_error = ModelUnavailable(str(error))
    converted_error.conversation = error.conversation
    return converted_error


@asynccontextmanager
async def open_pool(
    router: AsyncRouter,
    *,
    hosts: Sequence[str] = (),
    concurrency: int = 1,
    driver: Driver | None = None,
) -> AsyncIterator[DriverPool]:
    """Open a pool with one driver for each of `hosts`, or by default the router's own.

    Raises `ServerError` if a server is unavailable, since rows would be routed without its tools.
    """
    if concurrency < 1:
        raise UsageError(f"concurrency must be at least 1, got {concurrency}.")
    driver = (driver or await router.get_driver()).with_store(None)
    await driver.toolbox.get_toolset()  # This updates `server_errors`.
    if server_names := ", ".join(driver.toolbox.server_errors):
        raise ServerError(
            f"These servers are unavailable: {server_names}. Rows would be routed without their "
            "tools. Fix or remove them, then rerun."
        )
    if hosts and not isinstance(router.model, str | None):
        # The message omits the value of `hosts`, because a URL can contain a password.
        raise UsageError(
            f"hosts requires model to be a model name, got {type(router.model).__name__}. "
            "Pass the model by name, or omit hosts."
        )
    drivers, models = [], []
    for settings in (driver.settings.apply_overrides(host=host) for host in hosts):
        models.append(resolve_model(router.model, settings))
        drivers.append(replace(driver, model=models[-1]))
        if isinstance(router.escalate_to, str):
            models.append(resolve_model(router.escalate_to, settings))
            drivers[-1] = replace(drivers[-1], escalation_model=models[-1])
    try:
        drivers = await _find_available_drivers(drivers or [driver])
        escalation_name = await drivers[0].get_escalation_name()
        if driver.profile:
            driver.profile.check_models((await drivers[0].model.describe()).name, escalation_name)
        yield DriverPool(drivers, concurrency)
    finally:
        await asyncio.gather(*(model.close() for model in models))


async def _find_available_drivers(drivers: Sequence[Driver]) -> list[Driver]:
    """Raise once for a misconfigured model or host, which would otherwise fail every row."""
    descriptions = await asyncio.gather(
        *(driver.model.describe() for driver in drivers), return_exceptions=True
    )
    errors = [value for value in descriptions if isinstance(value, BaseException)]
    fatal_errors = [error for error in errors if not isinstance(error, ModelError)]
    if fatal_errors or len(errors) == len(drivers):
        first_error = (fatal_errors or errors)[0]
        raise (
            _convert_to_unavailable(first_error)
            if isinstance(first_error, ModelError)
            else first_error
        )
    for error in errors:
        logger.warning("%s This host's rows are reassigned to the other hosts.", error)
    return [
        driver
        for driver, description in zip(drivers, descriptions, strict=True)
        if not isinstance(description, BaseException)
    ]
