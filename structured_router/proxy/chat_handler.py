"""Runs a chat request of any dialect as one turn of the driver."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from anyio import to_thread

from structured_router.async_router import AsyncRouter
from structured_router.core.failures import find_failures, format_failure_notice
from structured_router.core.goal import Goal
from structured_router.core.policy import Policy
from structured_router.errors import ModelError
from structured_router.proxy.attempt import Attempt, format_outcomes
from structured_router.proxy.chat_records import ChatReply, ChatRequest
from structured_router.proxy.guard import HttpError
from structured_router.proxy.hidden_steps import HiddenSteps
from structured_router.proxy.model_pool import ModelPool
from structured_router.proxy.turn_input import TurnInput, build_turn_input
from structured_router.records.conversation import Answer, Conversation, sum_usage
from structured_router.records.events import Decided, Event, Repair, Text
from structured_router.records.tools import Tool
from structured_router.runtime.driver import Driver


class ChatHandler:
    def __init__(self, router: AsyncRouter, concurrency: int | None) -> None:
        self._router = router
        self._model_pool = ModelPool(concurrency)
        self._hidden_steps = HiddenSteps()

    async def list_proxy_tools(self) -> list[Tool]:
        """Return the router's tools that need no approval, which a client cannot give."""
        driver = await self._router.get_driver()
        return [
            tool
            for tool in await driver.toolbox.get_toolset()
            if tool.origin != "definition" and driver.policy.get_permission(tool) == "allow"
        ]

    async def generate_reply(
        self,
        request: ChatRequest,
        attempt: Attempt,
        client_id: str,
        on_text: Callable[[str], None] | None = None,
    ) -> ChatReply:
        """Continue from `attempt.steps` until the model answers or calls a tool of the client.

        `on_text` receives the reply's text in chunks.
        """
        driver, proxy_tools = await self._router.get_driver(), await self.list_proxy_tools()
        turn_input = await to_thread.run_sync(
            build_turn_input, request, driver, proxy_tools, client_id, abandon_on_cancel=True
        )
        conversation = self._restore_conversation(turn_input, attempt)
        first_step_index = len(conversation.turn.steps) - len(attempt.steps)
        attempt.start_turn(first_step_index, (tool.name for tool in proxy_tools if tool.read_only))
        goal = replace(turn_input.goal, must_call=turn_input.goal.must_call and not attempt.steps)
        # The client limits its own steps, so they do not count against `max_steps`.
        max_steps = driver.settings.max_steps + len(turn_input.conversation.turn.steps)
        # Not `with_store`, which would redact the arguments that a retry is compared with.
        driver = replace(
            driver, store=attempt, settings=driver.settings.apply_overrides(max_steps=max_steps)
        )
        # The driver's answer opens with the failures of the current turn only.
        current_ids = {run.id for run in conversation.turn.runs}
        earlier_notice = format_failure_notice(
            run for run in attempt.hidden_runs if run.failed and run.id not in current_ids
        )
        stream = _TextStream(on_text, prefix="" if goal.output else earlier_notice)
        answer = await self._run_turn(request, driver, conversation, goal, stream)
        reply = self._build_reply(answer, turn_input, attempt)
        stream.finish(reply.text)
        return replace(reply, text=stream.prefix + reply.text)

    def _restore_conversation(self, turn_input: TurnInput, attempt: Attempt) -> Conversation:
        """Add the hidden steps, which it also lists in `attempt`, and the steps of `attempt`."""
        turns = list(turn_input.conversation.turns)
        client_run_ids = {run.id for turn in turns[-2:] for run in turn.runs}
        if turn_input.unanswered_key:
            # A new user message is how a client continues after the steps were evicted.
            with suppress(HttpError):
                turns[-2] = self._hidden_steps.restore_turn(turn_input.unanswered_key)
        turns[-1] = self._hidden_steps.restore_turn(turn_input.key)
        attempt.hidden_runs = tuple(
            run for turn in turns[-2:] for run in turn.runs if run.id not in client_run_ids
        )
        turns[-1] = turns[-1].model_copy(update={"steps": (*turns[-1].steps, *attempt.steps)})
        return turn_input.conversation.model_copy(update={"turns": tuple(turns)})

    async def _run_turn(
        self,
        request: ChatRequest,
        driver: Driver,
        conversation: Conversation,
        goal: Goal,
        stream: _TextStream,
    ) -> Answer:
        use_driver_model = not isinstance(self._router.model, str | None)
        model = await self._model_pool.lease_model(
            request, driver, use_driver_model=use_driver_model
        )

        def handle_event(event: Event) -> None:
            if isinstance(event, Decided):
                model.release()  # Other requests use the model while this one runs its calls.
            stream.handle_event(event)

        # With a callback, the strategies stream from Ollama, which costs time for each token.
        needs_events = request.stream or any(tool.origin != "client" for tool in goal.toolset)
        try:
            driver = replace(driver, model=model, on_event=handle_event if needs_events else None)
            return await driver.run_turn(conversation, goal, refresh_tools=False)
        finally:
            model.release()

    def _build_reply(self, answer: Answer, turn_input: TurnInput, attempt: Attempt) -> ChatReply:
        turn, goal, usage = answer.conversation.turn, turn_input.goal, sum_usage(attempt.steps)
        last_step = turn.steps[-1]
        if answer.pause_reason == "client_tool":
            outgoing_runs = tuple(
                run
                for run in last_step.runs
                if run.result is None and goal.toolset[run.call.name].origin == "client"
            )
            is_required = any(run.failed or attempt.is_write(run) for run in attempt.runs)
            outgoing_runs = self._hidden_steps.store_turn(
                turn_input.key, turn, outgoing_runs, is_required=is_required
            )
            return ChatReply(answer.text, usage, outgoing_runs, last_step.decision.is_truncated)
        text = (
            _format_pause(answer, attempt, self._router.effective_policy)
            if answer.pending
            else answer.text
        )
        failures = [run for run in attempt.runs if run.failed] if goal.output else []
        notice = format_failure_notice(failures).strip()
        if goal.output and (answer.pending or any(map(attempt.is_write, failures))):
            # JSON of the client's schema cannot state a failure, and would read as a success.
            attempt.is_delivered = not attempt.is_interrupted
            raise HttpError(424, text if answer.pending else notice, should_retry=False)
        is_truncated = last_step.decision.is_truncated
        return ChatReply(text, usage, is_truncated=is_truncated, failure_notice=notice)


