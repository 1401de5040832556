"""The settings of a router, each with its default."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self, TypedDict

import platformdirs
from pydantic import Field, PositiveFloat, PositiveInt, ValidationError

from structured_router.defaults import (
    APP_NAME,
    DEFAULT_ESCALATION_CONFIDENCE,
    DEFAULT_MAX_CALLS,
    DEFAULT_MAX_STEPS,
    DEFAULT_STRATEGY,
    DEFAULT_TIMEOUT_SECONDS,
    HOME_VARIABLE,
    Strategy,
)
from structured_router.errors import UsageError
from structured_router.records.base import JsonObject, Record

OptionalStep = Literal[
    "search_phrase",
    "word_match",
    "debiasing",
    "plan",
    "comparison",
    "omissions",
    "copies",
    "dates",
    "grounding",
    "check",
    "relevance",
]


def get_home_directory() -> Path:
    """Return the directory of stored conversations and settings."""
    return Path(os.environ.get(HOME_VARIABLE) or platformdirs.user_data_path(APP_NAME)).expanduser()


class SettingsOverrides(TypedDict, total=False):
    """The fields of `Settings` as keywords, for type checkers. A test keeps the two in step."""

    host: str | None
    strategy: Strategy
    system: str | None
    timeout: float
    startup_timeout: float
    model_timeout: float
    shutdown_timeout: float
    escalate_below: float
    max_steps: int
    max_calls: int
    max_repairs: int
    max_tokens: int
    context: int | None
    options: JsonObject
    keep_alive: str | float | None
    think: bool | str | None
    embeddings: bool
    without: Sequence[OptionalStep]
    only: Sequence[str]
    exclude: Sequence[str]
    require: Sequence[str]
    optional_patterns: Sequence[str]
    oauth: bool
    local_only: bool
    trace_arguments: bool


class Settings(Record):
    """Each field is also a keyword of `Router`."""

    host: str | None = None
    """Ollama's address. Without one, `OLLAMA_HOST` or Ollama's own default."""
    strategy: Strategy = DEFAULT_STRATEGY
    system: str | None = None
    timeout: PositiveFloat = DEFAULT_TIMEOUT_SECONDS
    """Seconds for one tool call."""
    startup_timeout: PositiveFloat = 60
    """Seconds for a server to start and list its tools."""
    model_timeout: PositiveFloat = 600
    """Seconds for one reply of the model, loading included."""
    shutdown_timeout: float = Field(default=30, ge=0)
    """Seconds that closing an `AsyncRouter` waits for its turns, before it cancels them."""
    escalate_below: float = Field(default=DEFAULT_ESCALATION_CONFIDENCE, ge=0, le=1)
    """The confidence below which a decision goes to the model in `escalate_to`."""
    max_steps: PositiveInt = DEFAULT_MAX_STEPS
    max_calls: PositiveInt = DEFAULT_MAX_CALLS
    """Calls in one step."""
    max_repairs: int = Field(default=2, ge=0)
    max_tokens: PositiveInt = 1024
    """Tokens in one reply of the model."""
    context: PositiveInt | None = None
    """The context window to load the model with. Without one, Ollama's choice."""
    options: JsonObject = Field(default_factory=dict)
    """Ollama's sampling options, merged over temperature 0 and no repeat penalty."""
    keep_alive: str | float | None = None
    """How long Ollama keeps the model loaded, such as "30m"."""
    think: bool | str | None = None
    """For a thinking model under the `native` strategy. Grammars leave no room for thinking."""
    embeddings: bool = True
    """Rank tools by meaning as well as by words, with a small model that is fetched once."""
    without: tuple[OptionalStep, ...] = ()
    """Optional steps of the `auto` strategy to switch off, to measure what each adds."""
    only: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    require: tuple[str, ...] = ()
    optional_patterns: tuple[str, ...] = ()
    """Names in the policy and the filters that may match no tool, such as a standing ban."""
    oauth: bool = False
    """Sign in through the browser to any remote server that asks for it."""
    local_only: bool = False
    trace_arguments: bool = False
    """Put argument values on OpenTelemetry spans."""

    def apply_overrides(self, **overrides: Any) -> Self:
        """Return a changed copy. Raises `UsageError` for an unknown name or an invalid value."""
        try:
            return self.model_validate({**dict(self), **overrides})
        except ValidationError as exc:
            error = exc.errors()[0]
            problem = "no such setting" if error["type"] == "extra_forbidden" else error["msg"]
            raise UsageError(f"Setting `{error['loc'][0]}`: {problem}.") from exc
