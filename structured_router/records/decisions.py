"""What the model decided in one step, and the evidence for it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import Field

from structured_router.records.base import JsonObject, Record
from structured_router.records.tools import Call
from structured_router.text import has_question_mark


class Usage(Record):
    prompt_tokens: int = 0
    """Cached tokens included."""
    cached_tokens: int = 0
    """The prompt tokens that Ollama reports as cached. Releases before about 0.35 report none."""
    prompt_seconds: float = 0
    """The time spent on evaluating prompts, which shows a cache miss on any release."""
    output_tokens: int = 0
    requests: int = 0
    repairs: int = 0
    """The replies that were rejected and asked for again."""

    @property
    def evaluated_tokens(self) -> int:
        """An upper bound on the prompt tokens that were evaluated."""
        return self.prompt_tokens - self.cached_tokens

    def __add__(self, other: Usage) -> Usage:
        return Usage(**{name: value + getattr(other, name) for name, value in self})


class Candidate(Record):
    name: str
    probability: float


class Evidence(Record):
    candidates: tuple[Candidate, ...] = ()
    shown: tuple[str, ...] = ()
    """The tools whose arguments were described to the model."""
    plan: tuple[str, ...] = ()
    """The model's list of what was still to do, of which this step took the first item."""
    notes: tuple[str, ...] = ()
    """Everything that was changed, dropped or asked again. These may quote argument values."""
    warnings: tuple[str, ...] = ()
    """What did not fit the context or the limit on tokens. These quote no values."""


class StageTrace(NamedTuple):
    """What one stage of `auto` saw or decided. It may quote values, and is never stored."""

    stage: str
    text: str
    scorer: str | None = None
    signals: Mapping[str, float] = {}
    """What `scorer` weighed."""
    subject: Any = None
    """What `scorer` judged: a call, or a tool's name with the path and value of an argument."""

    def to_report(self) -> JsonObject:
        return {"stage": self.stage, "text": self.text, "signals": dict(self.signals)}


class Decision(Record):
    """Some calls, or none. Without calls, `response` may hold an answer or a question."""

    calls: tuple[Call, ...] = ()
    response: str | None = None
    confidence: float | None = None
    """An estimate, from 0 to 1, that this is right. None where the model gave no probabilities."""
    model: str | None = None
    """The name of the model that decided."""
    missing_parameters: tuple[str, ...] = ()
    """The required values that nobody gave, which `response` asks for."""
    is_truncated: bool = False
    """Whether `response` was cut off at the limit on tokens."""
    evidence: Evidence = Field(default_factory=Evidence)
    usage: Usage = Field(default_factory=Usage)
    trace: tuple[StageTrace, ...] = Field(default=(), exclude=True, repr=False)
    output: Any = Field(default=None, exclude=True)
    """The validated value of `response`, where a typed output was asked for."""

    @property
    def is_question(self) -> bool:
        """Whether it makes no call and asks the user something."""
        ends_in_question_mark = has_question_mark((self.response or "").rstrip()[-1:])
        return not self.calls and (bool(self.missing_parameters) or ends_in_question_mark)

    def to_report(self) -> JsonObject:
        """Return the fields that `route --json` and `batch` write."""
        return {
            "calls": [call.model_dump() for call in self.calls],
            "response": self.response,
            "confidence": self.confidence,
            "error": None,
        }
