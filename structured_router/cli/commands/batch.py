"""`batch`."""

from itertools import count
from pathlib import Path

from typer import Exit

from structured_router.batch import run_batch
from structured_router.batch.rows import ColumnNames, open_rows
from structured_router.cli import terminal
from structured_router.cli.commands.ask import PAUSED_EXIT_CODE
from structured_router.cli.options import Options
from structured_router.cli.progress import show_progress
from structured_router.cli.router_factory import (
    create_router,
    read_output_schema,
    report_errors_as_json,
)
from structured_router.defaults import RowFormat
from structured_router.storage.sqlite import SqliteStore


def process_batch(
    options: Options,
    source: str,
    output_path: Path,
    schema_path: Path | None,
    *,
    execute: bool,
    format: RowFormat | None,
    columns: ColumnNames,
    concurrency: int,
) -> None:
    with (
        report_errors_as_json(options),
        create_router(options, allow_multiple_hosts=True, store=SqliteStore()) as router,
        show_progress() as report_progress,
    ):
        counter, is_file = count(1), Path(source).is_file()
        row_count = sum(1 for _ in open_rows(source, format, columns)) if is_file else None
        summary = run_batch(
            router,
            source,
            output_path,
            execute=execute,
            hosts=options.host or (),
            output=read_output_schema(schema_path),
            on_row=lambda _, is_new: report_progress(next(counter), row_count, is_new),
            prompt_column=columns.prompt,
            id_column=columns.id,
            format=format,
            concurrency=concurrency,
        )
    if options.json:
        terminal.print_json(summary.model_dump())
    resumed_note = f", {summary.resumed} of them from an earlier run" if summary.resumed else ""
    terminal.print_status(
        f"{summary.rows} rows in {output_path}{resumed_note}: {summary.ok} ok, "
        f"{summary.failed} failed, {summary.review} for review. {summary.seconds:.1f} s."
    )
    if summary.retryable:
        terminal.print_status(
            f"{summary.retryable} of the failures were the model host's. Rerun to retry those rows."
        )
    if not summary.succeeded:
        raise Exit(1 if summary.failed else PAUSED_EXIT_CODE)
