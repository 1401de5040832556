"""An MCP server that stores memories in SQLite, with label filters and full-text search."""

import argparse
import json
import logging
import os
import re
import sqlite3
import threading
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated

import platformdirs
from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

FORMAT_VERSION = 1
APPLICATION_ID = int.from_bytes(b"SRme")
MAX_TEXT_LENGTH = 4000
MAX_LABEL_LENGTH = 100
MAX_TAG_COUNT = 20
MAX_PAGE_SIZE = 50
DEFAULT_PAGE_SIZE = 5
MAX_SQLITE_INTEGER = 2**63 - 1
LOCK_TIMEOUT_SECONDS = 10
MIN_PREFIX_LENGTH = 4
MIN_SPELLING_SIMILARITY = 0.82
MAX_CORRECTED_TERMS = 10

SCHEMA_STATEMENTS = (
    # AUTOINCREMENT never reuses an id, so a repeated forget cannot delete a newer memory.
    "CREATE TABLE memories (id INTEGER PRIMARY KEY AUTOINCREMENT, content TEXT NOT NULL,"
    " topic TEXT NOT NULL, tags TEXT NOT NULL, time TEXT NOT NULL, instant INTEGER NOT NULL)",
    "CREATE INDEX by_instant ON memories (instant)",
    "CREATE VIRTUAL TABLE words USING fts5(text, tokenize='porter unicode61 remove_diacritics 2')",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
STOP_WORD_PATTERN = re.compile(
    "a|about|am|an|and|are|at|be|can|did|do|does|for|from|has|have|how|i|in|is|it|me|my|of|on|or"
    "|s|that|the|to|was|we|were|what|when|where|which|who|why|with|you|your"
)
# Closing any descriptor of a file releases all of the process's POSIX locks on it, so one thread
# must not create the database while another is in a transaction.
DATABASE_LOCK = threading.Lock()

# A `type` statement would put a $ref in the input schemas.
Limit = Annotated[int, Field(description="Most results to return", ge=1, le=MAX_PAGE_SIZE)]


def _normalize_text(name: str, value: str | None, max_length: int) -> str:
    """Strip `value` and check its length. Small models send blank strings for unused arguments."""
    text = (value or "").strip()
    if len(text) > max_length:
        raise ToolError(f"{name} has {len(text)} characters; the limit is {max_length}.")
    return text


def _parse_timestamp(text: str, *, end_of_day: bool = False) -> int:
    """Return microseconds since the Unix epoch, which are comparable across time zones."""
    error_message = (
        f"Cannot parse the time {text!r}. Write 2025-03-14 or 2025-03-14T09:30:00+01:00."
    )
    # fromisoformat accepts any separator, and would parse 2025-03-14+01:00 as the time 01:00.
    if not (format_match := re.fullmatch(r"\d{4}-\d\d-\d\d([T ]\d.*)?", text)):
        raise ToolError(error_message)
    try:
        parsed_time = datetime.fromisoformat(text)
    except ValueError as exc:
        raise ToolError(error_message) from exc
    elapsed = parsed_time.replace(tzinfo=parsed_time.tzinfo or UTC) - datetime(
        1970, 1, 1, tzinfo=UTC
    )
    if end_of_day and not format_match[1]:
        elapsed += timedelta(days=1, microseconds=-1)
    return elapsed // timedelta.resolution


def _serialize_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _format_page(rows: list[sqlite3.Row], limit: int, **pagination_fields: object) -> str:
    """Format up to `limit` rows. Callers fetch one extra row, which indicates a next page."""
    if not rows:
        return "No memories found."
    memories = []
    for row in rows[:limit]:
        fields = {**dict(row), "tags": json.loads(row["tags"])}
        memories.append({key: value for key, value in fields.items() if value and key != "instant"})
    return _serialize_json(
        {"memories": memories, **(pagination_fields if len(rows) > limit else {})}
    )


def _initialize_database(connection: sqlite3.Connection, path: Path) -> None:
    version = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT_VERSION:
        raise ToolError(
            f"{path} has format version {version}, newer than the supported {FORMAT_VERSION}."
            " Upgrade structured-router."
        )
    if version == 0 and not connection.execute("SELECT 1 FROM sqlite_master").fetchone():
        for statement in SCHEMA_STATEMENTS:
            connection.execute(statement)
    if connection.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
        raise ToolError(f"{path} is not a memory database. Choose another file with --db.")
    if path.stat().st_mode & 0o077:
        path.chmod(0o600)


def _find_terms(text: str) -> list[str]:
    """Return the words of `text` without stop words, unless it has no others."""
    words = list(dict.fromkeys(re.findall(r"[^\W_]+", unicodedata.normalize("NFC", text).lower())))
    return [word for word in words if not STOP_WORD_PATTERN.fullmatch(word)] or words


def _rank_memories(connection: sqlite3.Connection, terms: list[str]) -> list[int]:
    """Return ids, by the number of `terms` that match and then the newest first."""
    match_counts: Counter[int] = Counter()
    for term in terms:
        # Quoting stops FTS5 from parsing a term such as NOT or NEAR as an operator.
        query = f'"{term}"*' if len(term) >= MIN_PREFIX_LENGTH else f'"{term}"'
        rows = connection.execute("SELECT rowid FROM words WHERE words MATCH ?", (query,))
        match_counts.update(row[0] for row in rows)
    return sorted(match_counts, key=lambda id: (-match_counts[id], -id))


def _correct_spelling(connection: sqlite3.Connection, terms: list[str]) -> list[str]:
    """Return the indexed terms that are spelled almost like one of `terms`."""
    connection.execute("CREATE VIRTUAL TABLE temp.terms USING fts5vocab(main, words, row)")
    vocabulary = [row["term"] for row in connection.execute("SELECT term FROM terms")]
    words = [term for term in terms if term.isalpha() and len(term) > MIN_PREFIX_LENGTH]
    return [
        match
        for word in words[:MAX_CORRECTED_TERMS]
        for match in get_close_matches(word, vocabulary, 1, MIN_SPELLING_SIMILARITY)
    ]


def _check_same_subject(connection: sqlite3.Connection, memory_id: int, content: str) -> None:
    """A model that guesses an id must not hide an unrelated memory."""
    if memory_id not in _rank_memories(connection, _find_terms(content)):
        raise ToolError(
            f"replaces={memory_id} is not a memory that shares a word with content, so nothing "
            "was saved. Leave out replaces, or use search to find the id."
        )


def _remove_from_index(connection: sqlite3.Connection, memory_id: int) -> None:
    """A memory that is not in the index is found only by `browse`."""
    connection.execute("DELETE FROM words WHERE rowid = ?", (memory_id,))
    # FTS5 keeps deleted words in the file until its index is merged.
    connection.execute("INSERT INTO words (words) VALUES ('optimize')")


@dataclass(frozen=True)
class MemoryTools:
    """The tools, bound to one database. Each call is one transaction on its own connection."""

    path: Path | None

    @contextmanager
    def _open_transaction(self) -> Iterator[sqlite3.Connection]:
        home_directory = os.getenv("STRUCTURED_ROUTER_HOME")
        data_directory = (
            Path(home_directory)
            if home_directory
            else platformdirs.user_data_path("structured-router")
        )
        path = (self.path or data_directory / "memory.db").expanduser().absolute()
        if not DATABASE_LOCK.acquire(timeout=LOCK_TIMEOUT_SECONDS):
            raise ToolError(f"The memory database {path} is busy. Try again.")
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(FileExistsError):
                path.touch(mode=0o600, exist_ok=False)
            with (
                closing(
                    sqlite3.connect(path, timeout=LOCK_TIMEOUT_SECONDS, isolation_level=None)
                ) as connection,
                connection,
            ):
                connection.row_factory = sqlite3.Row
                connection.create_function(
                    "contains", 2, lambda text, substring: substring in text.casefold()
                )
                connection.execute("PRAGMA secure_delete = ON")
                # Any call may create the schema, and SQLite ignores the busy timeout when a
                # read transaction is upgraded to a write while another process writes.
                connection.execute("BEGIN IMMEDIATE")
                _initialize_database(connection, path)
                yield connection
        except (OSError, sqlite3.Error) as exc:
            raise ToolError(f"Cannot use the memory database {path}: {exc}") from exc
        except OverflowError as exc:
            raise ToolError("The id or cursor is out of range.") from exc
        except UnicodeError as exc:
            raise ToolError("The text is not valid Unicode.") from exc
        finally:
            DATABASE_LOCK.release()

    def remember(
        self,
        content: Annotated[str, Field(description="The whole fact, in the user's words")],
        topic: Annotated[str | None, Field(description="Short topic label")] = None,
        tags: Annotated[list[str] | None, Field(description="Short tag labels")] = None,
        time: Annotated[str | None, Field(description="ISO date or time of the event")] = None,
        replaces: Annotated[int | None, Field(description="Id of a note that it corrects")] = None,
    ) -> str:
        """Save a note: a new or changed fact that the user tells you."""
        if not (content := _normalize_text("content", content, MAX_TEXT_LENGTH)):
            raise ToolError("content is empty. Pass the fact to save.")
        topic = _normalize_text("topic", topic, MAX_LABEL_LENGTH)
        if (tag_count := len(tags or [])) > MAX_TAG_COUNT:
            raise ToolError(f"tags has {tag_count} entries; the limit is {MAX_TAG_COUNT}.")
        tags = list(
            dict.fromkeys(
                filter(None, (_normalize_text("tag", tag, MAX_LABEL_LENGTH) for tag in tags or []))
            )
        )
        time = (
            _normalize_text("time", time, MAX_LABEL_LENGTH)
            or f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        )
        row = (content, topic, _serialize_json(tags), time, _parse_timestamp(time))
        with self._open_transaction() as connection:
            if replaces:
                _check_same_subject(connection, replaces, content)
                _remove_from_index(connection, replaces)
            memory_id = connection.execute(
                "INSERT INTO memories VALUES (NULL, ?, ?, ?, ?, ?)", row
            ).lastrowid
            text = " ".join([content, topic, *tags])
            connection.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", (memory_id, text))
        return f"Saved as memory {memory_id}{f', in place of {replaces}' if replaces else ''}."

    def recall(
        self,
        topic: Annotated[str | None, Field(description="Exact topic")] = None,
        tag: Annotated[str | None, Field(description="Exact tag")] = None,
        since: Annotated[str | None, Field(description="Earliest ISO date or time")] = None,
        until: Annotated[str | None, Field(description="Latest ISO date or time")] = None,
        contains: Annotated[str | None, Field(description="Text it must contain")] = None,
        limit: Limit = DEFAULT_PAGE_SIZE,
    ) -> str:
        """List the notes that have an exact tag, topic or date."""
        since = _normalize_text("since", since, MAX_LABEL_LENGTH)
        until = _normalize_text("until", until, MAX_LABEL_LENGTH)
        start = _parse_timestamp(since) if since else -MAX_SQLITE_INTEGER
        end = _parse_timestamp(until, end_of_day=True) if until else MAX_SQLITE_INTEGER
        if start > end:
            raise ToolError(f"since={since!r} is after until={until!r}. Swap them.")
        filters = {
            "topic = ?": _normalize_text("topic", topic, MAX_LABEL_LENGTH),
            "? IN (SELECT value FROM json_each(tags))": _normalize_text(
                "tag", tag, MAX_LABEL_LENGTH
            ),
            "contains(content, ?)": _normalize_text(
                "contains", contains, MAX_TEXT_LENGTH
            ).casefold(),
        }
        active_filters = {clause: value for clause, value in filters.items() if value}
        where_clause = " AND ".join(
            ["instant BETWEEN ? AND ?", "id IN (SELECT rowid FROM words)", *active_filters]
        )
        with self._open_transaction() as connection:
            rows = connection.execute(
                f"SELECT * FROM memories WHERE {where_clause}"
                " ORDER BY instant DESC, id DESC LIMIT ?",
                (start, end, *active_filters.values(), limit + 1),
            ).fetchall()
            may_search = topic and not (rows or since or until)
            is_guessed = may_search and not all(
                connection.execute(f"SELECT 1 FROM memories WHERE {clause}", (value,)).fetchone()
                for clause, value in active_filters.items()
            )
        # A model cannot know which labels a memory was saved under, so it often guesses them.
        if is_guessed:
            return self.search(" ".join(active_filters.values())[:MAX_TEXT_LENGTH], limit)
        return _format_page(rows, limit, more=True)

    def search(
        self,
        query: Annotated[str, Field(description="Words to look for")],
        limit: Limit = DEFAULT_PAGE_SIZE,
    ) -> str:
        """Look up notes. Use it for any question about the user's life, things or people."""
        terms = _find_terms(_normalize_text("query", query, MAX_TEXT_LENGTH))
        with self._open_transaction() as connection:
            ids = _rank_memories(connection, terms)
            ids = ids or _rank_memories(connection, _correct_spelling(connection, terms))
            rows = [
                connection.execute("SELECT * FROM memories WHERE id = ?", (id,)).fetchone()
                for id in ids[: limit + 1]
            ]
        return _format_page(rows, limit, more=True)

    def browse(
        self,
        cursor: Annotated[int | None, Field(description="next_cursor of the last page")] = None,
        limit: Limit = DEFAULT_PAGE_SIZE,
    ) -> str:
        """List all notes."""
        with self._open_transaction() as connection:
            rows = connection.execute(
                "SELECT *, id NOT IN (SELECT rowid FROM words) AS replaced FROM memories"
                " WHERE id < ? ORDER BY id DESC LIMIT ?",
                (cursor or MAX_SQLITE_INTEGER, limit + 1),
            ).fetchall()
        return _format_page(rows, limit, next_cursor=rows[:limit][-1]["id"] if rows else None)

    def forget(self, id: Annotated[int, Field(description="Its id, from search")]) -> str:
        """Delete a note."""
        with self._open_transaction() as connection:
            if not connection.execute("DELETE FROM memories WHERE id = ?", (id,)).rowcount:
                raise ToolError(f"No memory has id {id}. Use search to find the id.")
            _remove_from_index(connection, id)
        return f"Deleted memory {id}."


def build_server(path: Path | None = None) -> MCPServer:
    """Return a server for the database at `path`, which the first tool call creates.

    With `path=None`, the server uses the default database.
    """
    # Any other log_level would reconfigure the logging of a program that imports this module.
    memory_server = MCPServer("memory", log_level=None)
    tools = MemoryTools(path)
    read_only_tools = (tools.recall, tools.search, tools.browse)
    # Small models favor the first tool, and a needless search is harmless.
    for tool in (tools.search, tools.remember, tools.forget, tools.browse, tools.recall):
        annotations = ToolAnnotations(
            read_only_hint=tool in read_only_tools,
            destructive_hint=tool == tools.forget,
            idempotent_hint=tool != tools.remember,
            open_world_hint=False,
        )
        memory_server.add_tool(tool, annotations=annotations, structured_output=False)
    return memory_server


server = build_server()

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--db", dest="database_path", type=Path, metavar="PATH", help="the database file to use"
    )
    logging.basicConfig(level=logging.WARNING)
    build_server(parser.parse_args().database_path).run()
