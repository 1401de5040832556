"""Fits a conversation into the context window, by one stated rule.

The system prompt and the current turn always stay, with each call beside its result. A long
result is narrowed, with marks. Earlier turns go whole, the oldest first.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from structured_router.core.result_content import ResultImages, read_content
from structured_router.records.conversation import Run, Turn
from structured_router.records.model import Message
from structured_router.routing.excerpts import narrow_text
from structured_router.routing.words import estimate_tokens

# Turns go a few at a time: every change to the prompt's start costs Ollama's prompt cache.
_TURNS_DROPPED_TOGETHER = 4
RESULT_SHARE = 0.4
_MIN_RESULT_TOKENS = 40
_MESSAGE_TOKENS = 6
_NO_IMAGES = ResultImages()

type RenderResult = Callable[[Run, ResultImages], str]
type RenderTurn = Callable[[Turn, RenderResult, bool], list[Message]]
"""Its last argument says whether the turn is the current one."""


class Window(NamedTuple):
    messages: tuple[Message, ...]
    warnings: tuple[str, ...]
    """What was truncated or left out."""

    def extend(self, *messages: Message) -> Window:
        return Window((*self.messages, *messages), self.warnings)

    def add_request(self, text: str) -> Window:
        return self.extend(Message(role="user", content=text))


def fit_window(
    opening: Sequence[Message], turns: Sequence[Turn], render_turn: RenderTurn, budget: int
) -> Window:
    """`opening`, then as many of the last turns as `budget` tokens hold."""
    free_tokens = budget - _count_tokens(opening)
    default_limit = limit = max(int(free_tokens * RESULT_SHARE), _MIN_RESULT_TOKENS)
    while True:
        truncated_names: list[str] = []
        renderer = _build_renderer(turns[-1].prompt, limit, truncated_names.append)
        current = render_turn(turns[-1], renderer, True)
        if _count_tokens(current) <= free_tokens or limit <= _MIN_RESULT_TOKENS:
            break
        limit = max(limit // 2, _MIN_RESULT_TOKENS)
    warnings = [f"The result of {name} was cut for the model." for name in truncated_names]
    free_tokens -= _count_tokens(current)
    earlier: list[list[Message]] = []
    for index in range(len(turns) - 2, -1, -1):
        renderer = _build_renderer(turns[index].prompt, default_limit, lambda _: None)
        messages = render_turn(turns[index], renderer, False)
        if (free_tokens := free_tokens - _count_tokens(messages)) < 0:
            break
        earlier.append(messages)
    if dropped_count := len(turns) - 1 - len(earlier):
        extra_count = min(-dropped_count % _TURNS_DROPPED_TOGETHER, len(earlier) // 2)
        del earlier[len(earlier) - extra_count :]
        warnings.append(
            f"The oldest {dropped_count + extra_count} turns did not fit the context, "
            "and were left out."
        )
    history = (message for turn in reversed(earlier) for message in turn)
    return Window((*opening, *history, *current), tuple(warnings))


def _count_tokens(messages: Sequence[Message]) -> int:
    return sum(
        estimate_tokens(m.content + "".join(map(str, m.calls))) + _MESSAGE_TOKENS for m in messages
    )


def _build_renderer(query: str, limit: int, on_truncation: Callable[[str], None]) -> RenderResult:
    def render(run: Run, images: ResultImages) -> str:
        if run.result is None:
            return "(empty)"
        content = read_content(run.result)
        # A long text leaves up to half of `limit` to the data.
        data_tokens = estimate_tokens(narrow_text(content.data, query, limit // 2))
        text = narrow_text(content.text, query, limit - data_tokens)
        data = narrow_text(content.data, query, limit - estimate_tokens(text))
        if (text, data) != (content.text, content.data):
            on_truncation(run.call.name)
        lines = [text, data, *content.describe_attachments(len(images.get_images(run)))]
        return "\n".join(filter(None, lines)) or "(empty)"

    return render


def format_results(
    runs: Sequence[Run], render_result: RenderResult, images: ResultImages = _NO_IMAGES
) -> str:
    """Results as the text of a user's turn, because some templates drop the `tool` role."""
    return "\n".join(
        f"{'Error from' if run.failed else 'Result of'} {run.call.name}: "
        + render_result(run, images)
        for run in runs
    )
