"""Run an Ollama server that is isolated from the user's own installation."""

import os
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx

from structured_router.bootstrap.binary import ensure_binary
from structured_router.bootstrap.cache import lock_cache, resolve_cache_directory
from structured_router.bootstrap.process import run_process_tree
from structured_router.errors import SetupError
from structured_router.termination import unwind_on_termination

STARTUP_TIMEOUT_SECONDS = 90
LOG_TAIL_LINE_COUNT = 10


@contextmanager
def run_private_ollama(
    *, notify: Callable[[str], None], cache_directory: Path | None = None
) -> Iterator[str]:
    """Run a private Ollama server on a free loopback port, and yield its URL.

    The binary, models and log are stored in `cache_directory`. `notify` is called before any
    download. The server and its runners are stopped on exit, on Ctrl-C and, in the main thread,
    on SIGTERM. Raises `SetupError` if Ollama cannot be installed or started.
    """
    cache_directory = resolve_cache_directory(cache_directory)
    with unwind_on_termination(), ExitStack() as stack:
        # Ollama prunes unreferenced blobs as it starts, which must not happen during
        # another process's import.
        with lock_cache(cache_directory, notify=notify):
            binary = ensure_binary(cache_directory, notify=notify)
            url = stack.enter_context(_run_server(binary, cache_directory))
        yield url


@contextmanager
def _run_server(binary: Path, cache_directory: Path) -> Iterator[str]:
    url = f"http://127.0.0.1:{_find_free_port()}"
    log_path = cache_directory / "ollama.log"
    log_path.write_bytes(b"")
    env = {
        **os.environ,
        "OLLAMA_HOST": url,
        "OLLAMA_MODELS": str(cache_directory / "models"),
        "OLLAMA_NO_CLOUD": "1",
        # Ollama would otherwise write a key pair into the user's home directory.
        "HOME": str(cache_directory),
        "USERPROFILE": str(cache_directory),
    }
    with ExitStack() as stack:
        try:
            process = stack.enter_context(
                run_process_tree([str(binary), "serve"], env=env, log_path=log_path)
            )
        except OSError as exc:
            raise _build_startup_error(f"could not be executed ({exc})", binary, log_path) from exc
        if failure_reason := _wait_until_ready(process, url):
            raise _build_startup_error(failure_reason, binary, log_path)
        yield url


def _find_free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _wait_until_ready(process: subprocess.Popen[bytes], url: str) -> str | None:
    """Return the failure reason, or None once the server responds."""
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    # An HTTP proxy from the environment cannot reach a loopback port.
    with httpx.Client(trust_env=False, timeout=2) as client:
        while time.monotonic() < deadline:
            with suppress(subprocess.TimeoutExpired):
                return f"exited with status {process.wait(0.1)}"
            with suppress(httpx.TransportError):
                if client.get(f"{url}/api/version").is_success:
                    return None
    return f"did not respond within {STARTUP_TIMEOUT_SECONDS} seconds"


def _build_startup_error(failure_reason: str, binary: Path, log_path: Path) -> SetupError:
    lines = log_path.read_text(encoding="utf-8", errors="replace").splitlines()[
        -LOG_TAIL_LINE_COUNT:
    ]
    tail = [f"Last lines of {log_path}:", *(f"  {line}" for line in lines)] if lines else []
    remedy = f"Delete {binary} to reinstall it, or run `ollama serve` yourself."
    return SetupError("\n".join([f"Ollama {failure_reason}.", *tail, remedy]))
