"""Finds out what a model and its engine can do, by trial requests that are cached on disk."""

import ast
import hashlib
import json
import re
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

import platformdirs

from structured_router.adapters.chat_frames import (
    PROBE_CONVERSATIONS,
    ChatFrame,
    find_family_frame,
)
from structured_router.adapters.ollama_replies import ReplyReader
from structured_router.core.control_tokens import TAG_PATTERN
from structured_router.defaults import APP_NAME
from structured_router.errors import RequestRejected
from structured_router.records.base import JsonObject, Record
from structured_router.records.model import Message

type RequestSender = Callable[[str, JsonObject], Awaitable[JsonObject]]
"""Takes a path and fields, adds the model's constant fields, and returns the response."""

_CACHE_VERSION = 2
# No model would write this unprompted, so its own probability of doing so is tiny.
_TRIAL_FORMAT = {"type": "object", "properties": {"qz": {"const": "xv"}}, "required": ["qz"]}
_TRIAL_MESSAGES = (Message(role="user", content="Say hello."),)
_MAX_UNMASKED_LOGPROB = -5
_CONTROL_TOKEN_TYPES = (3, 4)
# Gemma's vocabulary marks these as special, although they are ordinary markup to the model.
_HTML_TAG = re.compile(
    r"</?(table|caption|thead|tbody|tfoot|t[rhd]|h[1-6]|blockquote|strong|em|[biua]|su[bp]|code"
    r"|html|body|img|span|[uo]l|li|div|iframe|footer)>"
)
_BOS_TOKEN = re.compile(r"<(?:bos|s|BOS_TOKEN|\W(?:begin|start)\W?_?of\W?_?(?:text|sentence)\W)>")


class Capabilities(Record):
    frame: ChatFrame | None = None
    """None where raw prompts do not work, or the chat template is not known."""
    accepts_format: bool = True
    enforces_format: bool = True
    """An engine can accept `format` and ignore it."""
    can_score: bool = False
    has_token_probabilities: bool = False
    control_tokens: frozenset[str] = frozenset()


def parse_stop_strings(parameters: str) -> list[str]:
    """Read a Modelfile's stop strings, which `/api/show` prints as Go literals."""
    stop_strings = []
    for literal in re.findall(r'(?m)^stop\s+("(?:[^"\\]|\\[abfnrtvxuU"\\])*")$', parameters):
        with suppress(SyntaxError, ValueError):
            stop_strings.append(ast.literal_eval(literal))
    return stop_strings


async def detect_capabilities(send_request: RequestSender, details: JsonObject) -> Capabilities:
    """`details` is the verbose response of `/api/show`."""
    model_info = details.get("model_info") or {}
    control_tokens = _read_control_tokens(model_info)
    try:
        trial = await _generate_raw(send_request, "a", 1)
    except RequestRejected:
        trial = {}
    frame = await _detect_frame(send_request, details) if "response" in trial else None
    if frame is None:
        return Capabilities(control_tokens=control_tokens)
    control_tokens |= {*TAG_PATTERN.findall(frame.start + frame.before_reply + frame.after_reply)}
    if trial.get("prompt_eval_count", 0) > 1:  # The tokenizer adds a BOS token of its own.
        frame = frame.without_prefix(_find_bos_token(frame, model_info))
    prompt, accepts_format = frame.render_messages(_TRIAL_MESSAGES), True
    try:
        trial = await _generate_raw(send_request, prompt, 16, format=_TRIAL_FORMAT)
    except RequestRejected:  # An MLX build without its grammar library.
        trial, accepts_format = await _generate_raw(send_request, prompt, 1), False
    reader = ReplyReader()
    reader.add_chunk(trial)
    # A mask, or speculation, makes even the forced tokens look probable.
    is_enforced = "qz" in trial.get("response", "")
    logprobs = [entry.logprob for entry in reader.logprobs[1:]]
    return Capabilities(
        frame=frame,
        accepts_format=accepts_format,
        enforces_format=is_enforced,
        can_score=any(entry.alternatives for entry in reader.logprobs),
        has_token_probabilities=is_enforced and min(logprobs, default=0) < _MAX_UNMASKED_LOGPROB,
        control_tokens=control_tokens,
    )


async def _generate_raw(
    send_request: RequestSender, prompt: str, max_tokens: int, **fields: object
) -> JsonObject:
    body = {"raw": True, "prompt": prompt, "logprobs": True, "top_logprobs": 2, **fields}
    return await send_request("/api/generate", body | {"options": {"num_predict": max_tokens}})


async def _detect_frame(send_request: RequestSender, details: JsonObject) -> ChatFrame | None:
    """`_debug_render_only` is undocumented. Without it, the family's usual template stands in."""
    thinks = "thinking" in details.get("capabilities", ())
    renders = []
    with suppress(RequestRejected):
        for conversation in PROBE_CONVERSATIONS:
            messages = [message.model_dump(include={"role", "content"}) for message in conversation]
            body = {"messages": messages, "_debug_render_only": True, "options": {"num_predict": 1}}
            debug_info = (await send_request("/api/chat", body)).get("_debug_info") or {}
            if "rendered_template" not in debug_info:
                break
            renders.append(debug_info["rendered_template"])
        else:
            return ChatFrame.from_renders(renders[0], renders[1], thinks=thinks)
    model_info = details.get("model_info") or {}
    renderer = re.search(r"(?m)^RENDERER (.*)$", details.get("modelfile") or "")
    evidence = [
        *(details.get(key) for key in ("template", "parameters", "renderer")),
        renderer and renderer[1],
        (details.get("details") or {}).get("family"),
        model_info.get("general.architecture"),
    ]
    return find_family_frame(
        " ".join(filter(None, evidence)),
        thinks=thinks,
        parameter_count=model_info.get("general.parameter_count") or 0,
    )


def _read_control_tokens(model_info: JsonObject) -> frozenset[str]:
    tokens = model_info.get("tokenizer.ggml.tokens") or ()
    token_types = model_info.get("tokenizer.ggml.token_type") or ()
    return frozenset(
        token
        for token, token_type in zip(tokens, token_types, strict=False)
        if token_type in _CONTROL_TOKEN_TYPES
        and len(token.strip("\u2581 \t\r\n")) > 1
        and not token.isalnum()
        and not _HTML_TAG.fullmatch(token)
    )


def _find_bos_token(frame: ChatFrame, model_info: JsonObject) -> str:
    with suppress(LookupError, TypeError):
        return str(model_info["tokenizer.ggml.tokens"][model_info["tokenizer.ggml.bos_token_id"]])
    leading_token = _BOS_TOKEN.match(frame.start)
    return leading_token[0] if leading_token else ""


def get_cache_path(*identity: str) -> Path:
    """`identity` holds the model's digest, and what tells one Ollama and engine from another."""
    name = hashlib.sha256(json.dumps([_CACHE_VERSION, *identity]).encode()).hexdigest()[:32]
    return platformdirs.user_cache_path(APP_NAME) / "capabilities" / f"{name}.json"


def read_cached_capabilities(path: Path) -> Capabilities | None:
    # The cache only saves time, so one that cannot be read or written is no error.
    with suppress(OSError, ValueError):
        return Capabilities.model_validate_json(path.read_bytes())
    return None


def write_cached_capabilities(path: Path, capabilities: Capabilities) -> None:
    temporary_path = path.with_suffix(f".{secrets.token_hex(4)}")
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            temporary_path.write_text(capabilities.model_dump_json(), encoding="utf-8")
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)
