"""The interface between routing and a language model. Nothing in it is specific to Ollama."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal, Protocol

from pydantic import Field

from structured_router.records.base import JsonObject, Record
from structured_router.records.decisions import Usage
from structured_router.records.tools import Call, Tool

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    type Vectors = NDArray[np.float32]

type TextCallback = Callable[[str], None]
type Purpose = Literal["tool_name", "arguments", "decision", "answer", "output"]


class Message(Record):
    role: Literal["system", "user", "assistant", "tool"]
    content: str
    images: tuple[str, ...] = ()
    """In base64. Only `chat` takes them."""
    calls: tuple[Call, ...] = ()
    tool_name: str | None = None


class Prompt(Record):
    messages: tuple[Message, ...]
    max_tokens: int = 1
    prefill: str = ""
    """The start of the reply, for `complete` and `score`.

    With `format` it must be empty or end in a line break, since a grammar starts on a new token.
    """
    format: JsonObject | None = None
    """The JSON Schema of what is generated."""
    stop: tuple[str, ...] = ()
    tools: tuple[Tool, ...] = ()
    """For the model's native tool calling, in `chat`."""
    needs_tokens: bool = False
    """Whether a reply in free text should have `tokens`. One under `format` always has them."""
    options: JsonObject = Field(default_factory=dict)
    """The user's sampling options, which the router passes on unread."""
    purpose: Purpose | None = None
    """What the reply is for. A real model is not told; a scripted one picks its reply by it."""


class Token(Record):
    text: str
    probability: float
    """The model's own, from before any grammar masked the alternatives."""
    alternatives: dict[str, float] = Field(default_factory=dict)
    """The most probable tokens at this position."""


class Reply(Record):
    text: str
    complete: bool = True
    """False if the reply was truncated, or aborted as a runaway generation."""
    tokens: tuple[Token, ...] = ()
    """Empty where the model's own probabilities are not known."""
    calls: tuple[Call, ...] = ()
    usage: Usage = Field(default_factory=Usage)

    @property
    def min_token_probability(self) -> float | None:
        """The probability of its least probable word or number."""
        words = (token for token in self.tokens if any(map(str.isalnum, token.text)))
        return min((token.probability for token in words), default=None)


class Scores(Record):
    probabilities: dict[str, float]
    """For each continuation, that the model starts on it, up to where it differs from the rest."""
    usage: Usage = Field(default_factory=Usage)


class ModelInfo(Record):
    name: str
    context: int
    """The context window, in tokens."""
    parameter_count: int | None = None
    can_complete: bool = False
    can_score: bool = False
    has_token_probabilities: bool = False
    """Whether a reply has `tokens`."""
    native_tools: bool = False
    vision: bool = False
    thinks: bool = False
    control_tokens: frozenset[str] = Field(default=frozenset(), repr=False)
    """Strings that the model reads as the structure of a chat, and not as text."""


class Model(Protocol):
    """Each operation raises `ContextOverflow` rather than shorten a prompt, else `ModelError`.

    The chunks that `on_text` receives add up to the reply's text, which ends before any `stop`.
    """

    async def describe(self) -> ModelInfo:
        """Raises `ModelUnavailable` if there is no such model."""

    async def complete(self, prompt: Prompt, on_text: TextCallback | None = None) -> Reply:
        """Continue `prompt.prefill`, under `prompt.format`, with no thinking."""

    async def score(self, prompt: Prompt, continuations: Sequence[str]) -> Scores:
        """Weigh continuations of `prompt.prefill`, none of which may start another."""

    async def chat(self, prompt: Prompt, on_text: TextCallback | None = None) -> Reply:
        """Generate a whole reply, with images and native tools."""

    async def close(self) -> None: ...
