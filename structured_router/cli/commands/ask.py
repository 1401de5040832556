"""`ask` and `resume`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from typer import Exit

from structured_router.async_router import Request
from structured_router.cli import terminal
from structured_router.cli.commands.content import parse_prompt_arguments
from structured_router.cli.options import Options
from structured_router.cli.piped_input import prepend_piped_input
from structured_router.cli.router_factory import create_router, read_output_schema
from structured_router.cli.turn_report import (
    TrackingStore,
    print_continuation_hint,
    report_turn_failure,
)
from structured_router.cli.user_input import format_pause_reason
from structured_router.cli.view import TurnView
from structured_router.core.policy import Policy
from structured_router.records.conversation import Answer, Conversation
from structured_router.router import Router
from structured_router.storage.sqlite import SqliteStore
from structured_router.storage.store import load_conversation

PAUSED_EXIT_CODE = 3


def run_ask(
    options: Options,
    prompt: str,
    conversation_id: str | None,
    schema_path: Path | None,
    *,
    save: bool,
    stdin_timeout: int,
    resources: Sequence[str] = (),
    server_prompt: tuple[str, Sequence[str]] | None = None,
) -> None:
    store = TrackingStore(is_persistent=save)
    view = TurnView(trace=options.trace, streams_text=not options.json)
    with report_turn_failure(store, as_json=options.json):
        is_bare = server_prompt and prompt == "-"
        prompt = "" if is_bare else prepend_piped_input(prompt, timeout=stdin_timeout)
        output_schema = read_output_schema(schema_path)
        router, conversation = create_conversation_router(options, view, conversation_id, store)
        with router:
            request: Request = prompt
            if server_prompt:
                request = router.get_prompt(
                    server_prompt[0], parse_prompt_arguments(server_prompt[1])
                )
                request += [{"role": "user", "content": prompt}] * bool(prompt)
            stream = router.stream(
                request,
                conversation,
                system=options.system,
                output=output_schema,
                resources=resources,
            )
            answer = view.render_stream(stream)
            answer = resolve_pending_calls(router, view, answer, output=output_schema)
            policy = router.aio.effective_policy
        report_answer(options, answer, store, policy)


def run_resume(
    options: Options,
    conversation_id: str,
    schema_path: Path | None,
    *,
    approved: bool,
    seal: str | None,
) -> None:
    store = TrackingStore(is_persistent=True)
    view = TurnView(trace=options.trace, streams_text=not options.json)
    with report_turn_failure(store, as_json=options.json):
        output_schema = read_output_schema(schema_path)
        router, conversation = create_conversation_router(options, view, conversation_id, store)
        assert conversation is not None
        with router:
            # Passing the loaded conversation, not its id, limits `approved` to the call that was
            # pending when the command started.
            answer = _resume_turn(
                router, view, conversation, approved=approved, seal=seal, output=output_schema
            )
            answer = resolve_pending_calls(router, view, answer, output=output_schema)
            policy = router.aio.effective_policy
        report_answer(options, answer, store, policy)


def create_conversation_router(
    options: Options, view: TurnView, conversation_id: str | None, store: TrackingStore
) -> tuple[Router, Conversation | None]:
    """Return an unopened router, and the stored conversation that `conversation_id` names."""
    source_store = store if store.is_persistent else SqliteStore()
    conversation = load_conversation(source_store, conversation_id) if conversation_id else None
    router = create_router(
        options,
        stored_conversation=conversation,
        store=store,
        elicit=view.prompter.elicitation_callback,
    )
    return router, conversation


def resolve_pending_calls(
    router: Router, view: TurnView, answer: Answer, **resume_options: Any
) -> Answer:
    """Prompt for approval of each pending call. Without a terminal, the turn stays paused."""
    while answer.pending and terminal.is_interactive():
        approved = view.prompter.request_approval(answer, router.aio.effective_policy)
        answer = _resume_turn(
            router, view, answer.conversation, approved=approved, **resume_options
        )
    return answer


def _resume_turn(
    router: Router, view: TurnView, conversation: Conversation, **resume_options: Any
) -> Answer:
    return view.render_stream(router.stream_resume(conversation, **resume_options))


def report_answer(options: Options, answer: Answer, store: TrackingStore, policy: Policy) -> None:
    """Print the JSON report or the next command to run. Exit with code 3 if a call is pending."""
    if options.json:
        report = answer.to_report() | {"conversation": store.resumable_id}
        if answer.output is not None:
            report["output"] = json.loads(answer.text)
        terminal.print_json(report)
    if pending := answer.pending:
        if not options.json:
            terminal.print_output(
                f"Needs approval: {pending.call.name if options.trace else pending.call}"
            )
        print_pause_message(answer, store, policy)
        raise Exit(PAUSED_EXIT_CODE)
    if not options.json:
        print_continuation_hint(store)


def print_pause_message(answer: Answer, store: TrackingStore, policy: Policy) -> None:
    """State why the pending call waits, and how to approve it without a terminal."""
    assert answer.pending is not None
    tool_name = answer.pending.call.name
    if store.resumable_id:
        remedy = (
            f"Run `structured-router resume {store.resumable_id} --approve` or `--deny`, "
            "with the same servers."
        )
    elif answer.pause_reason == "policy":
        remedy = "The conversation is not stored, so rerun the command with --allow or --yes."
    else:
        remedy = "The conversation is not stored, so it cannot be resumed."
    reason = format_pause_reason(answer, policy)
    terminal.print_status(f"Paused before {tool_name}. {reason} {remedy}", style="yellow")
