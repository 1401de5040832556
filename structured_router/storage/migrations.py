"""Brings stored data of an earlier format to the current one, from JSON to JSON.

To change a stored field: increment `FORMAT_VERSION`, add a function to `_TURN_MIGRATIONS`, and
add files that the previous release wrote to `tests/stored/`. A migration uses no live record,
since records change and the formats of the past do not.
"""

import secrets
from collections.abc import Callable

from structured_router.records.base import JsonObject

FORMAT_VERSION = 3

# Format 1 held these facts only in the text of a result or a warning.
_UNKNOWN_PHRASES = ("may or may not have run", "may still be running", "The tool may have run")
_NOT_RUN_PHRASES = (" did not start: ", " was not started: ", " is only a definition, ")
_TRUNCATION_WARNING = "The answer was cut off at the limit on tokens."


def migrate_turn(turn: JsonObject, version: int) -> JsonObject:
    """Return `turn`, which was stored in format `version`, in the current format."""
    for source_version in range(version, FORMAT_VERSION):
        turn = _TURN_MIGRATIONS[source_version](turn)
    return turn


def _add_ids_and_outcomes(turn: JsonObject) -> JsonObject:
    for step in turn["steps"]:
        decision = step["decision"]
        decision["is_truncated"] = _TRUNCATION_WARNING in decision["evidence"]["warnings"]
        for run in step["runs"]:
            run["id"] = f"call_{secrets.token_hex(8)}"
            if run["result"] is not None:
                run["result"] |= {"call_id": run["id"], "outcome": _infer_outcome(run)}
    return turn


def _infer_outcome(run: JsonObject) -> str:
    text = run["result"]["text"]
    if not run["result"]["is_error"]:
        return "succeeded"
    if run["state"] == "unknown" or any(phrase in text for phrase in _UNKNOWN_PHRASES):
        return "unknown"
    if run["state"] != "finished" or any(phrase in text for phrase in _NOT_RUN_PHRASES):
        return "not_run"
    return "failed"


_TURN_MIGRATIONS: dict[int, Callable[[JsonObject], JsonObject]] = {
    1: _add_ids_and_outcomes,
    2: lambda turn: turn,  # Format 3 only adds fields that have defaults.
}
"""By the version that each reads."""
