"""Detects a call that the turn has already made, so that no write runs twice."""

from structured_router.records.conversation import Turn
from structured_router.records.tools import Call
from structured_router.schema.toolset import Toolset


def is_duplicate_call(call: Call, turn: Turn, toolset: Toolset) -> bool:
    """Whether `turn` already holds `call`.

    A read may be made again after a write, and so may a call that its tool refused.
    """
    has_later_write = False
    for run in reversed(list(turn.runs)):
        if run.call == call:
            is_refused = run.result is not None and run.result.outcome == "failed"
            return not (has_later_write and (is_refused or toolset.is_read_only(call.name)))
        has_later_write |= not (run.failed or toolset.is_read_only(run.call.name))
    return False
