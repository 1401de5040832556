"""Fits routing/weights.json to the committed recordings.

    python -m training.fit [--report]

--report also prints each scorer's quality on tools and on models that its fit did not see.
"""

import argparse
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import get_args

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, LeaveOneGroupOut

from structured_router.routing import scoring
from training.recordings import CaseRecording, Sample, read_recordings

WEIGHTS_PATH = Path(scoring.__file__).with_name("weights.json")
SCORERS: tuple[str, ...] = get_args(scoring.Scorer.__value__)
_REGULARIZATION = 1.0
_FOLD_COUNT = 5
_HIGH_CONFIDENCE = 0.9

type Weights = dict[str, float]
type Prediction = tuple[CaseRecording, Sample, float]


def fit_scorer(scorer: str, recordings: Sequence[CaseRecording]) -> Weights:
    samples = [each for case in recordings for each in case.samples if each.scorer == scorer]
    vectorizer = DictVectorizer(sparse=False)
    features = vectorizer.fit_transform([sample.signals for sample in samples])
    regression = LogisticRegression(
        alpha=_REGULARIZATION, fit_intercept=False, solver="newton-cholesky", tol=1e-10
    ).fit(features, [sample.label for sample in samples])
    pairs = zip(vectorizer.feature_names_, regression.coef_[0], strict=True)
    return {name: round(float(weight), 3) for name, weight in pairs}


def fit_weights(recordings: Sequence[CaseRecording]) -> dict[str, Weights]:
    return {scorer: fit_scorer(scorer, recordings) for scorer in SCORERS}


def group_by_tool(recordings: Sequence[CaseRecording]) -> list[str]:
    """Cases that share a tool, directly or through other cases, form one group."""
    groups = DisjointSet()
    for case in recordings:
        for digest in (case.id, *case.tool_digests):
            groups.add(digest)
            groups.merge(case.id, digest)
    return [groups[case.id] for case in recordings]


def split_by_tool(
    recordings: Sequence[CaseRecording],
) -> Iterator[tuple[Sequence[int], Sequence[int]]]:
    yield from GroupKFold(_FOLD_COUNT).split(recordings, groups=group_by_tool(recordings))


def _split_by_model(
    recordings: Sequence[CaseRecording],
) -> Iterator[tuple[Sequence[int], Sequence[int]]]:
    yield from LeaveOneGroupOut().split(recordings, groups=[case.model for case in recordings])


def predict_out_of_fold(
    scorer: str,
    recordings: Sequence[CaseRecording],
    split: Callable[[Sequence[CaseRecording]], Iterator[tuple[Sequence[int], Sequence[int]]]],
) -> list[Prediction]:
    predictions = []
    for training_indexes, test_indexes in split(recordings):
        weights = fit_scorer(scorer, [recordings[index] for index in training_indexes])
        predictions += [
            (recordings[index], sample, scoring.apply_weights(weights, sample.signals))
            for index in test_indexes
            for sample in recordings[index].samples
            if sample.scorer == scorer
        ]
    return predictions


def _summarize(predictions: Sequence[Prediction]) -> str:
    labels = np.array([sample.label for _, sample, _ in predictions])
    probabilities = np.array([probability for _, _, probability in predictions])
    return (
        f"n={len(labels)} AUC={roc_auc_score(labels, probabilities):.2f} "
        f"mean={probabilities.mean():.2f} true={labels.mean():.2f}"
    )


def _summarize_writes(predictions: Sequence[Prediction]) -> str:
    writes = [(sample.label, p) for case, sample, p in predictions if case.is_write]
    confident = [label for label, probability in writes if probability >= _HIGH_CONFIDENCE]
    return (
        f"; writes at {_HIGH_CONFIDENCE} or more: {sum(confident)} of {len(confident)} right, "
        f"of {sum(label for label, _ in writes)} right writes"
    )


def print_report(recordings: Sequence[CaseRecording]) -> None:
    for title, split in (("Unseen tools", split_by_tool), ("Unseen model", _split_by_model)):
        print(title)
        for scorer in SCORERS:
            predictions = predict_out_of_fold(scorer, recordings, split)
            for model in sorted({case.model for case in recordings}):
                own = [each for each in predictions if each[0].model == model]
                writes = _summarize_writes(own) if scorer == "decision" else ""
                print(f"  {scorer}, {model}: {_summarize(own)}{writes}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--report", action="store_true")
    options, recordings = parser.parse_args(), list(read_recordings())
    WEIGHTS_PATH.write_text(json.dumps(fit_weights(recordings), indent=1) + "\n")
    if options.report:
        print_report(recordings)


if __name__ == "__main__":
    main()
