"""Models for tests that need no Ollama: one follows a script, and one replays real replies.

model = ScriptedModel([call("add", a=12, b=30), say("It is 42.")])
with Router(model, servers=["calculator"]) as router:
    assert router.ask("What is 12 plus 30?").calls[0].result.text == "42"
"""

import json
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from structured_router.adapters.recording import RecordingModel, stream_words
from structured_router.errors import ModelError
from structured_router.records.base import to_json
from structured_router.records.decisions import Usage
from structured_router.records.model import ModelInfo, Prompt, Reply, Scores, TextCallback
from structured_router.records.tools import Call

type ScriptLine = Call | Sequence[Call] | Reply | Exception

__all__ = ["RecordingModel", "ScriptedModel", "call", "raw", "say"]


def call(name: str, /, **arguments: Any) -> Call:
    """The model calls a tool. A list of these is several calls in one step."""
    return Call(name=name, arguments=arguments)


def say(text: str, *, complete: bool = True) -> Reply:
    """The model answers. With `complete=False`, it reaches the limit on tokens."""
    return Reply(text=to_json({"response": text}), complete=complete)


def raw(text: str, *, complete: bool = True) -> Reply:
    """The model writes exactly this: a typed output's JSON, or something broken."""
    return Reply(text=text, complete=complete)


class ScriptedModel:
    """Gives one line of its script to each decision, under any strategy.

    Its replies pass the same validation as a real model's, and a repair takes the next line. An
    exception in the script is raised. `prompts` keeps every request.
    """

    def __init__(
        self, script: Iterable[ScriptLine], *, context: int = 32_768, vision: bool = True
    ) -> None:
        self.prompts: list[Prompt] = []
        self._script = deque(script)
        self._line_number = 0
        self._remaining_calls: deque[Call] = deque()
        self._pending_answer: Reply | None = None
        # Its scores are 0 or 1, which are no probabilities to weigh other evidence against.
        self._info = ModelInfo(
            name="scripted", context=context, can_complete=True, native_tools=True, vision=vision
        )

    async def describe(self) -> ModelInfo:
        return self._info

    async def complete(self, prompt: Prompt, on_text: TextCallback | None = None) -> Reply:
        self.prompts.append(prompt)
        pending_answer, self._pending_answer = self._pending_answer, None
        match prompt.purpose:
            case "tool_name":
                reply = self._name_next_tool(is_first=not prompt.prefill)
            case "arguments":
                reply = Reply(text=to_json(self._remaining_calls.popleft().arguments))
            case "answer":
                reply = pending_answer or self._take_answer()
            case _ if prompt.format:
                reply = self._take_line()
            case _:
                reply = self._take_answer()
        return _stream_reply(reply, prompt, on_text)

    async def score(self, prompt: Prompt, continuations: Sequence[str]) -> Scores:
        """Takes a line, and gives all probability to the continuation that it starts with."""
        self.prompts.append(prompt)
        line = self._take_line()
        calls = _read_calls(line)
        text = calls[0].name if calls else (_read_answer(line) or line).text
        probabilities = {
            each: float(each.startswith(text) or text.startswith(each)) for each in continuations
        }
        return Scores(probabilities=probabilities, usage=Usage(requests=1))

    async def chat(self, prompt: Prompt, on_text: TextCallback | None = None) -> Reply:
        if not prompt.tools:
            return await self.complete(prompt, on_text)
        self.prompts.append(prompt)
        line = self._take_line()
        calls = _read_calls(line)
        reply = Reply(text="", calls=calls, complete=line.complete) if calls else _read_answer(line)
        return _stream_reply(reply or line, prompt, on_text)

    async def close(self) -> None:
        """There is nothing to close."""

    def _take_line(self) -> Reply:
        """Return the next line as JSON of the response model, or as it is if it is raw."""
        self._line_number += 1
        if not self._script:
            raise ModelError(f"The script has no line for request {self._line_number}. Add one.")
        line = self._script.popleft()
        if isinstance(line, Exception):
            raise line
        if isinstance(line, Reply):
            return line
        calls = [line] if isinstance(line, Call) else line
        entries = [{"name": each.name, "parameters": each.arguments} for each in calls]
        return Reply(text=to_json({"calls": entries}))

    def _take_answer(self) -> Reply:
        """Where no call is possible, a line of calls is skipped."""
        while _read_calls(line := self._take_line()):
            pass
        return _read_answer(line) or line

    def _name_next_tool(self, *, is_first: bool) -> Reply:
        """The name as JSON, or null for none."""
        if is_first:
            line = self._take_line()
            self._remaining_calls = deque(_read_calls(line) if line.complete else ())
            self._pending_answer = _read_answer(line)
            if not (self._remaining_calls or self._pending_answer):
                return line
        return Reply(text=to_json(self._remaining_calls[0].name if self._remaining_calls else None))


def _read_calls(line: Reply) -> tuple[Call, ...]:
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        entries = json.loads(line.text)["calls"]
        return tuple(Call(name=entry["name"], arguments=entry["parameters"]) for entry in entries)
    return ()


def _read_answer(line: Reply) -> Reply | None:
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        return Reply(text=json.loads(line.text)["response"], complete=line.complete)
    return None


def _stream_reply(reply: Reply, prompt: Prompt, on_text: TextCallback | None) -> Reply:
    text = reply.text
    for stop in prompt.stop:
        text = text.partition(stop)[0]
    if on_text:
        stream_words(text, on_text)
    return reply.model_copy(update={"text": text, "usage": Usage(requests=1)})
