"""Builds a profile, and measures it on rows that are hidden from its examples."""

import asyncio
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypedDict, Unpack

from structured_router.async_router import AsyncRouter
from structured_router.batch.evaluation import MatchMode, Outcome, Score, evaluate_rows
from structured_router.batch.labels import OUTPUT_NAME, read_expected_calls, select_expected_value
from structured_router.batch.pool import open_pool
from structured_router.batch.row_handlers import read_row_tools
from structured_router.batch.rows import ColumnNames, Row, RowSource, open_rows
from structured_router.batch.settings_digests import compute_settings_digests
from structured_router.defaults import DEFAULT_HOLDOUT_ROWS, RowFormat
from structured_router.errors import RouterError, UsageError
from structured_router.learning.error_bounds import count_required_rows, find_threshold
from structured_router.learning.progress import ProgressLog
from structured_router.records.base import Record
from structured_router.records.profile import (
    ErrorBound,
    Example,
    Profile,
    compute_digest,
    compute_tool_digest,
)
from structured_router.records.secrets import redact_json
from structured_router.router import Router
from structured_router.runtime.chat_messages import read_messages
from structured_router.runtime.driver import Driver
from structured_router.runtime.example_index import ExampleIndex, encode_vectors
from structured_router.runtime.profiles import ActiveProfile
from structured_router.schema.contract import Contract
from structured_router.schema.output import OutputSpec, build_output_contract
from structured_router.storage.profiles import read_profile, write_profile

_MAX_CALIBRATION_ROWS = 1000
_MAX_EXAMPLE_CHARACTERS = 4000


class LearningReport(Record):
    example_count: int
    before: Score
    after: Score
    """On the same rows as `before`."""
    error_bound: ErrorBound | None = None


class LearningOptions(TypedDict, total=False):
    """The keywords of `learn_profile_async`."""

    output: OutputSpec | None
    max_error: float | None
    holdout: int | None
    match: MatchMode
    format: RowFormat | None
    prompt_column: str | None
    id_column: str | None
    hosts: Sequence[str]
    concurrency: int
    on_progress: Callable[[int, int], None] | None


def learn_profile(
    router: Router,
    cases: RowSource,
    out: str | os.PathLike[str],
    **options: Unpack[LearningOptions],
) -> LearningReport:
    """Run `learn_profile_async` on the router's worker thread, and block until it returns."""
    return router.run(lambda: learn_profile_async(router.aio, cases, out, **options))


async def learn_profile_async(
    router: AsyncRouter,
    cases: RowSource,
    out: str | os.PathLike[str],
    *,
    output: OutputSpec | None = None,
    max_error: float | None = None,
    holdout: int | None = None,
    match: MatchMode = "exact",
    format: RowFormat | None = None,
    prompt_column: str | None = None,
    id_column: str | None = None,
    hosts: Sequence[str] = (),
    concurrency: int = 1,
    on_progress: Callable[[int, int], None] | None = None,
) -> LearningReport:
    """Write a profile to `out`, resuming any earlier run. `holdout` rows are measured.

    `on_progress` receives the decisions made so far, and their total. Raises `UsageError` for an
    invalid row, and for too few rows to bound `max_error`, before the model is asked.
    """
    path, contract = Path(out), None if output is None else build_output_contract(output)
    if path.exists() and path.stat().st_size:
        read_profile(path)  # Any other file must not be overwritten.
    rows = await asyncio.to_thread(
        lambda: [*open_rows(cases, format, ColumnNames(prompt_column, id_column))]
    )
    measured_rows = _select_measured_rows(rows, holdout, max_error)
    compared_rows = measured_rows[: holdout or DEFAULT_HOLDOUT_ROWS]
    driver = replace(await router.get_driver(), profile=None, policy=router.policy)
    profile = await _build_profile(driver, rows, contract)
    active_profile = ActiveProfile(profile, driver.tool_indexes.embedder, is_held_out=True)
    digests = await compute_settings_digests(driver, contract, (), execute=False)
    progress = ProgressLog(path, len(compared_rows) + len(measured_rows), on_progress)

    async def measure_rows(rows: list[Row], active: ActiveProfile | None) -> list[Outcome]:
        key = compute_digest(
            [digests, match, active and [x.model_dump() for x in profile.examples]]
        )
        remaining_rows = progress.find_remaining_rows(key, rows)
        async with open_pool(
            router, hosts=hosts, concurrency=concurrency, driver=replace(driver, profile=active)
        ) as pool:
            await evaluate_rows(
                pool,
                iter(remaining_rows),
                contract,
                match,
                lambda row, x: progress.add_outcome(key, row, x),
            )
        return [progress.get_outcome(key, row) for row in rows]

    before = await measure_rows(compared_rows, None)
    after = await measure_rows(measured_rows, active_profile)
    if max_error is not None:
        escalation_name = await driver.get_escalation_name()
        bound = _compute_bound(after, max_error).model_copy(update={"escalate_to": escalation_name})
        profile = profile.model_copy(update={"error_bound": bound})
    write_profile(profile, path)
    progress.delete_file()
    return LearningReport(
        example_count=len(profile.examples),
        before=Score.from_outcomes(before),
        after=Score.from_outcomes(after[: len(before)]),
        error_bound=profile.error_bound,
    )


