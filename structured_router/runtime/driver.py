"""The one loop. `core` decides the next action, this performs it, and every interface calls it."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from structured_router.adapters.functions import TurnAborted
from structured_router.core.actions import (
    Execute,
    Generate,
    Skip,
    Stop,
    cancel_pending_calls,
    next_action,
)
from structured_router.core.control_tokens import EscapingModel
from structured_router.core.failures import format_call_log
from structured_router.core.goal import Goal
from structured_router.core.policy import Policy
from structured_router.core.result_content import redact_escaped_secrets
from structured_router.errors import InvalidCall, MissingValue, RepairFailed, RouterError
from structured_router.limits import is_nested_too_deeply
from structured_router.records.base import JsonObject, to_json
from structured_router.records.conversation import (
    Answer,
    Conversation,
    ConversationHeader,
    Run,
    Step,
    compute_seal,
)
from structured_router.records.decisions import Decision, Usage
from structured_router.records.events import (
    Decided,
    Event,
    EventCallback,
    Stopped,
    Text,
    ToolFinished,
    ToolProgress,
    ToolStarted,
)
from structured_router.records.model import Model
from structured_router.records.profile import Guidance
from structured_router.records.run_context import RunContext, use_run_context
from structured_router.records.secrets import redact_result, redact_secrets
from structured_router.records.settings import Settings
from structured_router.records.tools import Call, ToolResult
from structured_router.routing.grounding import find_supporting_calls
from structured_router.routing.request import DecisionRequest
from structured_router.routing.strategies import decide
from structured_router.routing.tool_index import ToolIndexes
from structured_router.runtime import telemetry
from structured_router.runtime.profiles import ActiveProfile
from structured_router.runtime.toolbox import Toolbox
from structured_router.schema.toolset import Toolset
from structured_router.storage.redacting_store import RedactingStore
from structured_router.storage.store import Store


@dataclass(frozen=True)
class Driver:
    model: Model
    toolbox: Toolbox
    tool_indexes: ToolIndexes
    settings: Settings
    policy: Policy
    store: Store | None = None
    on_event: EventCallback | None = None
    deps: Any = field(default=None, repr=False)
    has_request_policy: bool = False
    profile: ActiveProfile | None = None
    escalation_model: Model | None = None

    @property
    def effective_policy(self) -> Policy:
        """`policy`, with the threshold of the profile."""
        return self.profile.apply_threshold(self.policy) if self.profile else self.policy

    def bind_run_context(self, conversation: Conversation) -> AbstractContextManager[None]:
        return use_run_context(RunContext(self.deps, conversation.id, conversation.metadata))

    async def run_turn(
        self, conversation: Conversation, goal: Goal, *, refresh_tools: bool = True
    ) -> Answer:
        """Continue the current turn until it is answered or pauses.

        With `refresh_tools`, each step takes the toolbox's current tools in place of the goal's.
        Any exception that ends the turn states which calls ran.
        """
        with (
            self.bind_run_context(conversation),
            telemetry.start_turn_span(conversation) as span,
        ):
            answer = await self._run_actions(conversation, goal, refresh_tools)
            telemetry.record_usage(span, answer.usage)
            return answer

    async def _run_actions(
        self, conversation: Conversation, goal: Goal, refresh_tools: bool
    ) -> Answer:
        try:
            while True:
                # Each state is stored before anything follows from it.
                await self.save_conversation(conversation)
                if refresh_tools:
                    goal = replace(goal, toolset=await self.toolbox.get_toolset())
                turn = conversation.turn
                match next_action(conversation, goal.toolset, self.settings, self.effective_policy):
                    case Generate(at_limit):
                        step = await self._generate_step(conversation, goal, at_limit)
                        conversation = conversation.with_turn(turn.with_step(step))
                        goal = replace(goal, must_call=False)
                    case Execute(run):
                        started = conversation.with_turn(turn.with_run(run.with_state("started")))
                        await self.save_conversation(started)
                        conversation = started
                        run, abort_error = await self._execute_run(run, goal.toolset)
                        conversation = conversation.with_turn(turn.with_run(run))
                        self._emit_result(run)
                        if abort_error:
                            turn = cancel_pending_calls(conversation.turn, "The turn was aborted")
                            conversation = conversation.with_turn(turn)
                            await self.save_conversation(conversation)
                            raise abort_error
                    case Skip(run):
                        conversation = conversation.with_turn(turn.with_run(run))
                        self._emit_result(run)
                    case Stop() as stop:
                        return self._emit_answer(conversation, stop)
        except BaseException as error:
            _attach_call_log(error, conversation)
            raise

    async def close(self) -> None:
        models = filter(None, [self.model, self.escalation_model])
        await asyncio.gather(self.toolbox.close(), *(model.close() for model in models))

    def with_store(self, store: Store | None) -> Driver:
        """Return a driver whose `store` wraps `store`, and keeps the servers' secrets out of it."""
        if store is not None and self.toolbox.secrets:
            store = RedactingStore(store, self.toolbox.secrets)
        return replace(self, store=store)

    async def build_header(self) -> ConversationHeader:
        return ConversationHeader(
            model=(await self.model.describe()).name,
            servers=self.toolbox.server_names,
            bundled=self.toolbox.bundled_server_names,
            denied=(*self.policy.deny, *self.settings.exclude),
            only=self.settings.only,
            asked=tuple(self.policy.ask) * self.has_request_policy,
        )

    async def save_conversation(self, conversation: Conversation) -> None:
        if self.store is not None:
            await asyncio.to_thread(self.store.save, conversation)

    async def make_decision(self, conversation: Conversation, goal: Goal) -> Decision:
        """Make one decision, and run nothing."""
        guidance = Guidance()
        if self.profile:
            info = await self.model.describe()
            self.profile.check_models(info.name, await self.get_escalation_name())
            self.profile.check_goal(goal)
            if info.can_score:
                guidance = await self.profile.find_guidance(conversation.turn, goal)
        ask_model = partial(self._ask_model, conversation, goal, guidance)
        if self.escalation_model is None:
            decision = await ask_model(self.model, self.on_event)
        else:
            decision = await self._escalate_if_unsure(ask_model, self.escalation_model)
        self._emit_event(Decided(decision=decision))
        return decision

    async def get_escalation_name(self) -> str | None:
        return (await self.escalation_model.describe()).name if self.escalation_model else None

    async def _escalate_if_unsure(
        self, ask_model: Callable[[Model, EventCallback | None], Awaitable[Decision]], model: Model
    ) -> Decision:
        """The first model's text is not streamed, since it may be discarded."""
        try:
            decision = await ask_model(self.model, None)
        except (RepairFailed, MissingValue) as error:
            decision = Decision(confidence=-1, usage=error.usage or Usage())
        if decision.confidence is None or decision.confidence >= self.settings.escalate_below:
            if decision.response:
                self._emit_event(Text(text=decision.response))
            return decision
        escalated = await ask_model(model, self.on_event)
        return escalated.model_copy(update={"usage": escalated.usage + decision.usage})

    async def _ask_model(
        self,
        conversation: Conversation,
        goal: Goal,
        guidance: Guidance,
        model: Model,
        emit: EventCallback | None,
    ) -> Decision:
        info, secrets = await model.describe(), self.toolbox.secrets
        with (
            self.bind_run_context(conversation),
            telemetry.start_decision_span(
                conversation, info.name, self.settings.strategy, secrets
            ) as span,
        ):
            request = DecisionRequest(conversation, goal, self.settings, info, guidance)
            decision = await decide(EscapingModel(model, info), request, self.tool_indexes, emit)
            telemetry.record_decision(span, decision, conversation)
        return decision

    async def execute_call(self, call: Call, call_id: str, toolset: Toolset) -> ToolResult:
        """Run a validated call, whatever the policy says. Raises `TurnAborted`."""

        def report_progress(progress: float, total: float | None, message: str | None) -> None:
            message = message and redact_secrets(message, self.toolbox.secrets)
            self._emit_event(
                ToolProgress(
                    call_id=call_id, name=call.name, progress=progress, total=total, message=message
                )
            )

        arguments = None
        if self.settings.trace_arguments:
            arguments = redact_secrets(to_json(call.arguments), self.toolbox.secrets)
        self._emit_event(ToolStarted(call_id=call_id, call=call))
        with telemetry.start_call_span(call.name, call_id, arguments) as span:
            on_progress = self.on_event and report_progress
            result = await self.toolbox.execute_call(call, toolset, on_progress)
            telemetry.record_result(span, call.name, call_id, result)
        return result.model_copy(update={"call_id": call_id})

    async def _generate_step(self, conversation: Conversation, goal: Goal, at_limit: bool) -> Step:
        goal = replace(goal, runs_calls=True, may_call=goal.may_call and not at_limit)
        decision = await self.make_decision(conversation, goal)
        runs = []
        for call in decision.calls:
            tool = goal.toolset[call.name]
            identity = self.toolbox.get_server_identity(tool)
            runs.append(
                Run(call=call, seal=compute_seal(call, tool.server), server_identity=identity)
            )
        return Step(decision=decision, runs=tuple(runs), at_limit=at_limit)

    async def _execute_run(self, run: Run, toolset: Toolset) -> tuple[Run, BaseException | None]:
        """Also return the tool's exception, if it aborts the turn."""
        abort_error = None
        try:
            result = _make_storable(await self.execute_call(run.call, run.id, toolset))
        except InvalidCall as exc:
            result = ToolResult(text=str(exc), outcome="not_run")
        except TurnAborted as exc:
            result, abort_error = exc.result, exc.__cause__
        result = redact_escaped_secrets(result, self.toolbox.secrets)
        return run.with_state("finished", redact_result(result, self.toolbox.secrets)), abort_error

    def _emit_result(self, run: Run) -> None:
        assert run.result is not None
        self._emit_event(ToolFinished(call_id=run.id, call=run.call, result=run.result))

    def _emit_answer(self, conversation: Conversation, stop: Stop) -> Answer:
        answer = Answer(
            status=stop.status,
            pause_reason=stop.pause_reason,
            conversation=conversation,
            text=conversation.turn.response or "",
            supporting_calls=find_supporting_calls(conversation),
            output=conversation.turn.steps[-1].decision.output,
        )
        self._emit_event(Stopped(answer=answer))
        return answer

    def _emit_event(self, event: Event) -> None:
        if self.on_event:
            self.on_event(event)


def _make_storable(result: ToolResult) -> ToolResult:
    """Remove what JSON cannot hold, since a result that cannot be stored would be lost."""
    changes: JsonObject = {"text": result.text.encode(errors="backslashreplace").decode()}
    try:
        if is_nested_too_deeply(result.structured):
            raise ValueError
        to_json([result.structured, result.attachments]).encode()
    except ValueError:
        changes |= {"structured": None, "attachments": ()}
    return result.model_copy(update=changes)


def _attach_call_log(error: BaseException, conversation: Conversation) -> None:
    call_log = format_call_log(conversation)
    if isinstance(error, RouterError):
        error.conversation, error.call_log = conversation, call_log
    elif call_log:
        error.add_note(call_log)
