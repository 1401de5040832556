"""Writes files that hold users' text, so that only their owner can read them."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


def open_private_file(path: str | Path, flags: int) -> int:
    """An `opener` for `open`."""
    return os.open(path, flags, 0o600)


@contextmanager
def replace_file(path: Path, encoding: str = "utf-8") -> Iterator[IO[str]]:
    """`path` keeps its content until the new one is complete."""
    with tempfile.NamedTemporaryFile(
        "w", encoding=encoding, errors="replace", newline="", dir=path.parent, delete_on_close=False
    ) as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
        file.close()
        Path(file.name).replace(path)
