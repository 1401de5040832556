"""The router for async programs. It runs on the caller's event loop."""

import asyncio
import os
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Awaitable,
    Callable,
    Iterable,
    Mapping,
    Sequence,
)
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypedDict, Unpack

from structured_router.adapters.embeddings import MiniLM
from structured_router.adapters.functions import TurnAborted
from structured_router.adapters.ollama import OllamaModel
from structured_router.config.files import FilePath
from structured_router.config.mcp_config import read_mcp_config
from structured_router.core.actions import approve_call, deny_call
from structured_router.core.policy import Policy
from structured_router.errors import AlreadySettled, RouterClosed, RouterError, UsageError
from structured_router.records.base import JsonObject
from structured_router.records.conversation import Answer, Conversation, generate_call_id
from structured_router.records.decisions import Decision
from structured_router.records.elicitation import Elicit
from structured_router.records.events import Event, EventCallback
from structured_router.records.model import Model
from structured_router.records.run_context import RunContext, use_run_context
from structured_router.records.server_content import Resource, ServerPrompt
from structured_router.records.settings import Settings, SettingsOverrides
from structured_router.records.tools import ToolResult
from structured_router.routing.tool_index import ToolIndexes
from structured_router.runtime import server_content
from structured_router.runtime.active_turns import ActiveTurns
from structured_router.runtime.conversation_access import (
    apply_metadata,
    lock_conversation,
    select_conversation,
)
from structured_router.runtime.driver import Driver
from structured_router.runtime.paused_outputs import PausedOutputs
from structured_router.runtime.profiles import ActiveProfile
from structured_router.runtime.readiness import Readiness, check_readiness
from structured_router.runtime.toolbox import ServerSource, Toolbox
from structured_router.runtime.turn_setup import build_goal, prepare_turn
from structured_router.schema.contract import Contract, Validator
from structured_router.schema.output import OutputSpec, build_output_contract
from structured_router.schema.toolset import Toolset, ToolSource, Validators
from structured_router.storage.profiles import ProfileSource, read_profile
from structured_router.storage.store import Store, load_conversation

type Request = str | Sequence[JsonObject]
"""A prompt, or chat messages."""


class RequestOptions(TypedDict, total=False):
    """The keywords of `ask` and `resume` that hold for that one request."""

    output_validators: Sequence[Validator]
    deps: Any
    """Reaches tools and validators in their `RunContext`. The model never sees it."""
    tools: Iterable[ToolSource | str] | None
    """Replaces the router's tools. A name stands for one of them."""
    policy: Policy | None
    """Replaces the router's, whose `deny` still holds."""
    options: JsonObject
    """Ollama's sampling options, merged over the router's."""
    metadata: Mapping[str, Any] | None
    """Stored with a new conversation. A later request that passes another value is refused."""


class AskOptions(RequestOptions, total=False):
    system: str | None
    resources: Sequence[str]
    """The URIs of MCP resources to attach to the request."""
    conversation_id: str | None
    """The caller's own id. It continues that conversation, or starts it."""


class ResumeOptions(RequestOptions, total=False):
    seal: str | None
    """Identifies the call that is meant. A `Conversation` supplies its own."""


