"""Ranks the tools of a large toolset by their similarity to a request, in words and in meaning."""

import math
import statistics
import threading
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Protocol
from weakref import WeakKeyDictionary

from structured_router.records.tools import Tool
from structured_router.routing.parameters import read_root
from structured_router.routing.scoring import normalize_weights
from structured_router.routing.words import find_stems, split_words
from structured_router.schema.toolset import Toolset
from structured_router.text import get_first_sentence, truncate_text

if TYPE_CHECKING:
    from structured_router.records.model import Vectors

_SUMMARY_CHARACTERS = 160
_DESCRIPTION_CHARACTERS = 600
# The usual constants of BM25.
_SATURATION = 1.2
_LENGTH_NORMALIZATION = 0.75


class Embedder(Protocol):
    def available(self) -> bool: ...

    def embed(self, texts: Sequence[str], *, keep: bool = False) -> Vectors: ...


class ToolIndexes:
    """Keeps an index for each toolset that is alive. It is blocking and thread-safe."""

    def __init__(self, embedder: Embedder | None) -> None:
        self.embedder = embedder
        self._indexes: WeakKeyDictionary[Toolset, _Index] = WeakKeyDictionary()

    def rank_tools(
        self, toolset: Toolset, queries: Mapping[str, float], *, by_meaning: bool
    ) -> dict[str, float]:
        """Return a probability for each tool, the highest first. `queries` maps texts to weights.

        `by_meaning` may load the embedder. Without it, BM25's scores serve as log-odds.
        """
        if (index := self._indexes.get(toolset)) is None:
            index = self._indexes[toolset] = _Index(list(toolset), self.embedder)
        score = index.score_tools if by_meaning else index.score_words
        columns = [[w * x for x in score(text)] for text, w in queries.items() if text]
        scores = [sum(row) for row in zip([0] * len(toolset), *columns, strict=True)]
        best_score = max(scores)
        weights = (math.exp(each - best_score) for each in scores)
        return normalize_weights(dict(zip(toolset.names, weights, strict=True)))


class _Index:
    def __init__(self, tools: list[Tool], embedder: Embedder | None) -> None:
        self._embedder = embedder
        self._views = ([*map(_summarize_tool, tools)], [*map(_describe_tool, tools)])
        self._postings = [_build_postings(texts) for texts in self._views]
        self._vectors: list[Vectors] = []
        self._lock = threading.Lock()

    def score_words(self, query: str) -> list[float]:
        scores = [0.0] * len(self._views[0])
        for postings in self._postings:
            for stem in sorted(find_stems(query)):
                for index, weight in postings.get(stem, ()):
                    scores[index] += weight
        return scores

    def score_tools(self, query: str) -> list[float]:
        """Return the mean standard score of each tool, by words and by both views' meaning."""
        columns = [self.score_words(query)]
        if self._embedder and self._embedder.available():
            with self._lock:
                self._vectors = self._vectors or [
                    self._embedder.embed(texts, keep=True) for texts in self._views
                ]
            vector = self._embedder.embed([query])[0]
            # Not a matrix product: BLAS would start threads that spin against Ollama's.
            columns += [(vectors * vector).sum(axis=1).tolist() for vectors in self._vectors]
        return [statistics.fmean(row) for row in zip(*map(_standardize, columns), strict=True)]


def _summarize_tool(tool: Tool) -> str:
    summary = get_first_sentence(tool.description, _SUMMARY_CHARACTERS)
    return f"{' '.join(split_words(tool.name))}: {summary}"


def _describe_tool(tool: Tool) -> str:
    names = " ".join([tool.server or "", tool.name])
    parameters = " ".join(parameter.name for parameter in read_root(tool).children)
    description = truncate_text(tool.description, _DESCRIPTION_CHARACTERS)
    return f"{' '.join(split_words(names))}: {description} {' '.join(split_words(parameters))}"


def _build_postings(texts: Sequence[str]) -> dict[str, list[tuple[int, float]]]:
    documents = [find_stems(text) for text in texts]
    frequencies = Counter(stem for stems in documents for stem in stems)
    mean_length = statistics.fmean(map(len, documents)) or 1
    postings = defaultdict(list)
    for index, stems in enumerate(documents):
        length = 1 - _LENGTH_NORMALIZATION * (1 - len(stems) / mean_length)
        for stem in stems:
            rarity = math.log((len(documents) + 1) / (frequencies[stem] + 0.5))
            postings[stem].append((index, rarity / (1 + _SATURATION * length)))
    return postings


def _standardize(scores: Sequence[float]) -> list[float]:
    mean = statistics.fmean(scores)
    deviation = math.sqrt(statistics.fmean((score - mean) ** 2 for score in scores)) or 1
    return [(score - mean) / deviation for score in scores]
