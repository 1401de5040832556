import os
import pty
import subprocess
from contextlib import contextmanager

import pytest

from benchmarks.fake_ollama import serve_app
from structured_router.servers import calculator
from tests.conftest import COMMAND

ADD_PROMPT = 'add {"a": 12, "b": 30}'


@pytest.fixture
def calculator_url():
    """The bundled calculator in a thread, which saves a process start."""
    with serve_app(calculator.server.streamable_http_app()) as url:
        yield f"{url}/mcp"


def run_cli_in_shell(script, *arguments):
    """Run a shell `script`, in which `"$@"` is the command with `arguments`."""
    command = ["sh", "-c", script, "sh", COMMAND, *arguments]
    process = subprocess.run(command, input="", capture_output=True, text=True, timeout=300)
    assert "Traceback" not in process.stderr, process.stderr
    assert "Exception ignored" not in process.stderr, process.stderr
    return process


@contextmanager
def start_cli(*arguments, stdin=subprocess.DEVNULL):
    streams = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([COMMAND, *arguments], text=True, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for_status(process, expected_text):
    assert any(expected_text in line for line in process.stderr)


def run_cli_in_terminal(arguments, exchanges):
    """Run the command in a pseudoterminal, and return its exit code.

    For each `(expected_output, reply)` in `exchanges`, wait for the output, then send the reply.
    """
    controller_fd, terminal_fd = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
    with subprocess.Popen(
        [COMMAND, *arguments],
        stdin=terminal_fd,
        stdout=terminal_fd,
        stderr=terminal_fd,
        env=environment,
    ) as process:
        os.close(terminal_fd)
        try:
            output = b""
            for expected_output, reply in exchanges:
                while expected_output.encode() not in output:
                    output += os.read(controller_fd, 65536)
                output = output.partition(expected_output.encode())[2]
                os.write(controller_fd, reply.encode())
            return process.wait(30)
        finally:
            process.kill()
            os.close(controller_fd)
