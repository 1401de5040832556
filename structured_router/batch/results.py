"""The result of processing one row, and its serialization."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from structured_router.batch.retries import is_infrastructure_error
from structured_router.batch.review import describe_failed_calls
from structured_router.batch.rows import Row
from structured_router.errors import RouterError
from structured_router.records.base import JsonObject
from structured_router.records.conversation import Answer, Run
from structured_router.records.decisions import Decision, Usage
from structured_router.records.secrets import redact_credentials


@dataclass(frozen=True, kw_only=True)
class RowResult:
    """A routed row has a `decision`, an executed row an `answer`, and a row that raised neither."""

    row: Row
    decision: Decision = field(default_factory=Decision)
    answer: Answer | None = None
    partial_runs: tuple[Run, ...] = ()
    """The runs that had a result when an exception ended the turn."""
    paused_conversation_id: str | None = None
    """The id to pass to `resume`, if the turn paused and the router has a store."""
    failure_reason: str | None = None
    is_retryable: bool = False
    """Whether the failure is the infrastructure's, so that another attempt can succeed."""
    review_reasons: Sequence[str] = ()
    has_output: bool = False
    """Whether a typed output was requested. `output` can be None in either case."""
    output: Any = None
    expected_calls: Sequence[JsonObject] = ()
    """The label of a row that `eval` routed."""
    seconds: float = 0

    @classmethod
    def from_exception(cls, row: Row, error: Exception, secrets: set[str]) -> Self:
        """`error` can be a bug in the user's code, such as a validator."""
        if not isinstance(error, RouterError):
            return cls(
                row=row, failure_reason=redact_credentials(f"{type(error).__name__}: {error}")
            )
        is_retryable = is_infrastructure_error(error)
        notice = None if is_retryable else describe_failed_calls(error.calls, secrets)
        return cls(
            row=row,
            decision=Decision(usage=error.usage or Usage()),
            partial_runs=error.calls,
            failure_reason=str(error),
            is_retryable=is_retryable,
            review_reasons=[notice] if notice else [],
        )

    @property
    def error(self) -> str | None:
        """`failure_reason`, prefixed with the row's line number."""
        if self.failure_reason is None:
            return None
        return f"Line {self.row.line_number}: {self.failure_reason}"

    @property
    def confidence(self) -> float | None:
        """The confidence of the decision, or the minimum over the steps of an executed turn."""
        if self.answer is None:
            return self.decision.confidence
        confidences = (step.decision.confidence for step in self.answer.conversation.turn.steps)
        return min((value for value in confidences if value is not None), default=None)

    def to_report(self) -> JsonObject:
        """Return the fields of an output row, except `input_digest` and the input's columns."""
        report = {
            "id": self.row.id,
            "line": self.row.line_number,
            "review": bool(self.review_reasons),
            "review_reason": " ".join(dict.fromkeys(self.review_reasons)) or None,
        }
        if self.answer is None:
            report |= self.decision.to_report()
        else:
            report |= self.answer.to_report() | {"conversation": self.paused_conversation_id}
        if self.partial_runs:
            report["calls"] = [run.to_report() for run in self.partial_runs]
        elif self.answer is None and self.error and self.row.previous_report:
            # This attempt failed before it read the journal. The earlier calls still ran.
            report["calls"] = self.row.previous_report["calls"]
        report |= {"confidence": self.confidence, "error": self.error}
        if self.is_retryable:
            report |= {"retry": True, "attempts": self.row.previous_report.get("attempts", 0) + 1}
        if self.has_output:
            report["output"] = self.output
        usage = self.answer.usage if self.answer else self.decision.usage
        decision = (
            self.answer.conversation.turn.steps[-1].decision if self.answer else self.decision
        )
        token_counts = usage.model_dump(include={"prompt_tokens", "output_tokens", "requests"})
        details = {"model": decision.model, "usage": token_counts, "repairs": usage.repairs}
        return report | details | {"seconds": self.seconds}


def prefix_clashing_columns[ValueT](
    columns: Mapping[str, ValueT], reserved_names: Container[str]
) -> dict[str, ValueT]:
    """Return `columns`, with `input_` prepended to each name until it is unique and unreserved."""
    renamed_columns: dict[str, ValueT] = {}
    for name, value in columns.items():
        while name in reserved_names or name in renamed_columns:
            name = f"input_{name}"
        renamed_columns[name] = value
    return renamed_columns
