"""The one-request strategy: the whole response model as `format`, and all tools in the prompt."""

from contextlib import suppress
from functools import partial
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json

from structured_router.core.result_content import ResultImages
from structured_router.errors import ContextOverflow
from structured_router.records.base import to_json
from structured_router.records.conversation import Turn
from structured_router.records.decisions import Decision
from structured_router.records.model import Message, TextCallback
from structured_router.routing.context_window import RenderResult, Window, format_results
from structured_router.routing.formats import remove_limits
from structured_router.routing.prompts import questions
from structured_router.routing.prompts.signatures import format_signature
from structured_router.routing.request import DecisionRequest
from structured_router.routing.session import InvalidReply, Session, read_json
from structured_router.routing.single_request import (
    Outcome,
    decide_calls,
    repair_outcome,
    validate_call,
)
from structured_router.routing.words import estimate_tokens
from structured_router.schema.grammar import MAX_GRAMMAR_BYTES


async def decide(session: Session, names: tuple[str, ...]) -> Decision:
    """One request for the whole reply, among the tools in `names`."""
    window = build_window(session.request, names)
    session.shown = names
    if decision := await decide_calls(session, window, partial(_generate, session, names)):
        return decision
    window = window.add_request(questions.NO_MORE_CALLS)
    outcome = await repair_outcome(session, window, partial(_generate, session, ()))
    return session.build_decision(response=outcome.response)


def build_window(request: DecisionRequest, names: tuple[str, ...]) -> Window:
    signatures, free_tokens = [], request.info.context
    for name in names:
        signatures.append(format_signature(request.goal.toolset[name]))
        # The estimate errs high, so only Ollama's own count refuses a near miss.
        if (free_tokens := free_tokens - estimate_tokens(signatures[-1]) // 2) < 0:
            raise _build_overflow_error(len(names))
    tools = "You have these tools:\n" + "\n".join(signatures) if names else "You have no tools."
    parts = (request.conversation.system, tools, questions.UNION_INSTRUCTIONS)
    opening = [Message(role="system", content="\n\n".join(filter(None, parts)))]
    return request.fit_messages(opening, partial(_render_turn, request.images))


def _build_overflow_error(tool_count: int) -> ContextOverflow:
    return ContextOverflow(
        f"{tool_count} tools do not fit the model's context at once. "
        "Use --strategy auto, offer fewer with --only, or raise --context."
    )


def _render_turn(
    images: ResultImages, turn: Turn, render_result: RenderResult, _: bool
) -> list[Message]:
    messages = [Message(role="user", content=turn.prompt, images=turn.images)]
    for step in turn.steps:
        calls = [{"name": run.call.name, "parameters": run.call.arguments} for run in step.runs]
        reply = {"calls": calls} if calls else {"response": step.decision.response or ""}
        remark = f"{step.decision.response}\n" if calls and step.decision.response else ""
        messages.append(Message(role="assistant", content=remark + to_json(reply)))
        if calls:
            text = format_results(step.runs, render_result, images)
            messages.append(
                Message(role="user", content=text, images=images.get_images(*step.runs))
            )
    return messages


async def _generate(
    session: Session, names: tuple[str, ...], window: Window, is_repair: bool
) -> Outcome:
    request = session.request
    may_answer = not (request.must_call and names)
    model, grammar = request.goal.toolset.get_subset_response(names, request.max_calls, may_answer)
    if grammar.size > MAX_GRAMMAR_BYTES:
        raise _build_overflow_error(len(names))
    format = grammar.format if is_repair else remove_limits(grammar.format, keeps_counts=True)
    on_text = _create_response_stream(session) if session.streams_answer else None
    reply = await session.model.chat(window, purpose="decision", format=format, on_text=on_text)
    data = read_json(reply)
    # Each call first, since its own problem says more than the union's.
    entries = _read_entries(data) if names else ()
    calls = [await validate_call(request.goal.toolset, reply.text, *entry) for entry in entries]
    try:
        model.model_validate(data)
    except ValidationError as error:
        call_form = f"{questions.UNION_CALL_FORM} with at most {request.max_calls} calls"
        forms = [call_form] * bool(names) + ['{"response": "..."}'] * may_answer
        raise InvalidReply(reply.text, f"The reply must be {' or '.join(forms)}.") from error
    return Outcome(calls, data.get("response"), reply.min_token_probability)


def _read_entries(data: Any) -> list[tuple[str, Any]]:
    entries = data.get("calls") if isinstance(data, dict) else None
    return [
        (str(entry["name"]), entry["parameters"])
        for entry in (entries if isinstance(entries, list) else ())
        if isinstance(entry, dict) and entry.keys() >= {"name", "parameters"}
    ]


def _create_response_stream(session: Session) -> TextCallback:
    """Streams the text inside `{"response": "...` while the JSON is still open."""
    received_text, sent_length = "", 0

    def handle_text(chunk: str) -> None:
        nonlocal received_text, sent_length
        received_text += chunk
        with suppress(ValueError, AttributeError):
            text = from_json(received_text, allow_partial="trailing-strings").get("response")
            if isinstance(text, str) and len(text) > sent_length:
                session.stream_text(text[sent_length:])
                sent_length = len(text)

    return handle_text
