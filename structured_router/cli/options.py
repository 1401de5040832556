"""The options that commands share. `--help` imports this, so it must not import Pydantic."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from structured_router.defaults import (
    BUNDLED_SERVERS,
    DEFAULT_ESCALATION_CONFIDENCE,
    DEFAULT_MAX_CALLS,
    DEFAULT_MAX_STEPS,
    DEFAULT_MIN_WRITE_CONFIDENCE,
    DEFAULT_MODEL,
    DEFAULT_STRATEGY,
    DEFAULT_TIMEOUT_SECONDS,
    Strategy,
)

_MODEL_PANEL, _TOOLS_PANEL, _APPROVAL_PANEL, _LIMITS_PANEL = "Model", "Tools", "Approval", "Limits"


def _build_option(panel: str | None, help: str, *flags: str, **option_settings: Any) -> Any:
    return Option(*flags, help=help, rich_help_panel=panel, show_default=False, **option_settings)


def _build_pattern_option(panel: str, help: str) -> Any:
    return _build_option(panel, help, metavar="PATTERN,...")


@dataclass(frozen=True)
class Options:
    """None means unset: the environment, the settings file or the default then applies."""

    model: Annotated[
        str | None,
        _build_option(
            _MODEL_PANEL, f"Default: {DEFAULT_MODEL}, or the only installed model.", "-m", "--model"
        ),
    ] = None
    host: Annotated[
        list[str] | None,
        _build_option(
            _MODEL_PANEL, "Ollama's URL. Default: OLLAMA_HOST. Repeatable for `batch` and `eval`."
        ),
    ] = None
    profile: Annotated[
        str | None, _build_option(_MODEL_PANEL, "A profile that `learn` wrote.", metavar="FILE")
    ] = None
    escalate_to: Annotated[
        str | None,
        _build_option(
            _MODEL_PANEL, "A second model, for decisions of low confidence.", metavar="MODEL"
        ),
    ] = None
    escalate_below: Annotated[
        float | None,
        _build_option(
            _MODEL_PANEL,
            f"That confidence. Default: {DEFAULT_ESCALATION_CONFIDENCE}.",
            min=0,
            max=1,
        ),
    ] = None
    strategy: Annotated[
        Strategy | None,
        _build_option(_MODEL_PANEL, f"The routing strategy. Default: {DEFAULT_STRATEGY}."),
    ] = None
    system: Annotated[str | None, _build_option(_MODEL_PANEL, "A system prompt.")] = None
    context: Annotated[
        int | None, _build_option(_MODEL_PANEL, "Context window, in tokens.", min=1)
    ] = None
    servers: Annotated[
        list[str] | None,
        _build_option(
            _TOOLS_PANEL,
            f"A bundled server ({', '.join(BUNDLED_SERVERS)}), a URL or a command line. "
            "Repeatable.",
            *("-s", "--server"),
            metavar="SPEC",
        ),
    ] = None
    config: Annotated[
        list[Path] | None, _build_option(_TOOLS_PANEL, "An MCP config file. Repeatable.")
    ] = None
    tools: Annotated[
        list[Path] | None,
        _build_option(
            _TOOLS_PANEL,
            "A file of tool definitions, or MODULE:NAME of a Pydantic model, a function or a list. "
            "Repeatable.",
        ),
    ] = None
    only: Annotated[
        list[str] | None, _build_pattern_option(_TOOLS_PANEL, "Use only these tools.")
    ] = None
    exclude: Annotated[
        list[str] | None, _build_pattern_option(_TOOLS_PANEL, "Exclude these tools.")
    ] = None
    require: Annotated[
        list[str] | None,
        _build_pattern_option(_TOOLS_PANEL, "Fail at startup if these tools are missing."),
    ] = None
    token_env: Annotated[
        str | None,
        _build_option(
            _TOOLS_PANEL, "Environment variable with the bearer token of a -s URL.", metavar="NAME"
        ),
    ] = None
    oauth: Annotated[
        bool, _build_option(_TOOLS_PANEL, "Sign in to remote servers in the browser.", "--oauth")
    ] = False
    allow: Annotated[
        list[str] | None,
        _build_pattern_option(_APPROVAL_PANEL, "Run these tools without approval."),
    ] = None
    deny: Annotated[
        list[str] | None, _build_pattern_option(_APPROVAL_PANEL, "Never run these tools.")
    ] = None
    yes: Annotated[
        bool,
        _build_option(_APPROVAL_PANEL, "Allow every tool that is not denied.", "-y", "--yes"),
    ] = False
    min_confidence: Annotated[
        float | None,
        _build_option(
            _APPROVAL_PANEL, "Calls with lower confidence require approval.", min=0, max=1
        ),
    ] = None
    min_write_confidence: Annotated[
        float | None,
        _build_option(
            _APPROVAL_PANEL,
            "Writes with lower confidence require approval, even with --allow or --yes. "
            f"0 disables the check. Default: {DEFAULT_MIN_WRITE_CONFIDENCE}.",
            min=0,
            max=1,
        ),
    ] = None
    local_only: Annotated[
        bool,
        _build_option(_APPROVAL_PANEL, "Reject non-loopback models and servers.", "--local-only"),
    ] = False
    timeout: Annotated[
        float | None,
        _build_option(
            _LIMITS_PANEL,
            f"Timeout per tool call. Default: {DEFAULT_TIMEOUT_SECONDS}.",
            metavar="SECONDS",
        ),
    ] = None
    max_steps: Annotated[
        int | None,
        _build_option(
            _LIMITS_PANEL,
            f"Maximum steps per turn. Default: {DEFAULT_MAX_STEPS}.",
            "--max-steps",
            "--max-turns",
            min=1,
        ),
    ] = None
    max_calls: Annotated[
        int | None,
        _build_option(
            _LIMITS_PANEL, f"Maximum calls per step. Default: {DEFAULT_MAX_CALLS}.", min=1
        ),
    ] = None
    trace: Annotated[bool, _build_option(None, "Show tool names, never values.", "--trace")] = False
    json: Annotated[bool, _build_option(None, "Print JSON.", "--json")] = False


def add_shared_options(
    *excluded_names: str,
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Add the fields of `Options` to a command, which receives them as its first argument."""
    shared_parameters = [
        parameter.replace(kind=parameter.KEYWORD_ONLY)
        for parameter in inspect.signature(Options).parameters.values()
        if parameter.name not in excluded_names
    ]

    def decorate_command(command: Callable[..., None]) -> Callable[..., None]:
        _, *command_parameters = inspect.signature(command).parameters.values()
        parameters = [*command_parameters, *shared_parameters]

        @wraps(command)
        def run_command(**arguments: Any) -> None:
            shared_arguments = {
                parameter.name: arguments.pop(parameter.name) for parameter in shared_parameters
            }
            command(Options(**shared_arguments), **arguments)

        run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run_command.__annotations__ = {
            parameter.name: parameter.annotation for parameter in parameters
        }
        return run_command

    return decorate_command
