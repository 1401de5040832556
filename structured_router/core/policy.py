"""Which calls run, which wait for approval, and which never run."""

from collections.abc import Iterable, Sequence
from typing import Literal

from pydantic import Field

from structured_router.core.patterns import matches_tool
from structured_router.defaults import DEFAULT_MIN_WRITE_CONFIDENCE
from structured_router.records.base import Record
from structured_router.records.conversation import Conversation
from structured_router.records.tools import Tool


class Policy(Record):
    """Patterns of tool names. `deny` beats `ask`, which beats `allow`.

    A tool that no pattern matches runs if it is marked read-only, or is a Python function that is
    not marked as a write. Any other waits. Low confidence makes an allowed call wait too. Nothing
    that a model or a result says can allow a call.
    """

    allow: Sequence[str] = ()
    ask: Sequence[str] = ()
    deny: Sequence[str] = ()
    min_confidence: float = Field(default=0, ge=0, le=1)
    """The calls of a decision with less confidence than this, or with none, wait as well."""
    min_write_confidence: float = Field(default=DEFAULT_MIN_WRITE_CONFIDENCE, ge=0, le=1)
    """The same, for tools that are not marked read-only. It ignores a confidence of None.

    A tool that is marked as not destructive waits below the square of it.
    """

    def is_low_confidence(
        self, confidence: float | None, *, is_write: bool, is_destructive: bool = True
    ) -> bool:
        if (confidence or 0) < self.min_confidence:
            return True
        threshold = self.min_write_confidence ** (1 if is_destructive else 2)
        return is_write and confidence is not None and confidence < threshold

    def describe_low_confidence(self, confidence: float | None) -> str:
        """Name the threshold and the remedy, for a `confidence` that `is_low_confidence` flags."""
        if confidence is None:
            return (
                "The decision has no confidence, which "
                f"min_confidence={self.min_confidence:g} requires. "
                "To accept such decisions, set --min-confidence to 0."
            )
        if confidence < self.min_confidence:
            return (
                f"The confidence {confidence:g} is below min_confidence={self.min_confidence:g}. "
                "To accept such decisions, lower --min-confidence, "
                "or raise a profile's --max-error."
            )
        return (
            f"The confidence {confidence:g} is below "
            f"min_write_confidence={self.min_write_confidence:g}. To accept such calls, lower "
            "--min-write-confidence, or mark the tool read-only if it only reads."
        )

    def with_bans_of(self, conversation: Conversation, tools: Iterable[Tool]) -> Policy:
        only = conversation.only
        filtered_names = (tool.name for tool in tools if only and not matches_tool(only, tool))
        deny = (*self.deny, *conversation.denied, *filtered_names)
        return self.model_copy(update={"deny": deny, "ask": (*self.ask, *conversation.asked)})

    def get_permission(self, tool: Tool) -> Literal["allow", "ask", "deny"]:
        if matches_tool(self.deny, tool):
            return "deny"
        if matches_tool(self.ask, tool):
            return "ask"
        is_unmarked_function = tool.origin == "function" and not tool.writes
        is_exempt = tool.read_only or is_unmarked_function or tool.origin == "client"
        return "allow" if is_exempt or matches_tool(self.allow, tool) else "ask"
