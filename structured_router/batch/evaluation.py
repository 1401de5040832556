"""Scores decisions against labelled cases, so that models and strategies can be compared."""

import asyncio
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, Self

from structured_router.async_router import AsyncRouter
from structured_router.batch.labels import OUTPUT_NAME, read_expected_calls
from structured_router.batch.pool import DriverPool, open_pool
from structured_router.batch.results import RowResult
from structured_router.batch.row_handlers import read_row_tools, route_row
from structured_router.batch.rows import Row, RowSource, open_rows
from structured_router.defaults import RowFormat
from structured_router.errors import UsageError
from structured_router.records.base import JsonObject, Record, to_json
from structured_router.records.secrets import redact_json
from structured_router.runtime.driver import Driver
from structured_router.schema.contract import Contract
from structured_router.schema.output import OutputSpec, build_output_contract
from structured_router.text import truncate_text

type MatchMode = Literal["exact", "bfcl"]
"""How strings are compared. `bfcl` ignores case, spaces and the characters `,./-_*^`."""
type Verdict = Literal["correct", "wrong_call", "missed_call", "error"]

_Z_SCORE_95 = 1.96
_MAX_REQUEST_CHARACTERS = 1000
_NORMALIZATION_TABLE = str.maketrans({"'": '"', **dict.fromkeys(" ,./-_*^")})


class Outcome(Record):
    """The verdict and the measurements for one case."""

    id: Any
    category: str
    verdict: Verdict
    calls: list[JsonObject]
    expect: Any
    error: str | None = None
    confidence: float | None = None
    request: str = ""
    is_flagged: bool = False
    """Whether a batch would mark it for review, or as failed."""
    model: str | None = None
    seconds: float = 0
    prompt_tokens: int = 0
    evaluated_tokens: int = 0
    """The prompt tokens that Ollama does not report as cached."""
    output_tokens: int = 0


class Score(Record):
    """Aggregate statistics for a set of cases."""

    cases: int
    correct: int
    accuracy: float
    """In percent."""
    interval: tuple[float, float]
    """The 95% Wilson score interval of `accuracy`, in percent."""
    wrong_calls: int
    """Cases with an unexpected call, or with incorrect arguments."""
    missed_calls: int
    """Cases whose calls are a proper subset of the expected calls."""
    errors: int
    seconds: float
    """The mean per case, as are the token counts."""
    prompt_tokens: float
    evaluated_tokens: float
    output_tokens: float

    @classmethod
    def from_outcomes(cls, outcomes: Sequence[Outcome]) -> Self:
        case_count = len(outcomes)
        verdict_counts = Counter(outcome.verdict for outcome in outcomes)
        proportion_correct = verdict_counts["correct"] / case_count

        def compute_mean(values: Iterable[float], digits: int) -> float:
            return round(sum(values) / case_count, digits)

        return cls(
            cases=case_count,
            correct=verdict_counts["correct"],
            accuracy=round(100 * proportion_correct, 1),
            interval=_compute_wilson_interval(proportion_correct, case_count),
            wrong_calls=verdict_counts["wrong_call"],
            missed_calls=verdict_counts["missed_call"],
            errors=verdict_counts["error"],
            seconds=compute_mean((outcome.seconds for outcome in outcomes), 3),
            prompt_tokens=compute_mean((outcome.prompt_tokens for outcome in outcomes), 1),
            evaluated_tokens=compute_mean((outcome.evaluated_tokens for outcome in outcomes), 1),
            output_tokens=compute_mean((outcome.output_tokens for outcome in outcomes), 1),
        )


def _compute_wilson_interval(proportion: float, sample_size: int) -> tuple[float, float]:
    """Return the bounds of the 95% interval, in percent."""
    correction = _Z_SCORE_95**2 / sample_size
    center = (proportion + correction / 2) / (1 + correction)
    radicand = correction * proportion * (1 - proportion) + correction**2 / 4
    margin = math.sqrt(radicand) / (1 + correction)
    # `abs` turns a lower bound of -0.0 into 0.0.
    return abs(round(100 * (center - margin), 1)), round(100 * (center + margin), 1)


