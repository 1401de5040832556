"""A fake Ollama server with no latency, for tests and for measuring the router's overhead.

A prompt of lines such as `add {"a": 1, "b": 2}` makes those calls. Anything else is echoed.
"""

import asyncio
import json
import re
import socket
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

_DEFAULT_CONTEXT_TOKENS = 4096
_TRIAL_PROMPTS = ("a", "<|im_start|>user\nSay hello.<|im_end|>\n<|im_start|>assistant\n")
_TYPED_OUTPUT_INSTRUCTION = "\n\nGive the answer as JSON"
_RESULT_LABELS = ("Result of ", "Error from ")
_FINAL_FIELDS = {
    "done": True,
    "done_reason": "stop",
    "prompt_eval_count": 7,
    "prompt_eval_cached_count": 5,
    "prompt_eval_duration": 2_000_000,
    "eval_count": 3,
}


class FakeOllama:
    """Takes raw ChatML prompts and reports no logprobs, so `auto` runs no optional step.

    With `raw=False` it answers chat requests only, and `auto` falls back to `union`. It enforces
    the choices of a `format`, but copies a call's arguments unchanged, even invalid ones.
    """

    def __init__(self, models=("fake-model",), *, raw=True, record=True):
        self.models = list(models)
        self.details = {"capabilities": ["completion"], "model_info": {}}
        self.requests = []
        self.generations = []
        """The bodies of the requests that generate a reply, without capability trials."""
        self.faults = []
        """Responses that replace the replies to the next of those requests, in order."""
        self.hanging = threading.Event()
        """Set when a request with the prompt `hang` starts to block."""
        self.released = threading.Event()
        """Set when the client of that request disconnects."""
        self.url = ""
        self._accepts_raw_prompts = raw
        self._records_requests = record
        self._context_by_loaded_model = {}
        self.app = Starlette(
            routes=[Route("/{path:path}", self._handle_request, methods=["GET", "POST", "DELETE"])]
        )

    @property
    def chats(self):
        return [body for path, body, _ in self.requests if path == "/api/chat"]

    @property
    def decision_prompts(self):
        """The prompt of each request that starts a reply, and thus has no prefill."""
        prompts = (body.get("prompt") or _render_chatml(body) for body in self.generations)
        return [prompt for prompt in prompts if prompt.endswith("<|im_start|>assistant\n")]

    async def _handle_request(self, request: Request) -> Response:
        path, body = request.url.path, json.loads(await request.body() or "{}")
        if self._records_requests:
            self.requests.append((path, body, request.headers))
        if path == "/api/tags":
            return JSONResponse({"models": [*map(self._describe_model, self.models)]})
        if "model" in body and body["model"] not in self.models:
            return JSONResponse({"error": f"model '{body['model']}' not found"}, 404)
        if path == "/api/show":
            return JSONResponse(self.details)
        if self._accepts_raw_prompts:
            if path == "/api/ps":
                loaded_models = map(self._describe_model, self._context_by_loaded_model)
                return JSONResponse({"models": [*loaded_models]})
            if path in ("/api/chat", "/api/generate") and "model" in body:
                context = (body.get("options") or {}).get("num_ctx") or _DEFAULT_CONTEXT_TOKENS
                self._context_by_loaded_model[body["model"]] = context
                return _build_trial_response(body) or await self._generate_reply(request, body)
        elif path == "/api/chat":
            return await self._generate_reply(request, body)
        return JSONResponse({"version": "0.24.0", "path": path})

    def _describe_model(self, name: str) -> dict:
        entry = {"name": name, "model": name}
        if self._accepts_raw_prompts:
            entry |= {"digest": name, "context_length": self._context_by_loaded_model.get(name)}
        return entry

    async def _generate_reply(self, request: Request, body: dict) -> Response:
        if self._records_requests:
            self.generations.append(body)
        if self.faults:
            return self.faults.pop(0)
        if "messages" in body:
            last_content, message = body["messages"][-1]["content"], _write_chat_message(body)
        else:
            last_content, text = _continue_prompt(body)
            message = {"content": text}
        if last_content == "hang":
            self.hanging.set()
            await asyncio.wait_for(request.receive(), 60)
            self.released.set()
        return _build_response(body, message)

    @contextmanager
    def serve(self) -> Iterator[FakeOllama]:
        with serve_app(self.app) as self.url:
            yield self


def _render_chatml(body: dict) -> str:
    turns = (f"<|im_start|>{m['role']}\n{m['content']}<|im_end|>\n" for m in body["messages"])
    return "".join([*turns, "<|im_start|>assistant\n"])


def _build_trial_response(body: dict) -> Response | None:
    """Return None unless the request only loads the model or detects its capabilities."""
    if body.get("_debug_render_only"):
        return JSONResponse({"_debug_info": {"rendered_template": _render_chatml(body)}})
    if not (body.get("prompt") or body.get("messages")):
        return JSONResponse({"response": "", "done": True, "done_reason": "load"})
    if body.get("top_logprobs") and body.get("prompt") in _TRIAL_PROMPTS:
        text = json.dumps(_build_constant_object(body.get("format")) or {})
        return JSONResponse({"response": text, "done": True, "prompt_eval_count": 1})
    return None


