"""Reads a list of chat messages, in OpenAI's or Ollama's form, as a conversation."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from structured_router.adapters.mcp_results import convert_call_result
from structured_router.core.result_content import redact_escaped_secrets
from structured_router.errors import UsageError
from structured_router.limits import is_nested_too_deeply
from structured_router.records.conversation import (
    Conversation,
    Run,
    Step,
    Turn,
    generate_call_id,
)
from structured_router.records.decisions import Decision
from structured_router.records.secrets import redact_result
from structured_router.records.tools import Call, ToolResult

_MISSING_RESULT = ToolResult(text="The call has no result.", outcome="unknown")
_LOST_CALL_NAME = "an_earlier_call"
_CLOSING_TEXT = "(Your reply so far: {text})"


@dataclass
class _OpenCall:
    id: str
    call: Call
    result: ToolResult | None = None


@dataclass
class _OpenStep:
    """One assistant message."""

    text: str = ""
    calls: list[_OpenCall] = field(default_factory=list)


@dataclass
class _OpenTurn:
    texts: list[str] = field(default_factory=list)
    images: list[str] = field(default_factory=list)
    steps: list[_OpenStep] = field(default_factory=list)


def read_messages(messages: Sequence[Any], secrets: set[str]) -> Conversation:
    """A history may be trimmed anywhere. Raises `UsageError` for what is no message at all.

    `secrets` are redacted from tool results.
    """
    if not isinstance(messages, list | tuple) or not messages:
        raise UsageError('messages must be a list such as [{"role": "user", "content": "Hi"}].')
    reader = _MessageReader(secrets)
    for number, message in enumerate(messages, start=1):
        try:
            reader.add_message(message, is_last=number == len(messages))
        except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as exc:
            problem = f"it has no {exc}" if isinstance(exc, KeyError) else str(exc).splitlines()[0]
            raise UsageError(f"Message {number} cannot be read: {problem}.") from exc
    conversation = reader.build_conversation()
    if not conversation.turns:
        raise UsageError("messages has no request. Add a message with the role 'user'.")
    return conversation


class _MessageReader:
    def __init__(self, secrets: set[str]) -> None:
        self._secrets = secrets
        self._system_texts: list[str] = []
        self._turns: list[_OpenTurn] = []
        self._calls_by_id: dict[str, _OpenCall] = {}
        self._recent_calls: list[_OpenCall] = []
        self._previous_role = None

    def add_message(self, message: Any, *, is_last: bool) -> None:
        if not isinstance(message, dict):
            raise ValueError("it is not an object with a role and content")
        match message["role"]:
            case "system" | "developer":
                self._system_texts.append(_read_content(message)[0])
            case "user":
                text, images = _read_content(message, is_strict=is_last)
                if not self._turns or self._turns[-1].steps:
                    self._turns.append(_OpenTurn())
                self._turns[-1].texts.append(text)
                self._turns[-1].images += images
            case "assistant":
                self._add_step(_read_content(message)[0], self._read_calls(message))
            case "tool" | "function":
                self._add_result(message)
            case role:
                raise ValueError(f"the role {role!r} is not valid")
        self._previous_role = message["role"]

    def _add_step(self, text: str, calls: list[_OpenCall]) -> None:
        self._turns = self._turns or [_OpenTurn()]
        steps = self._turns[-1].steps
        if steps and not steps[-1].calls:  # Some APIs send the text and the calls apart.
            text = "\n".join(filter(None, [steps.pop().text, text]))
        steps.append(_OpenStep(text, calls))

    def _read_calls(self, message: Any) -> list[_OpenCall]:
        entries = [*(message.get("tool_calls") or ())]
        entries += [{"function": each} for each in [message.get("function_call")] if each]
        calls = [
            _OpenCall(
                str(x.get("id") or generate_call_id()), _read_call(x.get("function") or x["custom"])
            )
            for x in entries
        ]
        # The results of consecutive assistant messages follow the last of them.
        if self._previous_role != "assistant":
            self._recent_calls = []
        self._recent_calls += calls
        self._calls_by_id |= {open_call.id: open_call for open_call in calls}
        return calls

    def _add_result(self, message: Any) -> None:
        id, open_call = message.get("tool_call_id"), self._find_call(message)
        if open_call is None and id not in self._calls_by_id:
            name = str(message.get("tool_name") or message.get("name") or _LOST_CALL_NAME)
            open_call = _OpenCall(str(id or generate_call_id()), Call(name=name, arguments={}))
            self._calls_by_id[open_call.id] = open_call
            self._add_step("", [open_call])
        if open_call:
            result = redact_escaped_secrets(_read_result(message), self._secrets)
            open_call.result = redact_result(result, self._secrets)

    def _find_call(self, message: Any) -> _OpenCall | None:
        """By id where the client kept one, else by the tool's name, else in order."""
        id, name = message.get("tool_call_id"), message.get("tool_name") or message.get("name")
        unanswered = [each for each in self._recent_calls if each.result is None]
        if id in self._calls_by_id:
            # Some clients give every call the same id, so the recent calls come first.
            candidates = [*unanswered, self._calls_by_id[id]]
            return next((each for each in candidates if each.id == id and not each.result), None)
        return next((each for each in unanswered if not name or each.call.name == name), None)

    def build_conversation(self) -> Conversation:
        for turn in self._turns[-1:]:
            if turn.steps and not turn.steps[-1].calls and (text := turn.steps.pop().text):
                turn.texts.append(_CLOSING_TEXT.format(text=text))
        turns = [
            Turn(
                prompt="\n".join(turn.texts),
                images=tuple(turn.images),
                steps=tuple(map(_build_step, turn.steps)),
            )
            for turn in self._turns
        ]
        return Conversation(system="\n".join(self._system_texts) or None, turns=tuple(turns))


