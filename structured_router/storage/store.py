"""The protocol of a conversation store, and the one in memory."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol

from structured_router.errors import ConversationError, ConversationInUse, ConversationNotFound
from structured_router.records.conversation import Conversation


class Store(Protocol):
    """Keeps conversations between turns."""

    def get(self, id: str) -> Conversation | None: ...

    def save(self, conversation: Conversation) -> None:
        """Return once `conversation` is durable, since a call starts only after that."""

    def lock_conversation(self, id: str) -> AbstractContextManager[None]:
        """Become the conversation's only writer, or raise `ConversationError` at once."""


def build_in_use_error(id: str) -> ConversationError:
    return ConversationInUse(f"Conversation {id} is in use elsewhere. Wait for that to finish.")


def build_not_found_error(id: str) -> ConversationError:
    return ConversationNotFound(f"There is no conversation {id}. `conversations` lists them.")


def load_conversation(store: Store | None, id: str) -> Conversation:
    if store is None:
        raise ConversationError(
            f"Cannot load conversation {id}: the router has no store. "
            "Give it one, or pass the Conversation itself."
        )
    if (conversation := store.get(id)) is None:
        raise build_not_found_error(id)
    return conversation


class MemoryStore:
    """Keeps conversations for the life of the process."""

    def __init__(self) -> None:
        self._conversations: dict[str, Conversation] = {}
        self._lock_owners: dict[str, object] = {}

    def get(self, id: str) -> Conversation | None:
        return self._conversations.get(id)

    def save(self, conversation: Conversation) -> None:
        self._conversations[conversation.id] = conversation

    @contextmanager
    def lock_conversation(self, id: str) -> Iterator[None]:
        owner = object()
        if self._lock_owners.setdefault(id, owner) is not owner:
            raise build_in_use_error(id)
        try:
            yield
        finally:
            del self._lock_owners[id]
