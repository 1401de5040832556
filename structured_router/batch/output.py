"""The output file. Its rows are in input order, so that a run can resume after the last one."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import FileIO
from pathlib import Path

from filelock import FileLock, Timeout

from structured_router.errors import RouterError, UsageError
from structured_router.records.base import JsonObject
from structured_router.storage.private_files import open_private_file

_ROW_PREFIX = b'{"id": '
_PRIVATE_MODE = 0o600
_REWRITE_INTERVAL_SECONDS = 60


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as exc:
        raise RouterError(
            f"Cannot write {path}: {exc.strerror}. Fix the cause, then rerun to resume."
        ) from exc


def restrict_to_owner(path: Path) -> None:
    # Some file systems have one fixed mode, and reject a change even by the owner.
    try:
        path.chmod(_PRIVATE_MODE)
    except OSError:
        if hasattr(os, "getuid") and path.stat().st_uid != os.getuid():
            raise


class OutputFile:
    """JSON lines that are appended or replaced. A failed write raises `RouterError`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file: FileIO | None = None
        self._replacements: dict[int, bytes] = {}
        self._last_rewrite_time = time.monotonic()
        self._end_offset = 0
        self._lacks_final_newline = False
        self._is_writable = False

    def read_rows(self) -> Iterator[JsonObject]:
        """Yield each complete line's object, or an empty dict for a line that holds none."""
        with translate_write_errors(self.path), self.path.open("rb") as file:
            for line in file:
                if _is_truncated_row(line):
                    return
                self._end_offset += len(line)
                self._lacks_final_newline = not line.endswith(b"\n")
                yield _parse_output_row(line)

    def prepare_for_writing(self) -> None:
        """Make the file private, and remove a truncated line that `read_rows` stopped at."""
        with translate_write_errors(self.path):
            restrict_to_owner(self.path)
            os.truncate(self.path, self._end_offset)
        self._append_bytes(b"\n" if self._lacks_final_newline else b"")
        self._is_writable = True

    def append_row(self, output_row: JsonObject) -> None:
        self._append_bytes(_encode_row(output_row))

    def replace_row(self, position: int, output_row: JsonObject) -> None:
        """Replace the row at the 1-based `position`. It is durable only after `sync_to_disk`."""
        self._replacements[position] = _encode_row(output_row)

    def sync_periodically(self) -> None:
        """Bound the replacements that a killed process loses. Each rewrite copies the file."""
        if time.monotonic() - self._last_rewrite_time > _REWRITE_INTERVAL_SECONDS:
            self._last_rewrite_time = time.monotonic()
            self.sync_to_disk()

    def sync_to_disk(self) -> None:
        with translate_write_errors(self.path):
            if self._replacements and self._is_writable:
                self._rewrite_file()
            elif self._file:
                os.fsync(self._file.fileno())

    def close(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()

    def _append_bytes(self, data: bytes) -> None:
        with translate_write_errors(self.path):
            # Unbuffered, because closing a buffered file would repeat a failed write.
            self._file = self._file or FileIO(self.path, "a")
            end_offset = self._file.tell()
            try:
                while data:
                    data = data[self._file.write(data) :]
            except OSError:
                with suppress(OSError):
                    self._file.truncate(end_offset)
                raise

    def _rewrite_file(self) -> None:
        """Apply the replacements atomically, so that a failure leaves the file as it was."""
        self.close()
        target_path = self.path.resolve()
        temporary_path = target_path.with_name(f"{target_path.name}.rewrite")
        try:
            temporary_path.unlink(missing_ok=True)
            with (
                target_path.open("rb") as source,
                open(temporary_path, "xb", opener=open_private_file) as target,
            ):
                for position, line in enumerate(source, start=1):
                    target.write(self._replacements.get(position, line))
                target.flush()
                os.fsync(target.fileno())
            temporary_path.replace(target_path)
        finally:
            temporary_path.unlink(missing_ok=True)
        _sync_directory(target_path.parent)
        self._replacements.clear()


def _sync_directory(path: Path) -> None:
    """Make a rename durable before the journal is deleted. Windows cannot open a directory."""
    with suppress(OSError), ExitStack() as stack:
        descriptor = os.open(path, os.O_RDONLY)
        stack.callback(os.close, descriptor)
        os.fsync(descriptor)


def _encode_row(output_row: JsonObject) -> bytes:
    return json.dumps(output_row).encode() + b"\n"


def _is_truncated_row(line: bytes) -> bool:
    """Return whether `line` is an incomplete output row, as a killed process leaves."""
    return (
        not line.endswith(b"\n")
        and _ROW_PREFIX.startswith(line[: len(_ROW_PREFIX)])
        and not _parse_output_row(line)
    )


def _parse_output_row(line: bytes) -> JsonObject:
    """Return the JSON object in `line`, or an empty dict if it holds none."""
    try:
        value = json.loads(line)
    except ValueError, RecursionError:
        return {}
    return value if isinstance(value, dict) else {}


@contextmanager
def open_output_file(path: Path) -> Iterator[OutputFile]:
    """Create `path` if necessary, and lock it exclusively. Raises `UsageError` on failure."""
    lock = FileLock(path.with_name(f"{path.name}.lock"), mode=_PRIVATE_MODE, thread_local=False)
    try:
        if path.exists() and not path.is_file():
            raise UsageError(
                f"{path} is not a regular file, which resuming requires. Choose another --out."
            )
        FileIO(path, "a", opener=open_private_file).close()
        lock.acquire(blocking=False)
    except Timeout:
        raise UsageError(
            f"{path} is locked by another run. Wait for it to finish, or choose another --out."
        ) from None
    except OSError as exc:
        raise UsageError(
            f"Cannot write {path}: {exc.strerror}. Fix the cause, or choose another --out."
        ) from exc
    output_file = OutputFile(path)
    try:
        yield output_file
    except BaseException:
        with suppress(RouterError):  # The first error is the cause, and is the one to report.
            output_file.sync_to_disk()
        raise
    finally:
        with suppress(OSError):
            output_file.close()
        lock.release()
        Path(lock.lock_file).unlink(missing_ok=True)