def _build_constant_object(schema: object) -> dict | None:
    """Return the only value of an object schema whose properties are all constants."""
    properties = schema.get("properties", {}) if isinstance(schema, dict) else {}
    choices = {
        name: [each["const"]] if "const" in each else each.get("enum", ())
        for name, each in properties.items()
    }
    if choices and all(len(values) == 1 for values in choices.values()):
        return {name: values[0] for name, values in choices.items()}
    return None


def _parse_calls(text: str) -> list[tuple[str, dict]]:
    matches = re.findall(r"(?m)^([\w.-]+) (\{.*\})$", text)
    return [(name, json.loads(arguments_json)) for name, arguments_json in matches]


def _continue_prompt(body: dict) -> tuple[str, str]:
    """Return the text that the model responds to, and what it generates after the prefill."""
    messages, _, prefill = body["prompt"].rpartition("<|im_end|>\n<|im_start|>assistant\n")
    message = messages.rpartition("<|im_start|>user\n")[2] or body["prompt"]
    message, is_typed_output, _ = message.partition(_TYPED_OUTPUT_INSTRUCTION)
    is_typed_output = is_typed_output or prefill == '"output"\n'
    head, request = re.fullmatch(r"(?s)(?:(?:(.*)\n)?Request: )?(.*)", message).groups("")
    # The results of the current turn start its last message, and precede any tools.
    results = head.partition("\nTools:\n")[0] if head.startswith(_RESULT_LABELS) else ""
    content, schema = results or request, body.get("format")
    if counted_number := re.fullmatch(r"(?:\d, )*(\d),", prefill):  # The prefill check of `doctor`.
        return content, "".join(f" {number}," for number in range(int(counted_number[1]) + 1, 10))
    if not schema:
        return content, content
    if is_typed_output:
        return content, request
    calls = _parse_calls(content)
    # The prefill has one line for each name, and one for each call's arguments.
    call_index, is_arguments_line = divmod(prefill.count("\n"), 2)
    if "enum" in schema:
        names = schema["enum"]
        is_allowed = call_index < len(calls) and calls[call_index][0] in names
        return content, json.dumps(calls[call_index][0] if is_allowed else names[-1])
    if is_arguments_line:
        return content, json.dumps(calls[call_index][1] if call_index < len(calls) else {})
    return content, _write_json(schema, content, default=content)


def _write_json(schema: object, content: str, *, default: str) -> str:
    schema_json, calls = json.dumps(schema), _parse_calls(content)
    if '"calls"' in schema_json and calls:
        entries = [{"name": name, "parameters": arguments} for name, arguments in calls]
        return json.dumps({"calls": entries})
    if '"response"' in schema_json:
        return json.dumps({"response": content})
    constant_object = _build_constant_object(schema)
    return json.dumps(constant_object) if constant_object else default


def _write_chat_message(body: dict) -> dict:
    content = body["messages"][-1]["content"]
    if body.get("tools") and (calls := _parse_calls(content)):
        functions = [{"name": name, "arguments": arguments} for name, arguments in calls]
        return {"content": "", "tool_calls": [{"function": each} for each in functions]}
    if body.get("format"):
        request = next(m["content"] for m in body["messages"] if m["role"] == "user")
        content = _write_json(body["format"], content, default=request)
    return {"content": content}


def _build_response(body: dict, message: dict) -> Response:
    def build_chunk(text: str, **message_fields: object) -> dict:
        if "messages" not in body:
            return {"response": text}
        return {"message": {"role": "assistant", **message_fields, "content": text}}

    if not body.get("stream", True):
        chunk = build_chunk(message["content"], **message)
        return JSONResponse({"model": body["model"], **chunk, **_FINAL_FIELDS})
    text_chunks = re.findall(r"(?s).{1,8}", message["content"])
    chunks = [build_chunk(text) | {"done": False} for text in text_chunks]
    chunks.append(build_chunk("", **message) | _FINAL_FIELDS)
    lines = "".join(json.dumps(chunk, ensure_ascii=False) + "\n" for chunk in chunks)
    return Response(lines, media_type="application/x-ndjson")


class _ThreadServer(uvicorn.Server):
    """Stops at once, where uvicorn's own loop and shutdown each sleep for 0.1 seconds."""

    def __init__(self, app):
        super().__init__(uvicorn.Config(app, log_config=None, ws="none"))
        self.has_started = threading.Event()
        self.stop_signal = Future()

    async def main_loop(self):
        self.has_started.set()
        await asyncio.wrap_future(self.stop_signal)

    async def shutdown(self, sockets=None):
        state = self.server_state
        for server in self.servers:
            server.close()
        for connection in list(state.connections):
            connection.shutdown()
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                while state.connections or state.tasks:
                    await asyncio.sleep(0.001)
        for task in state.tasks:
            task.cancel()
        await self.lifespan.shutdown()


@contextmanager
def serve_app(app) -> Iterator[str]:
    """Run an ASGI app on a free loopback port, in a thread, and yield its URL."""
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = _ThreadServer(app)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread.start()
        assert server.has_started.wait(30)
        try:
            yield url
        finally:
            server.stop_signal.set_result(None)
            thread.join(30)


if __name__ == "__main__":
    with FakeOllama(record=False).serve() as fake_ollama:
        print(fake_ollama.url, flush=True)
        sys.stdin.read()
