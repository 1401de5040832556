"""Matches a retry to its earlier attempts, so that it continues from their recorded writes."""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from cachetools import TLRUCache

from structured_router.proxy.attempt import Attempt, format_outcomes
from structured_router.proxy.request_identity import RequestIdentity
from structured_router.proxy.step_cache import (
    ENTRY_OVERHEAD_BYTES,
    StepCache,
    build_eviction_error,
    check_summary_capacity,
)
from structured_router.records.conversation import Step

_RETRY_WINDOW_SECONDS = 3600
_IDEMPOTENCY_KEY_WINDOW_SECONDS = 24 * 3600


@dataclass(eq=False)
class _Entry:
    """The summary of one request over all its attempts. It outlives the eviction of its steps."""

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    attempts: list[Attempt] = field(default_factory=list)
    """The attempts that hold `lock` or wait for it."""
    expiry_time: float = math.inf
    retry_count: int = 0
    options_digest: str = ""
    call_log: str = ""
    has_write: bool = False
    is_delivered: bool = False

    @property
    def is_abandoned(self) -> bool:
        """Whether no client has received the reply, and none is waiting for it."""
        return not self.is_delivered and all(each.is_interrupted for each in self.attempts)

    @property
    def has_started_write(self) -> bool:
        return self.has_write or any(map(_has_write, self.attempts))


class RetryLog:
    def __init__(self) -> None:
        self._step_cache = StepCache()
        self._entries: TLRUCache[str, tuple[_Entry, ...]] = TLRUCache(
            math.inf,
            ttu=lambda _key, entries, _now: max(entry.expiry_time for entry in entries),
            getsizeof=lambda entries: sum(ENTRY_OVERHEAD_BYTES + len(e.call_log) for e in entries),
        )

    @asynccontextmanager
    async def record_attempt(
        self, identity: RequestIdentity, attempt: Attempt
    ) -> AsyncIterator[None]:
        """Wait for the request's earlier attempts, and set `attempt.steps` to their steps.

        Raises `HttpError` if those steps included a write and have been evicted.
        """
        entry = self._find_entry(identity)
        if entry is None:
            check_summary_capacity(self._entries.currsize)
            entry = _Entry()
        entry.attempts.append(attempt)
        entry.retry_count, entry.expiry_time = identity.retry_count or 0, math.inf
        self._update_entry(identity.key, entry)
        try:
            async with entry.lock:
                attempt.steps = self._load_steps(entry, identity)
                try:
                    yield
                finally:
                    self._store_steps(entry, identity, attempt)
        finally:
            entry.attempts.remove(attempt)
            entry.is_delivered = attempt.is_delivered
            if not entry.attempts:
                has_key = identity.has_idempotency_key
                window = _IDEMPOTENCY_KEY_WINDOW_SECONDS if has_key else _RETRY_WINDOW_SECONDS
                entry.expiry_time = time.monotonic() + window
            self._update_entry(identity.key, entry)

    def _find_entry(self, identity: RequestIdentity) -> _Entry | None:
        """Return the entry of the request that `identity` retries, or None for a new request."""
        entries = self._list_entries(identity.key)[::-1]
        retry_count = identity.retry_count
        if identity.has_idempotency_key:
            return next(iter(entries), None)
        if retry_count == 0:
            return None
        if retry_count is None:
            abandoned_entries = [entry for entry in entries if entry.is_abandoned]
            return max(abandoned_entries, key=lambda entry: entry.has_started_write, default=None)
        # Among equal requests, each has its own retry of this count. Ties go to the most recent.
        return max(
            entries,
            key=lambda entry: (
                entry.retry_count < retry_count,
                entry.is_abandoned and entry.has_started_write,
            ),
            default=None,
        )

    def _list_entries(self, key: str) -> list[_Entry]:
        now = time.monotonic()
        return [entry for entry in self._entries.get(key, ()) if entry.expiry_time > now]

    def _update_entry(self, key: str, entry: _Entry) -> None:
        entries = (*(other for other in self._list_entries(key) if other is not entry), entry)
        # An entry without a write only keeps its retries from matching an entry that has one.
        if any(each.has_write or each.attempts for each in entries):
            self._entries[key] = entries
        else:
            self._entries.pop(key, None)

    def _load_steps(self, entry: _Entry, identity: RequestIdentity) -> tuple[Step, ...]:
        if not entry.has_write:
            return ()
        if (steps := self._step_cache.get_steps(entry)) is None:
            raise build_eviction_error(entry.call_log)
        if entry.options_digest == identity.options_digest:
            return steps
        # The recorded answer and pending calls may not fit the new tools or response format.
        return tuple(
            step.model_copy(update={"runs": runs})
            for step in steps
            if (runs := tuple(run for run in step.runs if run.result or run.state == "started"))
        )

    def _store_steps(self, entry: _Entry, identity: RequestIdentity, attempt: Attempt) -> None:
        if entry.has_write or _has_write(attempt):
            entry.has_write, entry.call_log = True, format_outcomes(attempt.runs)
            entry.options_digest = identity.options_digest
            self._step_cache.store_steps(entry, attempt.steps)


def _has_write(attempt: Attempt) -> bool:
    return any(map(attempt.is_write, attempt.runs[len(attempt.hidden_runs) :]))
