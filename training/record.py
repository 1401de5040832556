"""Routes labelled cases, and records the signals that each scorer weighed.

    python -m training.record MODEL CASES.jsonl [--tools FILE]... [--start N] [--stop N]

The cases are those of `eval`. A case's new recording replaces its earlier one. The model's replies
are cached in benchmarks/results, so recording again after a refit asks only for what changed.
"""

import argparse
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from benchmarks.cases import read_jsonl
from benchmarks.routing import create_recording_model
from structured_router import Decision, Router, Toolset
from structured_router.config.files import read_tools
from structured_router.errors import RepairFailed
from structured_router.records.base import JsonObject
from training.labels import label_trace
from training.recordings import (
    RECORDINGS_DIRECTORY,
    CaseRecording,
    Sample,
    compute_digest,
    compute_prompt_digest,
)


def record_cases(
    router: Router, model_name: str, dataset: str, cases: Iterable[JsonObject]
) -> Iterator[CaseRecording]:
    for case in cases:
        try:
            decision = router.route(case.get("messages") or case["prompt"], tools=case.get("tools"))
        except RepairFailed as error:
            print(f"Skipped {case['id']}: {error}", file=sys.stderr)
            continue
        yield build_recording(case, decision, model_name, dataset, router.toolset)


def build_recording(
    case: JsonObject, decision: Decision, model_name: str, dataset: str, default_toolset: Toolset
) -> CaseRecording:
    toolset = Toolset(case["tools"]) if "tools" in case else default_toolset
    return CaseRecording(
        id=str(case["id"]),
        dataset=dataset,
        model=model_name,
        prompt_digest=compute_prompt_digest(),
        tool_digests=tuple(sorted(map(compute_digest, _list_tools(case, decision)))),
        is_write=not all(toolset.is_read_only(call.name) for call in decision.calls),
        samples=tuple(
            Sample(scorer=entry.scorer or "", label=label, signals=dict(entry.signals))
            for entry, label in label_trace(decision, case["expect"])
        ),
    )


def _list_tools(case: JsonObject, decision: Decision) -> set[str]:
    """Return the tools that were expected or verified, on which the case's signals depend."""
    verified_names = {entry.subject.name for entry in decision.trace if entry.scorer == "call"}
    return verified_names | {call["name"] for call in case["expect"]}


def save_recording(recording: CaseRecording, directory: Path = RECORDINGS_DIRECTORY) -> None:
    path = directory / f"{re.sub(r'[^\w.]+', '-', recording.model)}.jsonl"
    lines = path.read_bytes().splitlines() if path.exists() else []
    recordings = (*map(CaseRecording.model_validate_json, lines), recording)
    latest = {(each.dataset, each.id): each for each in recordings}
    path.write_text("".join(f"{latest[key].model_dump_json()}\n" for key in sorted(latest)))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("cases", type=Path)
    parser.add_argument("--tools", action="append", default=[], help="For cases without `tools`.")
    parser.add_argument("--start", type=int, help="The index of the first case.")
    parser.add_argument("--stop", type=int, help="The index after the last case.")
    options = parser.parse_args()
    cases = read_jsonl(options.cases)[options.start : options.stop]
    tools = [tool for path in options.tools for tool in read_tools(path)]
    with Router(create_recording_model(options.model, replay=True), tools=tools) as router:
        for recording in record_cases(router, options.model, options.cases.stem, cases):
            save_recording(recording)


if __name__ == "__main__":
    main()
