"""Reads lines and CSV records with bounded memory."""

from collections.abc import Iterator
from typing import TextIO

from structured_router.errors import UsageError
from structured_router.limits import MAX_ROW_CHARACTERS

OVERSIZED_ROW_MESSAGE = (
    f"The row exceeds the maximum of {MAX_ROW_CHARACTERS:,} characters. Shorten it."
)
PREFIX_CHARACTERS = 10_000
"""How much of a line is used to detect the format."""

_SKIP_CHUNK_CHARACTERS = 1024 * 1024


class OversizedLine(str):
    """The prefix of a line that exceeds `MAX_ROW_CHARACTERS`."""

    quote_count = 0
    """The number of quotation marks in the entire line."""


class OversizedRecordError(Exception):
    """A CSV record exceeded `MAX_ROW_CHARACTERS`, and was skipped."""


def read_lines(stream: TextIO, source: object) -> Iterator[str]:
    """Yield the lines of `stream`. Raises `UsageError` if it is not UTF-8 text."""
    is_first_line = True
    while line := stream.readline(MAX_ROW_CHARACTERS):
        if is_first_line and "\0" in line:
            raise UsageError(
                f"{source} is not UTF-8 text: line 1 has a NUL byte. Save it as UTF-8 CSV or JSONL."
            )
        is_first_line = False
        yield _skip_line(line, stream) if len(line) == MAX_ROW_CHARACTERS else line


def _skip_line(chunk: str, stream: TextIO) -> OversizedLine:
    line = OversizedLine(chunk[:PREFIX_CHARACTERS])
    while chunk:
        line.quote_count += chunk.count('"')
        chunk = "" if chunk.endswith("\n") else stream.readline(_SKIP_CHUNK_CHARACTERS)
    return line


class CsvLines:
    """The input of `csv.reader`. It limits the size of a record, which can span many lines.

    An oversized record is skipped through its closing quotation mark, so that the rest of a cell
    is never parsed as rows. Iteration raises `OversizedRecordError` for it, and can then continue.
    """

    def __init__(self, lines: Iterator[str], *, line_number: int) -> None:
        self.line_number = line_number
        """The 1-based number of the last line that was read."""
        self._lines = lines
        self._record_size = self._quote_count = 0

    def start_record(self) -> None:
        self._record_size = self._quote_count = 0

    def __iter__(self) -> CsvLines:
        return self

    def __next__(self) -> str:
        line = next(self._lines)
        self._count_line(line)
        if self._record_size < MAX_ROW_CHARACTERS:
            return line
        while self._quote_count % 2 and (line := next(self._lines, "")):
            self._count_line(line)
        raise OversizedRecordError

    def _count_line(self, line: str) -> None:
        self.line_number += 1
        if isinstance(line, OversizedLine):
            self._record_size += MAX_ROW_CHARACTERS
            self._quote_count += line.quote_count
        else:
            self._record_size += len(line)
            self._quote_count += line.count('"')
