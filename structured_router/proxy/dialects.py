"""Formats responses, stream chunks and errors for Ollama's chat API and for OpenAI's."""

import json
import secrets
import time
from datetime import UTC, datetime
from typing import Protocol

from structured_router.proxy.chat_records import ChatReply, ChatRequest
from structured_router.proxy.request_models import OllamaChatBody, OpenAIChatBody
from structured_router.records.base import JsonObject, to_json

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
}


class Dialect(Protocol):
    """The wire format of the response to one request.

    A dialect is constructed from the request body, and raises `UsageError` if that is invalid.
    """

    request: ChatRequest
    stream_content_type: str

    def __init__(self, fields: JsonObject) -> None: ...

    @staticmethod
    def uses_tools(fields: JsonObject) -> bool: ...

    def format_response(self, reply: ChatReply) -> JsonObject: ...

    def format_chunk(self, text: str) -> str: ...

    def format_final_chunks(self, reply: ChatReply) -> str: ...


def build_error_body(path: str, status_code: int, message: str) -> JsonObject:
    """Return an error in the format of the API that `path` belongs to."""
    if not path.startswith("/v1/"):
        return {"error": message}
    default_type = "invalid_request_error" if status_code < 500 else "api_error"
    error = {"message": message, "type": _ERROR_TYPES.get(status_code, default_type)}
    if path.startswith("/v1/messages"):
        return {"type": "error", "error": error}
    return {"error": error | {"param": None, "code": None}}


def format_error_chunk(path: str, error_body: JsonObject) -> str:
    """Return the error as the last chunk of a stream of the API that `path` belongs to."""
    if path in ("/v1/messages", "/v1/responses"):
        return format_named_event(
            {"type": "error", "message": error_body["error"]["message"]} | error_body
        )
    return (_format_server_sent_event if path.startswith("/v1/") else _format_json_line)(error_body)


def format_named_event(payload: JsonObject) -> str:
    return f"event: {payload['type']}\n{_format_server_sent_event(payload)}"


def _has_tools(fields: JsonObject) -> bool:
    """A model's template may drop tool messages, so they count too."""
    messages = fields["messages"] if isinstance(fields.get("messages"), list) else ()
    roles = (message.get("role") for message in messages if isinstance(message, dict))
    has_results = any(role in ("tool", "function") for role in roles)
    return bool(fields.get("tools") or fields.get("functions") or has_results)


class OllamaDialect:
    stream_content_type = "application/x-ndjson"

    @staticmethod
    def uses_tools(fields: JsonObject) -> bool:
        return _has_tools(fields)

    def __init__(self, fields: JsonObject) -> None:
        self._start_time_ns = time.perf_counter_ns()
        self.request = OllamaChatBody.parse_fields(fields).to_request()

    def format_response(self, reply: ChatReply) -> JsonObject:
        chunk = self._build_chunk(reply.text, **self._build_call_fields(reply))
        return chunk | self._build_done_fields(reply)

    def format_chunk(self, text: str) -> str:
        return _format_json_line(self._build_chunk(text))

    def format_final_chunks(self, reply: ChatReply) -> str:
        chunks = [self._build_chunk("", **self._build_call_fields(reply))] if reply.runs else []
        chunks.append(self._build_chunk("") | self._build_done_fields(reply))
        return "".join(map(_format_json_line, chunks))

    def _build_chunk(self, text: str, **message_fields: object) -> JsonObject:
        return {
            "model": self.request.model,
            "created_at": datetime.now(UTC).isoformat().replace("+00:00", "Z"),
            "message": {"role": "assistant", "content": text, **message_fields},
            "done": False,
        }

    def _build_done_fields(self, reply: ChatReply) -> JsonObject:
        return {
            "done": True,
            "done_reason": "length" if reply.is_truncated else "stop",
            "total_duration": time.perf_counter_ns() - self._start_time_ns,
            "prompt_eval_count": reply.usage.prompt_tokens,
            "prompt_eval_cached_count": reply.usage.cached_tokens,
            "prompt_eval_duration": round(reply.usage.prompt_seconds * 1e9),
            "eval_count": reply.usage.output_tokens,
            **build_failure_fields(reply),
        }

    def _build_call_fields(self, reply: ChatReply) -> JsonObject:
        tool_calls = [
            {"id": run.id, "function": {"index": index, **run.call.model_dump()}}
            for index, run in enumerate(reply.runs)
        ]
        return {"tool_calls": tool_calls} if tool_calls else {}


class OpenAIDialect:
    stream_content_type = "text/event-stream"

    @staticmethod
    def uses_tools(fields: JsonObject) -> bool:
        return _has_tools(fields)

    def __init__(self, fields: JsonObject) -> None:
        body = OpenAIChatBody.parse_fields(fields)
        self.request = body.to_request()
        self._include_usage = body.stream_options.include_usage
        self._uses_functions = bool(body.functions and not body.tools)
        self._is_first_delta = True
        self._common_fields = {
            "id": f"chatcmpl-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": self.request.model,
        }

    def format_response(self, reply: ChatReply) -> JsonObject:
        message = {
            "role": "assistant",
            "content": None if reply.runs else reply.text,
            **self._build_call_fields(reply),
        }
        choice = {"index": 0, "message": message, "finish_reason": self._get_finish_reason(reply)}
        return {
            **self._common_fields,
            "object": "chat.completion",
            "choices": [choice],
            "usage": _build_usage(reply),
            **build_failure_fields(reply),
        }

    def format_chunk(self, text: str) -> str:
        return self._format_delta({"content": text})

    def format_final_chunks(self, reply: ChatReply) -> str:
        events = [self._format_delta(self._build_call_fields(reply))] if reply.runs else []
        events.append(
            self._format_delta({}, self._get_finish_reason(reply), **build_failure_fields(reply))
        )
        if self._include_usage:
            events.append(self._format_event(choices=[], usage=_build_usage(reply)))
        return "".join([*events, "data: [DONE]\n\n"])

    def _build_call_fields(self, reply: ChatReply) -> JsonObject:
        tool_calls = [
            {
                "id": run.id,
                "index": index,
                "type": "function",
                "function": {"name": run.call.name, "arguments": to_json(run.call.arguments)},
            }
            for index, run in enumerate(reply.runs)
        ]
        if tool_calls and self._uses_functions:
            return {"function_call": tool_calls[0]["function"]}
        return {"tool_calls": tool_calls} if tool_calls else {}

    def _get_finish_reason(self, reply: ChatReply) -> str:
        if reply.runs:
            return "function_call" if self._uses_functions else "tool_calls"
        return "length" if reply.is_truncated else "stop"

    def _format_delta(
        self, delta: JsonObject, finish_reason: str | None = None, **fields: object
    ) -> str:
        if self._is_first_delta:
            delta = {"role": "assistant", **delta}
            self._is_first_delta = False
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return self._format_event(choices=[choice], **fields)

    def _format_event(self, **fields: object) -> str:
        chunk = {**self._common_fields, "object": "chat.completion.chunk", **fields}
        return _format_server_sent_event(chunk)


def _format_json_line(payload: JsonObject) -> str:
    return f"{json.dumps(payload)}\n"


def _format_server_sent_event(payload: JsonObject) -> str:
    return f"data: {json.dumps(payload)}\n\n"


def build_failure_fields(reply: ChatReply) -> JsonObject:
    return {"tool_failures": reply.failure_notice} if reply.failure_notice else {}


def _build_usage(reply: ChatReply) -> JsonObject:
    usage = reply.usage
    return {
        "prompt_tokens": usage.prompt_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.prompt_tokens + usage.output_tokens,
    }