class _TextStream:
    """Passes the text of the driver's events to `on_text`, after `prefix`."""

    def __init__(self, on_text: Callable[[str], None] | None, prefix: str) -> None:
        self.prefix = prefix
        self._on_text = on_text
        self._has_started = False
        self._has_step_text = False

    def handle_event(self, event: Event) -> None:
        if isinstance(event, Text):
            self._send_text(event.text)
        elif isinstance(event, Decided) and event.decision.calls:
            self._has_step_text = False
        elif isinstance(event, Repair) and self._has_step_text:
            raise ModelError(
                f"The model's reply was rejected after streaming began. {event.problem} "
                "Retry with `stream` set to false, which allows a repair."
            )

    def finish(self, text: str) -> None:
        """Send `text` if the model did not stream it, as for a recorded answer or a pause."""
        if not self._has_step_text:
            self._send_text(text)

    def _send_text(self, text: str) -> None:
        if self._on_text and (text := text if self._has_started else self.prefix + text):
            self._has_started = self._has_step_text = True
            self._on_text(text)


def _explain_pause(answer: Answer, policy: Policy) -> str:
    match answer.pause_reason:
        case "unknown_outcome":
            return (
                "its previous call has an unknown outcome. Check whether that call took "
                "effect before you ask again."
            )
        case "low_confidence":
            confidence = answer.conversation.turn.steps[-1].decision.confidence
            return (
                "it requires approval, which a client cannot give. Send a more specific request, "
                f"or change the proxy's options. {policy.describe_low_confidence(confidence)}"
            )
        case _:
            return "it requires approval."


def _format_pause(answer: Answer, attempt: Attempt, policy: Policy) -> str:
    assert answer.pending is not None
    notice = format_failure_notice(find_failures(answer.conversation.turn))
    pause = f"The call to {answer.pending.call.name} was not run: {_explain_pause(answer, policy)}"
    return f"{notice}{pause} {format_outcomes(attempt.runs)}".rstrip()
