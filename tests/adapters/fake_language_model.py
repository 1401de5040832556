"""A deterministic language model: a tokenizer, and weighted replies to known requests."""

import json
import re
from collections import Counter
from contextlib import suppress
from functools import cache

from jsonschema import Draft202012Validator

END_TOKEN = ""
THINKING_TEXT = "Hmm, the user asks"
GARBAGE_TEXT = "\N{REPLACEMENT CHARACTER}"
_WORDS = ["The", "capital", "of", "France", "is", "Paris", "London", "Hello", "there", "id"]
_NAMES = ["lookup", "answer", "done", "Paris"]
VOCABULARY = (
    *_WORDS,
    *(f" {word}" for word in _WORDS),
    *_NAMES[:-1],
    *(f'"{name}' for name in _NAMES),
    *('{"', '":', '"}', ' "', '."'),
)
_NOISE = {"~": 1e-4, "^": 1e-5}


@cache
def _compile_token_pattern(control_tokens):
    tokens = [*control_tokens, *sorted(VOCABULARY, key=len, reverse=True)]
    # A number takes a leading space if it is one digit, and else splits into groups of three.
    return re.compile("|".join([*map(re.escape, tokens), r" \d(?!\d)|\d{1,3}|."]), re.DOTALL)


def tokenize_text(text, control_tokens=()):
    return _compile_token_pattern(tuple(control_tokens)).findall(text)


class FakeLanguageModel:
    """`replies` maps a text in a request to a reply, or to a dictionary of weighted replies."""

    def __init__(self, replies):
        self.replies = replies

    def find_replies(self, prompt):
        """The request that comes last in `prompt` counts."""
        request = max(
            (text for text in self.replies if text in prompt), key=prompt.rfind, default=None
        )
        replies = self.replies.get(request, "Hello there.")
        return {replies: 1} if isinstance(replies, str) else replies


def is_inside_token(replies, prefill):
    """Whether every reply that starts with `prefill` has a token that spans its end."""
    tokens = tokenize_text(prefill)
    matching_replies = [reply for reply in replies if reply.startswith(prefill)]
    return bool(matching_replies) and all(
        tokenize_text(reply)[: len(tokens)] != tokens for reply in matching_replies
    )


def predict_next_tokens(replies, tokens):
    """Return the distribution of the token after `tokens`, most probable first."""
    weights = Counter()
    for reply, weight in replies.items():
        reply_tokens = [*tokenize_text(reply), END_TOKEN]
        if reply_tokens[: len(tokens)] == tokens and len(tokens) < len(reply_tokens):
            weights[reply_tokens[len(tokens)]] += weight
    scale = (1 - sum(_NOISE.values())) / (weights.total() or 1)
    weights = weights or Counter({END_TOKEN: 1})
    return {token: weight * scale for token, weight in weights.most_common()} | _NOISE


def generate_free_tokens(replies, prefill):
    """Decode greedily. A prefill that ends inside a token gives garbage, as on a real model."""
    if is_inside_token(replies, prefill):
        return [GARBAGE_TEXT]
    prefill_tokens, tokens = tokenize_text(prefill), []
    while token := next(iter(predict_next_tokens(replies, prefill_tokens + tokens))):
        tokens.append(token)
    return tokens


def generate_json_text(replies, prefill, schema):
    """Return the first valid value that the model would write, or else the smallest one."""
    validator = Draft202012Validator(schema)
    for reply in sorted(replies, key=replies.get, reverse=True):
        for line in reply.removeprefix(prefill).splitlines():
            with suppress(ValueError):
                value, end = json.JSONDecoder().raw_decode(line)
                if validator.is_valid(value):
                    return line[:end]
    return json.dumps(_build_minimal_value(schema))


def _build_minimal_value(schema):
    match schema:
        case {"const": value} | {"enum": [*_, value]}:
            return value
        case {"anyOf": [*_, branch]}:
            return _build_minimal_value(branch)
        case {"properties": properties}:
            required_names = schema.get("required", ())
            return {name: _build_minimal_value(properties[name]) for name in required_names}
    return {"string": "", "array": [], "boolean": False}.get(schema.get("type"), 0)
