"""Finds the reasons for which a person has to review a row."""

from collections.abc import Iterable

from structured_router.batch.retries import is_format_1_row
from structured_router.core.failures import format_failure_notice
from structured_router.core.policy import Policy
from structured_router.records.base import JsonObject
from structured_router.records.conversation import Answer, Run
from structured_router.records.decisions import Decision
from structured_router.records.secrets import redact_json
from structured_router.records.tools import Call
from structured_router.runtime.driver import Driver
from structured_router.schema.toolset import Toolset

_QUESTION_REASON = "The response is a question. Add the answer to the request."


def review_decision(decision: Decision, toolset: Toolset, driver: Driver) -> list[str]:
    """Return the reasons for a row whose calls are not executed."""
    reasons = _find_incompleteness(decision, driver.settings.max_calls)
    writes = [toolset[x.name] for x in decision.calls if not toolset.is_read_only(x.name)]
    policy, is_destructive = driver.effective_policy, any(tool.destructive for tool in writes)
    if policy.is_low_confidence(
        decision.confidence, is_write=bool(writes), is_destructive=is_destructive
    ):
        reasons.append(policy.describe_low_confidence(decision.confidence))
    arguments = [call.arguments for call in decision.calls]
    if redact_json(arguments, driver.toolbox.secrets) != arguments:
        reasons.append("An argument contains a secret, which is redacted in `calls`.")
    return reasons


def review_answer(answer: Answer, policy: Policy, max_calls: int) -> list[str]:
    """Return the reasons for an executed row, other than its failed calls."""
    reasons = [
        reason
        for step in answer.conversation.turn.steps
        for reason in _find_incompleteness(step.decision, max_calls)
    ]
    if answer.pending:
        cause = f" ({answer.pause_reason})" if answer.pause_reason else ""
        reasons.append(f"The call to {answer.pending.call.name} needs approval{cause}.")
    if answer.pause_reason == "low_confidence":
        confidence = answer.conversation.turn.steps[-1].decision.confidence
        reasons.append(policy.describe_low_confidence(confidence))
    return reasons


def describe_failed_calls(runs: Iterable[Run], secrets: set[str]) -> str | None:
    """Return one line for each of `runs` that did not succeed, or None if there is none."""
    # The notice truncates arguments, and a truncated secret would no longer be recognized.
    failures = [
        run.model_copy(update={"call": Call(**redact_json(run.call.model_dump(), secrets))})
        for run in runs
        if run.failed
    ]
    return format_failure_notice(failures).strip() or None


def review_format_1_row(report: JsonObject, max_calls: int) -> str | None:
    """Return the reason for a row that format 1 reported as a success, or None."""
    if not is_format_1_row(report) or report["error"] or report["review"]:
        return None
    calls = report.get("calls", ())
    if failed_names := [call["name"] for call in calls if call.get("is_error")]:
        return f"The call to {failed_names[0]} did not succeed."
    if len(calls) == max_calls > 1:
        return _format_call_limit_reason(max_calls)
    return _QUESTION_REASON if Decision(response=report.get("response")).is_question else None


def _find_incompleteness(decision: Decision, max_calls: int) -> list[str]:
    reasons = []
    if len(decision.calls) >= max_calls > 1:
        reasons.append(_format_call_limit_reason(max_calls))
    if decision.is_question:
        reasons.append(_QUESTION_REASON)
    if decision.is_truncated:
        reasons.append("The response was truncated at max_tokens. Increase it.")
    return reasons


def _format_call_limit_reason(max_calls: int) -> str:
    return (
        f"A decision reached max_calls={max_calls}, so calls may be missing. "
        "Increase it, or split the request."
    )