class CoveragePoint(Record):
    """The rows whose confidence reaches `threshold`: their share, and the share that is wrong."""

    threshold: float
    rows: int
    coverage: float
    error: float


def _measure_coverage(outcomes: Sequence[Outcome]) -> Iterator[CoveragePoint]:
    for threshold in (0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95):
        kept = [x for x in outcomes if not x.error and (x.confidence or 0) >= threshold]
        if kept:
            error = sum(x.verdict != "correct" for x in kept) / len(kept)
            yield CoveragePoint(
                threshold=threshold,
                rows=len(kept),
                coverage=round(len(kept) / len(outcomes), 4),
                error=round(error, 4),
            )


def _count_confusions(outcomes: Sequence[Outcome]) -> dict[str, dict[str, int]]:
    def join_names(calls: Any) -> str:
        return ", ".join(sorted({str(call["name"]) for call in calls})) or "(no call)"

    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for outcome in (each for each in outcomes if not each.error):
        counts[join_names(outcome.expect)][join_names(outcome.calls)] += 1
    return {name: dict(each) for name, each in counts.items()}


class Report(Record):
    """The overall and per-category scores, and the outcome of each incorrect case."""

    overall: Score
    categories: dict[str, Score]
    failures: list[Outcome]
    coverage: list[CoveragePoint]
    confusion: dict[str, dict[str, int]]
    """The number of cases by the expected tools, and then by the chosen ones."""

    @classmethod
    def from_outcomes(cls, outcomes: Sequence[Outcome]) -> Self:
        outcomes_by_category: dict[str, list[Outcome]] = {}
        for outcome in outcomes:
            outcomes_by_category.setdefault(outcome.category, []).append(outcome)
        return cls(
            overall=Score.from_outcomes(outcomes),
            categories={
                name: Score.from_outcomes(group) for name, group in outcomes_by_category.items()
            },
            failures=[outcome for outcome in outcomes if outcome.verdict != "correct"],
            coverage=[*_measure_coverage(outcomes)],
            confusion=_count_confusions(outcomes),
        )


async def evaluate_cases(
    router: AsyncRouter,
    cases: RowSource,
    *,
    format: RowFormat | None = None,
    hosts: Sequence[str] = (),
    concurrency: int = 1,
    match: MatchMode = "exact",
    output: OutputSpec | None = None,
    on_outcome: Callable[[Outcome], None] | None = None,
) -> Report:
    """Route and score each of `cases`, and execute no call.

    A case that is invalid or raises gets the verdict `error`, which counts as incorrect. Raises
    `UsageError` if `cases` is empty.
    """
    if match not in ("exact", "bfcl"):
        raise UsageError(f"match must be 'exact' or 'bfcl', got {match!r}.")
    outcomes: list[Outcome] = []

    def record_outcome(_: Row, outcome: Outcome) -> None:
        outcomes.append(outcome)
        if on_outcome:
            on_outcome(outcome)

    rows = await asyncio.to_thread(open_rows, cases, format)
    contract = None if output is None else build_output_contract(output)
    async with open_pool(router, hosts=hosts, concurrency=concurrency) as pool:
        await evaluate_rows(pool, rows, contract, match, record_outcome)
    if not outcomes:
        raise UsageError("`cases` has no rows. Add at least one with `prompt` and `expect`.")
    return Report.from_outcomes(outcomes)


async def evaluate_rows(
    pool: DriverPool,
    rows: Iterator[Row],
    output: Contract | None,
    match: MatchMode,
    on_outcome: Callable[[Row, Outcome], None],
) -> None:
    async def route_case(driver: Driver, row: Row) -> RowResult:
        toolset = await driver.toolbox.select_toolset(read_row_tools(row))
        expected_calls = read_expected_calls(row, toolset, output)
        result = await route_row(driver, row, output_contract=output)
        return replace(result, expected_calls=expected_calls)

    secrets = pool.first_driver.toolbox.secrets
    await pool.process_rows(
        rows, route_case, lambda x: on_outcome(x.row, _score_result(x, match, secrets))
    )


