"""Terminal input and output. Control characters are escaped in everything that is printed."""

import json
import logging
import re
import sys
from functools import cache
from typing import TYPE_CHECKING, Any

from structured_router.defaults import TURN_LOGGER_NAME

if TYPE_CHECKING:
    from rich.console import Console

# Control characters, bidirectional overrides, and lone surrogates, which cannot be encoded.
_CONTROL_CHARACTERS = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)


def escape_control_characters(text: str) -> str:
    """Replace them with JSON escapes, so that JSON text still decodes to the same value."""
    return _CONTROL_CHARACTERS.sub(
        lambda match: f"\\u{ord(match[0]):04x}", text.replace("\r\n", "\n")
    )


@cache
def get_console(*, stderr: bool) -> Console:
    from rich.console import Console

    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def print_output(text: str, *, end: str = "\n") -> None:
    print(escape_control_characters(text), end=end, flush=True)


def print_json(value: Any, *, indent: int | None = None) -> None:
    print_output(json.dumps(value, ensure_ascii=False, indent=indent))


def print_status(text: str, *, style: str | None = None) -> None:
    if sys.stderr.isatty():
        get_console(stderr=True).print(escape_control_characters(text), style=style, soft_wrap=True)
    else:
        print(escape_control_characters(text), file=sys.stderr, flush=True)


def is_interactive() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()


def prompt_user(question: str) -> str | None:
    """Return the line that the user enters, or None at end of file."""
    if sys.platform != "win32":
        import termios

        # Discard buffered input, so that an earlier keystroke cannot approve a call.
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
    print(escape_control_characters(question), end="", file=sys.stderr, flush=True)
    line = sys.stdin.readline()
    return line.strip() if line else None


class WarningHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # The commands show a turn's failures in their own form.
        if record.name != TURN_LOGGER_NAME:
            print_status(record.getMessage(), style="yellow")
