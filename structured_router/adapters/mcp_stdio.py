"""Opens the streams to an MCP server that runs as a child process."""

import os
import secrets
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
from mcp.client.stdio import StdioServerParameters, stdio_client

from structured_router.adapters.mcp_stderr import StderrTail
from structured_router.adapters.mcp_watchdog import Watchdog
from structured_router.records.server_specs import ServerSpec

_MARKER_VARIABLE = "STRUCTURED_ROUTER_CHILD"


@asynccontextmanager
async def open_stdio_transport(
    spec: ServerSpec, stderr_tail: StderrTail, watchdog: Watchdog
) -> AsyncIterator[Any]:
    """Start the server, and kill its process group on exit.

    The SDK does not terminate the subprocesses of a server that has already exited.
    """
    marker = secrets.token_hex(8)
    parameters = StdioServerParameters(
        command=spec.command[0],
        args=list(spec.command[1:]),
        env={**spec.env, _MARKER_VARIABLE: marker},
        cwd=spec.cwd,
    )
    async with AsyncExitStack() as stack:
        stack.push_async_callback(stderr_tail.wait_for_eof)
        stack.enter_context(watchdog.run_process())
        with stderr_tail.open_pipe() as stderr_pipe:
            streams = await stack.enter_async_context(stdio_client(parameters, errlog=stderr_pipe))
            if os.name == "posix":
                watchdog.watch_group(_find_server_pid(marker, os.fstat(stderr_pipe.fileno())))
        yield streams


def _find_server_pid(marker: str, stderr_stat: os.stat_result) -> int | None:
    """The SDK does not expose the process, so it is identified by its stderr or environment."""
    for child in psutil.Process().children():
        # Only Linux has this path. Unlike the environment, it is unaffected by `env -i`.
        with suppress(OSError):
            if os.path.samestat(Path(f"/proc/{child.pid}/fd/2").stat(), stderr_stat):
                return child.pid
        with suppress(psutil.Error):
            if child.environ().get(_MARKER_VARIABLE) == marker:
                return child.pid
    return None
