"""Lists the models of an Ollama, and picks the default one."""

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING

from structured_router.defaults import DEFAULT_MODEL
from structured_router.errors import ModelUnavailable, RequestRejected, UsageError
from structured_router.records.base import JsonObject

if TYPE_CHECKING:
    from structured_router.adapters.ollama_http import OllamaHttp


async def list_chat_models(client: OllamaHttp) -> list[str]:
    """Return the names of the installed local chat models, with the default model first."""
    names = [entry["name"] for entry in (await client.fetch_json("/api/tags")).get("models") or ()]
    details = await asyncio.gather(*(client.fetch_json("/api/show", {"model": n}) for n in names))
    chat_model_names = [
        name
        for name, each in zip(names, details, strict=True)
        if can_chat(each) and not is_remote(each)
    ]
    return sorted(
        chat_model_names,
        key=lambda name: (not _is_default_model(name), not name.endswith(":latest")),
    )


async def select_default_model(client: OllamaHttp) -> str:
    names = await list_chat_models(client)
    if not names:
        raise ModelUnavailable(
            f"Ollama at {client.address} has no chat model. Run `ollama pull {DEFAULT_MODEL}`."
        )
    if len(names) > 1 and not _is_default_model(names[0]):
        raise UsageError(f"Choose a model with --model: {', '.join(names)}.")
    return names[0]


async def find_model_entry(client: OllamaHttp, path: str, name: str) -> JsonObject:
    """Return the entry of `name` in `/api/tags` or `/api/ps`, or an empty one."""
    with suppress(RequestRejected):
        for entry in (await client.fetch_json(path)).get("models") or ():
            if entry.get("name", "").lower() in (name.lower(), f"{name.lower()}:latest"):
                return dict(entry)
    return {}


def can_chat(details: JsonObject) -> bool:
    return "completion" in details.get("capabilities", ["completion"])


def is_remote(details: JsonObject) -> bool:
    return bool(details.get("remote_host") or details.get("remote_model"))


def check_not_remote(name: str, details: JsonObject) -> None:
    if is_remote(details):
        raise UsageError(
            f"model={name!r} runs in the cloud, which local_only forbids. "
            "Choose a local model, or remove --local-only."
        )


def _is_default_model(name: str) -> bool:
    return name.split(":")[0] == DEFAULT_MODEL
