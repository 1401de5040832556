"""Matches tool names against glob patterns, and detects a pattern that is a typing error."""

import re
from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase

from structured_router.errors import UsageError
from structured_router.records.tools import Tool

_WILDCARD = re.compile(r"\[.*?\]|[*?]")
_MIN_TYPO_SIMILARITY = 0.8


def matches_name(patterns: Sequence[str], name: str) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


def matches_tool(patterns: Sequence[str], tool: Tool) -> bool:
    return bool(patterns) and any(matches_name(patterns, alias) for alias in tool.aliases)


def check_pattern(
    setting: str, pattern: str, tools: Collection[Tool], unavailable_servers: Iterable[str]
) -> bool:
    """Return whether `pattern` matches a tool. Raises `UsageError` if it is a mistake.

    A plain name has to match, unless it may belong to one of `unavailable_servers`. A wildcard
    may match nothing, unless a small correction would make it match.
    """
    if any(matches_tool([pattern], tool) for tool in tools):
        return True
    prefixes = tuple(
        prefix
        for server in unavailable_servers
        for prefix in (f"{server}/", re.sub(r"[^\w-]", "_", server) + "_")
    )
    if pattern.startswith(prefixes):
        return False
    if "," in pattern:
        raise UsageError(f"{setting} has the entry {pattern!r}. Give each name as its own entry.")
    aliases = list(dict.fromkeys(alias for tool in tools for alias in tool.aliases))
    suggestion = _correct_typo(pattern, aliases)
    if suggestion is None:
        if prefixes or _WILDCARD.search(pattern):
            return False
        suggestion = get_close_matches(pattern, [tool.name for tool in tools], n=1, cutoff=0)[0]
    raise UsageError(
        f"{setting} has {pattern!r}, which matches no tool. Did you mean {suggestion!r}?"
    )


def _correct_typo(pattern: str, aliases: Sequence[str]) -> str | None:
    """Return the nearest name, or `pattern` with its longest literal part corrected."""
    literal = max(_WILDCARD.split(pattern), key=len)
    if literal == pattern:
        candidates = set(aliases)
    else:
        # A run of whole words in a name, with or without the separators beside it.
        candidates = set()
        for alias in aliases:
            boundaries = sorted(
                {index for word in re.finditer(r"[^\W_]+", alias) for index in word.span()}
            )
            candidates |= {alias[a:b] for a in boundaries for b in boundaries if a < b}
    by_lowercase = {candidate.lower(): candidate for candidate in sorted(candidates)}
    for nearest in get_close_matches(literal.lower(), by_lowercase, cutoff=_MIN_TYPO_SIMILARITY):
        corrected = pattern.replace(literal, by_lowercase[nearest], 1)
        if any(matches_name([corrected], alias) for alias in aliases):
            return corrected
    return None