def _score_result(result: RowResult, match: MatchMode, secrets: set[str]) -> Outcome:
    case, usage = result.row.fields, result.decision.usage
    calls = [call.model_dump() for call in result.decision.calls]
    if result.output is not None:
        calls = [{"name": OUTPUT_NAME, "arguments": result.output}]
    request = case.get("prompt") or to_json((case.get("messages") or "")[-1:])
    texts = {
        "id": result.row.id,
        "category": _get_category(case),
        "calls": calls,
        "expect": case.get("expect") if result.error else result.expected_calls,
        "error": result.error,
        "request": str(request),
    }
    texts = redact_json(texts, secrets)
    return Outcome(
        **texts | {"request": truncate_text(texts["request"], _MAX_REQUEST_CHARACTERS)},
        verdict="error" if result.error else judge_calls(calls, result.expected_calls, match=match),
        confidence=result.confidence,
        is_flagged=bool(result.error or result.review_reasons),
        model=result.decision.model,
        seconds=result.seconds,
        prompt_tokens=usage.prompt_tokens,
        evaluated_tokens=usage.evaluated_tokens,
        output_tokens=usage.output_tokens,
    )


def score_external_result(
    case_id: Any, case: JsonObject, result: JsonObject, *, match: MatchMode = "exact"
) -> Outcome:
    """Score the JSON `result` of another program: `calls`, and any other field of `Outcome`."""
    verdict = (
        "error"
        if result.get("error")
        else judge_calls(result["calls"], case["expect"], match=match)
    )
    return Outcome.model_validate(
        {"evaluated_tokens": result.get("prompt_tokens", 0)}
        | {name: value for name, value in result.items() if name in Outcome.model_fields}
        | {"id": case_id, "category": _get_category(case)}
        | {"verdict": verdict, "expect": case.get("expect")}
    )


def _get_category(case: JsonObject) -> str:
    return str(case.get("category") or "uncategorised")


def judge_calls(
    calls: Sequence[JsonObject], expected_calls: Sequence[JsonObject], *, match: MatchMode = "exact"
) -> Verdict:
    """Compare `calls`, in any order, with `expected_calls`."""
    call_index_by_expected_index: dict[int, int] = {}

    def find_augmenting_path(call_index: int, visited_indexes: set[int]) -> bool:
        """Extend the bipartite matching to `call_index`, reassigning other calls if necessary."""
        call = calls[call_index]
        for expected_index, expected_call in enumerate(expected_calls):
            if (
                expected_index not in visited_indexes
                and call["name"] == expected_call["name"]
                and matches_expected(call["arguments"], expected_call.get("arguments", {}), match)
            ):
                visited_indexes.add(expected_index)
                matched_index = call_index_by_expected_index.get(expected_index)
                if matched_index is None or find_augmenting_path(matched_index, visited_indexes):
                    call_index_by_expected_index[expected_index] = call_index
                    return True
        return False

    if not all(find_augmenting_path(call_index, set()) for call_index in range(len(calls))):
        return "wrong_call"
    return "correct" if len(calls) == len(expected_calls) else "missed_call"


def matches_expected(actual: Any, expected: Any, mode: MatchMode) -> bool:
    match actual, expected:
        case dict(), dict():
            return _matches_expected_object(actual, expected, mode)
        case list(), list():
            return len(actual) == len(expected) and all(
                matches_expected(item, expected_item, mode)
                for item, expected_item in zip(actual, expected, strict=True)
            )
        case str(), str() if mode == "bfcl":
            return _normalize_text(actual) == _normalize_text(expected)
    return bool(actual == expected) and isinstance(actual, bool) == isinstance(expected, bool)


def _matches_expected_object(actual: JsonObject, expected: JsonObject, mode: MatchMode) -> bool:
    """Each key of `expected` lists its allowed values; "" among them makes the key optional."""
    allowed_values = {
        key: value if isinstance(value, list) else [value] for key, value in expected.items()
    }
    return all(
        any(matches_expected(value, allowed, mode) for allowed in allowed_values.get(key, ()))
        for key, value in actual.items()
    ) and all("" in allowed_values[key] for key in expected.keys() - actual.keys())


def _normalize_text(text: str) -> str:
    return text.translate(_NORMALIZATION_TABLE).lower()
