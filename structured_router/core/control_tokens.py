"""Keeps text from acting as a model's control tokens, which are parsed anywhere in a prompt."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache

from structured_router.records.base import map_strings, to_json
from structured_router.records.model import (
    Message,
    Model,
    ModelInfo,
    Prompt,
    Reply,
    Scores,
    TextCallback,
)
from structured_router.records.tools import Call, Tool

TAG_PATTERN = re.compile(r"<[^<>\s]{1,60}>|\[[^\[\]\s]{1,60}\]")
# For engines that do not list their vocabulary, and role markers that are not in one.
_KNOWN_CONTROL_TOKEN = re.compile(
    r"<(?:[|\uff5c].*|.*[|\uff5c]|(?:start|end)_of_\w+|[be]os|pad|unk|/?s"
    r"|/?(?:think|tool_call|tool_response|tools))>"
    r"|\[/?(?:INST|TOOL_CALLS|TOOL_RESULTS|AVAILABLE_TOOLS|SYSTEM_PROMPT|THINK|ARGS|gMASK)\]"
)


class EscapingModel:
    """Wraps a model. A control token in any text gets a space after its first character.

    Where the model copies an escaped token into a value, the value gets the original back.
    """

    def __init__(self, model: Model, info: ModelInfo) -> None:
        self._model = model
        self._info = info
        self._originals: dict[str, str] = {}

    async def describe(self) -> ModelInfo:
        return self._info

    async def complete(self, prompt: Prompt, on_text: TextCallback | None = None) -> Reply:
        reply = await self._model.complete(self._escape_prompt(prompt), on_text)
        return self._restore_values(prompt, reply)

    async def score(self, prompt: Prompt, continuations: Sequence[str]) -> Scores:
        escaped = {text: self._escape_continuation(prompt.prefill, text) for text in continuations}
        scores = await self._model.score(self._escape_prompt(prompt), list(escaped.values()))
        probabilities = {text: scores.probabilities[escaped[text]] for text in continuations}
        return scores.model_copy(update={"probabilities": probabilities})

    async def chat(self, prompt: Prompt, on_text: TextCallback | None = None) -> Reply:
        reply = await self._model.chat(self._escape_prompt(prompt), on_text)
        return self._restore_values(prompt, reply)

    async def close(self) -> None:
        await self._model.close()

    def _escape_prompt(self, prompt: Prompt) -> Prompt:
        changes = {
            "messages": tuple(map(self._escape_message, prompt.messages)),
            "tools": tuple(map(self._escape_tool, prompt.tools)),
            "prefill": self._escape_text(prompt.prefill),
        }
        return prompt.model_copy(update=changes)

    def _escape_message(self, message: Message) -> Message:
        changes = {
            "content": self._escape_text(message.content),
            "calls": _map_calls(message.calls, self._escape_text),
            "tool_name": message.tool_name and self._escape_text(message.tool_name),
        }
        return message.model_copy(update=changes)

    def _escape_tool(self, tool: Tool) -> Tool:
        changes = {
            "name": self._escape_text(tool.name),
            "description": self._escape_text(tool.description),
            # A template prints the keys too.
            "input_schema": map_strings(tool.input_schema, self._escape_text, include_keys=True),
        }
        return tool.model_copy(update=changes)

    def _escape_continuation(self, prefill: str, text: str) -> str:
        """A leading space breaks a token that starts in `prefill` and ends in `text`."""
        escaped = self._escape_text(text)
        joined = self._escape_text(prefill) + escaped
        return escaped if self._escape_text(joined) == joined else f" {escaped}"

    def _escape_text(self, text: str) -> str:
        def escape_token(match: re.Match[str]) -> str:
            token = match[1]
            if token not in self._info.control_tokens and not _KNOWN_CONTROL_TOKEN.fullmatch(token):
                return match[0]
            self._originals[f"{token[0]} {token[1:]}"] = token
            return f"{match[0]} "

        return _compile_token_pattern(self._info.control_tokens).sub(escape_token, text)

    def _restore_values(self, prompt: Prompt, reply: Reply) -> Reply:
        if not self._originals:
            return reply
        calls = _map_calls(reply.calls, lambda text: _restore_tokens(text, self._originals))
        text = reply.text
        if prompt.format:  # Free text stays as it was streamed.
            pairs = self._originals.items()
            text = _restore_tokens(text, {to_json(k)[1:-1]: to_json(v)[1:-1] for k, v in pairs})
        return reply.model_copy(update={"text": text, "calls": calls})


def _restore_tokens(text: str, originals: dict[str, str]) -> str:
    """Of tokens that nest or overlap, one appears only after the other is restored."""
    while escaped := next((each for each in originals if each in text), None):
        text = text.replace(escaped, originals[escaped])
    return text


def _map_calls(calls: Sequence[Call], transform: Callable[[str], str]) -> tuple[Call, ...]:
    return tuple(
        Call(
            name=transform(call.name),
            arguments=map_strings(call.arguments, transform, include_keys=True),
        )
        for call in calls
    )


@lru_cache(maxsize=16)
def _compile_token_pattern(control_tokens: frozenset[str]) -> re.Pattern[str]:
    """Vocabularies have thousands of tags, so only the tokens of another shape are spelled out."""
    others = [token for token in control_tokens if not TAG_PATTERN.fullmatch(token)]
    others.sort(key=len, reverse=True)
    alternatives = "|".join([*map(re.escape, others), TAG_PATTERN.pattern])
    # A match consumes one character, so tokens that overlap or nest are all found.
    return re.compile(f"(?=({alternatives})).", re.DOTALL)
