"""Keeps the servers' secrets out of a store, without changing a request or an argument.

A secret that the user typed, or that the model copied into a call, is stored as a placeholder. A
router that has the same secret restores it on loading, so the conversation continues exactly.
"""

import hashlib
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import lru_cache, partial

from structured_router.records.base import map_strings
from structured_router.records.conversation import Conversation, Step, Turn
from structured_router.records.tools import Call
from structured_router.storage.store import Store

type _Transform = Callable[[str], str]

_PLACEHOLDER = re.compile(r"\[secret:[0-9a-f]{12}\]")


class RedactingStore:
    def __init__(self, store: Store, secrets: set[str]) -> None:
        self._store = store
        self._secrets = secrets
        self._secret_pattern = re.compile(
            "|".join(map(re.escape, sorted(secrets, key=len, reverse=True)))
        )
        self._get_placeholder = lru_cache(maxsize=1024)(_compute_placeholder)

    def get(self, id: str) -> Conversation | None:
        def restore_secret(match: re.Match[str]) -> str:
            matching = (s for s in self._secrets if self._get_placeholder(s, id) == match[0])
            return next(matching, match[0])

        conversation = self._store.get(id)
        return conversation and _map_texts(conversation, partial(_PLACEHOLDER.sub, restore_secret))

    def save(self, conversation: Conversation) -> None:
        def replace_secret(match: re.Match[str]) -> str:
            return self._get_placeholder(match[0], conversation.id)

        self._store.save(
            _map_texts(conversation, partial(self._secret_pattern.sub, replace_secret))
        )

    def lock_conversation(self, id: str) -> AbstractContextManager[None]:
        return self._store.lock_conversation(id)


def _compute_placeholder(secret: str, conversation_id: str) -> str:
    """It derives from the secret, so no text can forge it, and slowly, so it is hard to reverse."""
    key, salt = secret.encode(errors="replace"), conversation_id.encode(errors="replace")
    return f"[secret:{hashlib.scrypt(key, salt=salt, n=2**12, r=8, p=1, dklen=6).hex()}]"


def _map_texts(conversation: Conversation, transform: _Transform) -> Conversation:
    """Results are left alone, since they are redacted as they arrive."""
    system = conversation.system and transform(conversation.system)
    turns = tuple(_map_turn(turn, transform) for turn in conversation.turns)
    return conversation.model_copy(update={"system": system, "turns": turns})


def _map_turn(turn: Turn, transform: _Transform) -> Turn:
    steps = tuple(_map_step(step, transform) for step in turn.steps)
    return turn.model_copy(update={"prompt": transform(turn.prompt), "steps": steps})


def _map_step(step: Step, transform: _Transform) -> Step:
    def map_call(call: Call) -> Call:
        return call.model_copy(update={"arguments": map_strings(call.arguments, transform)})

    decision, evidence = step.decision, step.decision.evidence
    changes = {
        "calls": tuple(map(map_call, decision.calls)),
        "response": decision.response and transform(decision.response),
        "evidence": evidence.model_copy(
            update={
                "notes": tuple(map(transform, evidence.notes)),
                "plan": tuple(map(transform, evidence.plan)),
            }
        ),
    }
    runs = tuple(run.model_copy(update={"call": map_call(run.call)}) for run in step.runs)
    return step.model_copy(update={"decision": decision.model_copy(update=changes), "runs": runs})