def _read_call(function: Any) -> Call:
    """Arguments that are no JSON object are left out, since the call is in the past."""
    arguments = function.get("arguments")
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):
            arguments = json.loads(arguments)
    is_usable = isinstance(arguments, dict) and not is_nested_too_deeply(arguments)
    return Call(name=function["name"] or _LOST_CALL_NAME, arguments=arguments if is_usable else {})


def _build_step(step: _OpenStep) -> Step:
    runs = tuple(
        Run(id=x.id, call=x.call, seal="").with_state("finished", x.result or _MISSING_RESULT)
        for x in step.calls
    )
    response = (step.text or None) if runs else step.text
    return Step(decision=Decision(calls=tuple(x.call for x in runs), response=response), runs=runs)


def _read_result(message: Any) -> ToolResult:
    """The call has run, so content of any shape is accepted."""
    content, images = message.get("content"), message.get("images") or []
    parts = content if isinstance(content, list) and content else [content]
    blocks = [_convert_part(part) for part in parts if part != ""]
    for image in images if isinstance(images, list | tuple) else [images]:
        blocks.append({"type": "image", "data": image})
    return convert_call_result({"content": blocks, "isError": message.get("is_error")})


def _convert_part(part: Any) -> Any:
    """Return an image part as an MCP content block, and any other part unchanged."""
    match part:
        case {"image_url": str(url) | {"url": str(url)}, "type": "image_url" | "input_image"}:
            if not url.startswith("data:"):
                return f"[image: {url}, not fetched]"
            header, _, data = url.removeprefix("data:").partition(",")
            return {"type": "image", "data": data, "mimeType": header.partition(";")[0]}
    return part


def _read_content(message: Any, *, is_strict: bool = False) -> tuple[str, list[str]]:
    """Return a message's text and its base64 images. `is_strict` refuses any other part."""
    content = message.get("content") or message.get("refusal") or ""
    if not isinstance(content, str | list):
        raise ValueError("its content is neither text nor a list of parts")
    texts, images = [], list(message.get("images") or ())
    for part in map(_convert_part, [content] if isinstance(content, str) else content):
        match part:
            case {"type": "image", "data": data}:
                images.append(data)
            case {"type": "text" | "input_text" | "output_text", "text": text} | {"refusal": text}:
                texts.append(text)
            case {"type": "thinking" | "redacted_thinking" | "reasoning"}:
                pass
            case str() if is_strict and part is not content and part not in content:
                raise ValueError("an image must be a data: URL, since none is fetched")
            case str():
                texts.append(part)
            case _ if is_strict:
                raise ValueError(f"content of type {part['type']!r} is not supported")
            case _:
                texts.append(f"[{part['type']}, not shown]")
    if not all(isinstance(image, str) for image in images):
        raise ValueError("its images must be base64 strings")
    return "\n".join(texts), images
