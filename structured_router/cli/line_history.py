"""The line history of `chat`, derived from the stored conversations.

Earlier releases appended typed lines to `chat-history`. That file is read, and never extended.
"""

import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from structured_router.errors import ConversationError, RouterError
from structured_router.records.conversation import Conversation
from structured_router.records.settings import get_home_directory
from structured_router.storage.sqlite import SqliteStore

_MAX_CONVERSATIONS = 100
# A longer prompt is piped input, which is too large for a line editor.
_MAX_LINE_CHARACTERS = 10_000
_SLASH_COMMAND = re.compile(r"/[a-z]+(?: |$)")
# In prompt_toolkit's format, an entry is a run of lines that each start with a plus sign.
_LEGACY_ENTRY = re.compile(r"(?m)(?:^\+.*\n?)+")


def load_history(store: SqliteStore) -> list[str]:
    """Return distinct lines, the oldest first."""
    recent_ids = [summary.id for summary in store.list_summaries()[:_MAX_CONVERSATIONS]]
    lines = _read_legacy_lines()
    for conversation in _load_readable_conversations(store, reversed(recent_ids)):
        prompts = (turn.prompt for turn in conversation.turns)
        lines += [prompt for prompt in prompts if len(prompt) <= _MAX_LINE_CHARACTERS]
    return list(dict.fromkeys(reversed(lines)))[::-1]


def erase_legacy_lines(store: SqliteStore, conversation_id: str) -> None:
    """Remove a conversation's lines from `chat-history`. Call it before the deletion."""
    if not (lines := _read_legacy_lines()):
        return
    erased_lines = _find_conversation_lines(store, conversation_id, lines)
    retained_lines: list[str] = []
    is_next_prompt_erased = False
    for line in reversed(lines):
        if not _SLASH_COMMAND.match(line):
            is_next_prompt_erased = line in erased_lines
        # A system prompt belongs to the conversation of the prompt that follows it.
        if not (line in erased_lines or (is_next_prompt_erased and line.startswith("/system "))):
            retained_lines.append(line)
    if len(retained_lines) < len(lines):
        _write_legacy_lines(retained_lines[::-1])


def _find_conversation_lines(
    store: SqliteStore, conversation_id: str, lines: list[str]
) -> set[str]:
    try:
        conversation = store.get(conversation_id)
    except ConversationError:
        # Any prompt that no readable conversation has may belong to the corrupt one.
        stored_ids = [summary.id for summary in store.list_summaries()]
        readable_conversations = _load_readable_conversations(store, stored_ids)
        prompts = {line for line in lines if not _SLASH_COMMAND.match(line)}
        return prompts.difference(*map(_get_typed_lines, readable_conversations))
    return _get_typed_lines(conversation) if conversation else set()


def _get_typed_lines(conversation: Conversation) -> set[str]:
    return {f"/system {conversation.system}", *(turn.prompt.strip() for turn in conversation.turns)}


def _load_readable_conversations(store: SqliteStore, ids: Iterable[str]) -> Iterator[Conversation]:
    for conversation_id in ids:
        with suppress(ConversationError):
            if conversation := store.get(conversation_id):
                yield conversation


def _get_legacy_path() -> Path:
    return get_home_directory() / "chat-history"


def _read_legacy_lines() -> list[str]:
    try:
        text = _get_legacy_path().read_bytes().decode(errors="replace")
    except FileNotFoundError:
        return []
    return [entry[1:].replace("\n+", "\n").strip() for entry in _LEGACY_ENTRY.findall(text)]


def _write_legacy_lines(lines: list[str]) -> None:
    path = _get_legacy_path()
    if not lines:
        path.unlink()
        return
    text = "".join("\n+" + line.replace("\n", "\n+") + "\n" for line in lines)
    try:
        with tempfile.TemporaryDirectory(dir=path.parent) as temporary_directory:
            temporary_path = Path(temporary_directory, path.name)
            temporary_path.touch(mode=0o600)
            temporary_path.write_bytes(text.encode())
            temporary_path.replace(path)
    except OSError as exc:
        raise RouterError(
            f"Cannot rewrite {path}: {exc.strerror}. Nothing was deleted. "
            "Free disk space or remove that file, then run the command again."
        ) from exc
