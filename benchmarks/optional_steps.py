"""Ablation of the `auto` strategy: correct cases with each optional step, minus those without it.

    python -m benchmarks.optional_steps CASES.jsonl [--stop N] MODEL...

Replies are replayed where the prompt is unchanged, so this is fast after training.record.
"""

import argparse
from pathlib import Path
from typing import get_args

from benchmarks import cases
from benchmarks.results import format_table
from benchmarks.routing import create_recording_model, evaluate_router
from structured_router.records.settings import OptionalStep


def count_correct(model: str, rows: list[dict], **settings) -> int:
    outcomes = evaluate_router(create_recording_model(model, replay=True), rows, **settings)
    return sum(outcome.verdict == "correct" for outcome in outcomes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--stop", type=int, help="The index after the last case.")
    options = parser.parse_args()
    rows = cases.read_jsonl(options.cases)[: options.stop]
    columns = [["Correct with all", *(f"`{step}`" for step in get_args(OptionalStep))]]
    for model in options.models:
        baseline_count = count_correct(model, rows)
        gains = [
            f"{baseline_count - count_correct(model, rows, without=[step]):+}"
            for step in get_args(OptionalStep)
        ]
        columns.append([f"{baseline_count} of {len(rows)}", *gains])
    print(format_table(["Step", *options.models], [*map(list, zip(*columns, strict=True))]))


if __name__ == "__main__":
    main()
