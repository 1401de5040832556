"""What `learn` keeps of a user's labelled cases."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from pydantic import Field

from structured_router.records.base import Record
from structured_router.records.tools import Tool

PROFILE_FORMAT = 1
NO_CALL = ""


class Example(Record):
    request: str
    calls: tuple[tuple[str, Any], ...] = ()
    """Each call's tool and arguments. A typed output is one call of `output`."""

    @property
    def label(self) -> str:
        return self.calls[0][0] if self.calls else NO_CALL


class ErrorBound(Record):
    """With 90% confidence, at most `max_error` of the rows that reach `threshold` are wrong."""

    max_error: float = Field(gt=0, lt=1)
    threshold: float = Field(ge=0, le=1)
    unattended_share: float
    row_count: int
    escalate_to: str | None = None


class Profile(Record):
    format: Literal[1] = 1
    model: str
    tool_digests: dict[str, str]
    output_digest: str | None = None
    examples: tuple[Example, ...] = Field(min_length=1, repr=False)
    vectors: str | None = Field(default=None, repr=False)
    """The examples' embeddings as signed bytes, in base64."""
    temperatures: dict[str, float] = Field(default_factory=dict)
    """How sharply the nearest examples vote, when compared by `words` and by `meaning`."""
    error_bound: ErrorBound | None = None


class Guidance(NamedTuple):
    """What a profile says about one request."""

    examples: tuple[Example, ...] = ()
    """The most similar ones, the nearest last."""
    support: Mapping[str, float] = {}
    """The examples' vote for each tool, and for `NO_CALL`."""
    class_values: frozenset[str] = frozenset()
    """Values that recur as labels, and so belong to no single request."""


def compute_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def compute_tool_digest(tool: Tool) -> str:
    return compute_digest([tool.description, tool.input_schema])
