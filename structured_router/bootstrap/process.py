"""Run a child process tree that is terminated when its context manager exits."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

STOP_TIMEOUT_SECONDS = 10


@contextmanager
def run_process_tree(
    command: Sequence[str], *, env: Mapping[str, str], log_path: Path
) -> Iterator[subprocess.Popen[bytes]]:
    """Run `command` with its output appended to `log_path`; stop it and its children on exit."""
    with log_path.open("ab") as log_file:
        process = subprocess.Popen(
            command,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=log_file,
            stderr=log_file,
            # With a separate process group, one signal reaches all descendants.
            start_new_session=True,
        )
    try:
        yield process
    finally:
        _stop_process_tree(process)


def _stop_process_tree(process: subprocess.Popen[bytes]) -> None:
    with suppress(subprocess.TimeoutExpired):
        try:
            _signal_process_tree(process, force=False)
            process.wait(STOP_TIMEOUT_SECONDS)
        finally:
            # Children can outlive their parent, and a second Ctrl-C can interrupt the wait.
            _signal_process_tree(process, force=True)
            process.wait(STOP_TIMEOUT_SECONDS)


def _signal_process_tree(process: subprocess.Popen[bytes], *, force: bool) -> None:
    if sys.platform == "win32":
        # Windows has no graceful termination signal for a process without a window.
        command = ["taskkill", "/F", "/T", "/PID", str(process.pid)]
        subprocess.run(command, capture_output=True, timeout=STOP_TIMEOUT_SECONDS, check=False)
    else:
        # macOS returns EPERM when only zombies are left in the group.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL if force else signal.SIGTERM)
