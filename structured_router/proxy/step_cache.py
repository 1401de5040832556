"""A cache of steps that is bounded by their size in bytes."""

import sys
from collections.abc import Hashable, Iterable

from cachetools import LRUCache
from pydantic import BaseModel

from structured_router.proxy.guard import HttpError
from structured_router.records.conversation import Run, Step

MAX_STEP_BYTES = 32 * 1024 * 1024
MAX_SUMMARY_BYTES = 32 * 1024 * 1024
ENTRY_OVERHEAD_BYTES = 1024


class StepCache:
    """Evicts the least recently used steps. Its users keep a summary of the writes elsewhere."""

    def __init__(self) -> None:
        self._entries: LRUCache[Hashable, tuple[tuple[Step, ...], int]] = LRUCache(
            MAX_STEP_BYTES, getsizeof=lambda entry: entry[1]
        )

    def get_steps(self, key: Hashable) -> tuple[Step, ...] | None:
        entry = self._entries.get(key)
        return None if entry is None else entry[0]

    def store_steps(self, key: Hashable, steps: Iterable[Step]) -> None:
        stored_steps = tuple(
            step.model_copy(update={"runs": tuple(map(_drop_structured_data, step.runs))})
            for step in steps
        )
        byte_count = ENTRY_OVERHEAD_BYTES + _measure_bytes(stored_steps)
        self._entries.pop(key, None)
        if byte_count <= self._entries.maxsize:
            self._entries[key] = (stored_steps, byte_count)


def check_summary_capacity(byte_count: float) -> None:
    """Reject a new request, since evicting a summary would let its write run again."""
    if byte_count >= MAX_SUMMARY_BYTES:
        raise HttpError(
            503,
            f"The proxy's log of recent writes is at its limit of {MAX_SUMMARY_BYTES:,} bytes, so "
            "this request was not run. Retry after older entries have expired.",
        )


def build_eviction_error(call_log: str) -> HttpError:
    return HttpError(
        409,
        "The proxy already ran calls for this turn and no longer has their results, so it ran "
        f"nothing again. Check their effects, then send a new user message. {call_log}".rstrip(),
        should_retry=False,
    )


def _drop_structured_data(run: Run) -> Run:
    """The model reads only the text of a result."""
    result = run.result and run.result.model_copy(update={"structured": None})
    return run.model_copy(update={"result": result})


def _measure_bytes(root: object) -> int:
    byte_count, stack = 0, [root]
    while stack:
        value = stack.pop()
        byte_count += sys.getsizeof(value)
        match value:
            case BaseModel():
                stack += (vars(value), value.model_fields_set)
            case dict():
                stack += (*value, *value.values())
            case list() | tuple():
                stack += value
    return byte_count
