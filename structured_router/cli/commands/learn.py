"""`learn`."""

from pathlib import Path
from typing import Any

from structured_router.cli import terminal
from structured_router.cli.options import Options
from structured_router.cli.progress import show_progress
from structured_router.cli.router_factory import (
    create_router,
    read_output_schema,
    report_errors_as_json,
)
from structured_router.learning import LearningReport, learn_profile
from structured_router.learning.error_bounds import CONFIDENCE_LEVEL


def run_learn(
    options: Options, cases: str, out: Path, schema_path: Path | None, **learning_options: Any
) -> None:
    last_count = -1
    with (
        report_errors_as_json(options),
        create_router(options, allow_multiple_hosts=True, profile=None) as router,
        show_progress() as report_progress,
    ):

        def handle_progress(count: int, total: int) -> None:
            nonlocal last_count
            report_progress(count, total, count == last_count + 1 > 0)
            last_count = count

        report = learn_profile(
            router,
            cases,
            out,
            output=read_output_schema(schema_path),
            hosts=options.host or (),
            on_progress=handle_progress,
            **learning_options,
        )
    if options.json:
        terminal.print_json(report.model_dump())
    else:
        terminal.print_output(_format_report(report, out))


def _format_report(report: LearningReport, out: Path) -> str:
    lines = [f"Wrote {out}, with {report.example_count} examples. On held-out rows:"]
    for label, score in (("before", report.before), ("after", report.after)):
        lines.append(
            f"  {label:<7}{score.correct} of {score.cases} right ({score.interval[0]:.0f}-"
            f"{score.interval[1]:.0f}%), {score.seconds:.1f} s a row"
        )
    if (bound := report.error_bound) and bound.unattended_share:
        lines.append(
            f"At a confidence of {bound.threshold:g} or more, {bound.unattended_share:.0%} of "
            f"{bound.row_count} rows run unattended. With {CONFIDENCE_LEVEL:.0%} confidence, at "
            f"most {100 * bound.max_error:g}% of such rows are wrong."
        )
    elif bound:
        lines.append(
            f"On {bound.row_count} rows, no threshold keeps the errors within "
            f"{100 * bound.max_error:g}%, so 0% run unattended: the profile flags every row. "
            "Label more rows, use a larger model, or raise --max-error."
        )
    return "\n".join(lines)
