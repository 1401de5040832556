"""Keeps each measured case on disk at once, and formats the scores."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from statistics import fmean

from scipy.stats import binomtest

from benchmarks.cases import RESULTS_DIRECTORY, read_jsonl


def get_results_path(name: str) -> Path:
    return RESULTS_DIRECTORY / f"{re.sub(r'[^a-zA-Z0-9.]+', '-', name)}.jsonl"


def measure_missing(name: str, cases: list[dict], measure: Callable[[dict], dict]) -> list[dict]:
    """Return a row for each of `cases`. Only those without a stored row are measured."""
    path = get_results_path(name)
    path.parent.mkdir(exist_ok=True)
    path.touch()
    rows = {row["id"]: row for row in read_jsonl(path)}
    for case in cases:
        if case["id"] not in rows:
            rows[case["id"]] = {"id": case["id"], **measure(case)}
            with path.open("a") as file:
                file.write(json.dumps(rows[case["id"]]) + "\n")
    return [rows[case["id"]] for case in cases]


def format_score(rows: list[dict]) -> list[str]:
    """Return the count of correct rows, its Wilson interval, and the mean time."""
    correct_count = sum(row["correct"] for row in rows)
    low, high = binomtest(correct_count, len(rows)).proportion_ci(method="wilson")
    seconds = fmean(row["seconds"] for row in rows)
    return [f"{correct_count} of {len(rows)}", f"{100 * low:.0f}-{high:.0%}", f"{seconds:.1f}"]


def format_table(headings: list[str], rows: list[list]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines) + "\n"
