"""Detects altered long integers: a grammar ends one at 16 digits, and a native call rounds it."""

import json
import re
from contextlib import suppress
from typing import Any

from structured_router.errors import ModelError
from structured_router.records.model import Prompt, Reply, TextCallback

_MAX_GRAMMAR_DIGITS = 16
# With tokens of three digits, the last whole token ends at the 15th.
_MIN_TRUNCATED_DIGITS = 15
_STRING_OR_FULL_INTEGER = re.compile(
    r'"(?:[^"\\]|\\.)*+"?|(?<![\d.])(-?\d{15,16})(?!\d)', re.DOTALL
)
_UNSETTLED_DIGITS = re.compile(r"-?\d{15}|-?\d{1,14}\Z|-\Z")
_LONG_INTEGER = re.compile(r"(?<!\d)\d{16,300}(?!\d)")


class RoundedIntegerError(ModelError):
    """A native call may have a rounded integer. The same request would fail again."""


class JsonStream:
    """Streams a JSON reply, and withholds the part that a second request may replace."""

    def __init__(self, on_text: TextCallback) -> None:
        self._on_text = on_text
        self._emitted_length = 0
        self._held_text = ""

    def add_text(self, text: str) -> None:
        text = self._held_text + text
        digits = _UNSETTLED_DIGITS.search(text)
        end = digits.start() if digits else len(text)
        self._held_text = text[end:]
        self._emit_text(text[:end])

    def finish_reply(self, reply: Reply) -> None:
        self._emit_text(reply.text[self._emitted_length :])

    def _emit_text(self, text: str) -> None:
        self._emitted_length += len(text)
        if text:
            self._on_text(text)


def find_long_integers(prompt: Prompt) -> set[str]:
    """Return the digits of each integer in the messages that has 16 or more."""
    return {
        digits
        for message in prompt.messages
        for text in (message.content, *map(str, message.calls))
        for digits in _LONG_INTEGER.findall(text)
    }


def find_truncated_integer(prompt: Prompt, reply: Reply) -> int | None:
    """Return the index in `reply.text` of an integer that may have had more digits."""
    for match in _STRING_OR_FULL_INTEGER.finditer(reply.text) if prompt.format else ():
        if digits := (match[1] or "").lstrip("-"):
            sources = find_long_integers(prompt)
            has_longer_source = any(
                len(source) > _MAX_GRAMMAR_DIGITS
                and source.startswith(digits[:_MIN_TRUNCATED_DIGITS])
                for source in sources
            )
            if has_longer_source or (len(digits) == _MAX_GRAMMAR_DIGITS and digits not in sources):
                return match.start()
    return None


def reject_rounded_integers(prompt: Prompt, reply: Reply) -> None:
    """Raise `RoundedIntegerError` if a number in `reply.calls` may have been rounded.

    Ollama parses a native call's numbers as float64. A number is suspect if a different integer in
    the messages or the tool definitions has the same float64 value.
    """
    if not reply.calls:
        return
    digit_runs = find_long_integers(prompt)
    for tool in prompt.tools:
        digit_runs.update(_LONG_INTEGER.findall(f"{tool.description} {tool.input_schema}"))
    sources = {int(digits) for digits in digit_runs}
    for call in reply.calls:
        for name, value in call.arguments.items():
            if _has_rounded_integer(value, sources):
                raise RoundedIntegerError(
                    f"The call to {call.name} was not run: its argument `{name}` looks like a "
                    "rounded form of a long integer in the prompt. Ollama rounds integers above "
                    "2^53 in native calls. Use --strategy auto."
                )


def _has_rounded_integer(value: Any, sources: set[int]) -> bool:
    match value:
        case dict():
            return any(_has_rounded_integer(item, sources) for item in value.values())
        case list():
            return any(_has_rounded_integer(item, sources) for item in value)
        case int() | float() if (magnitude := abs(value)) < 1e301:
            return any(
                source != magnitude and float(source) == float(magnitude) for source in sources
            )
    return False


def trim_to_json_value(reply: Reply) -> Reply:
    """Without a grammar, a model can write on after the value."""
    with suppress(ValueError, RecursionError):
        start = len(reply.text) - len(reply.text.lstrip())
        _, end = json.JSONDecoder().raw_decode(reply.text, start)
        # A number at the end of an incomplete reply may lack digits.
        is_complete = reply.complete or end < len(reply.text)
        return reply.model_copy(update={"text": reply.text[:end], "complete": is_complete})
    return reply
