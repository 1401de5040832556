"""Shows how far a run over many rows has come."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress

from structured_router.cli import terminal

_LOG_INTERVAL_SECONDS = 30


@contextmanager
def show_progress() -> Iterator[Callable[[int, int | None, bool], None]]:
    """Show a progress bar on a terminal, or periodic progress lines on a redirected stderr.

    Yields a callback that takes the rows so far, their total, and whether this run did the last.
    """
    progress_bar = progress.Progress(
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.description}"),
        progress.TimeRemainingColumn(),
        console=terminal.get_console(stderr=True),
        disable=not sys.stderr.isatty(),
        speed_estimate_period=300,
        refresh_per_second=2,
    )
    task_id = progress_bar.add_task("", total=None)
    start_time = last_log_time = time.monotonic()
    new_count = 0

    def report_progress(count: int, total: int | None, is_new: bool) -> None:
        nonlocal start_time, last_log_time, new_count
        now = time.monotonic()
        if not is_new:
            start_time, new_count = now, 0
            progress_bar.reset(task_id, completed=count, total=total)
            return
        new_count += 1
        rate = new_count / max(now - start_time, 1e-6)
        progress_bar.update(task_id, completed=count, total=total, description=f"{rate:.2f} rows/s")
        if progress_bar.disable and now - last_log_time > _LOG_INTERVAL_SECONDS:
            last_log_time = now
            remainder = f" of {total}, {(total - count) / rate:.0f} s left" if total else ""
            terminal.print_status(f"{count} rows{remainder}, {rate:.2f} rows/s")

    with progress_bar:
        yield report_progress
