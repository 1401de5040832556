"""`demo`: print each step of one tool call, using an installed model or a downloaded one."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from structured_router.adapters.ollama_http import OllamaHttp
from structured_router.adapters.ollama_models import list_chat_models
from structured_router.bootstrap import ensure_smollm, run_private_ollama
from structured_router.cli import terminal
from structured_router.cli.commands.ask import report_answer
from structured_router.cli.options import Options
from structured_router.cli.router_factory import create_router, resolve_settings
from structured_router.cli.turn_report import TrackingStore, report_turn_failure
from structured_router.cli.view import OUTCOME_LABELS
from structured_router.errors import ModelError, ModelUnavailable
from structured_router.records.base import to_json
from structured_router.router import Router

_PROMPT = "Calculate 17 * 23."


def run(options: Options) -> None:
    store = TrackingStore(is_persistent=False)
    with (
        report_turn_failure(store, as_json=options.json),
        _select_host_and_model(options) as (host, model),
    ):
        options = replace(options, host=[host], model=model, servers=["magic", "calculator"])
        with create_router(options, store=store) as router:
            if options.json:
                report_answer(options, router.ask(_PROMPT), store, router.policy)
            else:
                _print_demo_steps(router, model)


@contextmanager
def _select_host_and_model(options: Options) -> Iterator[tuple[str, str]]:
    resolved_settings = resolve_settings(options)
    ollama = OllamaHttp(
        resolved_settings.settings.host, local_only=resolved_settings.settings.local_only
    )

    async def list_installed_models() -> list[str]:
        async with ollama:
            return await list_chat_models(ollama)

    try:
        model_names = (
            [resolved_settings.sources.model]
            if resolved_settings.sources.model
            else asyncio.run(list_installed_models())
        )
        unavailable_reason = f"Ollama at {ollama.address} has no chat model."
    except ModelUnavailable:
        model_names, unavailable_reason = [], f"No Ollama server responds at {ollama.address}."
    if model_names:
        yield ollama.address, model_names[0]
        return
    if resolved_settings.settings.local_only:
        raise ModelUnavailable(f"{unavailable_reason} local_only disables the model download.")
    terminal.print_status(
        f"{unavailable_reason} "
        "The demo starts a private Ollama server with SmolLM2, and stops it on exit."
    )
    with run_private_ollama(notify=terminal.print_status) as host:
        # 135M is not a fallback, because it selects the wrong tool for _PROMPT.
        model = ensure_smollm(host, "360M", "1.7B", notify=terminal.print_status)
        terminal.print_status(f"Using {model}.")
        yield host, model


def _print_demo_steps(router: Router, model: str) -> None:
    toolset = router.toolset
    terminal.print_output(
        "1. Two MCP servers list their tools. Each input schema becomes a Pydantic model."
    )
    for tool in toolset:
        arguments_model = toolset.contract(tool.name).annotation
        terminal.print_output(
            f"   {tool.name}: {arguments_model.__name__}({', '.join(arguments_model.model_fields)})"
        )
    terminal.print_output(
        "\n2. Their union is the response model. Ollama's `format` is a subschema, such as:"
    )
    terminal.print_output(f"   {to_json(toolset.contract('calculate').grammar.format)}")
    terminal.print_output(f"\n3. {model} is asked: {_PROMPT}")
    answer = router.ask(_PROMPT)
    for run in answer.calls:
        terminal.print_output(f"   It chooses a call, which is validated: {run.call}")
        assert run.result is not None
        label = f" ({OUTCOME_LABELS[run.result.outcome]})" if run.failed else ""
        terminal.print_output(f"   The worker runs it on the server{label}: {run.result.text}")
    terminal.print_output(f"\n4. With the result, it answers: {answer.text}")
    for run in answer.calls:
        if run.result and not run.failed and "expression" in run.call.arguments:
            terminal.print_output(f"\n{run.call.arguments['expression']} = {run.result.text}")
            return
    raise ModelError(f"{model} did not call `calculate`. Try a larger model with --model.")
