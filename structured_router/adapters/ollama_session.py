"""One model on one Ollama: what it can do, and the fields that every request to it carries."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Self

from structured_router.adapters import ollama_capabilities
from structured_router.adapters.ollama_capabilities import Capabilities
from structured_router.adapters.ollama_models import (
    can_chat,
    check_not_remote,
    find_model_entry,
    is_remote,
)
from structured_router.adapters.ollama_replies import ReplyReader, StopStringFound
from structured_router.errors import (
    ContextOverflow,
    ModelUnavailable,
    RequestRejected,
    RunawayGeneration,
)
from structured_router.records.base import JsonObject
from structured_router.records.model import ModelInfo, Reply
from structured_router.records.settings import Settings

if TYPE_CHECKING:
    from structured_router.adapters.ollama_http import OllamaHttp

_DEFAULT_CONTEXT_TOKENS = 4096
_MIN_SHARED_CONTEXT_TOKENS = 2048
_CONTEXT_MAX_AGE_SECONDS = 2
_DEFAULT_OPTIONS = {"temperature": 0, "repeat_penalty": 1}


class OllamaSession:
    def __init__(
        self, client: OllamaHttp, name: str, details: JsonObject, settings: Settings
    ) -> None:
        self._client = client
        self._name = name
        self._settings = settings
        self._features: Sequence[str] = details.get("capabilities", ())
        self._requested_context: int | None = settings.options.get("num_ctx") or settings.context
        model_info = details.get("model_info") or {}
        architecture = model_info.get("general.architecture")
        self._trained_context: int | None = model_info.get(f"{architecture}.context_length")
        self._parameter_count: int | None = model_info.get("general.parameter_count")
        self._is_remote = is_remote(details)
        self._loaded_context: int | None = None
        self._known_context = self._requested_context
        self._context_time = 0.0
        self.stop_strings = ollama_capabilities.parse_stop_strings(details.get("parameters") or "")
        self.capabilities = Capabilities()

    @classmethod
    async def open(cls, client: OllamaHttp, name: str, settings: Settings) -> Self:
        details = await client.fetch_json("/api/show", {"model": name})
        if settings.local_only:
            check_not_remote(name, details)
        if not can_chat(details):
            raise ModelUnavailable(
                f"model={name!r} lacks the capability `completion`. "
                "Choose a chat model with --model."
            )
        session = cls(client, name, details, settings)
        if not is_remote(details):  # A cloud model takes chat requests only.
            await session.load_model(str((details.get("details") or {}).get("runner")))
        return session

    async def load_model(self, engine: str) -> None:
        entry, version, _ = await asyncio.gather(
            find_model_entry(self._client, "/api/tags", self._name),
            self._fetch_version(),
            self._refresh_context(),
        )
        digest = entry.get("digest")
        # This option switches speculative decoding on or off.
        draft_option = str(self._settings.options.get("draft_num_predict"))
        path = ollama_capabilities.get_cache_path(
            str(digest), self._client.address, version, engine, draft_option
        )
        capabilities = ollama_capabilities.read_cached_capabilities(path)
        if capabilities is None:
            capabilities, is_conclusive = await self._detect_capabilities()
            if digest and is_conclusive:
                ollama_capabilities.write_cached_capabilities(path, capabilities)
        elif self._loaded_context is None or self._requested_context:
            with suppress(RequestRejected):
                await self._send_trial("/api/generate", {})  # An empty prompt loads the model.
        self.capabilities = capabilities
        await self._refresh_context()

    async def _detect_capabilities(self) -> tuple[Capabilities, bool]:
        """Also return whether every trial ran to its end, so that the result may be cached.

        A rejection can come from an invalid setting or a gateway, and says nothing of the model.
        """
        unfinished_count = 0

        async def send_trial(path: str, fields: JsonObject) -> JsonObject:
            nonlocal unfinished_count
            unfinished_count += 1
            response = await self._send_trial(path, fields)
            unfinished_count -= bool(response.get("done") or "_debug_info" in response)
            return response

        details = await self._client.fetch_json("/api/show", {"model": self._name, "verbose": True})
        capabilities = await ollama_capabilities.detect_capabilities(send_trial, details)
        return capabilities, unfinished_count == 0

    async def _fetch_version(self) -> str:
        with suppress(RequestRejected):
            return str((await self._client.fetch_json("/api/version")).get("version"))
        return ""

    async def _refresh_context(self) -> None:
        entry = await find_model_entry(self._client, "/api/ps", self._name)
        self._loaded_context, self._context_time = entry.get("context_length"), time.monotonic()
        limits = filter(None, [self._loaded_context, self._requested_context])
        self._known_context = min(limits, default=self._known_context)

    async def _refresh_stale_context(self) -> None:
        """Another client can load the model with another context at any time."""
        is_stale = time.monotonic() - self._context_time > _CONTEXT_MAX_AGE_SECONDS
        if is_stale and not (self._is_remote or self._requested_context):
            await self._refresh_context()

    async def describe(self) -> ModelInfo:
        await self._refresh_stale_context()
        return ModelInfo.model_construct(
            name=self._name,
            context=self._known_context or _DEFAULT_CONTEXT_TOKENS,
            parameter_count=self._parameter_count,
            can_complete=self.capabilities.frame is not None,
            can_score=self.capabilities.can_score,
            has_token_probabilities=self.capabilities.has_token_probabilities,
            native_tools="tools" in self._features,
            vision="vision" in self._features,
            thinks="thinking" in self._features,
            control_tokens=self.capabilities.control_tokens,
        )

    def _build_body(self, fields: JsonObject) -> JsonObject:
        """It has no `shift`, and the context that is loaded, since either would cause a reload."""
        is_shareable = (self._loaded_context or 0) >= _MIN_SHARED_CONTEXT_TOKENS
        context = self._requested_context or (self._loaded_context if is_shareable else None)
        options = _DEFAULT_OPTIONS | ({"num_ctx": context} if context else {})
        body = {
            "model": self._name,
            "stream": False,
            # By default Ollama silently truncates a prompt, its system message included.
            "truncate": False,
            "think": False if "thinking" in self._features else None,
            "keep_alive": self._settings.keep_alive,
            **fields,
            "options": options | self._settings.options | fields.get("options", {}),
        }
        if not self.capabilities.accepts_format:
            body["format"] = None
        return {key: value for key, value in body.items() if value is not None}

    async def _send_trial(self, path: str, fields: JsonObject) -> JsonObject:
        """The user's sampling options must not change what a trial finds."""
        options = {"temperature": 0, "stop": [], **fields.get("options", {})}
        body = self._build_body(fields | {"options": options})
        timeout_seconds = self._settings.model_timeout
        return await self._client.fetch_json(path, body, timeout_seconds=timeout_seconds)

    async def generate_reply(self, path: str, fields: JsonObject, reader: ReplyReader) -> Reply:
        await self._refresh_stale_context()
        body, timeout_seconds = self._build_body(fields), self._settings.model_timeout
        with suppress(StopStringFound, RunawayGeneration):
            await self._client.send_request(
                path, body, timeout_seconds=timeout_seconds, on_chunk=reader.add_chunk
            )
        reply = reader.build_reply()
        context, usage = await self._find_request_context(body), reply.usage
        if context and usage.prompt_tokens >= context:
            raise ContextOverflow
        if context and usage.prompt_tokens + usage.output_tokens > context:
            # The context filled up in mid-reply, and Ollama discarded the start of the prompt.
            return reply.model_copy(update={"complete": False})
        return reply

    async def _find_request_context(self, body: JsonObject) -> int | None:
        """Return the context in which the request `body` ran."""
        if context := body["options"].get("num_ctx"):
            return int(min(context, self._trained_context or context))
        if self._known_context and not self._is_remote:
            await self._refresh_context()  # The request loaded the model with Ollama's default.
        return self._known_context
