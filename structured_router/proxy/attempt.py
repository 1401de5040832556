"""Tracks the calls of one request, and interrupts the request only between writes."""

import asyncio
import threading
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext

from structured_router.records.conversation import Conversation, Run, Step
from structured_router.records.tools import CallOutcome


class AttemptInterrupted(Exception):
    """Ends the turn of an interrupted attempt before its next action."""


class Attempt:
    """One HTTP request, which may be a retry. It is the driver's `Store` for that request."""

    def __init__(self) -> None:
        self.task: asyncio.Task[None] | None = None
        self.is_interrupted = False
        self.is_delivered = False
        """Whether the final reply was sent to a client that was still connected."""
        self.steps: tuple[Step, ...] = ()
        """The steps that this request and its earlier attempts added to the turn."""
        self.hidden_runs: tuple[Run, ...] = ()
        """The proxy's calls for earlier requests of the turn."""
        self._first_step_index = 0
        self._read_only_names: frozenset[str] = frozenset()
        # The driver calls `save` in a worker thread.
        self._lock = threading.Lock()

    def start_turn(self, first_step_index: int, read_only_names: Iterable[str]) -> None:
        self._first_step_index = first_step_index
        self._read_only_names = frozenset(read_only_names)

    @property
    def runs(self) -> list[Run]:
        """The proxy's calls in this turn that have started or have a result."""
        new_runs = (run for step in self.steps for run in step.runs)
        return [*self.hidden_runs, *(r for r in new_runs if r.result or r.state == "started")]

    @property
    def running_write(self) -> Run | None:
        runs = (run for step in self.steps for run in step.runs)
        return next((run for run in runs if run.state == "started"), None)

    def is_write(self, run: Run) -> bool:
        """A tool that is not marked read-only is assumed to write."""
        return run.call.name not in self._read_only_names

    def interrupt(self, *, cancel_write: bool = False) -> None:
        """Cancel the request now, or as soon as its running write has a result."""
        with self._lock:
            self.is_interrupted = True
            may_cancel = cancel_write or self.running_write is None
        if may_cancel and self.task and not self.task.cancelling():
            self.task.cancel()

    def save(self, conversation: Conversation) -> None:
        pending = conversation.turn.pending
        # A cancelled read has no effect, so it stays pending and a retry runs it.
        is_starting_read = pending and pending.state == "started" and not self.is_write(pending)
        with self._lock:
            if not is_starting_read and (self.running_write or not self.is_interrupted):
                self.steps = conversation.turn.steps[self._first_step_index :]
            if self.is_interrupted:
                raise AttemptInterrupted

    def get(self, id: str) -> Conversation | None:
        """The client holds the conversation, so none can be loaded by `id`."""
        return None

    def lock_conversation(self, id: str) -> AbstractContextManager[None]:
        return nullcontext()


def get_outcome(run: Run) -> CallOutcome:
    return run.result.outcome if run.result else "unknown"


def format_outcomes(runs: Iterable[Run]) -> str:
    """Return a sentence with the name and outcome of each call that ran, and no values."""
    outcomes = [
        f"{run.call.name} ({outcome})" for run in runs if (outcome := get_outcome(run)) != "not_run"
    ]
    return f"The proxy ran these calls: {', '.join(outcomes)}." if outcomes else ""
