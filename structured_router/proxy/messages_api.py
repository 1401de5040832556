"""Translates Anthropic's Messages API to and from a chat request."""

import secrets
from collections.abc import Iterator
from typing import Any, Literal

from pydantic import Field

from structured_router.proxy.chat_records import ChatReply
from structured_router.proxy.dialects import build_failure_fields, format_named_event
from structured_router.proxy.request_models import ChatBody, Integer, JsonModel, SamplingOptions
from structured_router.records.base import JsonObject, to_json


class _ToolChoice(JsonModel):
    type: Literal["auto", "any", "none", "tool"] = "auto"
    name: str = ""
    disable_parallel_tool_use: bool = False


class _OutputFormat(JsonModel):
    output_schema: JsonObject | None = Field(default=None, alias="schema")


class _OutputConfig(JsonModel):
    format: _OutputFormat = _OutputFormat()


class _MessagesBody(ChatBody, SamplingOptions):
    tool_choice: Any = Field(default="auto", validation_alias="\0")  # `choice` takes its place.
    choice: _ToolChoice = Field(default=_ToolChoice(), alias="tool_choice")
    system: str | list[JsonObject] = ""
    max_tokens: Integer | None = None
    stop_sequences: list[str] = Field(default_factory=list)
    output_config: _OutputConfig = _OutputConfig()
    output_format: _OutputFormat = _OutputFormat()


def _list_blocks(message: Any) -> list[JsonObject]:
    content = message.get("content") if isinstance(message, dict) else None
    return [x for x in content if isinstance(x, dict)] if isinstance(content, list) else []


def _convert_content(content: Any) -> Any:
    def convert_block(block: Any) -> Any:
        match block:
            case {"type": "image", "source": {"data": data, "media_type": media_type}}:
                return {"type": "image_url", "image_url": f"data:{media_type};base64,{data}"}
            case {"type": "document", "source": {"type": "text", "data": text}}:
                return {"type": "text", "text": text}
        return block

    return [*map(convert_block, content)] if isinstance(content, list) else content


def _convert_message(message: JsonObject) -> Iterator[JsonObject]:
    calls, parts, blocks = [], [], _list_blocks(message)
    for block in blocks:
        if block.get("type") == "tool_result":
            yield {
                "role": "tool",
                "tool_call_id": block.get("tool_use_id"),
                "content": _convert_content(block.get("content")),
                "is_error": block.get("is_error"),
            }
        elif block.get("type") == "tool_use":
            function = {"name": block.get("name"), "arguments": block.get("input")}
            calls.append({"id": block.get("id"), "function": function})
        else:
            parts.append(block)
    if calls or parts or not blocks:
        content = _convert_content(parts) if blocks else message.get("content")
        yield {"role": message.get("role"), "content": content, "tool_calls": calls}


class MessagesDialect:
    stream_content_type = "text/event-stream"

    @staticmethod
    def uses_tools(fields: JsonObject) -> bool:
        messages = fields["messages"] if isinstance(fields.get("messages"), list) else ()
        types = (block.get("type") for message in messages for block in _list_blocks(message))
        return bool(fields.get("tools")) or any(x in ("tool_use", "tool_result") for x in types)

    def __init__(self, fields: JsonObject) -> None:
        body = _MessagesBody.parse_fields(fields)
        messages: list[JsonObject] = [{"role": "system", "content": body.system}] * bool(
            body.system
        )
        messages += [each for message in body.messages for each in _convert_message(message)]
        stop = {"stop": body.stop_sequences} if body.stop_sequences else {}
        choice = body.choice
        self.request = body.build_request(
            body.get_options(body.max_tokens) | stop,
            body.output_config.format.output_schema or body.output_format.output_schema,
            messages=messages,
            tool_choice=choice.type if choice.type in ("auto", "none") else "required",
            allowed_tool_names=(choice.name,) if choice.type == "tool" else None,
            parallel_tool_calls=not choice.disable_parallel_tool_use,
        )
        self._has_started = self._has_text = False
        self._message: JsonObject = {
            "id": f"msg_{secrets.token_hex(12)}",
            "type": "message",
            "role": "assistant",
            "model": body.model,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": {"input_tokens": 0, "output_tokens": 0},
        }

    def format_response(self, reply: ChatReply) -> JsonObject:
        text_blocks = [{"type": "text", "text": reply.text}] * (self._has_text or not reply.runs)
        calls = [
            {"type": "tool_use", "id": run.id, "name": run.call.name, "input": run.call.arguments}
            for run in reply.runs
        ]
        return self._message | {
            "content": [*text_blocks, *calls],
            "stop_reason": "tool_use"
            if calls
            else "max_tokens"
            if reply.is_truncated
            else "end_turn",
            "usage": {
                "input_tokens": reply.usage.evaluated_tokens,
                "cache_read_input_tokens": reply.usage.cached_tokens,
                "output_tokens": reply.usage.output_tokens,
            },
            **build_failure_fields(reply),
        }

    def format_chunk(self, text: str) -> str:
        events = self._start_stream()
        if not self._has_text:
            self._has_text = True
            events += _format_event(
                "content_block_start", index=0, content_block={"type": "text", "text": ""}
            )
        return events + _format_event(
            "content_block_delta", index=0, delta={"type": "text_delta", "text": text}
        )

    def format_final_chunks(self, reply: ChatReply) -> str:
        events = [self._start_stream() if self._has_text or reply.runs else self.format_chunk("")]
        message = self.format_response(reply)
        for index, block in enumerate(message["content"]):
            if block["type"] == "tool_use":
                delta = {"type": "input_json_delta", "partial_json": to_json(block["input"])}
                events += [
                    _format_event(
                        "content_block_start", index=index, content_block=block | {"input": {}}
                    ),
                    _format_event("content_block_delta", index=index, delta=delta),
                ]
            events.append(_format_event("content_block_stop", index=index))
        delta = {"stop_reason": message["stop_reason"], "stop_sequence": None}  # type: ignore[dict-item]
        events.append(_format_event("message_delta", delta=delta, usage=message["usage"]))
        return "".join([*events, _format_event("message_stop")])

    def _start_stream(self) -> str:
        has_started, self._has_started = self._has_started, True
        return "" if has_started else _format_event("message_start", message=self._message)


def _format_event(name: str, **fields: Any) -> str:
    return format_named_event({"type": name, **fields})
