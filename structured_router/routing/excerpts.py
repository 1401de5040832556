"""Narrows a long text to the parts that bear on a request."""

import math
import re
from collections import Counter
from itertools import groupby

from structured_router.routing.caching import cache_by_size
from structured_router.routing.words import STEM_LENGTH, estimate_tokens, split_words

# A line, a JSON object in a long line, or as much of one as is worth reading alone.
_PART = re.compile(r"[^\n]{0,160}\n|[^\n]{40,160}?\},|[^\n]{1,160}(?: |\Z)|[^\n]{1,160}")
_MAX_SEARCHED_CHARACTERS = 4_000_000
_MARKER_TOKENS = 12
_NEIGHBOR_WEIGHT = 0.4


@cache_by_size
def narrow_text(text: str, query: str, max_tokens: int) -> str:
    """Keep the parts that share rare words with `query`, their neighbors, and then the start."""
    if len(text) <= 8 * max_tokens and estimate_tokens(text) <= max_tokens:
        return text
    parts = _PART.findall(text[:_MAX_SEARCHED_CHARACTERS])
    stems = {word[:STEM_LENGTH] for word in split_words(query)}
    matches = [stems & {word[:STEM_LENGTH] for word in split_words(part)} for part in parts]
    counts = Counter(stem for each in matches for stem in each)
    own = [0, *(sum(math.log(len(parts) / counts[s]) ** 2 for s in each) for each in matches), 0]
    scores = [own[i + 1] + _NEIGHBOR_WEIGHT * max(own[i], own[i + 2]) for i in range(len(parts))]
    kept: set[int] = set()
    for index in sorted(range(len(parts)), key=lambda index: -scores[index]):
        max_tokens -= max(estimate_tokens(parts[index]), len(parts[index]) // 8)
        max_tokens -= _MARKER_TOKENS * kept.isdisjoint((index - 1, index + 1))
        if max_tokens < 0 and kept:
            break
        kept.add(index)
    parts.append(text[_MAX_SEARCHED_CHARACTERS:])
    lines = []
    for is_kept, group in groupby(range(len(parts)), kept.__contains__):
        if run := "".join(parts[index] for index in group):
            lines.append(run.removesuffix("\n") if is_kept else f"[cut: {len(run)} characters]")
    return "\n".join(lines)
