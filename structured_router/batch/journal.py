"""The journal of an executed batch. It records each call before it starts."""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from structured_router.batch.output import restrict_to_owner, translate_write_errors
from structured_router.batch.retries import is_server_start_failure
from structured_router.batch.rows import Row
from structured_router.batch.settings_digests import SettingsDigests, check_settings_digests
from structured_router.errors import ConversationError, ServerError
from structured_router.records.conversation import Conversation, Run, Turn
from structured_router.storage.sqlite import SqliteStore

_SETTINGS_ENTRY_ID = "settings"


def build_journal_id(row: Row) -> str:
    return f"{row.position}-{row.digest}"


class Journal:
    """A `Store` with one conversation for each row, in `OUT.journal`."""

    def __init__(self, output_path: Path) -> None:
        self._store = SqliteStore(output_path.with_name(f"{output_path.name}.journal"))

    def bind_settings(self, digests: SettingsDigests) -> None:
        """Record `digests`, or raise `UsageError` if they differ from those already recorded.

        The output's own record is insufficient, because the journal is ahead of the output.
        """
        if entry := self.get(_SETTINGS_ENTRY_ID):
            check_settings_digests(json.loads(entry.turn.prompt), digests, self._store.path)
        else:
            turn = Turn(prompt=json.dumps(digests))
            self.save(Conversation(id=_SETTINGS_ENTRY_ID, turns=(turn,)))
        with translate_write_errors(self._store.path):
            restrict_to_owner(self._store.path)

    def get(self, id: str) -> Conversation | None:
        with self._translate_errors():
            conversation = self._store.get(id)
        runs = list(conversation.turn.runs) if conversation else []
        # Format 1 recorded these as failed calls. None ran, so the row can start again.
        if runs and all(
            run.result and run.failed and is_server_start_failure(run.result.text) for run in runs
        ):
            return None
        return conversation

    def save(self, conversation: Conversation) -> None:
        """Raises `ServerError` if a call could not be sent, and saves that call as pending."""
        unsent_run = next(filter(_is_unsent, conversation.turn.runs), None)
        if unsent_run:
            turn = conversation.turn.with_run(unsent_run.with_state("waiting"))
            conversation = conversation.with_turn(turn)
        with self._translate_errors():
            self._store.save(conversation)
        if unsent_run and unsent_run.result:
            raise ServerError(unsent_run.result.text)

    def lock_conversation(self, id: str) -> AbstractContextManager[None]:
        return self._store.lock_conversation(id)

    def delete_file(self) -> None:
        with translate_write_errors(self._store.path):
            self._store.path.unlink(missing_ok=True)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except ConversationError as exc:
            if exc.__cause__ is None:
                raise
            raise ConversationError(
                f"Cannot use {self._store.path}: {str(exc.__cause__).partition('\n')[0]}. Check "
                "the free disk space and the file's permissions, then rerun to resume."
            ) from exc


def _is_unsent(run: Run) -> bool:
    """Whether the call was permitted, and its server was unavailable."""
    return (
        run.state == "finished"
        and run.result is not None
        and run.result.outcome == "not_run"
        and run.result.text.startswith("The server ")
    )
