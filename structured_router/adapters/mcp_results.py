"""Converts an MCP call result of any shape to a `ToolResult`."""

from typing import Any

from structured_router.core.result_content import format_placeholder
from structured_router.limits import MAX_RESULT_CHARACTERS
from structured_router.records.base import to_json
from structured_router.records.tools import ToolResult

_MAX_WORD_CHARACTERS = 4096
_PROTOCOL_KEYS = ("content", "structuredContent", "isError", "resultType", "_meta")


def convert_call_result(result: Any) -> ToolResult:
    """Join the text blocks of the JSON value `result`. Only its `isError` makes it a failure.

    A binary block becomes an attachment and a placeholder in the text. What the protocol does not
    define is kept as JSON.
    """
    if not isinstance(result, dict):
        result = {"content": result}
    content, data = result.get("content"), result.get("structuredContent")
    if content is None and data is None:
        data = {key: value for key, value in result.items() if key not in _PROTOCOL_KEYS} or None
    texts, attachments = [], []
    for block in content if isinstance(content, list) else [content]:
        if _is_binary_block(block):
            texts.append(format_placeholder(block))
            attachments.append(block)
        elif block is not None:
            texts.append(_read_text(block))
    data_text = "" if data is None else _format_json(data)
    return ToolResult(
        text=_limit_text("\n".join(texts) if any(texts) else data_text),
        is_error=result.get("isError") in (True, "true", "True"),
        structured=data if len(data_text) <= MAX_RESULT_CHARACTERS else None,
        attachments=tuple(attachments),
    )


def _is_binary_block(block: Any) -> bool:
    match block:
        case {"type": "image" | "audio"} | {"type": "resource", "resource": {"blob": str()}}:
            return True
    return False


def _read_text(block: Any) -> str:
    match block:
        case str(text) | {"type": "resource", "resource": {"text": str(text)}}:
            return text
        case {"type": "text", **fields} if fields.keys() <= {"text", "annotations", "_meta"}:
            value = fields.get("text")
            return value if isinstance(value, str) else "" if value is None else _format_json(value)
        case {"type": "text" | "input_text" | "output_text", "text": str(text)}:
            return text
        case {"type": "resource_link", "name": name, "uri": uri}:
            return f"[link: {name} {uri}]"
    return _format_json(block)


def _format_json(value: Any) -> str:
    try:
        return to_json(value)
    except RecursionError:
        return "[JSON that is nested too deeply, not shown]"


def _limit_text(text: str) -> str:
    if len(text) <= MAX_RESULT_CHARACTERS:
        return text
    head = text[:MAX_RESULT_CHARACTERS]
    # The start of a secret would escape redaction, so the last word is removed.
    head = head[:-_MAX_WORD_CHARACTERS] + head[-_MAX_WORD_CHARACTERS:].rpartition(" ")[0]
    return (
        f"[The result has {len(text):,} characters, and only the first "
        f"{len(head):,} are kept.]\n{head}"
    )
