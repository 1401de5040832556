"""Resolves the model of a request, and limits the concurrent decisions on each model."""

import asyncio
import json
from collections.abc import Hashable, Sequence

from cachetools import LRUCache

from structured_router.async_router import resolve_model
from structured_router.proxy.chat_records import ChatRequest
from structured_router.proxy.load_options import select_load_options
from structured_router.records.model import Model, ModelInfo, Prompt, Reply, Scores, TextCallback
from structured_router.runtime.driver import Driver

_MAX_CACHE_BYTES = 1024 * 1024
_MODEL_OVERHEAD_BYTES = 16 * 1024
_CONCURRENCY_WITHOUT_PREFILL = 64


class ModelLease:
    """A model that holds `semaphore` from its first request until `release`."""

    def __init__(self, model: Model, semaphore: asyncio.Semaphore) -> None:
        self._model = model
        self._semaphore = semaphore
        self._acquire_lock = asyncio.Lock()
        self._is_acquired = False

    async def describe(self) -> ModelInfo:
        return await self._model.describe()

    async def complete(self, prompt: Prompt, on_text: TextCallback | None = None) -> Reply:
        await self._acquire()
        return await self._model.complete(prompt, on_text)

    async def score(self, prompt: Prompt, continuations: Sequence[str]) -> Scores:
        await self._acquire()
        return await self._model.score(prompt, continuations)

    async def chat(self, prompt: Prompt, on_text: TextCallback | None = None) -> Reply:
        await self._acquire()
        return await self._model.chat(prompt, on_text)

    async def _acquire(self) -> None:
        async with self._acquire_lock:
            self._is_acquired = self._is_acquired or await self._semaphore.acquire()

    def release(self) -> None:
        if self._is_acquired:
            self._is_acquired = False
            self._semaphore.release()

    async def close(self) -> None:
        self.release()


class ModelPool:
    def __init__(self, concurrency: int | None) -> None:
        self._concurrency = concurrency
        # Request validation bounds the length of each key, so all entries have about one size.
        self._entries: LRUCache[Hashable, tuple[Model, asyncio.Semaphore]] = LRUCache(
            _MAX_CACHE_BYTES, getsizeof=lambda _: _MODEL_OVERHEAD_BYTES
        )

    async def lease_model(
        self, request: ChatRequest, driver: Driver, *, use_driver_model: bool
    ) -> ModelLease:
        # The requests that load the model and detect its capabilities must carry these too.
        load_options = select_load_options(request.options)
        cache_key = (request.model, json.dumps([load_options, request.settings_overrides]))
        if cache_key not in self._entries:
            settings = driver.settings.apply_overrides(
                options=driver.settings.options | load_options, **request.settings_overrides
            )
            model = (
                driver.model
                if use_driver_model
                else resolve_model(request.model, settings, client_owner=driver.model)
            )
            supports_prefill = (await model.describe()).can_complete
            # The requests of one stepwise decision share Ollama's prompt cache, which a
            # concurrent decision would overwrite.
            default_concurrency = 1 if supports_prefill else _CONCURRENCY_WITHOUT_PREFILL
            semaphore = asyncio.Semaphore(self._concurrency or default_concurrency)
            self._entries.setdefault(cache_key, (model, semaphore))
        model, semaphore = self._entries[cache_key]
        return ModelLease(model, semaphore)
