"""Derives what a model reads of a tool result: its text, its structured data and its images."""

import base64
import json
import re
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from structured_router.records.base import JsonObject, to_json
from structured_router.records.conversation import Conversation, Run
from structured_router.records.secrets import PLACEHOLDER
from structured_router.records.tools import ToolResult

MAX_RESULT_IMAGES = 4

# Each decoding error takes time proportional to the text.
_MAX_DECODE_ERRORS = 8
_MAX_REPEATED_CHARACTERS = 80
_MAX_INTEGER_DIGITS = 640
_DECODER = json.JSONDecoder(
    parse_int=lambda digits: int(digits) if len(digits) <= _MAX_INTEGER_DIGITS else digits
)
_WHITESPACE = re.compile(r"[\s\ufeff]*")
_CONTAINER_START = re.compile(r'\{\s*["}]|\[(?![a-z]+:)')
_CONTAINER_LINE = re.compile(rf"(?m)^(?:{_CONTAINER_START.pattern})")
# An escaped backslash is matched too, so that a `u` after it starts no escape.
_ESCAPES = re.compile(r"\\(?:\\|u[0-9a-fA-F]{4}(?:\\u[0-9a-fA-F]{4})*+)")
_MUST_ESCAPE = re.compile(r'["\\\x00-\x1f\x7f-\x9f\ud800-\udfff]')
_PLACEHOLDER_LINE = re.compile(r"(?m)^(\[\w{1,20}: [^\n]{1,100}, not shown\])(?:\n|\Z)")
_IMAGE_SIGNATURE = re.compile(rb"(?s)\x89PNG|\xff\xd8\xff|RIFF....WEBP")


class Attachment(NamedTuple):
    placeholder: str
    image: str | None
    """In base64, if it is a PNG, JPEG or WebP image. Other data would fail the model's request."""


class ResultContent(NamedTuple):
    text: str
    """Without the placeholders of `attachments`."""
    data: str
    """The structured data as JSON, or empty if `text` mirrors it."""
    attachments: tuple[Attachment, ...]

    def describe_attachments(self, image_count: int) -> list[str]:
        """Return lines for a prompt that holds the first `image_count` images."""
        counts: Counter[str] = Counter()
        for line, image in self.attachments:
            is_attached = image is not None and image_count > 0
            image_count -= is_attached
            counts[line.replace(", not shown]", ", attached]") if is_attached else line] += 1
        return [line if count == 1 else f"{count} x {line}" for line, count in counts.items()]


@dataclass(frozen=True)
class ResultImages:
    """The images of a conversation's results that one prompt holds."""

    # Runs are compared by identity, since a proxy client can give several calls the same id.
    entries: tuple[tuple[Run, str], ...] = ()

    def get_images(self, *runs: Run) -> tuple[str, ...]:
        return tuple(image for run in runs for owner, image in self.entries if owner is run)


def select_images(conversation: Conversation, max_count: int = MAX_RESULT_IMAGES) -> ResultImages:
    """Prefer the latest results, and within a result the first images."""
    runs = [run for turn in conversation.turns for run in turn.runs]
    entries = [
        (run, attachment.image)
        for run in reversed(runs)
        if run.result and run.result.attachments
        for attachment in read_content(run.result).attachments
        if attachment.image
    ]
    return ResultImages(tuple(entries[:max_count]))


def _cache_by_identity[T](function: Callable[[ToolResult], T]) -> Callable[[ToolResult], T]:
    """A result is unhashable, and every request renders it. An entry ends with its result."""
    values: dict[int, T] = {}

    def get_value(result: ToolResult) -> T:
        if id(result) not in values:
            values[id(result)] = function(result)
            weakref.finalize(result, values.pop, id(result), None)
        return values[id(result)]

    return get_value


@_cache_by_identity
def read_content(result: ToolResult) -> ResultContent:
    """Takes time linear in the size of `result`, on the first call only."""
    attachments = tuple(
        Attachment(format_placeholder(block), _read_image(block)) for block in result.attachments
    )
    text = result.text
    if placeholders := {attachment.placeholder for attachment in attachments}:
        text = _PLACEHOLDER_LINE.sub(lambda m: "" if m[1] in placeholders else m[0], text).rstrip()
    documents = _find_documents(text) if result.structured is not None or "\\u" in text else []
    data = _format_data(result.structured, text, [document.value for document in documents])
    return ResultContent(_unescape_documents(text, documents), data, attachments)


def format_placeholder(block: JsonObject) -> str:
    """Return the line that names a binary MCP content block in a result's text."""
    mime_type = " ".join(str(_get_payload(block).get("mimeType") or "binary data").split())
    return f"[{block.get('type')}: {mime_type[:100]}, not shown]"


def _get_payload(block: JsonObject) -> JsonObject:
    resource = block.get("resource")
    return resource if isinstance(resource, dict) else block


def _read_image(block: JsonObject) -> str | None:
    payload = _get_payload(block)
    data = payload.get("data") or payload.get("blob")
    if not isinstance(data, str):
        return None
    with suppress(ValueError):
        # Some tools send a data URL, wrapped lines, or no padding.
        decoded = base64.b64decode(data.rpartition(",")[2] + "==")
        if _IMAGE_SIGNATURE.match(decoded):
            return base64.b64encode(decoded).decode()
    return None


