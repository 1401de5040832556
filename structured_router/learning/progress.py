"""Keeps each measured row of `learn` on disk, so that a killed run resumes."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from structured_router.batch.evaluation import Outcome
from structured_router.batch.output import translate_write_errors
from structured_router.batch.rows import Row
from structured_router.storage.private_files import open_private_file


class ProgressLog:
    """An outcome is found by its row, and by a `key` for all else that it depends on."""

    def __init__(
        self, profile_path: Path, total: int, on_progress: Callable[[int, int], None] | None
    ) -> None:
        self._path = profile_path.with_name(f"{profile_path.name}.progress")
        self._total, self._count, self._on_progress = total, 0, on_progress
        self._outcomes: dict[str, Outcome] = {}
        self._append_line("")  # Ends a line that a kill left incomplete.
        for line in self._path.read_bytes().splitlines():
            with suppress(ValueError):
                id, fields = json.loads(line)
                self._outcomes[id] = Outcome.model_validate(fields)

    def find_remaining_rows(self, key: str, rows: Sequence[Row]) -> list[Row]:
        remaining_rows = [row for row in rows if key + row.digest not in self._outcomes]
        self._report_progress(len(rows) - len(remaining_rows))
        return remaining_rows

    def get_outcome(self, key: str, row: Row) -> Outcome:
        return self._outcomes[key + row.digest]

    def add_outcome(self, key: str, row: Row, outcome: Outcome) -> None:
        self._outcomes[key + row.digest] = outcome
        if outcome.verdict != "error":  # An outage must not count against the next run.
            self._append_line(json.dumps([key + row.digest, outcome.model_dump(mode="json")]))
        self._report_progress(1)

    def delete_file(self) -> None:
        self._path.unlink(missing_ok=True)

    def _append_line(self, text: str) -> None:
        with (
            translate_write_errors(self._path),
            open(self._path, "a", opener=open_private_file) as file,
        ):
            file.write(f"{text}\n")

    def _report_progress(self, count: int) -> None:
        self._count += count
        if self._on_progress:
            self._on_progress(self._count, self._total)
