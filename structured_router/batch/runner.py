"""Runs a batch: reads the rows, processes them in a pool, and writes the output file."""

import asyncio
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TypedDict, Unpack

from structured_router.async_router import AsyncRouter
from structured_router.batch.journal import Journal, build_journal_id
from structured_router.batch.output import open_output_file, translate_write_errors
from structured_router.batch.output_rows import OutputRows, extract_report
from structured_router.batch.pool import RowHandler, open_pool
from structured_router.batch.results import RowResult
from structured_router.batch.retries import is_retryable, may_have_run_call
from structured_router.batch.review import review_format_1_row
from structured_router.batch.row_handlers import execute_row, route_row
from structured_router.batch.rows import ColumnNames, Row, RowSource, open_rows
from structured_router.batch.settings_digests import compute_settings_digests
from structured_router.batch.spreadsheets import find_row_file, write_csv
from structured_router.core.goal import Goal
from structured_router.defaults import RowFormat
from structured_router.records.base import JsonObject, Record
from structured_router.router import Router
from structured_router.runtime.driver import Driver
from structured_router.schema.contract import Validator
from structured_router.schema.output import OutputSpec, build_output_contract

type RowCallback = Callable[[JsonObject, bool], None]


class Summary(Record):
    """The row counts and the duration of a batch run."""

    rows: int
    ok: int
    failed: int
    review: int
    """Rows that need review, and did not fail."""
    retryable: int = 0
    """The failed rows that the next run retries, because the infrastructure failed."""
    resumed: int
    """Rows that an earlier run wrote. The other counts include them."""
    seconds: float

    @property
    def succeeded(self) -> bool:
        return self.ok == self.rows


class BatchOptions(TypedDict, total=False):
    """The keywords of `run_batch_async`."""

    execute: bool
    format: RowFormat | None
    prompt_column: str | None
    id_column: str | None
    hosts: Sequence[str]
    concurrency: int
    output: OutputSpec | None
    output_validators: Sequence[Validator]
    on_row: RowCallback | None


def run_batch(
    router: Router, source: RowSource, out: str | os.PathLike[str], **options: Unpack[BatchOptions]
) -> Summary:
    """Run `run_batch_async` on the router's worker thread, and block until it returns."""
    return router.run(lambda: run_batch_async(router.aio, source, out, **options))


async def run_batch_async(
    router: AsyncRouter,
    source: RowSource,
    out: str | os.PathLike[str],
    *,
    execute: bool = False,
    format: RowFormat | None = None,
    prompt_column: str | None = None,
    id_column: str | None = None,
    hosts: Sequence[str] = (),
    concurrency: int = 1,
    output: OutputSpec | None = None,
    output_validators: Sequence[Validator] = (),
    on_row: RowCallback | None = None,
) -> Summary:
    """Write one JSON line to `out` for each row of `source`, resuming any earlier run.

    If `out` ends in .csv, the lines go to `out`.jsonl, and `out` gets them as a table at the end.

    `on_row` receives each output row, and whether this run wrote it. Raises `UsageError` if `out`
    belongs to another input or other settings, `ModelUnavailable` once no host is available, and
    another `RouterError` if a server or the disk fails. The rows already written are kept.
    """
    output_path, counter = find_row_file(Path(out)), _RowCounter(on_row)
    contract = None if output is None else build_output_contract(output, output_validators)
    journal = Journal(output_path)
    handler: RowHandler = (
        partial(execute_row, output_contract=contract, journal=journal, store=router.store)
        if execute
        else partial(route_row, output_contract=contract)
    )

    def write_result(result: RowResult) -> None:
        counter.count_row(output_rows.write_result(result), is_new=True)

    rows = await asyncio.to_thread(open_rows, source, format, ColumnNames(prompt_column, id_column))
    async with open_pool(router, hosts=hosts, concurrency=concurrency) as pool:
        driver = pool.first_driver.with_store(journal if execute else None)
        if driver.profile:
            driver.profile.check_goal(Goal(await driver.toolbox.get_toolset(), output=contract))
        digests = await compute_settings_digests(
            driver, contract, output_validators, execute=execute
        )
        with open_output_file(output_path) as file:
            output_rows = OutputRows(file, digests, driver.toolbox.secrets, execute=execute)
            rows = await asyncio.to_thread(_skip_finished_rows, rows, output_rows, driver, counter)
            if execute:
                await asyncio.to_thread(journal.bind_settings, digests)
            file.prepare_for_writing()
            await pool.process_rows(rows, handler, write_result)
            await asyncio.to_thread(file.sync_to_disk)
            summary = counter.build_summary()
            # A retry needs the journal, to continue after the calls that ran.
            if execute and not summary.retryable:
                journal.delete_file()
            if output_path != Path(out):
                with translate_write_errors(Path(out)):
                    await asyncio.to_thread(write_csv, output_path, Path(out))
    return summary


def _skip_finished_rows(
    rows: Iterator[Row], output_rows: OutputRows, driver: Driver, counter: _RowCounter
) -> Iterator[Row]:
    """Count the rows that an earlier run finished, and return the rows that remain."""
    retried_rows = []
    for row, output_row in output_rows.match_written_rows(rows):
        report = extract_report(output_row)
        if is_retryable(report) and _can_retry_safely(row, report, driver):
            retried_rows.append(replace(row, previous_report=report))
        else:
            reason = review_format_1_row(report, driver.settings.max_calls)
            counter.count_row(output_rows.update_written_row(row, output_row, reason), is_new=False)

    def get_attempt_count(row: Row) -> int:
        return int(row.previous_report.get("attempts", 1))

    # A row that failed repeatedly may be what stops the run, so it must not precede other rows.
    retried_rows.sort(key=get_attempt_count)
    return chain(
        (row for row in retried_rows if get_attempt_count(row) == 1),
        rows,
        (row for row in retried_rows if get_attempt_count(row) > 1),
    )


def _can_retry_safely(row: Row, report: JsonObject, driver: Driver) -> bool:
    """A row whose calls may have run can only continue from its entry in the journal."""
    if driver.store is None or not may_have_run_call(report):
        return True
    return driver.store.get(build_journal_id(row)) is not None


class _RowCounter:
    def __init__(self, on_row: RowCallback | None) -> None:
        self._on_row = on_row
        self._counts = Counter[str]()
        self._start_time = time.perf_counter()

    def count_row(self, output_row: JsonObject, *, is_new: bool) -> None:
        status = "failed" if output_row["error"] else "review" if output_row["review"] else "ok"
        self._counts.update(["rows", status] if is_new else ["rows", status, "resumed"])
        self._counts["retryable"] += is_new and output_row.get("retry", False)
        if self._on_row:
            self._on_row(output_row, is_new)

    def build_summary(self) -> Summary:
        counts = {name: self._counts[name] for name in Summary.model_fields if name != "seconds"}
        return Summary(**counts, seconds=round(time.perf_counter() - self._start_time, 3))
