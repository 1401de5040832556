"""Replaces stdout and stderr, so that a write error is handled whichever library writes."""

import io
import os
import sys
from typing import TextIO, override

from structured_router.errors import RouterError


class StdoutError(RouterError):
    """A write to stdout failed. Later output is discarded."""

    @property
    def is_broken_pipe(self) -> bool:
        return isinstance(self.__cause__, BrokenPipeError)


class _DiscardingStream(io.TextIOWrapper):
    """Discards all output from the first write error on."""

    @override
    def write(self, text: str, /) -> int:
        try:
            super().write(text)
        except OSError as exc:
            self._handle_error(exc)
        self.flush()
        return len(text)

    @override
    def flush(self) -> None:
        try:
            super().flush()
        except OSError as exc:
            self._handle_error(exc)

    def _handle_error(self, error: OSError) -> None:
        # The buffer keeps the unwritten bytes, so the interpreter's last flush would fail again.
        with io.FileIO(os.devnull, "w") as null_device:
            os.dup2(null_device.fileno(), self.fileno())


class _RaisingStream(_DiscardingStream):
    @override
    def _handle_error(self, error: OSError) -> None:
        super()._handle_error(error)
        raise StdoutError(
            f"Cannot write to stdout: {error.strerror}. The output is incomplete."
        ) from error


def install_output_streams() -> None:
    """Make a failed write raise `StdoutError` on stdout, and have no effect on stderr."""
    sys.stdout = _wrap_stream(sys.stdout, _RaisingStream, encoding="utf-8")
    sys.stderr = _wrap_stream(sys.stderr, _DiscardingStream)


def _wrap_stream(
    stream: TextIO | None, wrapper_class: type[io.TextIOWrapper], *, encoding: str | None = None
) -> TextIO:
    if stream is None:
        # The descriptor was closed at startup. Each write to a read-only one fails with EBADF.
        read_only_file = io.FileIO(os.open(os.devnull, os.O_RDONLY), "w", closefd=False)
        return wrapper_class(io.BufferedWriter(read_only_file), "utf-8", "backslashreplace")
    if not isinstance(stream, io.TextIOWrapper):
        return stream
    # Under PYTHONUNBUFFERED, `stream.buffer` is a raw file, which drops the rest of a short write.
    buffer = open(stream.fileno(), "wb", closefd=False)  # noqa: SIM115
    return wrapper_class(buffer, encoding or stream.encoding, stream.errors)
