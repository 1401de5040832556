"""Labels what each scorer judged in one decision, from a case's expected calls."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from structured_router.batch.evaluation import judge_calls, matches_expected
from structured_router.records.base import JsonObject
from structured_router.records.decisions import Decision, StageTrace


def is_correct(decision: Decision, expected_calls: list[JsonObject]) -> bool:
    calls = [call.model_dump() for call in decision.calls]
    return judge_calls(calls, expected_calls, match="bfcl") == "correct"


def label_trace(
    decision: Decision, expected_calls: list[JsonObject]
) -> Iterator[tuple[StageTrace, bool]]:
    """Yield each scored entry of the trace whose label follows from `expected_calls`."""
    open_counts = Counter(call["name"] for call in expected_calls)
    for entry in decision.trace:
        label: bool | None = None
        match entry.scorer:
            case "decision":
                label = is_correct(decision, expected_calls)
            case "call":
                label = open_counts[entry.subject.name] > 0
                open_counts[entry.subject.name] -= entry.subject in decision.calls
            case "value":
                label = _label_value(entry, expected_calls)
        if label is not None:
            yield entry, label


def _label_value(entry: StageTrace, expected_calls: list[JsonObject]) -> bool | None:
    name, path, value = entry.subject
    is_quoted, is_required = "unquoted" not in entry.signals, "required" in entry.signals
    documents = [call.get("arguments", {}) for call in expected_calls if call["name"] == name]
    if not documents:  # Only a value without a source of its own is known to be wrong.
        has_source = is_quoted or "unquoted_day_stated" in entry.signals
        return (
            False if is_required and (not has_source or "repeated_text" in entry.signals) else None
        )
    allowed_values = _find_allowed_values(documents, path)
    may_be_absent = not allowed_values or "" in allowed_values
    if any(matches_expected(value, allowed, "bfcl") for allowed in allowed_values if allowed != ""):
        return is_quoted or not may_be_absent
    # Where the call is wrong with and without it, a veto of the user's words gains nothing.
    return None if is_quoted and not (may_be_absent or is_required) else False


def _find_allowed_values(documents: list[Any], path: tuple[str | int, ...]) -> list[Any]:
    for key in path:
        if isinstance(key, int):
            documents = [each[key] for each in documents if isinstance(each, list) and each[key:]]
            continue
        options = [each.get(key, [""]) for each in documents if isinstance(each, dict)]
        documents = [x for each in options for x in (each if isinstance(each, list) else [each])]
    return documents
