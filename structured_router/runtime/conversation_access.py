"""Finds and locks the conversation of a request, and checks that the caller may continue it."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, nullcontext
from typing import Any

from structured_router.errors import MetadataMismatch, UsageError
from structured_router.records.conversation import Conversation
from structured_router.schema.contract import copy_json_value
from structured_router.storage.store import Store, load_conversation

_MAX_ID_LENGTH = 256


@asynccontextmanager
async def lock_conversation(
    store: Store | None, source: Conversation | str
) -> AsyncIterator[Conversation]:
    """Yield the latest state of a conversation, which no other writer changes meanwhile."""
    id = source if isinstance(source, str) else source.id
    with store.lock_conversation(id) if store else nullcontext():
        if isinstance(source, str):
            yield await asyncio.to_thread(load_conversation, store, id)
        else:
            yield (store and await asyncio.to_thread(store.get, id)) or source


def select_conversation(
    conversation: Conversation | str | None, id: str | None, system: str | None
) -> Conversation | str:
    """With `id`, the result stands for the stored conversation, or else starts one."""
    if id is None:
        return conversation or Conversation(system=system)
    if conversation is not None:
        raise UsageError("Pass either conversation or conversation_id, and not both.")
    if not (isinstance(id, str) and id.isprintable() and 0 < len(id) <= _MAX_ID_LENGTH):
        raise UsageError(
            f"conversation_id must be a string of 1 to {_MAX_ID_LENGTH} printable characters."
        )
    return Conversation(id=id, system=system)


def apply_metadata(conversation: Conversation, metadata: Mapping[str, Any] | None) -> Conversation:
    """A new conversation takes `metadata`. Raises `MetadataMismatch` if another lacks it."""
    try:
        values = copy_json_value(dict(metadata or {}))
    except ValueError as exc:
        raise UsageError(f"metadata cannot be stored: {exc}. Convert its values.") from exc
    if not conversation.turns:
        return conversation.model_copy(update={"metadata": conversation.metadata | values})
    if keys := [key for key in values if conversation.metadata.get(key, ...) != values[key]]:
        raise MetadataMismatch(
            f"Conversation {conversation.id} has another {', '.join(keys)}, so nothing was run."
        )
    return conversation
