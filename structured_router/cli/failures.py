"""Converts whatever ends a command early to one message and an exit code."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NoReturn

from structured_router.cli import terminal
from structured_router.cli.streams import StdoutError
from structured_router.errors import RouterError, UsageError

EXPECTED_FAILURES = (RouterError, OSError, KeyboardInterrupt, SystemExit)
"""`SystemExit` is how SIGTERM and SIGHUP unwind the stack."""

_INTERRUPTED_EXIT_CODE = 130


def format_failure(failure: BaseException, call_log: str = "") -> str:
    """Return the cause, then `call_log` unless the error has its own. A broken pipe has no text."""
    match failure:
        case StdoutError(is_broken_pipe=True):
            cause = ""
        case RouterError() if failure.call_log:
            return str(failure)
        case OSError():
            subject = f"Cannot use {failure.filename}" if failure.filename else "I/O error"
            cause = f"{subject}: {failure.strerror or failure}."
        case KeyboardInterrupt():
            cause = "Interrupted."
        case SystemExit():
            cause = "Terminated by a signal."
        case _:
            cause = str(failure)
    return f"{cause} {call_log}".strip()


def print_failure(failure: BaseException, call_log: str = "") -> None:
    if message := format_failure(failure, call_log):
        is_broken_pipe = isinstance(failure, StdoutError) and failure.is_broken_pipe
        if isinstance(failure, Exception) and not is_broken_pipe:
            terminal.print_status(f"Error: {message}", style="red")
        else:
            terminal.print_status(message, style="yellow")


def print_error_object(fields: Mapping[str, Any]) -> None:
    """Print the JSON of a failure. A write error is ignored, so that it cannot hide the failure."""
    with suppress(StdoutError):
        terminal.print_json(fields)


def exit_with_failure(failure: BaseException) -> NoReturn:
    match failure:
        case SystemExit():
            raise failure
        case KeyboardInterrupt():
            sys.exit(_INTERRUPTED_EXIT_CODE)
        case _:
            sys.exit(2 if isinstance(failure, UsageError) else 1)
