"""Scores continuations from the next-token probabilities that an engine reports."""

import re
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

type NextTokenReader = Callable[[str], Awaitable[dict[str, float]]]
"""Takes the start of a reply, and returns the most probable tokens after it."""

_MAX_REQUESTS = 10
# A branch this improbable, beside the best, is not worth another request.
_NEGLIGIBLE_RATIO = 0.03
_UNREPORTED_RATIO = 0.25
_MIN_PROBABILITY = 1e-9
_MAX_TAIL_CHARACTERS = 32
# The last unit of a pre-tokenizer: a space, or a word or a run of punctuation with its space.
_TAIL = re.compile(r"(?: ?[^\w\s]+| ?\w+| )\Z")


class _Branch(NamedTuple):
    probability: float
    path: str
    members: list[str]


def split_prefill(prefill: str) -> tuple[str, str]:
    """Split off the end that could be part of one token with the text that follows."""
    tail = _TAIL.search(prefill[-_MAX_TAIL_CHARACTERS:])
    return (prefill.removesuffix(tail[0]), tail[0]) if tail else (prefill, "")


async def score_continuations(
    read_next_tokens: NextTokenReader, prefill: str, continuations: Sequence[str]
) -> dict[str, float]:
    """Each request reads one position, and only where continuations still share their start.

    The prefill's last token is left to the model, so that no prompt ends inside a token.
    """
    head, tail = split_prefill(prefill)
    probabilities = dict.fromkeys(continuations, 0.0)
    branches = [_Branch(1.0, "", [tail + text for text in dict.fromkeys(continuations)])]
    request_count = 0
    while branches:
        branches.sort(key=lambda branch: branch.probability)
        probability, path, members = branches.pop()
        is_decided = len(members) == 1 and len(path) > len(tail)
        is_negligible = probability < _NEGLIGIBLE_RATIO * max(probabilities.values(), default=0)
        if is_decided or is_negligible or request_count == _MAX_REQUESTS:
            for text in members:
                probabilities[text[len(tail) :]] += probability / len(members)
            continue
        request_count += 1
        next_tokens = await read_next_tokens(head + path)
        # A token that is not reported is less probable than any that is.
        bound = min(next_tokens.values(), default=1) * _UNREPORTED_RATIO
        remainder = 1 - sum(next_tokens.values())
        if len(path) < len(tail):
            next_tokens = _filter_by_text(tail[len(path) :], next_tokens)
            total = sum(next_tokens.values())
            next_tokens = {token: p / total for token, p in next_tokens.items()}
            bound, remainder = bound / total, remainder / total
        groups, unmatched = _group_by_token(path, members, next_tokens)
        branches += [
            _Branch(probability * next_tokens[token], path + token, group)
            for token, group in groups.items()
        ]
        bound = max(min(bound, min(remainder, 1) / max(len(unmatched), 1)), _MIN_PROBABILITY)
        for text in unmatched:
            probabilities[text[len(tail) :]] += probability * bound
    return probabilities


async def heal_prefill(read_next_tokens: NextTokenReader, prefill: str) -> str:
    """Return the characters that complete the token in which `prefill` ends."""
    head, tail = split_prefill(prefill)
    while tail:
        next_tokens = _filter_by_text(tail, await read_next_tokens(head))
        token = max(next_tokens, key=next_tokens.__getitem__)
        if token.startswith(tail):
            return token.removeprefix(tail)
        head, tail = head + token, tail.removeprefix(token)
    return ""


def _filter_by_text(text: str, next_tokens: dict[str, float]) -> dict[str, float]:
    """Keep the tokens that are consistent with `text`. If there is none, `text` is the token."""
    consistent = {t: p for t, p in next_tokens.items() if _is_consistent(t, text) and p > 0}
    return consistent or {text: 1.0}


def _is_consistent(token: str, text: str) -> bool:
    return bool(token) and (text.startswith(token) or token.startswith(text))


def _group_by_token(
    path: str, members: list[str], next_tokens: dict[str, float]
) -> tuple[dict[str, list[str]], list[str]]:
    """Group texts by the tokens that continue them, and list those with none.

    A text takes its most probable token and every longer one, because a short token can owe its
    probability to other texts: `get` to `get_time`, where the model writes `getter` as one token.
    """
    groups: dict[str, list[str]] = {}
    unmatched = []
    for text in members:
        tokens = [token for token in next_tokens if _is_consistent(token, text[len(path) :])]
        if not tokens:
            unmatched.append(text)
            continue
        best_token = max(tokens, key=next_tokens.__getitem__)
        for token in tokens:
            if token.startswith(best_token):
                groups.setdefault(token, []).append(text)
    return groups, unmatched
