import asyncio
import os
import shlex
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from mcp.client import stdio
from mcp.server import MCPServer
from mcp.types import ToolAnnotations

from benchmarks.fake_ollama import FakeOllama, serve_app
from structured_router import AsyncRouter, Router
from tests import faulty_server

ROOT = Path(__file__).parent.parent
FAULTY_SERVER = shlex.join([sys.executable, str(ROOT / "tests" / "faulty_server.py")])
COMMAND = str(Path(sys.executable).with_name("structured-router"))


def pytest_configure():
    # A shell's background job ignores SIGINT, and so would each command that a test interrupts.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def unreachable_url():
    """An address of our own that refuses connections."""
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unused_socket.getsockname()[1]}"


@pytest.fixture(autouse=True)
def isolate_environment(tmp_path, monkeypatch, unreachable_url):
    """Each test has its own directories, and finds no Ollama unless it starts one."""
    for name in [name for name in os.environ if name.startswith("STRUCTURED_ROUTER_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("STRUCTURED_ROUTER_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("OLLAMA_HOST", unreachable_url)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def isolate_cache(request, tmp_path, monkeypatch):
    """Give each test its own capability cache, in which the embedding model is not downloaded."""
    if request.node.get_closest_marker("live"):
        return  # These tests reuse the Ollama binary and the models in the real cache.
    cache_directory = tmp_path.with_name(f"{tmp_path.name}-cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache_directory))
    embedding_directory = cache_directory / "structured-router" / "all-MiniLM-L6-v2"
    embedding_directory.mkdir(parents=True)
    (embedding_directory / "fetch-failed").touch()


@pytest.fixture(autouse=True)
def raise_warnings_in_subprocesses(request, monkeypatch):
    """Extend pytest's `filterwarnings = error` to subprocesses, including stdio servers."""
    if request.node.get_closest_marker("live"):
        return  # These tests also start other projects' programs.
    # Not `error::DeprecationWarning`: the MCP SDK's deprecation class derives from UserWarning.
    monkeypatch.setenv("PYTHONWARNINGS", "error")
    # A stdio server inherits only the environment variables in this list.
    inherited_names = [*stdio.DEFAULT_INHERITED_ENV_VARS, "PYTHONWARNINGS"]
    monkeypatch.setattr(stdio, "DEFAULT_INHERITED_ENV_VARS", inherited_names)


@pytest.fixture
def ollama(monkeypatch):
    with FakeOllama().serve() as fake_ollama:
        monkeypatch.setenv("OLLAMA_HOST", fake_ollama.url)
        yield fake_ollama


@pytest.fixture
def chat_only_ollama(monkeypatch):
    """An Ollama that takes no raw prompts, on which `auto` falls back to `union`."""
    with FakeOllama(raw=False).serve() as fake_ollama:
        monkeypatch.setenv("OLLAMA_HOST", fake_ollama.url)
        yield fake_ollama


class BlockingAsyncRouter:
    """Drives an AsyncRouter from a test's own event loop, so that one test body serves both."""

    def __init__(self, *args, **options):
        self._router = AsyncRouter(*args, **options)
        self._runner = asyncio.Runner()

    def __enter__(self):
        self._runner.run(self._router.__aenter__())
        return self

    def __exit__(self, *_):
        with self._runner:
            self._runner.run(self._router.close())

    def stream(self, *args, **options):
        async def collect_events():
            return [event async for event in self._router.stream(*args, **options)]

        return self._runner.run(collect_events())

    def __getattr__(self, name):
        return lambda *args, **options: self._runner.run(
            getattr(self._router, name)(*args, **options)
        )


@pytest.fixture(params=[Router, BlockingAsyncRouter], ids=["sync", "async"])
def make_router(request):
    return request.param


@pytest.fixture
def notes():
    """A real MCP server in this process. `notes.calls` lists what it changed."""
    server = MCPServer("notes", log_level=None)
    server.calls = []

    @server.tool(annotations=ToolAnnotations(read_only_hint=True), structured_output=False)
    def read(key: str) -> str:
        """Read a note."""
        return f"note {key}"

    @server.tool(structured_output=False)
    def forget(key: str) -> str:
        """Delete a note."""
        server.calls.append(key)
        return f"forgot {key}"

    return server


@pytest.fixture
def faulty_server_url():
    """`FAULTY_SERVER` in a thread, which saves a process start where no tool harms its process."""
    with serve_app(faulty_server.server.streamable_http_app()) as url:
        yield f"{url}/mcp"


def run_cli(*arguments, stdin="", timeout=300):
    """Run the installed command."""
    command = [COMMAND, *map(str, arguments)]
    process = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=timeout)
    assert "Traceback" not in process.stderr, process.stderr
    return process


def read_call_log():
    """Return the calls that the faulty server has run."""
    log = Path("runs.log")
    return log.read_text().splitlines() if log.exists() else []
