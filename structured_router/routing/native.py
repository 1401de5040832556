"""The strategy for models with their own tool calling: Ollama's `tools` parameter."""

from functools import partial

from structured_router.core.result_content import ResultImages
from structured_router.errors import UsageError
from structured_router.records.conversation import Turn
from structured_router.records.decisions import Decision
from structured_router.records.model import Message
from structured_router.routing.answer import stream_answer
from structured_router.routing.context_window import RenderResult, Window
from structured_router.routing.prompts import questions
from structured_router.routing.request import DecisionRequest
from structured_router.routing.session import TRUNCATED_REPLY, InvalidReply, Session
from structured_router.routing.single_request import Outcome, decide_calls, validate_call
from structured_router.routing.words import estimate_tokens


async def decide(session: Session) -> Decision:
    """With no tools at all this is plain chat, which any model can do."""
    request, toolset = session.request, session.request.goal.toolset
    if toolset and not request.info.native_tools:
        raise UsageError(f"{request.info.name} has no native tools. Use --strategy auto.")
    window, session.shown = build_window(request), toolset.names
    if toolset and (decision := await decide_calls(session, window, partial(_generate, session))):
        return decision
    if not request.goal.needs_answer:
        return session.build_decision()
    if toolset and request.turn.steps:
        window = window.add_request(questions.NO_MORE_CALLS)
    return session.build_decision(response=await stream_answer(session, session.model.chat, window))


def build_window(request: DecisionRequest) -> Window:
    system = request.conversation.system
    opening = [Message(role="system", content=system)] if system else []
    tool_tokens = sum(
        estimate_tokens(f"{tool.description} {tool.input_schema}") for tool in request.goal.toolset
    )
    return request.fit_messages(opening, partial(_render_turn, request.images), tool_tokens)


def _render_turn(
    images: ResultImages, turn: Turn, render_result: RenderResult, _: bool
) -> list[Message]:
    messages = [Message(role="user", content=turn.prompt, images=turn.images)]
    for step in turn.steps:
        calls = tuple(run.call for run in step.runs)
        messages.append(
            Message(role="assistant", content=step.decision.response or "", calls=calls)
        )
        for run in step.runs:
            text = ("Error: " if run.failed else "") + render_result(run, images)
            messages.append(Message(role="tool", content=text, tool_name=run.call.name))
        # Some templates render images only in a user's message.
        for run in step.runs:
            if run_images := images.get_images(run):
                text = f"Attached to the result of {run.call.name}."
                messages.append(Message(role="user", content=text, images=run_images))
    return messages


async def _generate(session: Session, window: Window, _: bool) -> Outcome:
    request = session.request
    reply = await session.model.chat(
        window,
        purpose="decision",
        tools=tuple(request.goal.toolset),
        on_text=session.stream_text if session.streams_answer else None,
    )
    text = reply.text or "\n".join(map(str, reply.calls))
    if reply.calls and not reply.complete:
        raise InvalidReply(text, TRUNCATED_REPLY)
    if len(reply.calls) > request.max_calls:
        raise InvalidReply(text, f"At most {request.max_calls} calls can be made at a time.")
    if request.must_call and not reply.calls:
        raise InvalidReply(text, "A tool must be called.")
    if not reply.complete:
        session.mark_truncated()
    toolset = request.goal.toolset
    calls = [await validate_call(toolset, text, call.name, call.arguments) for call in reply.calls]
    return Outcome(calls, reply.text, reply.min_token_probability)
