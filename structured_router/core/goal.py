"""The constraints that a caller puts on a decision."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from structured_router.records.base import JsonObject
from structured_router.schema.contract import Contract
from structured_router.schema.toolset import Toolset


@dataclass(frozen=True)
class Goal:
    toolset: Toolset
    may_call: bool = True
    must_call: bool = False
    needs_answer: bool = True
    """Whether to generate an answer when no call is made."""
    runs_calls: bool = False
    """Whether calls will be run, and the model asked again with their results."""
    output: Contract | None = None
    max_calls: int | None = None
    max_tokens: int | None = None
    reports_truncation: bool = False
    """Whether a reply that reaches its limit on tokens is returned as truncated, not repaired."""
    options: JsonObject = field(default_factory=dict)
    server_instructions: Mapping[str, str] = field(default_factory=dict)
    """The non-empty, redacted instructions of each server with a tool in `toolset`, by name."""
    working_directory: str | None = None
    """The process's current directory, if a tool may resolve paths on this machine."""
