"""Finds the examples of a profile that are most like a request, and counts their votes."""

import base64
import math
from collections import Counter, defaultdict
from collections.abc import Container, Sequence

import numpy as np
from numpy.typing import NDArray

from structured_router.records.profile import NO_CALL, Example, Guidance, Profile
from structured_router.routing.grounding import Source
from structured_router.routing.parameters import walk_scalars
from structured_router.routing.tool_index import Embedder
from structured_router.routing.words import STEM_LENGTH, estimate_tokens, split_words

type _Numbers = NDArray[np.float32]

_MAX_SHOWN_EXAMPLES = 5
_MAX_SHOWN_TOKENS = 400
_MAX_COMPARED_CHARACTERS = 2000
_MEANING_WEIGHT = 0.7
_VECTOR_SCALE = 127 / 0.4
_MIN_CLASS_COUNT = 3
_TEMPERATURES = (0.02, 0.03, 0.05, 0.07, 0.1, 0.15, 0.25)
_MAX_FITTED_EXAMPLES = 300
# The votes of examples that are no more similar than this count as much as no vote.
_UNRELATED_SIMILARITY = 0.1


def encode_vectors(embedder: Embedder, examples: Sequence[Example]) -> str:
    vectors = embedder.embed([example.request for example in examples]) * _VECTOR_SCALE
    return base64.b64encode(vectors.round().clip(-127, 127).astype(np.int8).tobytes()).decode()


def _find_terms(text: str) -> set[str]:
    words = split_words(text[:_MAX_COMPARED_CHARACTERS])
    return {"0" if word.isdigit() else word[:STEM_LENGTH] for word in words}


class ExampleIndex:
    """It is blocking and thread-safe. Without an embedder, it compares words alone."""

    def __init__(self, profile: Profile, embedder: Embedder | None) -> None:
        self._examples, self._temperatures = profile.examples, profile.temperatures
        self._embedder = embedder if profile.vectors and embedder and embedder.available() else None
        data = np.frombuffer(base64.b64decode(profile.vectors or ""), np.int8)
        self._vectors = data.reshape(len(self._examples), -1).astype(np.float32) / _VECTOR_SCALE
        self._labels = list(dict.fromkeys([NO_CALL, *(x.label for x in self._examples)]))
        self._label_indexes = np.array([self._labels.index(x.label) for x in self._examples])
        self._requests = np.array([hash(split_words(x.request)) for x in self._examples])
        postings = defaultdict(list)
        for index, example in enumerate(self._examples):
            for term in _find_terms(example.request):
                postings[term].append(index)
        self._postings = {term: np.array(indexes) for term, indexes in postings.items()}
        self._norms = np.sqrt(self._sum_weights(self._postings) + 1e-6)
        counts = Counter(
            str(value)
            for example in self._examples
            for _, value in walk_scalars([arguments for _, arguments in example.calls])
            if isinstance(value, str) and not Source([example.request]).quotes(value)
        )
        self._class_values = frozenset(
            x for x, count in counts.items() if count >= _MIN_CLASS_COUNT
        )

    @property
    def comparison(self) -> str:
        return "meaning" if self._embedder else "words"

    def _weigh_term(self, term: str) -> float:
        return math.log((len(self._examples) + 1) / (len(self._postings.get(term, ())) + 0.5)) ** 2

    def _sum_weights(self, terms: Container[str] | set[str]) -> _Numbers:
        totals = np.zeros(len(self._examples), np.float32)
        for term in self._postings.keys() & terms:  # type: ignore[operator]
            totals[self._postings[term]] += self._weigh_term(term)
        return totals

    def _measure_similarities(self, request: str, *, is_held_out: bool) -> _Numbers:
        terms = _find_terms(request)
        norm = math.sqrt(sum(map(self._weigh_term, terms)) + 1e-6)
        similarities: _Numbers = self._sum_weights(terms) / (self._norms * norm)
        if self._embedder:
            # Not a matrix product: BLAS would start threads that spin against Ollama's.
            cosines = np.einsum("ij,j->i", self._vectors, self._embedder.embed([request])[0])
            similarities += _MEANING_WEIGHT * (cosines - similarities)
        if is_held_out:
            similarities[self._requests == hash(split_words(request))] = -np.inf
        return similarities

    def _count_votes(self, similarities: _Numbers, temperature: float) -> _Numbers:
        weights = np.exp((similarities.astype(float) - _UNRELATED_SIMILARITY) / temperature)
        votes: _Numbers = np.bincount(self._label_indexes, weights, len(self._labels)) + 1
        return votes / votes.sum()

    def fit_temperature(self) -> float:
        """Return the one under which the other examples best predict each example's label."""
        step = math.ceil(len(self._examples) / _MAX_FITTED_EXAMPLES)
        samples = [
            (self._measure_similarities(example.request, is_held_out=True), label_index)
            for example, label_index in zip(
                self._examples[::step], self._label_indexes[::step], strict=True
            )
        ]

        def compute_likelihood(temperature: float) -> float:
            return sum(math.log(self._count_votes(x, temperature)[i] + 0.01) for x, i in samples)

        return max(_TEMPERATURES, key=compute_likelihood)

    def find_guidance(self, request: str, names: Container[str], *, is_held_out: bool) -> Guidance:
        """Only examples of the tools in `names` count. `is_held_out` hides `request` itself."""
        similarities = self._measure_similarities(request, is_held_out=is_held_out)
        is_offered = np.array([label == NO_CALL or label in names for label in self._labels])
        similarities[~is_offered[self._label_indexes]] = -np.inf
        votes = self._count_votes(similarities, self._temperatures.get(self.comparison, 0.07))
        examples: list[Example] = []
        token_count = 0
        for index in np.argsort(-similarities, kind="stable")[:_MAX_SHOWN_EXAMPLES]:
            example = self._examples[index]
            token_count += estimate_tokens(f"{example.request}{example.calls}")
            if np.isfinite(similarities[index]) and (
                token_count <= _MAX_SHOWN_TOKENS or not examples
            ):
                examples.append(example)
        support = dict(zip(self._labels, votes.tolist(), strict=True))
        return Guidance(tuple(reversed(examples)), support, self._class_values)
