"""A model that records the replies of a real one, and replays them."""

import hashlib
import json
import os
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path

from structured_router.adapters.ollama import OllamaModel
from structured_router.errors import ContextOverflow, ModelError, UsageError
from structured_router.records.base import JsonObject, Record, to_json
from structured_router.records.model import Model, ModelInfo, Prompt, Reply, Scores, TextCallback


class RecordingModel:
    """Replays the replies in the JSONL file `path`, and appends those that it lacks from `model`.

    `model` is an Ollama model's name, or a `Model`. Without one, a request that is not recorded
    raises `ModelError`. The file holds replies, and only digests of prompts. With `replay=False`,
    every request goes to `model`.
    """

    def __init__(
        self, path: str | os.PathLike[str], model: str | Model | None = None, *, replay: bool = True
    ) -> None:
        self._path = Path(path)
        self._model = OllamaModel(model) if isinstance(model, str) else model
        self._replay = replay
        self._responses: dict[str, JsonObject | None] | None = None

    async def describe(self) -> ModelInfo:
        if self._model is not None:
            info = await self._model.describe()
            recorded = self._load_responses().get("describe")
            if recorded is None or recorded["name"] == info.name:
                if recorded is None or ModelInfo.model_validate(recorded) != info:
                    self._append_response("describe", info)
                return info
            raise UsageError(
                f"{self._path} records the model {recorded['name']}, not {info.name}. "
                "Use one file for each model."
            )
        return await self._fetch_response("describe", ModelInfo, lambda model: model.describe())

    async def complete(self, prompt: Prompt, on_text: TextCallback | None = None) -> Reply:
        key = _compute_key("complete", prompt)
        return await self._fetch_reply(key, lambda model: model.complete(prompt), on_text)

    async def score(self, prompt: Prompt, continuations: Sequence[str]) -> Scores:
        key = _compute_key("score", prompt, continuations)
        return await self._fetch_response(key, Scores, lambda m: m.score(prompt, continuations))

    async def chat(self, prompt: Prompt, on_text: TextCallback | None = None) -> Reply:
        key = _compute_key("chat", prompt)
        return await self._fetch_reply(key, lambda model: model.chat(prompt), on_text)

    async def close(self) -> None:
        if self._model is not None:
            await self._model.close()

    async def _fetch_reply(
        self, key: str, request: Callable[[Model], Awaitable[Reply]], on_text: TextCallback | None
    ) -> Reply:
        """A reply is streamed word by word, so that recording and replay give the same events."""
        reply = await self._fetch_response(key, Reply, request)
        if on_text:
            stream_words(reply.text, on_text)
        return reply

    async def _fetch_response[ResponseT: Record](
        self, key: str, kind: type[ResponseT], request: Callable[[Model], Awaitable[ResponseT]]
    ) -> ResponseT:
        responses = self._load_responses()
        if self._replay and key in responses:
            if responses[key] is None:
                raise ContextOverflow
            return kind.model_validate(responses[key])
        if self._model is None:
            raise ModelError(
                f"{self._path} has no reply to this request, so a prompt or a tool has changed. "
                "Record it again, with RecordingModel(path, model)."
            )
        try:
            response = await request(self._model)
        except ContextOverflow:
            self._append_response(key, None)
            raise
        self._append_response(key, response)
        return response

    def _load_responses(self) -> dict[str, JsonObject | None]:
        if self._responses is None:
            self._responses = {}
            lines = self._path.read_bytes().splitlines() if self._path.exists() else []
            for line in lines:
                # Half a line, from a run that was killed, is recorded again.
                with suppress(ValueError):
                    entry = json.loads(line)
                    self._responses[entry["key"]] = entry["response"]
        return self._responses

    def _append_response(self, key: str, response: Record | None) -> None:
        fields = response.model_dump(mode="json", exclude_defaults=True) if response else None
        self._load_responses()[key] = fields
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("a", encoding="utf-8") as file:
            file.write(f"\n{to_json({'key': key, 'response': fields})}")


def stream_words(text: str, on_text: TextCallback) -> None:
    for chunk in re.findall(r"\s*\S+|\s+", text):
        on_text(chunk)


def _compute_key(operation: str, prompt: Prompt, continuations: Sequence[str] = ()) -> str:
    text = to_json(
        [operation, prompt.model_dump(mode="json", exclude_defaults=True), continuations]
    )
    # Otherwise a recording would hold for one day, in one directory.
    text = text.replace(f"Today is {date.today():%A, %Y-%m-%d}.", "Today is.")
    text = text.replace(to_json(f"directory is {Path.cwd()}")[1:-1], "directory is")
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]
