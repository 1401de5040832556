"""What a request carries to its tools and validators, and never to the model."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class RunContext[DepsT = Any]:
    """A tool or a validator receives it in any parameter that is annotated with this class."""

    deps: DepsT = field(repr=False)
    """The `deps` of the request. They are never stored."""
    conversation_id: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)


_current_context: ContextVar[RunContext] = ContextVar("run_context")


def get_run_context() -> RunContext:
    return _current_context.get(None) or RunContext(None)


@contextmanager
def use_run_context(context: RunContext) -> Iterator[None]:
    token = _current_context.set(context)
    try:
        yield
    finally:
        _current_context.reset(token)
