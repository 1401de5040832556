"""`route`, `call`, `tools` and `schema`: one step of the loop each."""

import json
from pathlib import Path

from typer import Exit

from structured_router.cli import failures, terminal
from structured_router.cli.options import Options
from structured_router.cli.piped_input import read_stdin
from structured_router.cli.router_factory import (
    create_router,
    read_output_schema,
    report_errors_as_json,
    require_tools,
)
from structured_router.cli.view import OUTCOME_LABELS, TurnView
from structured_router.errors import InvalidCall, UsageError
from structured_router.records.base import JsonObject
from structured_router.records.decisions import Decision
from structured_router.records.events import Event, ToolProgress, ToolStarted
from structured_router.records.tools import CallOutcome, ToolResult
from structured_router.text import get_first_sentence

_ARGUMENTS_EXAMPLE = """'{"a": 1}'"""


def run_route(options: Options, prompt: str, schema_path: Path | None, *, explain: bool) -> None:
    with report_errors_as_json(options, **Decision().to_report()), create_router(options) as router:
        if (output := read_output_schema(schema_path)) is None:
            require_tools(router)
        decision = router.route(read_stdin() if prompt == "-" else prompt, output=output)
    for warning in decision.evidence.warnings:
        terminal.print_status(warning, style="yellow")
    if options.json:
        details = decision.model_dump(include={"model", "evidence", "usage"})
        details["repairs"] = decision.usage.repairs
        if output is not None:
            details["output"] = decision.response and json.loads(decision.response)
        if explain:
            details["trace"] = [entry.to_report() for entry in decision.trace]
        terminal.print_json(decision.to_report() | details)
        return
    terminal.print_output(
        "\n".join(map(str, decision.calls)) or decision.response or "No tool fits."
    )
    if explain:
        terminal.print_output(_format_explanation(decision))
    for note in () if explain or options.trace else decision.evidence.notes:
        terminal.print_status(note, style="dim")


def _format_explanation(decision: Decision) -> str:
    evidence, usage = decision.evidence, decision.usage
    lines = ["", f"Confidence: {'unknown' if decision.confidence is None else decision.confidence}"]
    lines += ["Stages:"] if decision.trace else []
    lines += [f"  {entry.stage}: {entry.text}" for entry in decision.trace]
    lines += ["Candidates:"] if evidence.candidates else []
    lines += [
        f"  {candidate.probability:.3f}  {candidate.name}" for candidate in evidence.candidates
    ]
    lines += ["Changed or asked again:", *(f"  {note}" for note in evidence.notes or ["nothing"])]
    lines += [
        f"Model: {usage.requests} requests, at most {usage.evaluated_tokens} prompt tokens read "
        f"in {usage.prompt_seconds:.1f} s, {usage.output_tokens} tokens written"
    ]
    return "\n".join(lines)


def run_call(options: Options, name: str, arguments_json: str) -> None:
    view = TurnView(trace=options.trace)
    outcome: CallOutcome = "not_run"

    def handle_event(event: Event) -> None:
        nonlocal outcome
        if isinstance(event, ToolStarted):
            outcome = "unknown"
        if options.trace or isinstance(event, ToolProgress):
            view.render_event(event)

    try:
        arguments = _parse_arguments(read_stdin() if arguments_json == "-" else arguments_json)
        with create_router(options, elicit=view.prompter.elicitation_callback) as router:
            require_tools(router)
            result = router.call(name, arguments, on_event=handle_event)
            outcome = result.outcome
        view.flush_output()
        _print_result(result, as_json=options.json)
    except failures.EXPECTED_FAILURES as failure:
        view.flush_output()
        outcome = "not_run" if isinstance(failure, InvalidCall) else outcome
        call_log = "" if outcome == "not_run" else f"This call ran: {name} ({outcome})."
        if options.json:
            message = failures.format_failure(failure, call_log)
            failures.print_error_object({"result": message, "is_error": True, "outcome": outcome})
        failures.print_failure(failure, call_log)
        failures.exit_with_failure(failure)
    if result.is_error:
        raise Exit(1)


def _parse_arguments(arguments_json: str) -> JsonObject:
    try:
        arguments = json.loads(arguments_json)
    except (ValueError, RecursionError) as exc:
        raise UsageError(
            f"The arguments are not JSON ({exc}). Write them as {_ARGUMENTS_EXAMPLE}."
        ) from exc
    if not isinstance(arguments, dict):
        raise UsageError(
            f"The arguments must be a JSON object, got {type(arguments).__name__}. "
            f"Write them as {_ARGUMENTS_EXAMPLE}."
        )
    return arguments


def _print_result(result: ToolResult, *, as_json: bool) -> None:
    if as_json:
        fields = {"result": result.text, "is_error": result.is_error, "outcome": result.outcome}
        terminal.print_json(fields | result.model_dump(exclude={"text"}, exclude_defaults=True))
    elif result.is_error:
        label = "" if result.outcome == "failed" else f" ({OUTCOME_LABELS[result.outcome]})"
        terminal.print_status(f"Error{label}: {result.text}", style="red")
    else:
        terminal.print_output(result.text)


def list_tools(options: Options) -> None:
    with report_errors_as_json(options), create_router(options) as router:
        require_tools(router)
        toolset, policy = router.toolset, router.policy
    if options.json:
        terminal.print_json(
            [
                {
                    **tool.model_dump(include={"name", "description", "server", "read_only"}),
                    "inputSchema": tool.input_schema,
                    "approval": policy.get_permission(tool),
                    "unenforced": toolset.unenforced(tool.name),
                }
                for tool in toolset
            ]
        )
        return
    permission_labels = {"allow": "runs", "ask": "asks first", "deny": "denied"}
    for tool in toolset:
        lines = [f"{tool.name}  ({tool.server}, {permission_labels[policy.get_permission(tool)]})"]
        lines += filter(None, [get_first_sentence(tool.description, 110)])
        if unenforced := toolset.unenforced(tool.name):
            lines.append(f"Not in the grammar, validated afterwards: {'; '.join(unenforced)}")
        terminal.print_output("\n    ".join(lines))


def print_schema(options: Options) -> None:
    with report_errors_as_json(options), create_router(options) as router:
        require_tools(router)
        terminal.print_json(router.toolset.format, indent=None if options.json else 2)