class AsyncRouter:
    """Routes requests to the tools of `servers`, of `config` files, and in `tools`.

    `model` is an Ollama model's name, or a `Model`. Any field of `Settings` can be given as a
    keyword. Nothing is started before `async with` or the first request, and nothing is stored
    without a `store`. Every error is a `RouterError`; a tool's failure is a result, not an error.
    """

    def __init__(
        self,
        model: str | Model | None = None,
        servers: Sequence[ServerSource] = (),
        *,
        tools: Iterable[ToolSource] = (),
        config: FilePath | Sequence[FilePath] = (),
        policy: Policy | None = None,
        store: Store | None = None,
        validators: Validators | None = None,
        elicit: Elicit | None = None,
        abort_on: Sequence[type[Exception]] = (),
        profile: ProfileSource | None = None,
        escalate_to: str | Model | None = None,
        settings: Settings | None = None,
        **overrides: Unpack[SettingsOverrides],
    ) -> None:
        if isinstance(servers, str):
            raise UsageError('servers must be a list, such as ["calculator"], got a string.')
        self.settings = (settings or Settings()).apply_overrides(**overrides)
        self.policy = policy or Policy()
        self.store = store
        self.model = model
        self._servers = list(servers)
        self._tools = list(tools)
        self._config_paths = [config] if isinstance(config, str | os.PathLike) else list(config)
        self._validators = validators or {}
        self._elicit = elicit
        self._abort_on = abort_on
        self.profile = profile
        self.escalate_to = escalate_to
        self._driver: Driver | None = None
        self._open_lock = asyncio.Lock()
        self._is_closed = False
        self._paused_outputs = PausedOutputs()
        self._settled_call_ids: set[str] = set()
        self._active_turns = ActiveTurns()

    async def __aenter__(self) -> Self:
        await self.get_driver()
        return self

    async def __aexit__(self, error_type: object, *_: object) -> None:
        await self.close(wait=error_type is None)

    async def get_driver(self, on_event: EventCallback | None = None) -> Driver:
        """Return the loop itself, for interfaces built on the router. Opens the router."""
        if self._driver is None:
            async with self._open_lock:
                if self._driver is None and not self._is_closed:
                    self._driver = await self._create_driver()
        if self._is_closed or self._driver is None:
            raise RouterClosed
        if self._driver.policy is not self.policy:
            _check_policy(self.policy, self._driver.toolbox)
            self._driver = replace(self._driver, policy=self.policy)
        return replace(self._driver, on_event=on_event) if on_event else self._driver

    async def _open_toolbox(self, profile: ActiveProfile | None) -> Toolbox:
        configured_servers = [spec for path in self._config_paths for spec in read_mcp_config(path)]
        servers = [*self._servers, *configured_servers]
        toolbox = Toolbox(
            servers, self._tools, self.settings, self._validators, self._elicit, self._abort_on
        )
        try:
            await toolbox.open()
            _check_policy(self.policy, toolbox)
            if profile and (toolset := await toolbox.get_toolset()):
                profile.check_tools(toolset, may_be_subset=False)
        except BaseException:
            await toolbox.close()
            raise
        return toolbox

    async def _create_driver(self) -> Driver:
        embedder = MiniLM(offline=self.settings.local_only) if self.settings.embeddings else None
        profile = ActiveProfile(read_profile(self.profile), embedder) if self.profile else None
        toolbox = await self._open_toolbox(profile)
        self.model = self.model or (profile.profile.model if profile else None)
        return Driver(
            resolve_model(self.model, self.settings),
            toolbox,
            ToolIndexes(embedder),
            self.settings,
            self.policy,
            profile=profile,
            escalation_model=resolve_model(self.escalate_to, self.settings)
            if self.escalate_to
            else None,
        ).with_store(self.store)

    @property
    def effective_policy(self) -> Policy:
        """`policy`, with the threshold of the profile once the router is open."""
        profile = self._driver and self._driver.profile
        return profile.apply_threshold(self.policy) if profile else self.policy

    async def close(self, *, wait: bool = True) -> None:
        """Refuse new requests, end those in flight, and stop the servers. Twice is harmless.

        With `wait`, the requests get `shutdown_timeout` seconds before they raise `RouterClosed`.
        """
        self._is_closed = True
        async with self._open_lock:
            driver, self._driver = self._driver, None
        try:
            await self._active_turns.finish_turns(self.settings.shutdown_timeout * wait)
        finally:
            if driver:
                await driver.close()

    async def toolset(self) -> Toolset:
        return await (await self.get_driver()).toolbox.get_toolset()

    async def use_model(self, model: str | Model) -> None:
        """Change the model and keep the servers. If this raises, the old model stays."""
        driver, new_model = await self.get_driver(), resolve_model(model, self.settings)
        try:
            await new_model.describe()
        except BaseException:
            await new_model.close()
            raise
        self.model, self._driver = model, replace(driver, model=new_model)
        await driver.model.close()

    async def check_ready(self) -> Readiness:
        """Check that Ollama answers and has the model, and that each server is available."""
        try:
            return await check_readiness(await self.get_driver())
        except RouterError as error:
            return Readiness(problems={"router": str(error)})

    async def reload_servers(self) -> None:
        """Read the config files again, and restart the servers. On an error, the old ones stay."""
        driver = await self.get_driver()
        toolbox = await self._open_toolbox(driver.profile)
        self._driver = replace(driver, toolbox=toolbox).with_store(self.store)
        await driver.toolbox.close()

    async def list_resources(self) -> list[Resource]:
        return await server_content.list_resources((await self.get_driver()).toolbox)

    async def list_prompts(self) -> list[ServerPrompt]:
        return await server_content.list_prompts((await self.get_driver()).toolbox)

    async def read_resource(self, uri: str) -> ToolResult:
        return await server_content.read_resource((await self.get_driver()).toolbox, uri)

    async def get_prompt(
        self, name: str, arguments: Mapping[str, str] | None = None
    ) -> list[JsonObject]:
        """Return the messages of a server's prompt, which `ask` takes."""
        toolbox = (await self.get_driver()).toolbox
        return await server_content.get_prompt(toolbox, name, arguments or {})

    async def get_conversation(self, id: str) -> Conversation:
        """Raises `ConversationNotFound`."""
        return await asyncio.to_thread(load_conversation, (await self.get_driver()).store, id)

    @asynccontextmanager
    async def _start_request(
        self,
        on_event: EventCallback | None,
        options: Mapping[str, Any],
        known_type: Any = RequestOptions,
    ) -> AsyncIterator[Driver]:
        if unknown_names := options.keys() - known_type.__optional_keys__:
            raise TypeError(f"Unexpected keyword argument {min(unknown_names)!r}.")
        driver = await self.get_driver(on_event)
        if (deps := options.get("deps")) is not None:
            driver = replace(driver, deps=deps)
        if policy := options.get("policy"):
            if options.get("tools") is None:
                _check_policy(policy, driver.toolbox)
            policy = policy.model_copy(update={"deny": (*driver.policy.deny, *policy.deny)})
            driver = replace(driver, policy=policy, has_request_policy=True)
        async with self._active_turns.track_turn():
            with use_run_context(RunContext(deps)):
                yield driver

    async def call(
        self,
        name: str,
        arguments: JsonObject | None = None,
        *,
        deps: Any = None,
        on_event: EventCallback | None = None,
    ) -> ToolResult:
        """Validate and run one tool, with no model and no approval. Raises `InvalidCall`."""
        async with self._start_request(on_event, {"deps": deps}) as driver:
            toolset = await driver.toolbox.get_toolset()
            call = await toolset.validate_async(name, {} if arguments is None else arguments)
            try:
                return await driver.execute_call(call, generate_call_id(), toolset)
            except TurnAborted as exc:
                abort_error = exc.__cause__ or exc
            raise abort_error

    async def route(
        self,
        prompt: Request,
        *,
        tools: Iterable[ToolSource | str] | None = None,
        output: OutputSpec | None = None,
        deps: Any = None,
    ) -> Decision:
        """Decide, and run nothing. `tools` replaces the router's."""
        async with self._start_request(None, {"deps": deps}) as driver:
            contract = _build_contract(output, {})
            conversation, goal = await prepare_turn(driver, prompt, tools=tools, output=contract)
            return await driver.make_decision(conversation, replace(goal, needs_answer=False))

    async def ask[OutputT = Any](
        self,
        prompt: Request,
        conversation: Conversation | str | None = None,
        *,
        output: OutputSpec[OutputT] | None = None,
        on_event: EventCallback | None = None,
        **options: Unpack[AskOptions],
    ) -> Answer[OutputT]:
        """Run one turn, until it is answered or a call needs approval.

        A call that an earlier turn left pending is never run. With `output`, a type or a JSON
        Schema, the answer's `output` is the validated value.
        """
        contract, tools = _build_contract(output, options), options.get("tools")
        source = select_conversation(
            conversation, options.get("conversation_id"), self.settings.system
        )
        async with (
            self._start_request(on_event, options, AskOptions) as driver,
            lock_conversation(driver.store, source) as history,
        ):
            history = apply_metadata(history, options.get("metadata"))
            conversation, goal = await prepare_turn(
                driver,
                prompt,
                history=history,
                system=options.get("system"),
                tools=tools,
                output=contract,
            )
            if uris := options.get("resources"):
                turn = await server_content.attach_resources(driver, conversation.turn, uris)
                conversation = conversation.with_turn(turn)
            self._paused_outputs.add_contract(conversation, contract)
            goal = replace(goal, options=options.get("options", {}))
            return await driver.run_turn(conversation, goal, refresh_tools=tools is None)

    async def resume[OutputT = Any](
        self,
        conversation: Conversation | str,
        *,
        approved: bool,
        output: OutputSpec[OutputT] | None = None,
        on_event: EventCallback | None = None,
        **options: Unpack[ResumeOptions],
    ) -> Answer[OutputT]:
        """Approve or deny the pending call, once, and continue the turn.

        An interrupted turn continues, and a call that it had started is reported as unknown and
        not run again. Without `output`, the turn keeps the one that it was asked for. Raises
        `AlreadySettled` if the call is not pending.
        """
        expected_run = conversation.turn.pending if isinstance(conversation, Conversation) else None
        seal = options.get("seal") or (expected_run.seal if expected_run else None)
        async with (
            self._start_request(on_event, options, ResumeOptions) as driver,
            lock_conversation(driver.store, conversation) as current,
        ):
            apply_metadata(current, options.get("metadata"))
            turn, run, tools = current.turn, current.turn.pending, options.get("tools")
            if turn.response is not None or (seal and (run is None or run.seal != seal)):
                raise AlreadySettled(
                    f"Conversation {current.id} has no such pending call. It is already settled."
                )
            contract = _build_contract(output, options)
            contract = contract or self._paused_outputs.get_contract(current)
            toolbox = driver.toolbox
            goal = build_goal(toolbox, await toolbox.select_toolset(tools), output=contract)
            goal = replace(goal, options=options.get("options", {}))
            self._paused_outputs.add_contract(current, goal.output)
            if run is not None and run.state != "started":
                with driver.bind_run_context(current):
                    turn = (
                        await approve_call(turn, run, goal.toolset, toolbox.get_server_identity)
                        if approved
                        else deny_call(turn, run)
                    )
                self._claim_pending_call(current)
            driver = replace(driver, policy=driver.policy.with_bans_of(current, goal.toolset))
            return await driver.run_turn(current.with_turn(turn), goal, refresh_tools=tools is None)

    def _claim_pending_call(self, conversation: Conversation) -> None:
        """Without a store, only the router can know that a paused state was already resumed."""
        if self.store is None and (pending := conversation.turn.pending):
            if pending.id in self._settled_call_ids:
                raise AlreadySettled(
                    f"That call of conversation {conversation.id} is already settled."
                )
            self._settled_call_ids.add(pending.id)

    def stream(
        self,
        prompt: Request,
        conversation: Conversation | str | None = None,
        *,
        output: OutputSpec | None = None,
        **options: Unpack[AskOptions],
    ) -> AsyncGenerator[Event]:
        """`ask`, as events. The last is `Stopped`. Closing the iterator cancels the turn."""
        return stream_events(
            lambda emit: self.ask(prompt, conversation, output=output, on_event=emit, **options)
        )

    def stream_resume(
        self,
        conversation: Conversation | str,
        *,
        approved: bool,
        output: OutputSpec | None = None,
        **options: Unpack[ResumeOptions],
    ) -> AsyncGenerator[Event]:
        """`resume`, as the events of `stream`."""
        resume = partial(self.resume, conversation, approved=approved, output=output, **options)
        return stream_events(lambda emit: resume(on_event=emit))


def _check_policy(policy: Policy, toolbox: Toolbox) -> None:
    toolbox.check_patterns(allow=policy.allow, ask=policy.ask, deny=policy.deny)


def _build_contract(output: Any, options: RequestOptions) -> Contract | None:
    validators = options.get("output_validators", ())
    if output is None and validators:
        raise UsageError("output_validators needs output, or they would check nothing.")
    return None if output is None else build_output_contract(output, validators)


async def stream_events(
    work: Callable[[EventCallback], Awaitable[object]],
) -> AsyncGenerator[Event]:
    """Run `work`, and yield the events that it passes to its callback."""
    events: asyncio.Queue[Event | None] = asyncio.Queue()
    task = asyncio.ensure_future(work(events.put_nowait))
    task.add_done_callback(lambda _: events.put_nowait(None))
    try:
        while (event := await events.get()) is not None:
            yield event
        task.result()
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


def resolve_model(
    model: str | Model | None, settings: Settings, *, client_owner: Model | None = None
) -> Model:
    """A name stands for an Ollama model, which borrows the connections of `client_owner`."""
    if model is None or isinstance(model, str):
        return OllamaModel(model, settings, client_owner=client_owner)
    return model
