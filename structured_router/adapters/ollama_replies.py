"""Reads Ollama's response chunks, and applies stop strings, which its MLX engine ignores."""

import math
from collections.abc import Sequence

from pydantic import BaseModel, Field, ValidationError

from structured_router.errors import ModelError
from structured_router.records.base import JsonObject
from structured_router.records.decisions import Usage
from structured_router.records.model import Reply, TextCallback, Token
from structured_router.records.tools import Call

# Fewer certain tokens in a row than this can be the model's own.
_MIN_SPECULATED_TOKENS = 4


class TokenLogprob(BaseModel, defer_build=True):
    token: str = ""
    logprob: float = Field(default=0, le=1)
    top_logprobs: list[TokenLogprob] | None = None

    @property
    def alternatives(self) -> dict[str, float]:
        """Where two tokens have the same text, the more probable one counts."""
        return {each.token: math.exp(each.logprob) for each in reversed(self.top_logprobs or ())}


class _Function(BaseModel, defer_build=True):
    name: str
    arguments: JsonObject | None = None


class _ToolCall(BaseModel, defer_build=True):
    function: _Function


class _Message(BaseModel, defer_build=True):
    content: str | None = None
    tool_calls: list[_ToolCall] | None = None


class _Chunk(BaseModel, defer_build=True):
    response: str | None = None
    message: _Message | None = None
    logprobs: list[TokenLogprob] | None = None
    done: bool = False
    done_reason: str | None = None
    prompt_eval_count: int | None = None
    prompt_eval_cached_count: int | None = None
    prompt_eval_duration: int | None = None
    eval_count: int | None = None


class StopStringFound(Exception):
    """Raised from a stream's callback to close the connection, which ends the generation."""


class ReplyReader:
    def __init__(self, stop: Sequence[str] = (), on_text: TextCallback | None = None) -> None:
        self._stop_strings = [text for text in stop if text]
        self._on_text = on_text
        self._emitted_texts: list[str] = []
        self._held_text = ""
        self._is_stopped = False
        self._calls: list[Call] = []
        self._last_chunk = _Chunk()
        self._chunk_count = 0
        self.logprobs: list[TokenLogprob] = []

    def add_chunk(self, fields: JsonObject) -> None:
        """Raises `StopStringFound` if the engine would generate past a stop string."""
        try:
            self._last_chunk = chunk = _Chunk.model_validate(fields)
        except ValidationError as exc:
            field = ".".join(map(str, exc.errors()[0]["loc"]))
            raise ModelError(f"Ollama's response has an invalid field {field}.") from exc
        self._chunk_count += 1
        message = chunk.message or _Message()
        self.logprobs += chunk.logprobs or ()
        self._calls += [
            Call(name=call.function.name, arguments=call.function.arguments or {})
            for call in message.tool_calls or ()
        ]
        self.add_text(chunk.response or message.content or "")
        if self._is_stopped and not chunk.done:
            raise StopStringFound

    def add_text(self, text: str) -> None:
        """Emit `text`, except for an end that may be the start of a stop string."""
        if self._is_stopped:
            return
        text = self._held_text + text
        # The stop string that ends first counts, as it would if each character were a chunk.
        stop_spans = sorted(
            (text.index(stop) + len(stop), text.index(stop))
            for stop in self._stop_strings
            if stop in text
        )
        stop_indexes = [start for _, start in stop_spans[:1]]
        self._is_stopped = bool(stop_indexes)
        partial_indexes = (
            len(text) - length
            for stop in self._stop_strings
            for length in range(1, min(len(stop), len(text) + 1))
            if text.endswith(stop[:length])
        )
        end = min(stop_indexes or partial_indexes, default=len(text))
        self._held_text = "" if self._is_stopped else text[end:]
        self._emit_text(text[:end])

    def _emit_text(self, text: str) -> None:
        self._emitted_texts.append(text)
        if text and self._on_text:
            self._on_text(text)

    def build_reply(self) -> Reply:
        self._emit_text(self._held_text)
        self._held_text = ""
        last_chunk = self._last_chunk
        # Older releases abort a run of repeated tokens with status 200 and `done` false.
        is_finished = last_chunk.done and last_chunk.done_reason != "length"
        return Reply(
            text="".join(self._emitted_texts),
            complete=self._is_stopped or is_finished,
            tokens=self._build_tokens(),
            calls=tuple(self._calls),
            usage=Usage(
                prompt_tokens=last_chunk.prompt_eval_count or 0,
                cached_tokens=last_chunk.prompt_eval_cached_count or 0,
                prompt_seconds=(last_chunk.prompt_eval_duration or 0) / 1e9,
                output_tokens=last_chunk.eval_count or (0 if is_finished else self._chunk_count),
                requests=1,
            ),
        )

    def _build_tokens(self) -> tuple[Token, ...]:
        """Under speculative decoding, every token after the first reports a logprob of 0."""
        later_logprobs = [entry.logprob for entry in self.logprobs[1:]]
        if len(later_logprobs) >= _MIN_SPECULATED_TOKENS and not any(later_logprobs):
            return ()
        return tuple(
            Token(
                text=entry.token,
                probability=math.exp(entry.logprob),
                alternatives=entry.alternatives,
            )
            for entry in self.logprobs
        )
