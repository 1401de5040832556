"""The committed recordings: for each model, a JSONL file of labelled signals and no text."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

from structured_router import Toolset
from structured_router.core.goal import Goal
from structured_router.records.base import Record, to_json
from structured_router.records.model import ModelInfo
from structured_router.records.settings import Settings
from structured_router.routing.prompts import questions
from structured_router.routing.prompts.signatures import format_menu_line, format_signature
from structured_router.routing.prompts.transcript import Transcript
from structured_router.routing.request import DecisionRequest
from structured_router.runtime.chat_messages import read_messages

RECORDINGS_DIRECTORY = Path(__file__).parent / "recordings"

_SAMPLE_TOOL = {
    "name": "tool",
    "description": "First sentence. Second sentence.",
    "inputSchema": {
        "properties": {
            "items": {"type": "array", "items": {"properties": {"kind": {"enum": ["a", "b"]}}}},
            "count": {"type": "integer", "description": "A description."},
        },
        "required": ["count"],
    },
}
_SAMPLE_EXCHANGE = [
    {"role": "user", "content": "request"},
    {
        "role": "assistant",
        "tool_calls": [{"function": {"name": "tool", "arguments": {"count": 1}}}],
    },
    {"role": "tool", "content": "result"},
]
_SAMPLE_MESSAGES = [
    {"role": "system", "content": "Today is Monday, 2001-01-01."},
    *_SAMPLE_EXCHANGE,
    {"role": "assistant", "content": "answer"},
    *_SAMPLE_EXCHANGE,
]


class Sample(Record):
    scorer: str
    label: bool
    signals: dict[str, float]


class CaseRecording(Record):
    id: str
    dataset: str
    model: str
    prompt_digest: str
    tool_digests: tuple[str, ...]
    """Of the names of its tools, so that a split can keep each tool on one side."""
    is_write: bool
    """Whether the decision calls a tool that is not marked read-only."""
    samples: tuple[Sample, ...]


def read_recordings(directory: Path = RECORDINGS_DIRECTORY) -> Iterator[CaseRecording]:
    for path in sorted(directory.glob("*.jsonl")):
        yield from map(CaseRecording.model_validate_json, path.read_bytes().splitlines())


def compute_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def compute_prompt_digest() -> str:
    """Digest the prompts of `auto` for a sample, so that any change of their wording shows."""
    toolset = Toolset([_SAMPLE_TOOL])
    tool, conversation = toolset["tool"], read_messages(_SAMPLE_MESSAGES, set())
    info = ModelInfo(name="sample", context=4096)
    request = DecisionRequest(conversation, Goal(toolset), Settings(), info)
    transcripts = (
        Transcript(request, format_signature(tool)),
        Transcript(request, format_menu_line(tool, True), is_menu=True, focus=(tool,)),
    )
    texts = [message.content for each in transcripts for message in each.render().messages]
    texts += [questions.format_check_question(tool, {"count": 1}), questions.CHECK_PREFILL]
    texts += [questions.EMPTY_REQUEST, questions.DAY_QUESTION, questions.DAY_PREFILL]
    return compute_digest(to_json([*texts, questions.SEARCH_QUESTION, questions.SEARCH_PREFILL]))
