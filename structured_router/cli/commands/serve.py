"""`serve`."""

import asyncio
import os
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from structured_router.async_router import AsyncRouter
from structured_router.cli import terminal
from structured_router.cli.options import Options
from structured_router.cli.router_factory import create_router
from structured_router.cli.server_log import configure_server_log
from structured_router.defaults import API_KEY_VARIABLE, LogLevel
from structured_router.errors import RouterError, UsageError
from structured_router.proxy import ProxySettings
from structured_router.proxy.server import ProxyServer
from structured_router.records.server_specs import is_loopback

_STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]


def run_serve(options: Options, log_level: LogLevel, **proxy_options: Any) -> None:
    configure_server_log(log_level)
    overrides = {name: value for name, value in proxy_options.items() if value is not None}
    settings = ProxySettings(api_key=os.environ.get(API_KEY_VARIABLE) or None, **overrides)
    settings.check_bind_address()
    router = create_router(options).aio
    if router.settings.local_only and not is_loopback(settings.bind):
        raise UsageError(
            f"--bind {settings.bind} is not a loopback address, which local-only requires. "
            "Bind to 127.0.0.1, or disable local-only."
        )
    family = socket.AF_INET6 if ":" in settings.bind else socket.AF_INET
    try:
        listener = socket.create_server((settings.bind, settings.port), family=family, backlog=1024)
    except OSError as exc:
        raise RouterError(
            f"Cannot listen on port {settings.port}: {exc.strerror}. Use another --port."
        ) from exc
    # Accepted sockets inherit this. Without it, each reply would wait for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with listener:
        signal_number = asyncio.run(_serve_proxy(router, settings, listener))
    raise SystemExit(128 + signal_number)


async def _serve_proxy(
    router: AsyncRouter, settings: ProxySettings, listener: socket.socket
) -> int:
    """Return the number of the signal that stopped the server."""
    server = ProxyServer(router, settings)
    # Opened before uvicorn starts, which would print a traceback for a server startup failure.
    async with router:
        toolset = await router.toolset()
        if excluded_names := [
            tool.name for tool in toolset if router.policy.get_permission(tool) == "ask"
        ]:
            terminal.print_status(
                f"Tools excluded because they need approval (see --allow): "
                f"{', '.join(excluded_names)}"
            )
        host = f"[{settings.bind}]" if ":" in settings.bind else settings.bind
        url = f"http://{host}:{listener.getsockname()[1]}"
        with _stop_on_signals(server) as received_signals:
            terminal.print_status(
                f"Serving Ollama's API at {url} and OpenAI's and Anthropic's at {url}/v1. "
                "Ctrl-C stops."
            )
            await server.serve([listener])
    return received_signals[0]


@contextmanager
def _stop_on_signals(server: ProxyServer) -> Iterator[list[int]]:
    """Yield the received signals. Later ones are ignored, so that none interrupts the exit."""
    loop = asyncio.get_running_loop()
    received_signals: list[int] = []

    def handle_signal(signal_number: int, _frame: object) -> None:
        received_signals.append(signal_number)
        loop.call_soon_threadsafe(server.request_stop)

    for number in _STOP_SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, handle_signal)
    try:
        yield received_signals
    finally:
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
