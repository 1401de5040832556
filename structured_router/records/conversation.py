"""A conversation has turns, a turn has steps, and a step's calls each get a result.

Only the last step ever changes, and only forwards. Prompts are derived from this record, so
resuming is loading it and continuing.
"""

import hashlib
import json
import secrets
from collections.abc import Iterable, Iterator
from typing import Any, Literal, Self

from pydantic import Field

from structured_router.records.base import JsonObject, Record
from structured_router.records.decisions import Decision, Usage
from structured_router.records.tools import Call, ToolResult

type Status = Literal["answered", "needs_approval", "limit_reached"]
type PauseReason = Literal["policy", "low_confidence", "unknown_outcome", "client_tool"]
type RunState = Literal[
    "waiting", "approved", "started", "finished", "denied", "blocked", "unknown"
]


def compute_seal(call: Call, server: str | None) -> str:
    """Return a short digest of one call with its exact arguments, to bind an approval to."""
    text = json.dumps([server, call.name, call.arguments], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def generate_call_id() -> str:
    return f"call_{secrets.token_hex(8)}"


class Run(Record):
    """One call and its progress. `denied` is the user's refusal, and `blocked` the policy's."""

    id: str = Field(default_factory=generate_call_id)
    call: Call
    seal: str
    server_identity: str | None = None
    """A digest of its server's address and configuration, to which an approval binds too."""
    state: RunState = "waiting"
    result: ToolResult | None = None

    @property
    def failed(self) -> bool:
        """Whether it has a result, with any outcome but `succeeded`."""
        return self.result is not None and self.result.is_error

    def with_state(self, state: RunState, result: ToolResult | None = None) -> Self:
        result = result and result.model_copy(update={"call_id": self.id})
        return self.model_copy(update={"state": state, "result": result})

    def to_report(self) -> JsonObject:
        return {
            "id": self.id,
            **self.call.model_dump(),
            "result": self.result and self.result.text,
            "is_error": self.failed,
            "outcome": self.result and self.result.outcome,
        }


class Step(Record):
    decision: Decision
    runs: tuple[Run, ...] = ()
    at_limit: bool = False


def sum_usage(steps: Iterable[Step]) -> Usage:
    return sum((step.decision.usage for step in steps), Usage())


class OutputRequest(Record):
    """The typed output that a turn was asked for, so that a resumed turn gives it too."""

    json_schema: JsonObject
    model_path: str | None = None
    has_validators: bool = False


class Turn(Record):
    prompt: str
    images: tuple[str, ...] = ()
    output: OutputRequest | None = None
    steps: tuple[Step, ...] = ()

    @property
    def runs(self) -> Iterator[Run]:
        return (run for step in self.steps for run in step.runs)

    @property
    def pending(self) -> Run | None:
        """The first call that has no result yet."""
        return next((run for run in self.runs if run.result is None), None)

    @property
    def response(self) -> str | None:
        return self.steps[-1].decision.response if self.steps and not self.steps[-1].runs else None

    def with_step(self, step: Step) -> Self:
        return self.model_copy(update={"steps": (*self.steps, step)})

    def with_run(self, updated_run: Run) -> Self:
        """Replace the run of the last step that has the id of `updated_run`."""
        *earlier_steps, step = self.steps
        runs = tuple(updated_run if run.id == updated_run.id else run for run in step.runs)
        steps = (*earlier_steps, step.model_copy(update={"runs": runs}))
        return self.model_copy(update={"steps": steps})


class ConversationHeader(Record):
    """What a conversation records of the router that ran its current turn."""

    model: str | None = None
    servers: tuple[str, ...] = ()
    """Names only: a command line or a URL may hold a secret."""
    bundled: tuple[str, ...] = ()
    """The servers that a name is enough to start again."""
    denied: tuple[str, ...] = ()
    only: tuple[str, ...] = ()
    asked: tuple[str, ...] = ()
    """The current turn's bans, filter and own `ask` rules hold wherever it is resumed."""


class Conversation(ConversationHeader):
    """Every turn, with every call and result. It is frozen, and survives a JSON round trip."""

    id: str = Field(default_factory=lambda: secrets.token_hex(6))
    system: str | None = None
    metadata: JsonObject = Field(default_factory=dict)
    """The caller's own data, such as an owner. The model never sees it."""
    turns: tuple[Turn, ...] = ()

    @property
    def turn(self) -> Turn:
        """The current turn."""
        return self.turns[-1]

    def with_header(self, header: ConversationHeader) -> Self:
        return self.model_copy(update=dict(header))

    def with_new_turn(self, turn: Turn) -> Self:
        return self.model_copy(update={"turns": (*self.turns, turn)})

    def with_turn(self, turn: Turn) -> Self:
        """Replace the current turn with a later state of it."""
        return self.model_copy(update={"turns": (*self.turns[:-1], turn)})


class Answer[OutputT = Any](Record):
    """Where a turn ended or paused."""

    status: Status
    conversation: Conversation = Field(repr=False)
    text: str = ""
    pause_reason: PauseReason | None = None
    """Why `pending` waits. Only `policy` may be approved by a standing rule."""
    supporting_calls: tuple[str, ...] = ()
    """The ids of the calls that the answer rests on. Without any, it is the model's own."""
    output: OutputT | None = None
    """The validated instance or JSON value, once a turn with a typed output is answered."""

    @property
    def calls(self) -> tuple[Run, ...]:
        """The calls of this turn that have a result."""
        return tuple(run for run in self.conversation.turn.runs if run.result is not None)

    @property
    def pending(self) -> Run | None:
        """The call that waits for approval."""
        return self.conversation.turn.pending

    @property
    def usage(self) -> Usage:
        return sum_usage(self.conversation.turn.steps)

    def to_report(self) -> JsonObject:
        """Return the fields that `ask --json` writes."""
        pending = self.pending
        return {
            "status": self.status,
            "response": None if pending else self.text,
            "calls": [run.to_report() for run in self.calls],
            "supporting_calls": list(self.supporting_calls),
            "conversation": self.conversation.id,
            "pending": pending
            and {**pending.call.model_dump(), "seal": pending.seal, "reason": self.pause_reason},
        }
