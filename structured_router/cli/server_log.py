"""The log of `serve`."""

import logging
import os
import queue
import sys
import threading
from contextlib import suppress

from structured_router.cli.terminal import escape_control_characters

_MAX_QUEUED_LINES = 10_000
_FLUSH_TIMEOUT_SECONDS = 1


class _StderrHandler(logging.Handler):
    """Writes on its own thread, so that a pipe which nobody reads cannot stop the proxy."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: queue.Queue[str] = queue.Queue(_MAX_QUEUED_LINES)
        self._thread = threading.Thread(target=self._write_lines, daemon=True)
        self._thread.start()

    def _write_lines(self) -> None:
        with suppress(queue.ShutDown, OSError):
            while True:
                os.write(sys.stderr.fileno(), self._lines.get().encode())

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(queue.Full, queue.ShutDown):
            self._lines.put_nowait(f"{escape_control_characters(self.format(record))}\n")

    def close(self) -> None:
        self._lines.shutdown()
        self._thread.join(_FLUSH_TIMEOUT_SECONDS)
        super().close()


def configure_server_log(level: str) -> None:
    handler, logger = _StderrHandler(), logging.getLogger("structured_router")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logger.handlers = [handler]
    logger.setLevel(level.upper())
