"""The requests that one decision sends to the model, and what it reports of them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from pydantic_core import from_json

from structured_router.core.duplicate_calls import is_duplicate_call
from structured_router.errors import Attempt, InvalidCall
from structured_router.records.decisions import Candidate, Decision, Evidence, StageTrace, Usage
from structured_router.records.events import EventCallback, Repair, Text
from structured_router.records.model import Model, Prompt, Reply, TextCallback
from structured_router.records.tools import Call, Tool
from structured_router.routing.context_window import Window
from structured_router.routing.prompts.questions import CHECK_PREFILL
from structured_router.routing.request import DecisionRequest
from structured_router.schema.decimals import parse_json

type OnText = TextCallback | None
type Confidence = float | None
type WrittenCall = tuple[Tool, Any]

TRUNCATED_REPLY = "The reply was cut off before its end, so it must be shorter."


class MeteredModel:
    """What a stage gets of the model. It sums the usage, and keeps the prompts' warnings."""

    def __init__(self, model: Model, request: DecisionRequest) -> None:
        self._model, self._request = model, request
        self.usage = Usage()
        self.warnings: dict[str, None] = {}

    async def complete(self, window: Window, on_text: OnText = None, **fields: Any) -> Reply:
        reply = await self._model.complete(self._build_prompt(window, fields), on_text)
        self.usage += reply.usage
        return reply

    async def chat(self, window: Window, on_text: OnText = None, **fields: Any) -> Reply:
        reply = await self._model.chat(self._build_prompt(window, fields), on_text)
        self.usage += reply.usage
        return reply

    async def score(self, window: Window, prefill: str, options: Sequence[str]) -> list[float]:
        """Return the model's probability, above 0, of each of `options` after `prefill`."""
        scores = await self._model.score(self._build_prompt(window, {"prefill": prefill}), options)
        self.usage += scores.usage
        return [max(scores.probabilities[option], 1e-9) for option in options]

    async def ask_question(self, window: Window, question: str, options: tuple[str, str]) -> float:
        """Return the probability of the first of two `options`, as the answer to `question`."""
        first, second = await self.score(window.add_request(question), CHECK_PREFILL, options)
        return first / (first + second)

    def _build_prompt(self, window: Window, fields: dict[str, Any]) -> Prompt:
        self.warnings |= dict.fromkeys(window.warnings)
        fields.setdefault("max_tokens", self._request.max_tokens)
        return Prompt(messages=window.messages, options=self._request.goal.options, **fields)


class Session:
    """Collects a decision's evidence and streams its text. Strategies get it; stages do not."""

    def __init__(self, model: Model, request: DecisionRequest, emit: EventCallback | None) -> None:
        self.model = MeteredModel(model, request)
        self.request = request
        self.opening = ""
        """Text that the answer must begin with."""
        self.candidates: tuple[Candidate, ...] = ()
        self.shown: tuple[str, ...] = ()
        self.plan: tuple[str, ...] = ()
        self.trace: list[StageTrace] = []
        self._emit = emit
        self._notes: dict[str, None] = {}
        self._is_truncated = False
        self._has_streamed = False

    @property
    def streams_answer(self) -> bool:
        return bool(self._emit) and self.request.goal.needs_answer and not self.request.must_call

    def add_notes(self, *texts: str) -> None:
        self._notes |= dict.fromkeys(texts)

    def add_warning(self, text: str) -> None:
        self.model.warnings[text] = None

    def mark_truncated(self) -> None:
        self._is_truncated = True
        self.add_warning("The answer was cut off at the limit on tokens.")

    def stream_text(self, text: str) -> None:
        if (
            self._emit
            and text
            and (text := text if self._has_streamed else self.opening + text.lstrip())
        ):
            self._has_streamed = True
            self._emit(Text(text=text))

    def report_repair(self, problem: str) -> None:
        self.add_notes(f"Asked again. {problem}")
        self.model.usage += Usage(repairs=1)
        self._has_streamed = False
        if self._emit:
            self._emit(Repair(problem=problem))

    def build_truncated_decision(self, text: str) -> Decision:
        """Keep what there is of an answer or an output, and nothing of a call."""
        self.mark_truncated()
        if self.request.goal.output and text.startswith('"output"\n'):
            return self.build_decision(response=text.partition("\n")[2])
        response = text if self.request.goal.output and '"calls"' not in text[:12] else ""
        with suppress(ValueError, LookupError, TypeError):
            response = str(from_json(text, allow_partial="trailing-strings")["response"])
        return self.build_decision(response=response)

    def remove_duplicates(self, calls: Sequence[Call]) -> list[Call]:
        """Return `calls` without those that this turn has already made."""
        new_calls: list[Call] = []
        request = self.request
        for call in calls:
            is_repeat = is_duplicate_call(call, request.turn, request.goal.toolset)
            if call in new_calls or (is_repeat and (new_calls or not request.must_call)):
                self.add_notes(f"Left out a repeat of a call to {call.name}.")
            else:
                new_calls.append(call)
        return new_calls

    def build_decision(
        self, calls: Sequence[Call] = (), response: str | None = None, confidence: Confidence = None
    ) -> Decision:
        if response is not None and self.request.goal.output is None:
            if not self._has_streamed:
                self.stream_text(response)
            response = (self.opening + response.strip()).strip()
        if not self.request.info.has_token_probabilities:
            confidence = None
        return Decision(
            calls=tuple(calls),
            response=response,
            confidence=None if confidence is None else min(round(confidence, 3), 0.999),
            model=self.request.info.name,
            is_truncated=self._is_truncated,
            evidence=Evidence(
                candidates=self.candidates,
                shown=self.shown,
                plan=self.plan,
                notes=tuple(self._notes),
                warnings=tuple(self.model.warnings),
            ),
            usage=self.model.usage,
            trace=tuple(self.trace),
        )

    def build_question(
        self, text: str, names: list[str], confidence: Confidence = None
    ) -> Decision:
        decision = self.build_decision(response=text, confidence=confidence)
        return decision.model_copy(update={"missing_parameters": tuple(names)})

    def build_output_decision(self, text: str, output: Any, confidence: Confidence) -> Decision:
        """The JSON stands alone, so a failure that would open an answer becomes a note."""
        self.add_notes(*self.opening.splitlines())
        if self._emit:
            self._emit(Text(text=text))
        decision = self.build_decision(response=text, confidence=confidence)
        return decision.model_copy(update={"output": output})


class InvalidReply(Exception):
    """`calls` holds the invalid call, if the reply got as far as one."""

    def __init__(self, text: str, problem: object, calls: Sequence[WrittenCall] = ()) -> None:
        super().__init__(str(problem))
        self.attempt, self.calls = Attempt(text, str(problem)), calls


@contextmanager
def report_invalid_call(text: str, calls: Sequence[WrittenCall] = ()) -> Iterator[None]:
    """Raise `InvalidReply` for the reply `text`, in place of an `InvalidCall`."""
    try:
        yield
    except InvalidCall as error:
        raise InvalidReply(text, error, calls) from error


def read_json(reply: Reply, prefill: str = "") -> Any:
    """Raises `InvalidReply` for a reply that was cut off, ran away or ignored the grammar."""
    if not reply.complete:
        raise InvalidReply(prefill + reply.text, TRUNCATED_REPLY)
    try:
        return parse_json(reply.text)
    except (ValueError, RecursionError) as error:
        raise InvalidReply(prefill + reply.text, "The reply is not one JSON value.") from error