def _select_measured_rows(
    rows: list[Row], holdout: int | None, max_error: float | None
) -> list[Row]:
    """The order of their digests is random, and the same in every run."""
    if not rows:
        raise UsageError("`cases` has no rows. Add some with `prompt` and the right decision.")
    unique_rows = {
        compute_digest(row.fields.get("messages") or row.fields.get("prompt")): row for row in rows
    }
    default_count = DEFAULT_HOLDOUT_ROWS if max_error is None else _MAX_CALIBRATION_ROWS
    selected = [unique_rows[key] for key in sorted(unique_rows)][: holdout or default_count]
    if max_error is not None and not 0 < max_error < 1:
        raise UsageError(
            f"max_error must be a share between 0 and 1, such as 0.05, got {max_error:g}."
        )
    if max_error is not None and len(selected) < (count := count_required_rows(max_error)):
        raise UsageError(
            f"max_error={max_error:g} needs at least {count} distinct measured rows, even if none "
            f"is wrong, and there are {len(selected)}. Label more rows, or allow more errors."
        )
    return selected


async def _build_profile(driver: Driver, rows: list[Row], contract: Contract | None) -> Profile:
    examples = []
    tool_digests: dict[str, str] = {}
    for row in rows:
        try:
            if row.error:
                raise UsageError(row.error)
            toolset = await driver.toolbox.select_toolset(read_row_tools(row))
            tool_digests |= {
                x.name: compute_tool_digest(x) for x in toolset if x.name not in tool_digests
            }
            expected_calls = read_expected_calls(row, toolset, contract)
            calls = [
                (x["name"], select_expected_value(x.get("arguments", {}))) for x in expected_calls
            ]
            for name, arguments in calls:
                (
                    contract if contract and name == OUTPUT_NAME else toolset.contract(name)
                ).check_schema(arguments)
            messages = row.fields.get("messages")
            turn = read_messages(messages, set()).turn if messages else None
        except (RouterError, ValueError) as exc:
            raise UsageError(
                f"Line {row.line_number}: {str(exc).rstrip('.')}. Correct or remove the row."
            ) from exc
        request = turn.prompt if turn else row.request
        if len(request) <= _MAX_EXAMPLE_CHARACTERS and not (turn and turn.steps):
            fields = redact_json(
                {"request": request, "calls": [*map(list, calls)]}, driver.toolbox.secrets
            )
            examples.append(Example(**fields))
    if not examples or not (tool_digests or contract):
        raise UsageError(
            "There is nothing to learn. Give tools or an output schema, and rows of at most "
            f"{_MAX_EXAMPLE_CHARACTERS} characters that end in a user's request."
        )
    profile = Profile(
        model=(await driver.model.describe()).name,
        tool_digests=tool_digests,
        output_digest=compute_digest(contract.schema) if contract else None,
        examples=tuple(examples),
    )
    return await asyncio.to_thread(_fit_profile, profile, driver)


def _fit_profile(profile: Profile, driver: Driver) -> Profile:
    embedder = driver.tool_indexes.embedder
    if embedder and embedder.available():
        profile = profile.model_copy(update={"vectors": encode_vectors(embedder, profile.examples)})
    indexes = (ExampleIndex(profile, None), ExampleIndex(profile, embedder))
    temperatures = {index.comparison: index.fit_temperature() for index in indexes}
    return profile.model_copy(update={"temperatures": temperatures})


def _compute_bound(outcomes: list[Outcome], max_error: float) -> ErrorBound:
    rows = [(x.confidence or 0, x.verdict != "correct") for x in outcomes if not x.is_flagged]
    threshold = find_threshold(rows, max_error)
    unattended_count = 0 if threshold is None else sum(x >= threshold for x, _ in rows)
    return ErrorBound(
        max_error=max_error,
        threshold=1 if threshold is None else threshold,
        unattended_share=unattended_count / len(outcomes),
        row_count=len(outcomes),
    )
