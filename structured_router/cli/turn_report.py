"""Reports the calls of a turn that ends without an answer."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from structured_router.cli import failures, terminal
from structured_router.core.failures import format_call_log
from structured_router.errors import RouterError
from structured_router.records.base import JsonObject
from structured_router.records.conversation import Conversation
from structured_router.storage.sqlite import SqliteStore
from structured_router.storage.store import MemoryStore, Store


class TrackingStore:
    """Retains the last saved state, because a signal or a stdout error carries no conversation."""

    def __init__(self, *, is_persistent: bool) -> None:
        self.is_persistent = is_persistent
        self.last_saved: Conversation | None = None
        self.resumable_id: str | None = None
        """The id of the last conversation that was read from or written to the disk."""
        self._store: Store = SqliteStore() if is_persistent else MemoryStore()

    def get(self, id: str) -> Conversation | None:
        conversation = self._store.get(id)
        if conversation and self.is_persistent:
            self.resumable_id = id
        return conversation

    def save(self, conversation: Conversation) -> None:
        self._store.save(conversation)
        self.last_saved = conversation
        if self.is_persistent:
            self.resumable_id = conversation.id

    def lock_conversation(self, id: str) -> AbstractContextManager[None]:
        return self._store.lock_conversation(id)


@contextmanager
def report_turn_failure(store: TrackingStore, *, as_json: bool) -> Iterator[None]:
    """On a failure, print its cause, the calls and the conversation's id, and exit.

    Enter it before the router, so that the turn has stopped when the report is built.
    """
    try:
        yield
    except failures.EXPECTED_FAILURES as failure:
        conversation = _get_last_state(failure, store)
        if as_json:
            call_log = format_call_log(conversation) if conversation else ""
            failures.print_error_object(
                {
                    "error": failures.format_failure(failure, call_log),
                    "calls": _build_call_reports(conversation) if conversation else [],
                    "conversation": store.resumable_id,
                }
            )
        print_turn_failure(failure, store)
        print_continuation_hint(store)
        failures.exit_with_failure(failure)


def print_turn_failure(failure: BaseException, store: TrackingStore) -> None:
    conversation = _get_last_state(failure, store)
    failures.print_failure(failure, format_call_log(conversation) if conversation else "")


def print_continuation_hint(store: TrackingStore) -> None:
    if store.resumable_id:
        terminal.print_status(f"Continue with -c {store.resumable_id}", style="dim")


def _get_last_state(failure: BaseException, store: TrackingStore) -> Conversation | None:
    """An error's own state is preferred, since it includes a result that could not be saved."""
    return (failure.conversation if isinstance(failure, RouterError) else None) or store.last_saved


def _build_call_reports(conversation: Conversation) -> list[JsonObject]:
    return [
        run.to_report() | ({} if run.result else {"is_error": True, "outcome": "unknown"})
        for run in conversation.turn.runs
        if run.result or run.state == "started"
    ]
