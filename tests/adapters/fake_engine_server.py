"""Serves a `FakeEngine` over HTTP, and provides the fixtures that connect a model to it."""

import asyncio
import json

import platformdirs
import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from benchmarks.fake_ollama import serve_app
from structured_router.adapters.ollama import OllamaModel
from structured_router.records.settings import Settings
from tests.adapters.fake_engine import MODEL_NAME, EngineError, FakeEngine
from tests.adapters.model_contract import BlockingModel


class EngineServer:
    def __init__(self):
        self.engine = FakeEngine()
        self.url = ""
        route = Route("/{path:path}", self._handle_request, methods=["GET", "POST"])
        self.app = Starlette(routes=[route])

    async def _handle_request(self, request):
        body, chunks = json.loads(await request.body() or "{}"), []
        is_streamed = body.get("stream", True)
        try:
            for chunk in self.engine.handle_request(request.url.path, body):
                chunks.append(chunk)  # The chunks before an error are sent too.
        except EngineError as error:
            status, message = error.args
            if not (chunks and is_streamed):
                return JSONResponse({"error": message}, status)
            chunks.append({"error": message})
        lines = chunks if is_streamed else [_merge_chunks(chunks)]
        return Response("".join(f"{json.dumps(line)}\n" for line in lines))


def _merge_chunks(chunks):
    merged = dict(chunks[-1])
    for key in {"response", "thinking"} & merged.keys():
        merged[key] = "".join(chunk[key] for chunk in chunks)
    if "message" in merged:
        content = "".join(chunk["message"]["content"] for chunk in chunks)
        merged["message"] = merged["message"] | {"content": content}
    logprobs = [entry for chunk in chunks for entry in chunk.get("logprobs", ())]
    return merged | ({"logprobs": logprobs} if logprobs else {})


@pytest.fixture(scope="session")
def engine_server():
    server = EngineServer()
    with serve_app(server.app) as server.url:
        yield server


@pytest.fixture
def start_engine(engine_server, monkeypatch, tmp_path):
    """Return a function that replaces the engine. Each test has its own capability cache."""
    monkeypatch.setenv("OLLAMA_HOST", engine_server.url)
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda name: tmp_path / "cache")

    def replace_engine(replies=(), **switches):
        engine_server.engine = FakeEngine(dict(replies), **switches)
        return engine_server.engine

    return replace_engine


@pytest.fixture(scope="module")
def open_model(engine_server):
    """Return a function that opens a model. All share one HTTP client, which is slow to create."""
    client_owner = OllamaModel(MODEL_NAME, Settings(host=engine_server.url))
    with asyncio.Runner() as runner:

        def open_blocking_model(**settings):
            model = OllamaModel(MODEL_NAME, Settings(**settings), client_owner=client_owner)
            return BlockingModel(model, runner)

        yield open_blocking_model
        runner.run(client_owner.close())
