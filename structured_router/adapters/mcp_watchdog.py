"""Ends a server's process group when this process ends without closing the server.

An `atexit` handler is insufficient: Ctrl-C interrupts it, and a fatal signal or `os._exit` skips
it. The watchdog is a separate process that reads a pipe, which the kernel closes on any exit.
"""

import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# A shell starts faster than a second interpreter, and needs a fraction of its memory.
_SHELL_PATH = Path("/bin/sh")
_SCRIPT = """
wait_for_exit() {
    remaining_seconds=$1
    while kill -s 0 -- "-$group_id"; do
        [ "$remaining_seconds" -gt 0 ] || return
        remaining_seconds=$((remaining_seconds - 1))
        sleep 1
    done
    exit
}
while read -r first second; do group_id=$first grace_seconds=$second; done
[ -n "$group_id" ] || exit
wait_for_exit "$grace_seconds"
kill -s TERM -- "-$group_id"
wait_for_exit 2
kill -s KILL -- "-$group_id"
"""
DEFAULT_GRACE_SECONDS = 1


class Watchdog:
    """Has no effect on Windows, where the SDK's job object ends the processes."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._group_id: int | None = None

    @contextmanager
    def run_process(self) -> Iterator[None]:
        """Run the watchdog. On exit, kill what remains of the process group."""
        if os.name == "posix" and _SHELL_PATH.exists():
            self._process = subprocess.Popen(
                [_SHELL_PATH, "-c", _SCRIPT],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={"PATH": os.pathsep.join([os.defpath, *os.get_exec_path()])},
                # A terminal sends Ctrl-C to the whole foreground process group.
                start_new_session=True,
            )
        try:
            yield
        finally:
            if self._group_id:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._group_id, signal.SIGKILL)
            if self._process:
                with self._process:
                    self._process.kill()
            self._process = self._group_id = None

    def watch_group(self, group_id: int | None) -> None:
        self._group_id = group_id
        self.set_grace_period(DEFAULT_GRACE_SECONDS)

    def set_grace_period(self, seconds: int) -> None:
        """Set how long the server has to exit by itself after this process has ended."""
        if self._group_id and self._process and self._process.stdin:
            with suppress(BrokenPipeError):
                self._process.stdin.write(f"{self._group_id} {seconds}\n".encode())
