"""Reads stdin up to a size limit. A request never proceeds without input that may still arrive."""

import errno
import os
import select
import sys

from structured_router.cli import terminal
from structured_router.errors import UsageError

DEFAULT_STDIN_TIMEOUT_SECONDS = 60
MAX_STDIN_BYTES = 16 * 1024 * 1024

_NOTICE_DELAY_SECONDS = 2
_CHUNK_BYTES = 64 * 1024


def prepend_piped_input(text: str, *, timeout: int) -> str:
    """Return stdin followed by `text`, or only stdin if `text` is `-`.

    Unless `text` is `-`, raises `UsageError` if stdin has neither data nor end of file within
    `timeout` seconds. The file type cannot distinguish a slow producer from an unused pipe:
    shells and parent processes use both pipes and sockets for either.
    """
    if text == "-":
        return read_stdin()
    if sys.stdin is None or sys.stdin.isatty():
        return text
    notice_delay = min(_NOTICE_DELAY_SECONDS, timeout)
    if not _wait_until_readable(notice_delay):
        terminal.print_status(
            f"Waiting up to {timeout} s for piped input on stdin. "
            "If there is none, run the command with </dev/null."
        )
        if not _wait_until_readable(timeout - notice_delay):
            raise UsageError(
                f"stdin is open, but had no input within {timeout} s, so the request was not "
                "sent. If there is no input, close stdin or run the command with </dev/null. "
                "For a slower producer, increase --stdin-timeout."
            )
    return f"{read_stdin()}\n\n{text}".strip()


def read_stdin() -> str:
    """Read to end of file, without a timeout. Raises `UsageError`."""
    if sys.stdin is None or sys.stdin.isatty():
        raise UsageError(
            "stdin is a terminal or is closed. Pass the text as an argument, or pipe it to stdin."
        )
    data = bytearray()
    has_printed_notice = False
    while len(data) <= MAX_STDIN_BYTES:
        if not (has_printed_notice or _wait_until_readable(_NOTICE_DELAY_SECONDS)):
            terminal.print_status("Waiting for end of file on stdin.")
            has_printed_notice = True
        if not (chunk := _read_chunk()):
            break
        data += chunk
    return _decode_input(data)


def read_piped_line() -> str:
    """Raises `EOFError` at end of file, and `UsageError` for an invalid line."""
    if sys.stdin is None or not (line := sys.stdin.buffer.readline(MAX_STDIN_BYTES + 1)):
        raise EOFError
    return _decode_input(line)


def _wait_until_readable(timeout: float | None) -> bool:
    # On Windows, `select` accepts only sockets, so the read itself blocks.
    return os.name != "posix" or bool(select.select([sys.stdin], [], [], timeout)[0])


def _read_chunk() -> bytes:
    # The parent process may have made the descriptor non-blocking.
    _wait_until_readable(None)
    try:
        return os.read(sys.stdin.fileno(), _CHUNK_BYTES)
    except OSError as exc:
        if exc.errno == errno.EBADF:  # `nohup` replaces a terminal with a write-only descriptor.
            return b""
        raise UsageError(f"Cannot read stdin: {exc.strerror}.") from exc


def _decode_input(data: bytes | bytearray) -> str:
    if len(data) > MAX_STDIN_BYTES:
        raise UsageError(
            f"The input on stdin exceeds the limit of {MAX_STDIN_BYTES // 2**20} MiB. "
            "Pipe a smaller part, or use `batch` for many requests."
        )
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n").strip()
    except UnicodeDecodeError as exc:
        raise UsageError(
            f"stdin is not UTF-8: {exc.reason} at byte {exc.start}. Convert the input to UTF-8."
        ) from exc
