"""The router for synchronous programs: an `AsyncRouter` that runs on the worker thread."""

import atexit
import threading
from collections.abc import Awaitable, Callable, Generator, Iterable, Mapping, Sequence
from functools import partial
from queue import SimpleQueue
from typing import Any, Self, Unpack

from structured_router.async_router import AskOptions, AsyncRouter, Request, ResumeOptions
from structured_router.config.files import FilePath
from structured_router.core.policy import Policy
from structured_router.errors import RouterClosed
from structured_router.records.base import JsonObject
from structured_router.records.conversation import Answer, Conversation
from structured_router.records.decisions import Decision
from structured_router.records.elicitation import Elicit
from structured_router.records.events import Event, EventCallback
from structured_router.records.model import Model
from structured_router.records.server_content import Resource, ServerPrompt
from structured_router.records.settings import Settings, SettingsOverrides
from structured_router.records.tools import ToolResult
from structured_router.runtime.readiness import Readiness
from structured_router.runtime.toolbox import ServerSource
from structured_router.runtime.worker import Worker
from structured_router.schema.output import OutputSpec
from structured_router.schema.toolset import Toolset, ToolSource, Validators
from structured_router.storage.profiles import ProfileSource, read_profile
from structured_router.storage.store import Store


class RouterOptions(SettingsOverrides, total=False):
    """The keywords of `AsyncRouter`."""

    tools: Iterable[ToolSource]
    config: FilePath | Sequence[FilePath]
    policy: Policy | None
    store: Store | None
    validators: Validators | None
    elicit: Elicit | None
    abort_on: Sequence[type[Exception]]
    profile: ProfileSource | None
    escalate_to: str | Model | None
    settings: Settings | None


class Router:
    """Takes the arguments of `AsyncRouter`, whose methods these mirror.

    Safe to share between threads, and to use where an event loop is already running, as in a
    notebook. A pickled router holds only its arguments, and opens again. An `on_event` callback
    is called on the worker's thread.
    """

    def __init__(
        self,
        model: str | Model | None = None,
        servers: Sequence[ServerSource] = (),
        **options: Unpack[RouterOptions],
    ) -> None:
        self._factory = partial(Router, model, servers, **options)
        self.aio = AsyncRouter(model, servers, **options)
        """The underlying router. Use it only inside `run`."""
        self._worker: Worker | None = None
        self._is_closed = False
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Callable[[], Router], tuple[()]]:
        # Another machine does not have the profile's file.
        profile = self.aio.profile
        return partial(self._factory, profile=read_profile(profile) if profile else None), ()

    def with_settings(self, **overrides: Unpack[SettingsOverrides]) -> Router:
        """Return another router, not yet open, with the same arguments except for `overrides`."""
        return self._factory(**overrides)

    def __enter__(self) -> Self:
        try:
            self.run(self.aio.get_driver)
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _get_worker(self) -> Worker:
        with self._lock:
            if self._is_closed:
                raise RouterClosed
            if self._worker is None:
                self._worker = Worker()
                atexit.register(self.close)
            return self._worker

    def close(self) -> None:
        """Stop the servers, and fail waiting callers with `RouterClosed`. Twice is harmless."""
        with self._lock:
            self._is_closed = True
        if self._worker:
            atexit.unregister(self.close)
            self._worker.close(self.aio.close)

    def run[T](self, work: Callable[[], Awaitable[T]]) -> T:
        """Run async `work` on the router's thread, and wait for its result."""
        return self._get_worker().run(work)

    def events(self, work: Callable[[EventCallback], Awaitable[object]]) -> Generator[Event]:
        """Run `work` on the router's thread, and yield its events on the caller's."""
        worker = self._get_worker()
        queue: SimpleQueue[Event | None] = SimpleQueue()
        future = worker.submit(lambda: work(queue.put))
        future.add_done_callback(lambda _: queue.put(None))
        try:
            yield from iter(queue.get, None)
            future.result()
        except BaseException as interruption:
            worker.cancel_work(future, interruption)
            raise

    @property
    def policy(self) -> Policy:
        return self.aio.policy

    @policy.setter
    def policy(self, policy: Policy) -> None:
        self.aio.policy = policy

    @property
    def toolset(self) -> Toolset:
        return self.run(self.aio.toolset)

    def use_model(self, model: str | Model) -> None:
        self.run(lambda: self.aio.use_model(model))

    def check_ready(self) -> Readiness:
        return self.run(self.aio.check_ready)

    def reload_servers(self) -> None:
        self.run(self.aio.reload_servers)

    def list_resources(self) -> list[Resource]:
        return self.run(self.aio.list_resources)

    def list_prompts(self) -> list[ServerPrompt]:
        return self.run(self.aio.list_prompts)

    def read_resource(self, uri: str) -> ToolResult:
        return self.run(lambda: self.aio.read_resource(uri))

    def get_prompt(self, name: str, arguments: Mapping[str, str] | None = None) -> list[JsonObject]:
        return self.run(lambda: self.aio.get_prompt(name, arguments))

    def get_conversation(self, id: str) -> Conversation:
        return self.run(lambda: self.aio.get_conversation(id))

    def call(
        self,
        name: str,
        arguments: JsonObject | None = None,
        *,
        deps: Any = None,
        on_event: EventCallback | None = None,
    ) -> ToolResult:
        return self.run(lambda: self.aio.call(name, arguments, deps=deps, on_event=on_event))

    def route(
        self,
        prompt: Request,
        *,
        tools: Iterable[ToolSource | str] | None = None,
        output: OutputSpec | None = None,
        deps: Any = None,
    ) -> Decision:
        return self.run(lambda: self.aio.route(prompt, tools=tools, output=output, deps=deps))

    def ask[OutputT = Any](
        self,
        prompt: Request,
        conversation: Conversation | str | None = None,
        *,
        output: OutputSpec[OutputT] | None = None,
        on_event: EventCallback | None = None,
        **options: Unpack[AskOptions],
    ) -> Answer[OutputT]:
        return self.run(
            lambda: self.aio.ask(prompt, conversation, output=output, on_event=on_event, **options)
        )

    def resume[OutputT = Any](
        self,
        conversation: Conversation | str,
        *,
        approved: bool,
        output: OutputSpec[OutputT] | None = None,
        on_event: EventCallback | None = None,
        **options: Unpack[ResumeOptions],
    ) -> Answer[OutputT]:
        return self.run(
            lambda: self.aio.resume(
                conversation, approved=approved, output=output, on_event=on_event, **options
            )
        )

    def stream(
        self,
        prompt: Request,
        conversation: Conversation | str | None = None,
        *,
        output: OutputSpec | None = None,
        **options: Unpack[AskOptions],
    ) -> Generator[Event]:
        return self.events(
            lambda emit: self.aio.ask(prompt, conversation, output=output, on_event=emit, **options)
        )

    def stream_resume(
        self,
        conversation: Conversation | str,
        *,
        approved: bool,
        output: OutputSpec | None = None,
        **options: Unpack[ResumeOptions],
    ) -> Generator[Event]:
        resume = partial(self.aio.resume, conversation, approved=approved, output=output, **options)
        return self.events(lambda emit: resume(on_event=emit))
