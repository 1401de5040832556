"""What a running turn reports, in order. Its serialized form is safe to send to a client."""

from collections.abc import Callable
from typing import Literal

from pydantic import field_serializer

from structured_router.records.base import JsonObject, Record
from structured_router.records.conversation import Answer
from structured_router.records.decisions import Decision
from structured_router.records.tools import Call, ToolResult


class Text(Record):
    """The next chunk of the answer."""

    type: Literal["text"] = "text"
    text: str


class Decided(Record):
    type: Literal["decision"] = "decision"
    decision: Decision

    @field_serializer("decision")
    def _serialize_decision(self, decision: Decision) -> JsonObject:
        """The evidence names other tools, and quotes sentences that were withheld."""
        return decision.model_dump(exclude={"evidence"})


class Repair(Record):
    """A reply was rejected and the model is asked again. Discard the text of this step so far."""

    type: Literal["repair"] = "repair"
    problem: str


class ToolStarted(Record):
    type: Literal["tool_started"] = "tool_started"
    call_id: str
    call: Call


class ToolProgress(Record):
    type: Literal["tool_progress"] = "tool_progress"
    call_id: str
    name: str
    progress: float
    total: float | None = None
    message: str | None = None


class ToolFinished(Record):
    type: Literal["tool_finished"] = "tool_finished"
    call_id: str
    call: Call
    result: ToolResult


class Stopped(Record):
    type: Literal["stopped"] = "stopped"
    answer: Answer

    @field_serializer("answer")
    def _serialize_answer(self, answer: Answer) -> JsonObject:
        """The conversation holds the system prompt and every turn, so only its id is sent."""
        fields = {"conversation": answer.conversation.id, "pending": answer.to_report()["pending"]}
        return answer.model_dump(mode="json", exclude={"conversation"}) | fields


type Event = Text | Decided | Repair | ToolStarted | ToolProgress | ToolFinished | Stopped
type EventCallback = Callable[[Event], None]
