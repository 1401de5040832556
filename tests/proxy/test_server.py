import re
import shlex
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
import ollama as ollama_sdk
import openai
import pytest

from tests.cli.fork_server import run_forked_cli
from tests.conftest import COMMAND
from tests.proxy.conftest import ask_ollama, ask_openai, wait_until


def assert_only_access_log(text):
    assert re.fullmatch(r"(.* INFO (GET|POST) /\S+ \d{3} \d+ ms\n)+", text), text


BLOCKING_SERVER = """
import asyncio
from pathlib import Path
from mcp.server import MCPServer

server = MCPServer("billing", log_level=None)

@server.tool(structured_output=False)
async def pay() -> str:
    Path("started").touch()
    while not Path("may_finish").exists():
        await asyncio.sleep(0.01)
    return "paid"

server.run()
"""


@contextmanager
def run_serve(*arguments):
    command = [COMMAND, "serve", "--port", "0", *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stderr.readline().split()[4]
        finally:
            process.kill()


@contextmanager
def run_serve_with_write():
    Path("billing.py").write_text(BLOCKING_SERVER)
    server = shlex.join([sys.executable, "billing.py"])
    with (
        ThreadPoolExecutor() as executor,
        run_serve("-s", server, "--allow", "pay") as (process, url),
    ):
        reply = executor.submit(ask_openai, url, "pay {}")
        wait_until(Path("started").exists)
        yield process, reply


def test_non_loopback_address_needs_api_key():
    assert "needs an API key" in run_forked_cli("serve", "--bind", "0.0.0.0").stderr


def test_second_signal_ends_generation_with_503(ollama):
    with ThreadPoolExecutor() as executor, run_serve() as (process, url):
        assert httpx.get(f"{url}/api/tags").json()["models"][0]["name"] == "fake-model"
        reply = executor.submit(ask_ollama, url, "hang")
        assert ollama.hanging.wait(30)
        process.send_signal(signal.SIGINT)
        process.send_signal(signal.SIGTERM)
        with pytest.raises(ollama_sdk.ResponseError, match="The proxy was stopped"):
            reply.result()
        assert_only_access_log(process.communicate(timeout=30)[1])


def test_sigterm_lets_write_finish(ollama):
    with run_serve_with_write() as (process, reply):
        process.send_signal(signal.SIGTERM)
        assert "writes in progress: pay" in process.stderr.readline()
        Path("may_finish").touch()
        assert reply.result() == "Result of pay: paid"
        assert_only_access_log(process.communicate(timeout=30)[1])
        assert process.returncode == 128 + signal.SIGTERM


def test_repeated_ctrl_c_reports_unknown_outcome(ollama):
    with run_serve_with_write() as (process, reply):
        process.send_signal(signal.SIGINT)
        assert "writes in progress: pay" in process.stderr.readline()
        wait_until(lambda: process.send_signal(signal.SIGINT) or reply.done())
        Path("may_finish").touch()  # The router's shutdown waits for the write.
        wait_until(lambda: process.send_signal(signal.SIGINT) or process.poll() is not None)
        with pytest.raises(openai.InternalServerError, match=r"was stopped.*pay \(unknown\)"):
            reply.result()
        stderr = process.stderr.read()
    assert "pay (unknown)" in stderr
    assert "Traceback" not in stderr
    assert process.returncode == 128 + signal.SIGINT
