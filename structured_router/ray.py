"""Distributed routing on Ray Data. Requires the extra `structured-router[ray]`."""

import json
import logging
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np

from structured_router.batch.pool import open_pool, probe_host
from structured_router.batch.results import RowResult, prefix_clashing_columns
from structured_router.batch.row_handlers import route_row
from structured_router.batch.rows import Row, open_rows
from structured_router.errors import ModelUnavailable, ServerError
from structured_router.records.base import JsonObject
from structured_router.records.secrets import redact_json
from structured_router.router import Router

_JSON_COLUMNS = ("messages", "tools")
_INPUT_COLUMNS = ("id", "prompt", *_JSON_COLUMNS)
_RETRY_DELAYS_SECONDS = (1, 2, 4, 8, 15, 30, 60, 60, 60, 60)
_MAX_ROW_ATTEMPTS = 3

logger = logging.getLogger(__name__)


class _HostAllocator:
    def __init__(self, hosts: Sequence[str]) -> None:
        self._hosts = list(dict.fromkeys(hosts))
        self._host_cycle = cycle(hosts)

    def allocate_host(self, failed_host: str | None) -> str:
        if failed_host is None:
            return next(self._host_cycle)
        return self._hosts[(self._hosts.index(failed_host) + 1) % len(self._hosts)]


def share_hosts(hosts: Sequence[str]) -> Any:
    """Return the handle of an actor that assigns `hosts` to `RouteRows` actors, round-robin.

    Keep a reference to the handle until the dataset has been processed.
    """
    import ray

    return ray.remote(num_cpus=0)(_HostAllocator).remote(hosts)


class RouteRows:
    """A callable for `Dataset.map_batches` that routes each row, and executes no call.

    Adds the columns `calls` (a JSON string), `response`, `confidence`, `review`, `review_reason`,
    `error`, `retry`, `model` and `seconds`;
    a missing value is "" or NaN. `hosts` is the result of
    `share_hosts`. Without it, each actor uses the router's host, by default the Ollama on its own
    node.

    Ray does not retry an exception by default, so the actor does. If its host or a server fails,
    it waits for each of `retry_delays`, in seconds, moves to the next of `hosts`, and routes the
    unfinished rows. It then raises `ModelUnavailable` or `ServerError`, which fails the job.
    """

    def __init__(
        self,
        router: Router,
        hosts: Any = None,
        *,
        retry_delays: Sequence[float] = _RETRY_DELAYS_SECONDS,
    ) -> None:
        self._hosts = hosts
        self._retry_delays = retry_delays
        self._router = router
        self._host: str | None = None
        if hosts:
            self._switch_host()

    def _switch_host(self) -> None:
        import ray

        if self._host:
            self._router.close()
        self._host = ray.get(self._hosts.allocate_host.remote(self._host))
        self._router = self._router.with_settings(host=self._host)

    def __call__(self, batch: Mapping[str, Any]) -> JsonObject:
        input_columns = {
            name: list(values) for name, values in batch.items() if name.lower() in _INPUT_COLUMNS
        }
        row_count = len(next(iter(batch.values())))
        rows = [
            {name: _decode_cell(name, values[index]) for name, values in input_columns.items()}
            for index in range(row_count)
        ]
        results = self._route_with_retries(list(open_rows(rows)))
        secrets = self._router.run(self._router.aio.get_driver).toolbox.secrets
        result_columns = _build_result_columns(
            [redact_json(result.to_report(), secrets) for result in results]
        )
        carried_columns = {name: _redact_column(values, secrets) for name, values in batch.items()}
        return prefix_clashing_columns(carried_columns, result_columns) | result_columns

    def _route_with_retries(self, rows: list[Row]) -> list[RowResult]:
        attempts = _RowAttempts(rows)
        delays, needs_probe = iter(self._retry_delays), False
        while attempts.find_unfinished_rows():
            try:
                self._router.run(partial(self._route_rows, attempts, needs_probe=needs_probe))
            except (ModelUnavailable, ServerError) as exc:
                if (delay := next(delays, None)) is None:
                    raise
                logger.warning("%s Retrying in %g s.", exc, delay)
                time.sleep(delay)
                needs_probe = True
                if self._hosts:
                    self._switch_host()
        return [attempts.results[row.position] for row in rows]

    async def _route_rows(self, attempts: _RowAttempts, *, needs_probe: bool) -> None:
        async with open_pool(self._router.aio) as pool:
            if needs_probe:  # Otherwise an outage would use up the attempts of a valid row.
                await probe_host(pool.first_driver)
            rows = iter(attempts.find_unfinished_rows())
            await pool.process_rows(rows, route_row, attempts.record_result)


class _RowAttempts:
    """The latest result of each row of a batch, by position."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.results: dict[int, RowResult] = {}
        self._rows = rows
        self._attempt_counts = Counter[int]()

    def record_result(self, result: RowResult) -> None:
        self.results[result.row.position] = result
        self._attempt_counts[result.row.position] += 1

    def find_unfinished_rows(self) -> list[Row]:
        return [
            row
            for row in self._rows
            if (result := self.results.get(row.position)) is None
            or (result.is_retryable and self._attempt_counts[row.position] < _MAX_ROW_ATTEMPTS)
        ]


def _redact_column(values: Any, secrets: set[str]) -> Any:
    """Return `values` itself if it has no secret, which preserves its type."""
    if not secrets or np.asarray(values).dtype.kind not in "OU":
        return values
    cells = [_convert_arrays(value) for value in values]
    if (redacted_cells := redact_json(cells, secrets)) == cells:
        return values
    return np.fromiter(redacted_cells, dtype=object, count=len(cells))


def _convert_arrays(value: Any) -> Any:
    """Return `value` with each NumPy array or scalar replaced by its Python equivalent."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {key: _convert_arrays(item) for key, item in value.items()}
    return [_convert_arrays(item) for item in value] if isinstance(value, list) else value


def _build_result_columns(reports: Sequence[JsonObject]) -> JsonObject:
    return {
        "calls": np.array([json.dumps(report["calls"]) for report in reports], dtype=object),
        "response": np.array([report["response"] or "" for report in reports], dtype=object),
        "model": np.array([report["model"] or "" for report in reports], dtype=object),
        "error": np.array([report["error"] or "" for report in reports], dtype=object),
        "retry": np.array([report.get("retry", False) for report in reports], dtype=bool),
        "review": np.array([report["review"] for report in reports], dtype=bool),
        "review_reason": np.array(
            [report["review_reason"] or "" for report in reports], dtype=object
        ),
        "confidence": np.array([report["confidence"] for report in reports], dtype=float),
        "seconds": np.array([report["seconds"] for report in reports], dtype=float),
    }


def _decode_cell(column_name: str, value: Any) -> Any:
    """Arrow gives every row the same nested keys, so `messages` and `tools` are JSON strings."""
    value = _convert_arrays(value)
    if column_name.lower() in _JSON_COLUMNS and isinstance(value, str) and value:
        try:
            return json.loads(value)
        except ValueError, RecursionError:
            return value  # Routing reports the invalid value in the row's `error`.
    return value
