import json
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil
import pytest

from tests.conftest import COMMAND, FAULTY_SERVER, read_call_log

# The child ignores SIGTERM, and the server has no environment by which it could be identified.
SERVER_WITH_CHILD = f"env -i sh -c \"(trap '' TERM; exec sleep 600) & exec {FAULTY_SERVER}\""


def wait_until(predicate):
    deadline = time.monotonic() + 60
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_exited(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


@contextmanager
def assert_no_descendant_remains(command, is_ready):
    # A parent in the background would pass on an ignored SIGINT.
    restore_sigint = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, preexec_fn=restore_sigint
    ) as process:
        wait_until(is_ready)
        descendants = psutil.Process(process.pid).children(recursive=True)
        try:
            assert descendants
            yield process
            wait_until(lambda: all(map(has_exited, descendants)))
        finally:
            for remaining_process in (process, *descendants):
                with suppress(psutil.NoSuchProcess):
                    remaining_process.kill()


def test_repeated_interrupts_of_the_command_end_its_server():
    arguments = json.dumps({"block_loop": True})
    command = [COMMAND, "call", "write_after_signal", arguments, "-s", SERVER_WITH_CHILD]
    with assert_no_descendant_remains(command, read_call_log) as process:
        while process.poll() is None:
            process.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.2)


@pytest.mark.parametrize("exit_statement", ["os._exit(0)", "signal.raise_signal(signal.SIGTERM)"])
def test_exit_without_cleanup_ends_the_server(exit_statement):
    script = f"""
import os, signal, sys, threading
from structured_router import Router
threading.Thread(target=Router(servers=[sys.argv[1]]).call, args=["slow"], daemon=True).start()
sys.stdin.read()
{exit_statement}
"""
    command = [sys.executable, "-c", script, SERVER_WITH_CHILD]
    with assert_no_descendant_remains(command, read_call_log) as process:
        process.stdin.close()
