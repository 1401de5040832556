"""Conversations in SQLite, readable by their owner alone."""

import hashlib
import json
import os
import secrets
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock, Timeout

from structured_router.errors import ConversationError
from structured_router.records.base import Record
from structured_router.records.conversation import Conversation, Turn
from structured_router.records.settings import get_home_directory
from structured_router.storage.migrations import FORMAT_VERSION, migrate_turn
from structured_router.storage.store import build_in_use_error, build_not_found_error

_BUSY_TIMEOUT_SECONDS = 30
_MAX_TITLE_CHARACTERS = 200
_CREATE_TABLES = (
    """CREATE TABLE conversations (
        id TEXT PRIMARY KEY, updated TEXT NOT NULL, revision TEXT NOT NULL, title TEXT NOT NULL,
        turns INTEGER NOT NULL, pending TEXT, header TEXT NOT NULL)""",
    """CREATE TABLE turns (
        conversation TEXT NOT NULL, position INTEGER NOT NULL, turn TEXT NOT NULL,
        PRIMARY KEY (conversation, position))""",
)


class ConversationSummary(Record):
    id: str
    updated: str
    title: str
    turns: int
    pending: str | None
    """The tool whose call has no result yet."""


class SqliteStore:
    """Safe across threads and processes. By default, `conversations.db` in the home directory.

    A file of an earlier format is migrated when it is first used. Raises `ConversationError` if
    the file cannot be used, or is from a newer release.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.path = Path(path).expanduser() if path else get_home_directory() / "conversations.db"
        self._lock_directory = self.path.with_name(f"{self.path.name}.locks")
        self._mutex = threading.Lock()
        # Parsing a long conversation on each turn would make turns slower as it grows.
        self._cached_revision: tuple[str, Conversation] | None = None

    def __reduce__(self) -> tuple[type[SqliteStore], tuple[Path]]:
        return SqliteStore, (self.path,)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            yield
        except (sqlite3.Error, OSError, ValueError) as exc:
            raise ConversationError(
                f"Cannot use {self.path}: {str(exc).splitlines()[0]}. Check the file, its "
                "permissions and the free disk space, or change STRUCTURED_ROUTER_HOME."
            ) from exc

    @contextmanager
    def _begin_transaction(self) -> Iterator[sqlite3.Connection]:
        with self._mutex, self._translate_errors():
            if not self.path.exists():
                self.path.touch(mode=0o600)  # SQLite gives its journal the same mode.
            connection = sqlite3.connect(self.path, timeout=_BUSY_TIMEOUT_SECONDS)
            with closing(connection) as database, database:
                database.execute("PRAGMA secure_delete = ON")
                database.execute("BEGIN IMMEDIATE")
                self._upgrade_format(database)
                yield database

    def _upgrade_format(self, database: sqlite3.Connection) -> None:
        """It runs inside the caller's transaction, so a failure leaves the file as it was."""
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version == FORMAT_VERSION:
            return
        if version > FORMAT_VERSION:
            raise ConversationError(
                f"{self.path} has format {version}, from a newer structured-router. "
                "Upgrade to open it."
            )
        for statement in _CREATE_TABLES if version == 0 else ():
            database.execute(statement)
        for (row_id,) in database.execute("SELECT rowid FROM turns").fetchall():
            query = database.execute("SELECT turn FROM turns WHERE rowid = ?", (row_id,))
            # A corrupt turn fails its own conversation when that is loaded, and no other.
            with suppress(ValueError, LookupError, TypeError):
                turn = json.dumps(migrate_turn(json.loads(query.fetchone()[0]), version))
                database.execute("UPDATE turns SET turn = ? WHERE rowid = ?", (turn, row_id))
        database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    @contextmanager
    def lock_conversation(self, id: str) -> Iterator[None]:
        # The system releases a file lock when its process dies, so a held one means a live writer.
        lock = FileLock(self._get_lock_path(id), mode=0o600, thread_local=False)
        with self._translate_errors():
            self._lock_directory.mkdir(mode=0o700, exist_ok=True)
            try:
                lock.acquire(blocking=False)
            except Timeout:
                raise build_in_use_error(id) from None
        try:
            yield
        finally:
            lock.release()

    def _get_lock_path(self, id: str) -> Path:
        return self._lock_directory / hashlib.sha256(id.encode(errors="replace")).hexdigest()[:32]

    def get(self, id: str) -> Conversation | None:
        with self._begin_transaction() as database:
            query = "SELECT revision, header FROM conversations WHERE id = ?"
            if (row := database.execute(query, (id,)).fetchone()) is None:
                return None
            revision, header = row
            if self._cached_revision is None or self._cached_revision[0] != revision:
                query = "SELECT turn FROM turns WHERE conversation = ? ORDER BY position"
                # Pydantic's own JSON parser stops at a lower nesting depth than its serializer.
                turns = [
                    Turn.model_validate(json.loads(turn))
                    for (turn,) in database.execute(query, (id,))
                ]
                fields = json.loads(header) | {"turns": turns}
                self._cached_revision = (revision, Conversation.model_validate(fields))
            return self._cached_revision[1]

    def save(self, conversation: Conversation) -> None:
        id, turns = conversation.id, conversation.turns
        pending = conversation.turn.pending
        revision = secrets.token_hex(8)
        with self._begin_transaction() as database:
            row = database.execute("SELECT turns FROM conversations WHERE id = ?", (id,)).fetchone()
            # Earlier turns never change, so a save costs the same however many there are.
            database.executemany(
                "INSERT OR REPLACE INTO turns VALUES (?, ?, ?)",
                [
                    (id, index, turns[index].model_dump_json())
                    for index in range(row[0] - 1 if row else 0, len(turns))
                ],
            )
            database.execute(
                "INSERT OR REPLACE INTO conversations VALUES (?, ?, ?, ?, ?, ?, ?)",
                (
                    id,
                    datetime.now(UTC).isoformat(),
                    revision,
                    turns[0].prompt[:_MAX_TITLE_CHARACTERS],
                    len(turns),
                    pending and pending.call.name,
                    conversation.model_dump_json(exclude={"turns"}),
                ),
            )
            self._cached_revision = (revision, conversation)

    def list_summaries(self) -> list[ConversationSummary]:
        """The most recently changed conversation comes first."""
        fields = list(ConversationSummary.model_fields)
        with self._begin_transaction() as database:
            query = f"SELECT {', '.join(fields)} FROM conversations ORDER BY updated DESC"
            rows = database.execute(query)
            return [ConversationSummary(**dict(zip(fields, row, strict=True))) for row in rows]

    def delete(self, id: str) -> None:
        """Erase a conversation without parsing it, so that a corrupt one can be deleted too."""
        with self.lock_conversation(id), self._begin_transaction() as database:
            database.execute("DELETE FROM turns WHERE conversation = ?", (id,))
            row_count = database.execute("DELETE FROM conversations WHERE id = ?", (id,)).rowcount
        self._get_lock_path(id).unlink(missing_ok=True)
        if not row_count:
            raise build_not_found_error(id)