class _Document(NamedTuple):
    value: Any
    start: int
    end: int
    """Includes the whitespace after the value."""


def _skip_whitespace(text: str, index: int) -> int:
    match = _WHITESPACE.match(text, index)
    return match.end() if match else index


def _decode_document(text: str, start: int) -> _Document | None:
    with suppress(ValueError, RecursionError):
        value, end = _DECODER.raw_decode(text, start)
        return _Document(value, start, _skip_whitespace(text, end))
    return None


def _decode_sequence(text: str, start: int) -> list[_Document]:
    documents = []
    while document := _decode_document(text, start):
        documents.append(document)
        start = document.end
    return documents


def _find_documents(text: str) -> list[_Document]:
    """Return the JSON values that `text` consists of.

    Content blocks are joined by line breaks, so whole lines of objects and arrays at the start
    and the end of other text count too. Elsewhere they are probably part of source code.
    """
    leading = _decode_sequence(text, _skip_whitespace(text, 0))
    if leading and leading[-1].end == len(text):
        return leading
    while leading and not (
        isinstance(leading[-1].value, dict | list) and text[leading[-1].end - 1] == "\n"
    ):
        leading.pop()
    index = leading[-1].end if leading else 0
    for _ in range(_MAX_DECODE_ERRORS):
        if not (match := _CONTAINER_LINE.search(text, index)):
            break
        trailing = _decode_sequence(text, match.start())
        index = trailing[-1].end if trailing else match.end()
        if trailing and index == len(text):
            return leading + trailing
    return leading


def _unescape_documents(text: str, documents: Sequence[_Document]) -> str:
    """Only the escapes are replaced, so layout and numbers stay as written."""
    if "\\u" not in text:
        return text
    decode_escapes = cache(_decode_escapes)
    parts, index = [], 0
    for _, start, end in documents:
        parts += [text[index:start], _ESCAPES.sub(lambda m: decode_escapes(m[0]), text[start:end])]
        index = end
    return "".join([*parts, text[index:]])


def _decode_escapes(escapes: str) -> str:
    def escape_character(match: re.Match[str]) -> str:
        return f"\\{match[0]}" if match[0] in '"\\' else f"\\u{ord(match[0]):04x}"

    return _MUST_ESCAPE.sub(escape_character, json.loads(f'"{escapes}"'))


def _format_data(data: Any, text: str, values: list[Any]) -> str:
    if data is None:
        return ""
    with suppress(RecursionError):
        if _is_mirrored(data, text, values):
            return ""
    if isinstance(data, dict) and len(text) > _MAX_REPEATED_CHARACTERS:
        data = {key: value for key, value in data.items() if value != text}
    return to_json(data) if data != {} else ""


def _is_mirrored(data: Any, text: str, values: list[Any]) -> bool:
    """`values` are the JSON documents of `text`."""
    if not values and (match := _CONTAINER_START.search(text)):
        values = [document.value for document in _decode_sequence(text, match.start())]
    if any(data in _unwrap_value(value) for value in values):
        return True
    return any(
        (values and value == values) or value in values or _is_block_sequence(value, text)
        for value in _unwrap_value(data)
    ) or (isinstance(data, dict | list) and str(data) in text)


def _unwrap_value(value: Any) -> Iterator[Any]:
    """Yield `value`, and the value of its key if it has only one."""
    yield value
    if isinstance(value, dict) and len(value) == 1:
        yield from value.values()


def _is_block_sequence(value: Any, text: str) -> bool:
    """Whether `text` is the items of `value`, each as plain text or as JSON."""
    index = _skip_whitespace(text, 0)
    for item in _flatten_blocks(value):
        if isinstance(item, str) and text.startswith(stripped := item.strip(), index):
            index = _skip_whitespace(text, index + len(stripped))
        elif (document := _decode_document(text, index)) and document.value == item:
            index = document.end
        else:
            return False
    return index == len(text)


def _flatten_blocks(value: Any) -> Iterator[Any]:
    match value:
        case list():
            for item in value:
                yield from _flatten_blocks(item)
        case {"type": "text", "text": str(text)} | {"resource": {"text": str(text)}}:
            yield text
        case {"type": "image" | "audio", "data": str()} | {"resource": {"blob": str()}} | None:
            return
        case _:
            yield value


def redact_escaped_secrets(result: ToolResult, secrets: set[str]) -> ToolResult:
    """Redact the secrets that `read_content` would reveal by decoding escapes."""
    if not secrets or "\\u" not in result.text:
        return result
    pattern = "|".join(
        "".join(map(_build_character_pattern, secret))
        for secret in sorted(secrets, key=len, reverse=True)
    )
    text = re.sub(pattern, PLACEHOLDER, result.text)
    if text == result.text:
        return result
    # The data can hold a copy of the text.
    return result.model_copy(update={"text": text, "structured": None})


def _build_character_pattern(character: str) -> str:
    code_units = character.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    escape = "".join(rf"\\u(?i:{code_unit})" for code_unit in code_units)
    spellings = dict.fromkeys([to_json(character)[1:-1].replace("/", "\\/"), character])
    return f"(?:{'|'.join([escape, *map(re.escape, spellings)])})"
