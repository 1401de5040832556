import asyncio
import threading
import time
from contextlib import contextmanager

import httpx
import ollama as ollama_sdk
import openai
import pytest
from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from starlette.responses import JSONResponse

from benchmarks.fake_ollama import serve_app
from structured_router import AsyncRouter, Policy
from structured_router.proxy import ProxySettings, create_app
from tests.schema.sample_schemas import build_object_schema

OLLAMA_CHAT_PATH = "/api/chat"
OPENAI_CHAT_PATH = "/v1/chat/completions"
INTEGER_SCHEMA = build_object_schema({"type": "integer"})
CLIENT_TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": INTEGER_SCHEMA}}
    for name in ("t", "u")
]


@contextmanager
def serve_proxy(router=None, **settings):
    """Run a proxy on a free loopback port, and yield an HTTP client for it."""
    app = create_app(router or AsyncRouter(), ProxySettings(**settings))
    with serve_app(app) as url, httpx.Client(base_url=url, timeout=60) as client:
        yield client


def build_chat_body(prompt, **fields):
    return {
        "model": "fake-model",
        "messages": [{"role": "user", "content": prompt}],
        "tools": CLIENT_TOOLS,
        "stream": False,
        **fields,
    }


class Billing:
    """A real MCP server with one write, whose timing and outcome a test controls."""

    def __init__(self):
        self.payments = []
        self.failing_invoices = set()
        self.on_payment = lambda: None
        self.has_started = threading.Event()
        self.may_finish = threading.Event()
        self.may_finish.set()

    def build_router(self, model=None, **settings):
        server = MCPServer("billing", log_level=None)

        @server.tool(structured_output=False)
        async def pay(invoice: int) -> str:
            """Pay an invoice."""
            self.has_started.set()
            while not self.may_finish.is_set():
                await asyncio.sleep(0.01)
            if invoice in self.failing_invoices:
                raise ToolError("the card was declined")
            self.payments.append(invoice)
            self.on_payment()
            return f"receipt {len(self.payments)}"

        return AsyncRouter(model, [server], policy=Policy(allow=["pay"]), **settings)


@pytest.fixture
def billing():
    return Billing()


@pytest.fixture
def billing_client(ollama, billing):
    with serve_proxy(billing.build_router()) as client:
        yield client
        billing.may_finish.set()


@pytest.fixture(autouse=True)
def shorten_retries(monkeypatch):
    """Each fault of Ollama reaches the client, and the SDK retries at once."""
    monkeypatch.setattr("openai._base_client.INITIAL_RETRY_DELAY", 0.001)
    monkeypatch.setattr("structured_router.adapters.ollama_http._RETRY_DELAYS_SECONDS", ())


def fail_next_chats(ollama, count=1, message="the runner crashed"):
    ollama.faults += [JSONResponse({"error": message}, 500) for _ in range(count)]


def ask_openai(url, prompt, *, stream=False, max_retries=2, http_client=None, **fields):
    messages = [{"role": "user", "content": prompt}]
    with openai.OpenAI(
        base_url=f"{url}/v1", api_key="unused", max_retries=max_retries, http_client=http_client
    ) as client:
        reply = client.chat.completions.create(
            model="fake-model", messages=messages, stream=stream, **fields
        )
        if stream:
            return "".join(chunk.choices[0].delta.content or "" for chunk in reply)
        return reply.choices[0].message.content


def ask_ollama(url, prompt, *, stream=False, headers=None, **fields):
    messages = [{"role": "user", "content": prompt}]
    with ollama_sdk.Client(str(url), headers=headers) as client:
        reply = client.chat("fake-model", messages, stream=stream, **fields)
        return "".join(chunk.message.content for chunk in (reply if stream else [reply]))


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
