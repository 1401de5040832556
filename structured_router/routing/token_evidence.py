"""Reads from a reply's tokens how sure the model was of each property of its JSON."""

import json
import math
import re
from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple

from structured_router.records.model import Reply, Token
from structured_router.routing.parameters import ValuePath

_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"|[{}\[\],:]|[^\s{}\[\],:"]+')


class ValueEvidence(NamedTuple):
    key_probability: float = 1
    """That the model goes on to this property, rather than to another or to the end."""
    first_probability: float = 1
    """Of the value's first token that is not punctuation."""
    min_probability: float = 1
    null_probability: float = 0
    """That it writes null in place of the value, before the grammar masked that."""
    is_added: bool = False
    """Whether the model wrote it only when it was offered the property."""
    choice_probability: float = 0
    """Of the value among the candidates that the model was offered, if there were any."""


def read_evidence(reply: Reply, head: str = "") -> dict[ValuePath, ValueEvidence]:
    """`head` and the reply's text must form valid JSON. Only the reply's properties are read."""
    starts, tokens, position = [], [], 0
    for token in reply.tokens:
        # A token that holds part of a multi-byte character does not occur in the text.
        index = reply.text.find(token.text, position, position + len(token.text) + 8)
        if index >= 0 and token.text:
            starts.append(len(head) + index)
            tokens.append(token)
            position = index + len(token.text)

    def get_tokens(start: int, end: int) -> list[Token]:
        return tokens[max(bisect_right(starts, start) - 1, 0) : bisect_right(starts, end - 1)]

    evidence = {}
    for path, separator, colon, end in _find_properties(head + reply.text):
        if end <= len(head):
            continue
        key_tokens = get_tokens(separator, colon) if colon > len(head) else []
        value_tokens = get_tokens(colon + 1, end)
        words = [t.probability for t in value_tokens if any(map(str.isalnum, t.text))] or [1]
        evidence[path] = ValueEvidence(
            key_probability=math.prod(token.probability for token in key_tokens),
            first_probability=words[0],
            min_probability=min(words),
            null_probability=max(map(_get_null_probability, value_tokens[:2]), default=0),
        )
    return evidence


def _get_null_probability(token: Token) -> float:
    return sum(p for text, p in token.alternatives.items() if text.strip() == "null")


def _find_properties(text: str) -> Iterator[tuple[ValuePath, int, int, int]]:
    """Yield each property's path, and the indexes of the `{` or `,` before it, `:` and its end."""
    keys: list[str | int] = []
    spans: list[tuple[int, int]] = []
    previous = None
    for match in _JSON_TOKEN.finditer(text):
        symbol = match[0]
        if symbol in (",", "}") and previous and previous[0] != "{" and isinstance(keys[-1], str):
            yield (*keys,), *spans[-1], previous.end()
        if symbol in ("{", "["):
            keys.append("" if symbol == "{" else 0)
            spans.append((match.start(), 0))
        elif symbol in ("}", "]"):
            keys.pop()
            spans.pop()
        elif symbol == ",":
            keys[-1] = keys[-1] + 1 if isinstance(keys[-1], int) else ""
            spans[-1] = (match.start(), 0)
        elif symbol == ":" and previous:
            keys[-1] = json.loads(previous[0])
            spans[-1] = (spans[-1][0], match.start())
        previous = match
