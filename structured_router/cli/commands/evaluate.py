"""`eval`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from rich.table import Table
from typer import Exit

from structured_router.batch.evaluation import Report, Score, evaluate_cases
from structured_router.batch.html_report import render_html
from structured_router.batch.rows import ColumnNames, Row, open_rows
from structured_router.cli import terminal
from structured_router.cli.options import Options
from structured_router.cli.progress import show_progress
from structured_router.cli.router_factory import (
    create_router,
    read_output_schema,
    report_errors_as_json,
)
from structured_router.defaults import RowFormat
from structured_router.errors import UsageError
from structured_router.records.base import to_json
from structured_router.storage.private_files import replace_file
from structured_router.storage.profiles import read_profile
from structured_router.text import truncate_text


def run_eval(
    options: Options,
    cases: str,
    schema_path: Path | None,
    *,
    comparisons: Sequence[str],
    report_path: Path | None,
    format: RowFormat | None,
    columns: ColumnNames,
    **evaluation_options: Any,
) -> None:
    with report_errors_as_json(options):
        if report_path and not (
            report_path.suffix.lower() in (".html", ".htm") and report_path.parent.is_dir()
        ):
            raise UsageError(
                f"--report must be an .html file in a directory that exists, got {report_path}."
            )
        rows = [*open_rows(cases, format, columns)]
        evaluation_options["output"] = read_output_schema(schema_path)
        variants = [options, *(_apply_comparison(options, each) for each in comparisons)]
        reports = dict(_evaluate_variant(each, rows, evaluation_options) for each in variants)
        if report_path:
            with replace_file(report_path) as file:
                file.write(render_html(reports))
    (_, report), *others = reports.items()
    if options.json:
        compared = {"comparisons": {name: x.model_dump() for name, x in others}} if others else {}
        terminal.print_json(report.model_dump() | compared)
    else:
        _print_report(report)
        if others:
            _print_scores("Configuration", ((name, x.overall) for name, x in reports.items()))
    if report.overall.errors == report.overall.cases:
        raise Exit(1)


def _apply_comparison(options: Options, comparison: str) -> Options:
    if comparison.lower().endswith(".json") or Path(comparison).is_file():
        return replace(options, model=read_profile(comparison).model, profile=comparison)
    return replace(options, model=comparison, profile=None, escalate_to=None)


def _evaluate_variant(
    options: Options, rows: list[Row], evaluation_options: dict[str, Any]
) -> tuple[str, Report]:
    counter = count(1)
    with (
        create_router(options, allow_multiple_hosts=True) as router,
        show_progress() as report_progress,
    ):
        report = router.run(
            lambda: evaluate_cases(
                router.aio,
                rows,
                hosts=options.host or (),
                on_outcome=lambda _: report_progress(next(counter), len(rows), True),
                **evaluation_options,
            )
        )
    name = str(router.aio.model or "the default model")
    name += f", then {options.escalate_to}" if options.escalate_to else ""
    return name + (f" with {options.profile}" if options.profile else ""), report


def _print_report(report: Report) -> None:
    for failure in report.failures:
        terminal.print_output(f"{failure.id}: {failure.verdict.replace('_', ' ')}")
        terminal.print_output(
            f"  got:      {truncate_text(failure.error or to_json(failure.calls), 300)}"
        )
        terminal.print_output(f"  expected: {truncate_text(to_json(failure.expect), 300)}")
    _print_scores("Category", (*report.categories.items(), ("all", report.overall)))
    rows = [
        (f"{x.threshold:g}", str(x.rows), f"{x.coverage:.0%}", f"{x.error:.0%}")
        for x in report.coverage
    ]
    if rows[1:]:
        _print_table(("\nMinimum confidence", "Rows", "Coverage", "Wrong"), rows)


def _print_scores(title: str, scores: Iterable[tuple[str, Score]]) -> None:
    headings = ("Cases", "Correct", "95%", "Wrong", "Missed", "Errors", "Tokens in/out", "Seconds")
    rows = [
        (
            *(name, str(x.cases), f"{x.accuracy}%", "{:.0f}-{:.0f}".format(*x.interval)),
            *map(str, (x.wrong_calls, x.missed_calls, x.errors)),
            *(f"{x.evaluated_tokens:.0f}/{x.output_tokens:.0f}", f"{x.seconds:.2f}"),
        )
        for name, x in scores
    ]
    _print_table((title, *headings), rows)


def _print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(*headings, box=None, pad_edge=False, collapse_padding=True)
    for row in rows:
        table.add_row(*map(terminal.escape_control_characters, row))
    terminal.get_console(stderr=False).print(table)
