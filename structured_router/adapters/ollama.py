"""The `Model` implementation for Ollama."""

import asyncio
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING

from structured_router.adapters.long_integers import (
    JsonStream,
    find_long_integers,
    find_truncated_integer,
    reject_rounded_integers,
    trim_to_json_value,
)
from structured_router.adapters.ollama_models import select_default_model
from structured_router.adapters.ollama_replies import ReplyReader
from structured_router.adapters.ollama_session import OllamaSession
from structured_router.adapters.token_scoring import heal_prefill, score_continuations
from structured_router.errors import ModelError
from structured_router.records.base import JsonObject
from structured_router.records.decisions import Usage
from structured_router.records.model import Message, ModelInfo, Prompt, Reply, Scores, TextCallback
from structured_router.records.settings import Settings
from structured_router.records.tools import Tool

if TYPE_CHECKING:
    from structured_router.adapters.ollama_http import OllamaHttp

_MAX_TOP_LOGPROBS = 20
_ALTERNATIVE_COUNT = 8
# A Modelfile's penalties would work against copying a value from the request.
_NO_PENALTIES = {"presence_penalty": 0, "frequency_penalty": 0}


class OllamaModel:
    """If `name` is None, uses the default model if installed, else the only chat model."""

    def __init__(
        self, name: str | None, settings: Settings | None = None, *, client_owner: object = None
    ) -> None:
        """`client_owner` is a model on the same host, whose connection pool this model reuses."""
        self._client_owner = client_owner if isinstance(client_owner, OllamaModel) else None
        self._name = name
        self._settings = settings or Settings()
        self._session: OllamaSession | None = None
        self._open_lock = asyncio.Lock()

    @cached_property
    def client(self) -> OllamaHttp:
        # Imported lazily, so that commands without model requests skip the client's import time.
        from structured_router.adapters.ollama_http import OllamaHttp

        if self._client_owner:
            return self._client_owner.client
        return OllamaHttp(self._settings.host, local_only=self._settings.local_only)

    async def close(self) -> None:
        if "client" in vars(self) and not self._client_owner:
            await self.client.http_client.aclose()

    async def _get_session(self) -> OllamaSession:
        async with self._open_lock:
            if self._session is None:
                name = self._name or await select_default_model(self.client)
                self._session = await OllamaSession.open(self.client, name, self._settings)
            return self._session

    async def check_availability(self, *, needs_model: bool) -> None:
        """Raise unless Ollama answers now and, with `needs_model`, has the model."""
        await self.client.fetch_json("/api/version")
        if needs_model:
            name = self._name or await select_default_model(self.client)
            await self.client.fetch_json("/api/show", {"model": name})

    async def describe(self) -> ModelInfo:
        return await (await self._get_session()).describe()

    async def complete(self, prompt: Prompt, on_text: TextCallback | None = None) -> Reply:
        if not (prompt.format and on_text):
            return await self._complete_exactly(prompt, on_text)
        stream = JsonStream(on_text)
        # Without a grammar, the end of the value is known only after the reply.
        is_enforced = (await self._get_session()).capabilities.enforces_format
        reply = await self._complete_exactly(prompt, stream.add_text if is_enforced else None)
        stream.finish_reply(reply)
        return reply

    async def _complete_exactly(self, prompt: Prompt, on_text: TextCallback | None) -> Reply:
        reply = await self._continue_prefill(prompt, on_text)
        if (index := find_truncated_integer(prompt, reply)) is None:
            return reply
        # A grammar cannot start in mid-value, so the rest is written freely, and validated later.
        head = reply.text[:index]
        changes: JsonObject = {"prefill": prompt.prefill + head, "format": None}
        rest = await self._continue_prefill(prompt.model_copy(update=changes), writes_values=True)
        # Without its tokens, an invented integer would count as certain.
        ends = accumulate(len(token.text) for token in reply.tokens)
        tokens = (*reply.tokens[: sum(end <= index for end in ends) + 1], *rest.tokens)
        changes = {"text": head + rest.text, "tokens": tokens, "usage": reply.usage + rest.usage}
        return trim_to_json_value(rest.model_copy(update=changes))

    async def _continue_prefill(
        self, prompt: Prompt, on_text: TextCallback | None = None, *, writes_values: bool = False
    ) -> Reply:
        session = await self._get_session()
        fields, reader = self._prepare_request(session, prompt, on_text, writes_values)
        tokens = _NextTokenReader(session, prompt)
        token_end = ""
        if not prompt.format:
            token_end = await heal_prefill(tokens.read_next_tokens, prompt.prefill)
            reader.add_text(token_end)
        fields |= {"raw": True, "prompt": tokens.rendered_messages + prompt.prefill + token_end}
        reply = await session.generate_reply("/api/generate", fields, reader)
        if prompt.format and not session.capabilities.enforces_format:
            reply = trim_to_json_value(reply)
        return reply.model_copy(update={"usage": reply.usage + tokens.usage})

    async def score(self, prompt: Prompt, continuations: Sequence[str]) -> Scores:
        session = await self._get_session()
        if not session.capabilities.can_score:
            raise ModelError(f"Ollama reports no probabilities for model={self._name!r}.")
        tokens = _NextTokenReader(session, prompt)
        probabilities = await score_continuations(
            tokens.read_next_tokens, prompt.prefill, continuations
        )
        return Scores(probabilities=probabilities, usage=tokens.usage)

    async def chat(self, prompt: Prompt, on_text: TextCallback | None = None) -> Reply:
        session = await self._get_session()
        has_images = any(message.images for message in prompt.messages)
        needs_template = has_images or prompt.tools or any(m.calls for m in prompt.messages)
        # Some chat paths drop a thinking model's grammar, or reorder and round its schema.
        if prompt.format and session.capabilities.frame and not needs_template:
            return await self.complete(prompt, on_text)
        if prompt.format and on_text and find_long_integers(prompt):
            # A second request may replace the whole reply, so the first is not streamed.
            reply = await self.chat(prompt)
            on_text(reply.text)
            return reply
        reply = await self._send_chat(session, prompt, on_text)
        if find_truncated_integer(prompt, reply) is None:
            reject_rounded_integers(prompt, reply)
            return reply
        free_prompt = prompt.model_copy(update={"format": None})
        retry = await self._send_chat(session, free_prompt, None, writes_values=True)
        return trim_to_json_value(retry.model_copy(update={"usage": reply.usage + retry.usage}))

    async def _send_chat(
        self,
        session: OllamaSession,
        prompt: Prompt,
        on_text: TextCallback | None,
        *,
        writes_values: bool = False,
    ) -> Reply:
        fields, reader = self._prepare_request(session, prompt, on_text, writes_values)
        fields["messages"] = [*map(_serialize_message, prompt.messages)]
        fields["tools"] = [*map(_serialize_tool, prompt.tools)] or None
        if not (prompt.format or writes_values) and (await session.describe()).thinks:
            fields["think"] = self._settings.think
        return await session.generate_reply("/api/chat", fields, reader)

    def _prepare_request(
        self,
        session: OllamaSession,
        prompt: Prompt,
        on_text: TextCallback | None,
        writes_values: bool,
    ) -> tuple[JsonObject, ReplyReader]:
        options = self._settings.options | prompt.options
        is_json = writes_values or prompt.needs_tokens or bool(prompt.format)
        # The user's stop strings apply to answers only, because they would truncate JSON.
        user_stop = () if is_json else options.get("stop") or ()
        own_stop = [*([user_stop] if isinstance(user_stop, str) else user_stop), *prompt.stop]
        # A request's stop strings replace the Modelfile's, so it must carry both.
        stop = [*session.stop_strings, *own_stop]
        options = (_NO_PENALTIES if is_json or prompt.tools else {}) | options
        needs_tokens = session.capabilities.has_token_probabilities and (is_json or prompt.tools)
        fields = {
            "options": options | {"stop": stop, "num_predict": prompt.max_tokens},
            "format": prompt.format,
            # An engine that ignores a stop string is stopped by closing the stream.
            "stream": bool(on_text or own_stop),
            "logprobs": True if needs_tokens else None,
            "top_logprobs": _ALTERNATIVE_COUNT if needs_tokens and prompt.prefill else None,
        }
        return fields, ReplyReader(stop, on_text)


