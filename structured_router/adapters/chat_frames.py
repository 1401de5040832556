"""A model's chat template, reduced to the constant strings that stand around its messages.

Many templates close a final assistant message, so a prefill needs a raw prompt. A frame builds
one with no request to Ollama.
"""

import re
from collections.abc import Sequence
from datetime import date
from itertools import groupby
from typing import Self

from structured_router.records.base import Record
from structured_router.records.model import Message

_SYSTEM, _USER, _REPLY, _NEXT_USER = (f"Marker{index}Text" for index in range(4))
_DATE = "MarkerDateText"
PROBE_CONVERSATIONS = (
    (
        Message(role="system", content=_SYSTEM),
        Message(role="user", content=_USER),
        Message(role="assistant", content=_REPLY),
        Message(role="user", content=_NEXT_USER),
    ),
    (Message(role="user", content=_USER),),
)
"""`ChatFrame.from_renders` takes a template's renders of these."""

_EMPTY_THINK_BLOCK = "<think>\n\n</think>\n\n"
_HARMONY_FINAL_CHANNEL = "<|channel|>final<|message|>"
_GEMMA4_LARGE_PARAMETER_COUNT = 11_000_000_000
_ROLE_MARKER = re.compile(r"<[|\uff5c][^<>\s]+>")


class ChatFrame(Record):
    start: str
    """What precedes the first user message where there is no system message."""
    around_system: tuple[str, str] | None = None
    """What precedes and follows a system message. None joins it to the first user message."""
    before_reply: str
    """From a user message to the first word of the reply, past any thinking."""
    after_reply: str
    """From a reply to the next user message."""

    @classmethod
    def from_renders(
        cls, conversation_render: str, single_render: str, *, thinks: bool
    ) -> Self | None:
        """Return None for a template that drops or reorders messages."""
        # Some templates state the date, and a frame is cached.
        conversation, single = (
            text.replace(date.today().isoformat(), _DATE)
            for text in (conversation_render, single_render)
        )
        parts = re.fullmatch(f"(?s)(.*){_USER}.*{_REPLY}(.*){_NEXT_USER}(.*)", conversation)
        if parts is None or _USER not in single:
            return None
        head, after_reply, before_reply = parts.groups()
        before_system, has_system, after_system = head.partition(_SYSTEM)
        if _SYSTEM in after_reply + before_reply:  # The template puts it in the last user message.
            after_reply = after_reply.partition(_SYSTEM)[0]
            before_reply = single.partition(_USER)[2]
        return cls(
            start=single.partition(_USER)[0],
            around_system=(before_system, after_system) if has_system else None,
            before_reply=_skip_thinking(before_reply, thinks=thinks),
            after_reply=after_reply,
        )

    def without_prefix(self, prefix: str) -> Self:
        system = self.around_system
        changes = {
            "start": self.start.removeprefix(prefix),
            "around_system": system and (system[0].removeprefix(prefix), system[1]),
        }
        return self.model_copy(update=changes)

    def render_messages(self, messages: Sequence[Message]) -> str:
        """Return the prompt up to the start of the next reply.

        Past replies get the same opening as the next one, although some templates leave their
        empty thought block out. Thus each prompt extends the last, and Ollama's cache holds.
        """
        system = "\n\n".join(message.content for message in messages if message.role == "system")
        if not system:
            parts = [self.start.replace(_DATE, date.today().isoformat())]
        elif self.around_system is None:
            parts = [self.start.replace(_DATE, date.today().isoformat()), system, "\n\n"]
        else:
            before, after = (t.replace(_DATE, date.today().isoformat()) for t in self.around_system)
            parts = [before, system, after]
        turns = (message for message in messages if message.role != "system")
        for is_reply, group in groupby(turns, key=lambda message: message.role == "assistant"):
            text = "\n\n".join(message.content for message in group)
            parts += [self.before_reply, text, self.after_reply] if is_reply else [text]
        return "".join([*parts, self.before_reply])


def _skip_thinking(before_reply: str, *, thinks: bool) -> str:
    if before_reply.rstrip().endswith("<think>"):
        return before_reply.rstrip().removesuffix("<think>") + _EMPTY_THINK_BLOCK
    if before_reply.endswith("<|start|>assistant"):
        return before_reply + _HARMONY_FINAL_CHANNEL
    if thinks and before_reply.endswith("<|im_start|>assistant\n"):  # It would open a block itself.
        return before_reply + _EMPTY_THINK_BLOCK
    return before_reply


def find_family_frame(evidence: str, *, thinks: bool, parameter_count: int) -> ChatFrame | None:
    """For an Ollama that cannot render a template without running the model.

    `evidence` holds the model's template, stop strings, renderer and architecture.
    """
    frame = _select_frame(evidence, thinks=thinks, parameter_count=parameter_count)
    markers = _ROLE_MARKER.findall(evidence)
    # A fine-tuned model keeps its architecture, and can have any other template.
    if frame and markers and not any(m in frame.before_reply + frame.after_reply for m in markers):
        return None
    return frame


def _select_frame(evidence: str, *, thinks: bool, parameter_count: int) -> ChatFrame | None:
    def has_any(*markers: str) -> bool:
        return any(marker in evidence for marker in markers)

    if has_any("<|channel|>", "gptoss", "gpt_oss", "gpt-oss"):
        opening = "<|start|>assistant" + _HARMONY_FINAL_CHANNEL
        return _build_frame("", "<|start|>{}<|message|>", "<|end|>", opening)
    if has_any("<|turn>", "gemma4"):
        is_large = parameter_count >= _GEMMA4_LARGE_PARAMETER_COUNT
        opening = "<|turn>model\n" + ("<|channel>thought\n<channel|>" if is_large else "")
        return _build_frame("<bos>", "<|turn>{}\n", "<turn|>\n", opening)
    if has_any("<start_of_turn>", "gemma"):
        opening = "<start_of_turn>model\n"
        frame = _build_frame("<bos>", "<start_of_turn>{}\n", "<end_of_turn>\n", opening)
        return frame.model_copy(update={"around_system": None})
    if has_any("<|start_header_id|>"):
        header = "<|start_header_id|>{}<|end_header_id|>\n\n"
        return _build_frame("<|begin_of_text|>", header, "<|eot_id|>", header.format("assistant"))
    if has_any("<|im_sep|>"):
        header = "<|im_start|>{}<|im_sep|>"
        return _build_frame("", header, "<|im_end|>", header.format("assistant"))
    if has_any("<|im_start|>", "qwen", "olmo3"):
        opening = "<|im_start|>assistant\n" + (_EMPTY_THINK_BLOCK if thinks else "")
        return _build_frame("", "<|im_start|>{}\n", "<|im_end|>\n", opening)
    if has_any("<|end|>", "phi3"):
        return _build_frame("", "<|{}|>\n", "<|end|>\n", "<|assistant|>\n")
    if has_any("olmo2"):
        frame = _build_frame("<|endoftext|>", "<|{}|>\n", "\n", "<|assistant|>\n")
        return frame.model_copy(update={"after_reply": "<|endoftext|>" + frame.after_reply})
    return None


def _build_frame(bos: str, header: str, end: str, reply_opening: str) -> ChatFrame:
    user_header = header.format("user")
    return ChatFrame(
        start=bos + user_header,
        around_system=(bos + header.format("system"), end + user_header),
        before_reply=end + reply_opening,
        after_reply=end + user_header,
    )
