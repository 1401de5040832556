"""The cache directory, which several processes may modify concurrently."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from structured_router.errors import SetupError

# The lock holder may be downloading the largest model over a slow connection.
LOCK_TIMEOUT_SECONDS = 2 * 3600


def resolve_cache_directory(cache_directory: Path | None) -> Path:
    return (cache_directory or user_cache_path("structured-router")).absolute()


@contextmanager
def lock_cache(cache_directory: Path, *, notify: Callable[[str], None]) -> Iterator[None]:
    """Hold the inter-process cache lock. An `OSError` in the block becomes a `SetupError`."""
    lock = FileLock(cache_directory / "setup.lock")
    try:
        cache_directory.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            try:
                stack.enter_context(lock.acquire(blocking=False))
            except Timeout:
                notify(f"Waiting for another process that is setting up {cache_directory}.")
                stack.enter_context(lock.acquire(timeout=LOCK_TIMEOUT_SECONDS))
            yield
    except Timeout as exc:
        raise SetupError(
            f"Timed out after {LOCK_TIMEOUT_SECONDS} seconds waiting for {lock.lock_file}. "
            "Stop the process that holds the lock and try again."
        ) from exc
    except OSError as exc:
        raise SetupError(
            f"Cannot use the cache at {cache_directory}: {exc}. "
            "Check that it is a writable directory on a disk with free space."
        ) from exc


@contextmanager
def create_scratch_directory(cache_directory: Path) -> Iterator[Path]:
    """Yield an empty directory and delete it on exit. The caller must hold the cache lock."""
    # A fixed name lets the next run delete the files of a killed process. It is in the cache
    # because the system's temporary directory is often too small for model weights.
    directory = cache_directory / "scratch"
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)
