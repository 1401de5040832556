"""Checks each thing that routing depends on, and names the remedy for what fails."""

import json
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from structured_router.adapters.ollama import OllamaModel
from structured_router.async_router import AsyncRouter, resolve_model
from structured_router.errors import RouterError
from structured_router.records.base import Record
from structured_router.records.model import Message, Model, ModelInfo, Prompt

_MIN_CONTEXT = 2048
# No model would write this unprompted, so only an enforced grammar can produce it.
_PROBE_VALUE = {"qz": "enforced"}
_PROBE_FORMAT = {"type": "object", "properties": {"qz": {"const": "enforced"}}, "required": ["qz"]}
_TEMPLATE_REMEDY = (
    "Check the model's template with `ollama show --template`, or use --strategy union."
)


class Check(Record):
    name: str
    ok: bool
    detail: str
    """What was found and, for a failure, the remedy."""


async def check_model(model: Model) -> AsyncIterator[Check]:
    """Runs a short form of the contract that every `Model` has to meet."""
    name = "ollama"
    try:
        if isinstance(model, OllamaModel):
            version = (await model.client.fetch_json("/api/version")).get("version")
            yield Check(name=name, ok=True, detail=f"version {version} at {model.client.address}")
        name = "model"
        info = await model.describe()
        yield Check(name=name, ok=True, detail=_describe_capabilities(info))
        remedy = "" if info.context >= _MIN_CONTEXT else f". Use --context {2 * _MIN_CONTEXT}."
        yield Check(name="context", ok=not remedy, detail=f"{info.context} tokens{remedy}")
        name = "format"
        yield await _check_format(model)
        if info.can_complete:
            name = "prefill"
            yield await _check_prefill(model)
        if info.can_score:
            name = "scores"
            yield await _check_scores(model)
    except RouterError as error:
        yield Check(name=name, ok=False, detail=str(error))


def _describe_capabilities(info: ModelInfo) -> str:
    parts = [f"{info.name} has {'' if info.native_tools else 'no '}native tools"]
    if not info.can_complete:
        parts.append("it cannot be prefilled, so `auto` decides in one request")
    if not info.has_token_probabilities:
        parts.append("its own probabilities are not reported, so decisions have no confidence")
    return "; ".join(parts)


def _build_prompt(request: str, **fields: Any) -> Prompt:
    return Prompt(messages=(Message(role="user", content=request),), **fields)


async def _check_format(model: Model) -> Check:
    prompt = _build_prompt("Say hello in plain words.", format=_PROBE_FORMAT, max_tokens=64)
    reply = await model.chat(prompt)
    with suppress(ValueError):
        if json.loads(reply.text) == _PROBE_VALUE:
            return Check(name="format", ok=True, detail="the grammar is enforced")
    return Check(
        name="format",
        ok=False,
        detail="The model ignored `format`, as cloud models and older MLX engines do. Calls are "
        "still validated, but more will fail. Upgrade Ollama, use a local GGUF model, or use "
        "--strategy native.",
    )


async def _check_prefill(model: Model) -> Check:
    prompt = _build_prompt("Count from 1 to 9.", prefill="1, 2, 3, 4,", stop=("7",), max_tokens=24)
    text = (await model.complete(prompt)).text
    if text.strip().startswith("5") and "7" not in text:
        return Check(name="prefill", ok=True, detail="a reply is continued, and stops as asked")
    detail = f"It continued '1, 2, 3, 4,' with {text!r}. {_TEMPLATE_REMEDY}"
    return Check(name="prefill", ok=False, detail=detail)


async def _check_scores(model: Model) -> Check:
    prompt = _build_prompt("What is the capital of France?", prefill="The capital of France is ")
    probabilities = (await model.score(prompt, ["Paris", "London"])).probabilities
    is_plausible = probabilities["Paris"] > 10 * probabilities["London"]
    detail = f"Paris {probabilities['Paris']:.3f} against London {probabilities['London']:.3f}"
    remedy = "" if is_plausible else f", as the capital of France. {_TEMPLATE_REMEDY}"
    return Check(name="scores", ok=is_plausible, detail=detail + remedy)


async def check_servers(router: AsyncRouter) -> AsyncIterator[Check]:
    try:
        toolbox = (await router.get_driver()).toolbox
    except RouterError as error:
        yield Check(name="servers", ok=False, detail=str(error))
        return
    toolset = await toolbox.get_toolset()
    for name in toolbox.server_names:
        tool_count = sum(tool.server == name for tool in toolset)
        detail = toolbox.server_errors.get(
            name, f"{tool_count} {'tool' if tool_count == 1 else 'tools'}"
        )
        yield Check(name=f"server {name}", ok=name not in toolbox.server_errors, detail=detail)
    for name, problem in toolset.skipped.items():
        yield Check(name=f"tool {name}", ok=False, detail=f"{problem} Fix it, or --exclude it.")


async def diagnose(router: AsyncRouter) -> list[Check]:
    """The router need not be open, since a failure to open it is one of the findings."""
    model = resolve_model(router.model, router.settings)
    try:
        checks = [check async for check in check_model(model)]
    finally:
        await model.close()
    return checks + [check async for check in check_servers(router)]
