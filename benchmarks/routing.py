"""Accuracy and latency of the router and its peers, on the held-out third of the BFCL dev cases.

    python -m benchmarks.routing [--again] [--beside MODEL NAME FILE]... MODEL...

Prints tables for docs/benchmarks.md and draws a plot. Results are cached in
benchmarks/results and reused, unless --again is given. --beside adds another program's results for
some of these cases, as JSONL rows with `id`, `calls` and `seconds`.
"""

import argparse
import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import cases
from benchmarks.peers import PEERS
from benchmarks.results import format_table, get_results_path
from structured_router import Router
from structured_router.batch.evaluation import (
    Outcome,
    Report,
    Score,
    evaluate_cases,
    score_external_result,
)
from structured_router.testing import RecordingModel

ROUTER_NAME = "structured-router"
# The peers are slow, so each is compared with the router on this many leading cases only.
PEER_CASE_COUNTS = {"hand-made union": 30, "pydantic-ai": 18, "LiteLLM": 18}
PLOT_PATH = cases.RESULTS_DIRECTORY / "accuracy-and-time.png"
WARM_UP_CASE = {
    "messages": [{"role": "user", "content": "Ping"}],
    "tools": [
        {
            "name": "ping",
            "description": "Ping.",
            "inputSchema": {"type": "object", "properties": {}},
        }
    ],
}


def create_recording_model(model_name: str, *, replay: bool) -> RecordingModel:
    """All benchmarks share one recording per model. Measure times only with `replay=False`."""
    return RecordingModel(get_results_path(f"{model_name} replies"), model_name, replay=replay)


def evaluate_router(model, rows: list[dict], **options) -> list[Outcome]:
    outcomes: list[Outcome] = []
    with Router(model, **options) as router:
        router.route(
            WARM_UP_CASE["messages"], tools=None if router.toolset else WARM_UP_CASE["tools"]
        )
        router.run(
            lambda: evaluate_cases(router.aio, rows, match="bfcl", on_outcome=outcomes.append)
        )
    return outcomes


def evaluate_peer(peer, model: str, rows: list[dict]) -> list[Outcome]:
    outcomes = []
    for case in (WARM_UP_CASE | {"id": "", "expect": []}, *rows):
        start_time = time.perf_counter()
        try:
            result = {"calls": peer(model, case)}
        except ImportError:
            raise
        except Exception as error:  # An exception from a peer counts as an incorrect case.
            result = {"calls": [], "error": repr(error)[:200]}
        outcomes.append(
            score_external_result(
                case["id"],
                case,
                result | {"seconds": time.perf_counter() - start_time},
                match="bfcl",
            )
        )
    return outcomes[1:]


def load_or_measure(
    name: str, measure: Callable[[], list[Outcome]], *, ignore_cache: bool
) -> list[Outcome]:
    path = get_results_path(name)
    if ignore_cache or not path.exists():
        lines = [json.dumps(outcome.model_dump()) + "\n" for outcome in measure()]
        path.parent.mkdir(exist_ok=True)
        path.write_text("".join(lines))
    return [Outcome(**row) for row in cases.read_jsonl(path)]


def format_accuracy(score: Score) -> str:
    return f"{score.accuracy:.0f}% ({score.interval[0]:.0f}-{score.interval[1]:.0f})"


def format_category_table(label: str, outcomes: list[Outcome]) -> str:
    report = Report.from_outcomes(outcomes)
    rows = [
        [
            name,
            score.cases,
            format_accuracy(score),
            score.wrong_calls,
            score.missed_calls,
            score.errors,
            f"{score.seconds:.2f}",
        ]
        for name, score in (*report.categories.items(), ("all", report.overall))
    ]
    return format_table(
        [label, "Cases", "Correct", "Wrong calls", "Missed calls", "Errors", "Seconds"], rows
    )


def format_peer_table(results: dict[str, dict[str, list[Outcome]]]) -> str:
    rows = []
    for model, methods in results.items():
        for name in (name for name in methods if name != ROUTER_NAME):
            case_ids = {outcome.id for outcome in methods[name]}
            peer_score, router_score = (
                Score.from_outcomes(methods[name]),
                Score.from_outcomes(
                    [outcome for outcome in methods[ROUTER_NAME] if outcome.id in case_ids]
                ),
            )
            error_ratio = (router_score.cases - router_score.correct) / max(
                peer_score.cases - peer_score.correct, 1
            )
            score_cells = [
                f"{format_accuracy(score)}, {score.seconds:.1f} s"
                for score in (peer_score, router_score)
            ]
            rows.append(
                [
                    model,
                    name,
                    peer_score.cases,
                    *score_cells,
                    f"{error_ratio:.2f}x",
                    f"{router_score.seconds / peer_score.seconds:.2f}x",
                ]
            )
    return format_table(
        ["Model", "Peer", "Cases", "Theirs", "Ours, same cases", "Our errors", "Our time"], rows
    )


def plot_results(results: dict[str, dict[str, list[Outcome]]]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.6 * len(results), 3.6), layout="constrained")
    names = list(dict.fromkeys(name for methods in results.values() for name in methods))
    for axes, (model, methods) in zip(
        figure.subplots(1, len(results), squeeze=False)[0], results.items(), strict=True
    ):
        scores = {name: Score.from_outcomes(outcomes) for name, outcomes in methods.items()}
        for name, score in scores.items():
            error_bars = [
                [score.accuracy - score.interval[0]],
                [score.interval[1] - score.accuracy],
            ]
            axes.errorbar(
                score.seconds,
                score.accuracy,
                error_bars,
                fmt="o",
                capsize=3,
                color=f"C{names.index(name)}",
                label=f"{name} ({score.cases})",
            )
        max_seconds = max(score.seconds for score in scores.values())
        axes.set(
            title=model,
            xlabel="Mean seconds per decision",
            ylabel="Correct, %",
            xlim=(0, 1.15 * max_seconds),
            ylim=(0, 100),
        )
        axes.spines[["top", "right"]].set_visible(False)
    legend_entries = figure.axes[0].get_legend_handles_labels()
    figure.legend(
        *legend_entries, loc="outside lower center", ncols=len(names), frameon=False, fontsize=8
    )
    figure.savefig(PLOT_PATH, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--again", action="store_true")
    parser.add_argument("--beside", nargs=3, action="append", default=[])
    options = parser.parse_args()
    rows, results = cases.load_bfcl_cases(), {}
    for model in options.models:
        measurements = {
            ROUTER_NAME: lambda model=model: evaluate_router(
                create_recording_model(model, replay=False), rows
            )
        }
        for name, peer in PEERS.items():
            measurements[name] = partial(evaluate_peer, peer, model, rows[: PEER_CASE_COUNTS[name]])
        results[model] = {
            name: load_or_measure(f"{model} {name}", measure, ignore_cache=options.again)
            for name, measure in measurements.items()
        }
        print(format_category_table(model, results[model][ROUTER_NAME]), flush=True)
    for model, name, path in options.beside:
        external_results = {row["id"]: row for row in cases.read_jsonl(Path(path))}
        results[model][name] = [
            score_external_result(case["id"], case, external_results[case["id"]], match="bfcl")
            for case in rows
            if case["id"] in external_results
        ]
    print(format_peer_table(results))
    plot_results(results)


if __name__ == "__main__":
    main()
