"""Keeps the end of a server's stderr in a bounded buffer in memory."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

import anyio

from structured_router.records.secrets import PLACEHOLDER, redact_secrets

_TAIL_CHARACTERS = 1500
_TAIL_LINES = 6
_READ_BYTES = 65536
_MAX_BYTES_PER_CHARACTER = 4
# JSON and URL escapes take up to 12 characters for one.
_MAX_ESCAPE_CHARACTERS = 12
_MIN_SECRET_PREFIX_CHARACTERS = 4
_EOF_TIMEOUT_SECONDS = 0.5
_POLL_INTERVAL_SECONDS = 0.005


class StderrTail:
    def __init__(self, secrets: set[str]) -> None:
        self._secrets = secrets
        self._margin_characters = _MAX_ESCAPE_CHARACTERS * max(map(len, secrets), default=0)
        self._max_bytes = _MAX_BYTES_PER_CHARACTER * (_TAIL_CHARACTERS + self._margin_characters)
        self._buffer = b""
        self._reader: threading.Thread | None = None

    @contextmanager
    def open_pipe(self) -> Iterator[TextIO]:
        """Yield a pipe's write end. A thread drains it, so a busy event loop blocks no server."""
        read_descriptor, write_descriptor = os.pipe()
        with os.fdopen(write_descriptor, "w", encoding="utf-8") as write_end:
            self._reader = threading.Thread(
                target=self._drain_pipe, args=(read_descriptor,), daemon=True
            )
            self._reader.start()
            yield write_end

    def _drain_pipe(self, descriptor: int) -> None:
        with os.fdopen(descriptor, "rb", buffering=0) as read_end:
            while chunk := read_end.read(_READ_BYTES):
                self._buffer = (self._buffer + chunk)[-self._max_bytes :]

    async def wait_for_eof(self) -> None:
        """Wait for the last output of a server that has exited. A live one causes a timeout."""
        with anyio.move_on_after(_EOF_TIMEOUT_SECONDS, shield=True):
            while self._reader and self._reader.is_alive():
                await anyio.sleep(_POLL_INTERVAL_SECONDS)

    async def format_suffix(self) -> str:
        """Return a suffix for an error message, which is empty if stderr is empty."""
        await self.wait_for_eof()
        buffer = self._buffer
        text = redact_secrets(buffer.decode(errors="replace"), self._secrets)
        if len(buffer) == self._max_bytes:
            # The buffer may start inside a secret, whose remainder redaction cannot match.
            text = text[self._margin_characters :]
        lines = self._redact_incomplete_secret(text)[-_TAIL_CHARACTERS:].strip().splitlines()
        return "\n  ".join([" Its stderr ends:", *lines[-_TAIL_LINES:]]) if lines else ""

    def _redact_incomplete_secret(self, text: str) -> str:
        """The output may end inside a secret that the server has not finished writing."""
        prefix_lengths = [
            length
            for secret in self._secrets
            for length in range(_MIN_SECRET_PREFIX_CHARACTERS, len(secret))
            if text.endswith(secret[:length])
        ]
        return text[: -max(prefix_lengths)] + PLACEHOLDER if prefix_lengths else text
