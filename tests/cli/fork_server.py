"""Runs programs in forks of one process, which has spent the second that their imports take.

For a test of start-up, signals, pipes or terminals, start the installed command instead.
"""

import gc
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

_STREAM_MODES = {"stdin": "r", "stdout": "w", "stderr": "w"}
_CLI_PROGRAM = "from structured_router.cli import main; main()"
_FORK_CONTEXT = multiprocessing.get_context("forkserver")
_FORK_CONTEXT.set_forkserver_preload(
    [
        "__main__",
        __name__,
        "structured_router.adapters.mcp_server",
        "structured_router.adapters.ollama_http",
        "structured_router.cli.router_factory",
    ]
)


def run_forked_cli(*arguments, stdin=""):
    return run_forked_program(_CLI_PROGRAM, *arguments, stdin=stdin)


def run_forked_program(source, *arguments, stdin=""):
    """Like `python -c`, in the current directory and environment. Each stream is a file."""
    argv = ["structured-router", *map(str, arguments)]
    with tempfile.TemporaryDirectory() as stream_directory:
        Path(stream_directory, "stdin").write_text(stdin)
        process = _FORK_CONTEXT.Process(
            target=_execute_program, args=(source, argv, dict(os.environ), stream_directory)
        )
        process.start()
        try:
            process.join()
        finally:
            process.kill()
        stdout, stderr = (Path(stream_directory, name).read_text() for name in ("stdout", "stderr"))
    assert "Traceback" not in stderr, stderr
    return subprocess.CompletedProcess(argv, process.exitcode, stdout, stderr)


def _execute_program(source, argv, environment, stream_directory):
    gc.freeze()
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = argv
    for descriptor, (name, mode) in enumerate(_STREAM_MODES.items()):
        with Path(stream_directory, name).open(mode) as file:
            os.dup2(file.fileno(), descriptor)
        setattr(sys, name, os.fdopen(descriptor, mode, closefd=False))
    try:
        exec(source, {"__name__": "__main__"})
    finally:
        gc.collect()  # A fork exits without finalization, which would report unclosed resources.