class _NextTokenReader:
    """Reads next-token probabilities after `prompt.messages`, with no grammar to mask them."""

    def __init__(self, session: OllamaSession, prompt: Prompt) -> None:
        if session.capabilities.frame is None:
            raise ModelError("This model cannot continue a prompt. Use --strategy union.")
        self._session = session
        self._prompt = prompt
        self._tokens_by_prefill: dict[str, dict[str, float]] = {}
        self.rendered_messages = session.capabilities.frame.render_messages(prompt.messages)
        self.usage = Usage()

    async def read_next_tokens(self, prefill: str) -> dict[str, float]:
        if prefill not in self._tokens_by_prefill:
            await self._request_tokens(prefill)
        return self._tokens_by_prefill.get(prefill, {})

    async def _request_tokens(self, prefill: str) -> None:
        # The model usually writes the prefill's own last token, so the next position comes free.
        reads_ahead = len(prefill) < len(self._prompt.prefill)
        token_count = 2 if reads_ahead and self._session.capabilities.has_token_probabilities else 1
        options = {"temperature": 0, "stop": [], "num_predict": token_count}
        fields = {
            "raw": True,
            "prompt": self.rendered_messages + prefill,
            "logprobs": True,
            "top_logprobs": _MAX_TOP_LOGPROBS,
            "options": self._prompt.options | _NO_PENALTIES | options,
        }
        reader = ReplyReader()
        reply = await self._session.generate_reply("/api/generate", fields, reader)
        self.usage += reply.usage
        if not self._session.capabilities.can_score:  # Only the most probable token is known.
            self._tokens_by_prefill[prefill] = {reply.text: 1.0}
        for entry in reader.logprobs:
            if entry.alternatives:
                self._tokens_by_prefill[prefill] = entry.alternatives
            prefill += entry.token


def _serialize_message(message: Message) -> JsonObject:
    optional_fields = {
        "images": message.images,
        "tool_calls": [{"function": call.model_dump()} for call in message.calls],
        "tool_name": message.tool_name,
    }
    present_fields = {key: value for key, value in optional_fields.items() if value}
    return {"role": message.role, "content": message.content, **present_fields}


def _serialize_tool(tool: Tool) -> JsonObject:
    """The official client's `Tool` type is avoided: it strips unions and nested objects."""
    function = {"name": tool.name, "description": tool.description, "parameters": tool.input_schema}
    return {"type": "function", "function": function}
