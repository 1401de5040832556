"""Keeps hidden steps: the calls that the proxy executed itself and did not send to the client.

Without them, those calls would run again when the client continues the turn with its own results.
"""

import hashlib
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass

from cachetools import TTLCache

from structured_router.proxy.attempt import format_outcomes
from structured_router.proxy.step_cache import (
    ENTRY_OVERHEAD_BYTES,
    StepCache,
    build_eviction_error,
    check_summary_capacity,
)
from structured_router.records.base import JsonObject
from structured_router.records.conversation import Conversation, Run, Step, Turn

_RETENTION_SECONDS = 24 * 3600
# The client returns this suffix in a call id, so a lost entry is detected even after a restart.
_REQUIRED_STEPS_SUFFIX = "_hidden"
_CALL_ID_FIELDS: JsonObject = {
    "steps": {"__all__": {"runs": {"__all__": {"id": True, "result": {"call_id": True}}}}}
}


@dataclass(frozen=True)
class TurnKey:
    """Identifies a turn by its content, for a client that drops call ids."""

    history_digest: str
    turn: Turn

    @classmethod
    def from_conversation(cls, conversation: Conversation, client_id: str) -> TurnKey:
        digest = hashlib.sha256(json.dumps([client_id, conversation.system]).encode())
        for turn in conversation.turns[:-1]:
            fields = turn.model_dump(exclude=_CALL_ID_FIELDS)
            digest.update(json.dumps(fields, sort_keys=True).encode())
        digest.update(json.dumps([conversation.turn.prompt, conversation.turn.images]).encode())
        return cls(digest.hexdigest(), conversation.turn)

    def compute_digest(self, outgoing_runs: Sequence[Run] = ()) -> str:
        calls = [run.call.model_dump() for run in (*self.turn.runs, *outgoing_runs)]
        text = json.dumps([self.history_digest, calls], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()


class HiddenSteps:
    def __init__(self) -> None:
        self._step_cache = StepCache()
        self._call_logs: TTLCache[str, str] = TTLCache(
            math.inf, _RETENTION_SECONDS, getsizeof=lambda text: ENTRY_OVERHEAD_BYTES + len(text)
        )

    def restore_turn(self, key: TurnKey) -> Turn:
        """Return the client's turn with its hidden steps at their original indexes.

        Raises `HttpError` if steps with a write or a failure are lost.
        """
        if not key.turn.steps:
            check_summary_capacity(self._call_logs.currsize)
            return key.turn
        steps = list(key.turn.steps)
        for index, step in enumerate(self._find_steps(key)):
            if step.runs:
                steps.insert(index, step)
        return key.turn.model_copy(update={"steps": tuple(steps)})

    def _find_steps(self, key: TurnKey) -> tuple[Step, ...]:
        call_ids = [run.id for run in key.turn.runs]
        for cache_key in (*reversed(call_ids), key.compute_digest()):
            if (steps := self._step_cache.get_steps(cache_key)) is not None:
                return steps
            if cache_key in self._call_logs or cache_key.endswith(_REQUIRED_STEPS_SUFFIX):
                raise build_eviction_error(self._call_logs.get(cache_key, ""))
        return ()

    def store_turn(
        self, key: TurnKey, turn: Turn, outgoing_runs: Sequence[Run], *, is_required: bool
    ) -> tuple[Run, ...]:
        """Keep the hidden steps of `turn`, and return `outgoing_runs` with the ids to send.

        With `is_required`, the turn cannot continue without these steps.
        """
        client_run_ids = {run.id for run in key.turn.runs}
        # A step of the client stays as an empty one, which preserves the indexes.
        steps = [
            step.model_copy(
                update={"runs": [r for r in step.runs if r.result and r.id not in client_run_ids]}
            )
            for step in turn.steps
        ]
        hidden_runs = [run for step in steps for run in step.runs]
        first_run, *other_runs = outgoing_runs
        call_id = first_run.id + (_REQUIRED_STEPS_SUFFIX if is_required else "")
        digest = key.compute_digest(outgoing_runs)
        # Conversations with equal content share `digest`, so one must not displace the writes of
        # another with steps that have none.
        may_use_digest = is_required or (hidden_runs and digest not in self._call_logs)
        for cache_key in (call_id, digest) if may_use_digest else (call_id,):
            self._step_cache.store_steps(cache_key, steps if hidden_runs else ())
            if is_required:
                self._call_logs[cache_key] = format_outcomes(hidden_runs)
        return (first_run.model_copy(update={"id": call_id}), *other_runs)
