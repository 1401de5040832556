"""Finds where in a conversation a value comes from."""

from collections.abc import Iterable
from datetime import date
from functools import cached_property
from typing import Any, NamedTuple, Self

from structured_router.core.goal import Goal
from structured_router.core.result_content import read_content
from structured_router.records.conversation import Conversation, Turn
from structured_router.routing.parameters import walk_scalars
from structured_router.routing.words import ISO_DATE, find_numbers, find_stems, split_words

# A model cannot have read more than this of one text, or more turns than this.
_MAX_TEXT_CHARACTERS = 200_000
_MAX_TURNS = 40
_MIN_PREFIX_LENGTH = 4


class Source:
    """A text, indexed for looking up values."""

    def __init__(self, texts: Iterable[str]) -> None:
        self.text = "\n".join(texts)[-_MAX_TEXT_CHARACTERS:]

    @classmethod
    def from_values(cls, values: Iterable[Any]) -> Self:
        return cls(str(scalar) for value in values for _, scalar in walk_scalars(value))

    @cached_property
    def _phrase(self) -> str:
        return f" {' '.join(split_words(self.text))} "

    @cached_property
    def words(self) -> set[str]:
        return set(split_words(self.text))

    @cached_property
    def numbers(self) -> list[set[float]]:
        return find_numbers(self.text)

    @cached_property
    def _magnitudes(self) -> set[float]:
        return set().union(*self.numbers)

    @cached_property
    def _stems(self) -> set[str]:
        stems = find_stems(self.text)
        return stems | {stem[:_MIN_PREFIX_LENGTH] for stem in stems}

    def quotes(self, scalar: Any) -> bool:
        """Whether the text holds `scalar`, but for case, accents and punctuation."""
        if isinstance(scalar, bool) or scalar is None:
            return False
        if isinstance(scalar, str):
            words = split_words(scalar)
            if not words:
                return bool(scalar) and scalar in self.text
            is_number = scalar.replace(".", "", 1).isdecimal()
            return f" {' '.join(words)} " in self._phrase or (
                is_number and float(scalar) in self._magnitudes
            )
        return abs(scalar) in self._magnitudes or str(abs(scalar)) in self.words

    def states_day(self, value: Any) -> bool:
        """Whether `value` is an ISO date, and the text holds its day of the month."""
        is_date = isinstance(value, str) and ISO_DATE.match(value)
        return bool(is_date) and value[8:10].lstrip("0") in self.words

    def measure_quoted(self, value: Any) -> float:
        """Return the share of the scalars in `value` that the text quotes."""
        return _compute_mean(self.quotes(scalar) for _, scalar in walk_scalars(value))

    def measure_covered(self, value: Any) -> float:
        """Return the share of the words in `value` that occur in the text, in any order."""
        scalars = (s for _, s in walk_scalars(value) if s is not None and not isinstance(s, bool))
        return _compute_mean(
            word in self.words or self._has_stem(word[:5])
            for scalar in scalars
            for word in split_words(str(scalar))
        )

    def measure_overlap(self, text: str) -> float:
        """Return the share of the stems of `text` that occur in this text."""
        return _compute_mean(map(self._has_stem, find_stems(text)))

    def _has_stem(self, stem: str) -> bool:
        return stem in self._stems or (len(stem) > _MIN_PREFIX_LENGTH and stem[:-1] in self.words)


class Sources(NamedTuple):
    request: Source
    exchange: Source
    """The current request, and the reply that it answers."""
    user: Source
    spoken: Source
    """Everything that the user wrote, and the replies."""
    results: Source
    """The results of the current turn, and the working directory."""
    everything: Source
    """All that, and the earlier results, the calls and the system prompt."""


def collect_sources(conversation: Conversation, goal: Goal, today: date) -> Sources:
    turns = conversation.turns[-_MAX_TURNS:]
    prompts = [turn.prompt for turn in turns]
    replies = [turn.response or "" for turn in turns[:-1]]
    # A model that lacks a date writes today's, so that is no source.
    system = (conversation.system or "").replace(today.isoformat(), "")
    other_texts = [text for turn in turns for text in _read_results(turn)]
    other_texts.append(Source.from_values(r.call.arguments for t in turns for r in t.runs).text)
    other_texts += [system, goal.working_directory or "", *goal.server_instructions.values()]
    return Sources(
        request=Source(prompts[-1:]),
        exchange=Source([*replies[-1:], prompts[-1]]),
        user=Source(prompts),
        spoken=Source([*replies, *prompts]),
        results=Source([*_read_results(turns[-1]), goal.working_directory or ""]),
        everything=Source([*other_texts, *replies, *prompts]),
    )


def find_supporting_calls(conversation: Conversation) -> tuple[str, ...]:
    """Return the ids of this turn's successful calls, or else of the results that it draws on."""
    turn = conversation.turn
    if ids := tuple(run.id for run in turn.runs if run.result and not run.failed):
        return ids
    words = set(split_words(turn.response or "")).difference(split_words(turn.prompt))
    words = {word for word in words if word.isdigit() or len(word) >= _MIN_PREFIX_LENGTH}
    if not words:
        return ()
    return tuple(
        run.id
        for earlier_turn in conversation.turns[-_MAX_TURNS:-1]
        for run in earlier_turn.runs
        if run.result and not run.failed
        if 2 * len(words & Source([run.result.text]).words) >= len(words)
    )


def _read_results(turn: Turn) -> Iterable[str]:
    for run in turn.runs:
        if run.result:
            content = read_content(run.result)
            yield f"{content.text[:_MAX_TEXT_CHARACTERS]}\n{content.data[:_MAX_TEXT_CHARACTERS]}"


def _compute_mean(marks: Iterable[bool]) -> float:
    values = list(marks)
    return sum(values) / len(values) if values else 0.0
