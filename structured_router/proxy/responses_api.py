"""Translates OpenAI's Responses API to and from a chat request."""

import secrets
import time
from itertools import count
from typing import Any, Literal

from pydantic import Field

from structured_router.errors import UsageError
from structured_router.proxy.chat_records import ChatReply
from structured_router.proxy.dialects import build_failure_fields, format_named_event
from structured_router.proxy.request_models import ChatBody, Integer, JsonModel, SamplingOptions
from structured_router.records.base import JsonObject, to_json
from structured_router.records.conversation import Run

_STATEFUL_FIELDS = ("previous_response_id", "conversation", "prompt", "background")
_CALL_TYPES = ("function_call", "custom_tool_call")
_RESULT_TYPES = ("function_call_output", "custom_tool_call_output")


class _TextFormat(JsonModel):
    type: Literal["text", "json_object", "json_schema"] = "text"
    output_schema: JsonObject = Field(default={"type": "object"}, alias="schema")


class _TextOptions(JsonModel):
    format: _TextFormat = _TextFormat()


class _ResponsesBody(ChatBody, SamplingOptions):
    input: str | list[JsonObject] = ""
    instructions: str = ""
    max_output_tokens: Integer | None = None
    text: _TextOptions = _TextOptions()


def _convert_item(item: JsonObject) -> list[JsonObject]:
    """Items of other types, such as reasoning, mean nothing to a local model."""
    match item.get("type", "message"):
        case "message":
            return [{"role": item.get("role"), "content": item.get("content")}]
        case "function_call" | "custom_tool_call":
            arguments = item.get("arguments") or ("input" in item and {"input": item["input"]})
            function = {"name": item.get("name"), "arguments": arguments}
            tool_call = {"id": item.get("call_id"), "function": function}
            return [{"role": "assistant", "tool_calls": [tool_call]}]
        case "function_call_output" | "custom_tool_call_output":
            return [
                {"role": "tool", "tool_call_id": item.get("call_id"), "content": item.get("output")}
            ]
        case "item_reference":
            raise UsageError("The proxy stores no items, so `input` must hold each item whole.")
    return []


class ResponsesDialect:
    stream_content_type = "text/event-stream"

    @staticmethod
    def uses_tools(fields: JsonObject) -> bool:
        """Raises `UsageError` for a request that needs stored state, which Ollama would ignore."""
        if name := next((name for name in _STATEFUL_FIELDS if fields.get(name)), None):
            raise UsageError(
                f"`{name}` is not supported, because the proxy stores no responses. "
                "Send the whole conversation in `input`."
            )
        items = fields["input"] if isinstance(fields.get("input"), list) else ()
        types = (item.get("type") for item in items if isinstance(item, dict))
        return bool(fields.get("tools")) or any(x in (*_CALL_TYPES, *_RESULT_TYPES) for x in types)

    def __init__(self, fields: JsonObject) -> None:
        body = _ResponsesBody.parse_fields(fields)
        items = (
            [{"role": "user", "content": body.input}] if isinstance(body.input, str) else body.input
        )
        messages = [{"role": "system", "content": body.instructions}] * bool(body.instructions)
        messages += [message for item in items for message in _convert_item(item)]
        text_format = body.text.format
        self.request = body.build_request(
            body.get_options(body.max_output_tokens),
            None if text_format.type == "text" else text_format.output_schema,
            messages=messages,
        )
        self._sequence_numbers = count()
        self._has_started = self._has_text = False
        self._message_id = f"msg_{secrets.token_hex(12)}"
        self._response: JsonObject = {
            "id": f"resp_{secrets.token_hex(12)}",
            "object": "response",
            "created_at": int(time.time()),
            "model": body.model,
            "status": "in_progress",
            "output": [],
            "tools": body.tools,
            "tool_choice": fields.get("tool_choice") or "auto",
            "parallel_tool_calls": body.parallel_tool_calls,
            "store": False,
        }

    def format_response(self, reply: ChatReply) -> JsonObject:
        usage, has_text = reply.usage, self._has_text or not reply.runs
        return self._response | {
            "status": "incomplete" if reply.is_truncated else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if reply.is_truncated else None,
            "error": None,
            "output": [*[self._build_message(reply)] * has_text, *map(_build_call, reply.runs)],
            "usage": {
                "input_tokens": usage.prompt_tokens,
                "input_tokens_details": {
                    "cached_tokens": usage.cached_tokens,
                    "cache_write_tokens": 0,
                },
                "output_tokens": usage.output_tokens,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": usage.prompt_tokens + usage.output_tokens,
            },
            **build_failure_fields(reply),
        }

    def format_chunk(self, text: str) -> str:
        events = self._start_stream()
        if not self._has_text:
            self._has_text = True
            item = self._build_message(None)
            events += self._format_event("output_item.added", output_index=0, item=item)
            events += self._format_text_event("content_part.added", part=_build_text_part(""))
        return events + self._format_text_event("output_text.delta", delta=text, logprobs=[])

    def format_final_chunks(self, reply: ChatReply) -> str:
        events = [self._start_stream() if self._has_text or reply.runs else self.format_chunk("")]
        response = self.format_response(reply)
        for index, item in enumerate(response["output"]):
            if item["type"] == "message":
                events.append(
                    self._format_text_event("output_text.done", text=reply.text, logprobs=[])
                )
                events.append(self._format_text_event("content_part.done", part=item["content"][0]))
            else:
                empty_item = item | {"arguments": "", "status": "in_progress"}
                ids, arguments = {"item_id": item["id"], "output_index": index}, item["arguments"]
                events += [
                    self._format_event("output_item.added", output_index=index, item=empty_item),
                    self._format_event("function_call_arguments.delta", **ids, delta=arguments),
                    self._format_event(
                        "function_call_arguments.done",
                        **ids,
                        name=item["name"],
                        arguments=arguments,
                    ),
                ]
            events.append(self._format_event("output_item.done", output_index=index, item=item))
        return "".join([*events, self._format_event(response["status"], response=response)])

    def _start_stream(self) -> str:
        names, self._has_started = () if self._has_started else ("created", "in_progress"), True
        return "".join(self._format_event(name, response=self._response) for name in names)

    def _build_message(self, reply: ChatReply | None) -> JsonObject:
        status = (
            "in_progress" if reply is None else "incomplete" if reply.is_truncated else "completed"
        )
        content = [_build_text_part(reply.text)] if reply else []
        return {
            "type": "message",
            "id": self._message_id,
            "role": "assistant",
            "status": status,
            "content": content,
        }

    def _format_text_event(self, event_name: str, /, **fields: Any) -> str:
        return self._format_event(
            event_name, item_id=self._message_id, output_index=0, content_index=0, **fields
        )

    def _format_event(self, event_name: str, /, **fields: Any) -> str:
        number = next(self._sequence_numbers)
        return format_named_event(
            {"type": f"response.{event_name}", "sequence_number": number, **fields}
        )


def _build_text_part(text: str) -> JsonObject:
    return {"type": "output_text", "text": text, "annotations": []}


def _build_call(run: Run) -> JsonObject:
    return {
        "type": "function_call",
        "id": f"fc_{run.id}",
        "call_id": run.id,
        "name": run.call.name,
        "arguments": to_json(run.call.arguments),
        "status": "completed",
    }
