"""Tasks in which the second call needs a value from the first result, over real MCP servers.

A task is correct if both calls succeeded, in different steps, and the answer contains the expected
text. If the second call only has a side effect or reads the clock, its arguments must contain that
text instead.
"""

import json
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.cases import BENCHMARKS_DIRECTORY, read_jsonl, select_held_out
from benchmarks.servers import build_servers
from structured_router import Answer, Policy, Router, RouterError, ServerSpec

FILES = {
    "pointer.txt": "pantry.txt",
    "pantry.txt": "The last jar holds marmalade.",
    "width.txt": "73",
    "height.txt": "246",
    "tracking.txt": "TR-5521",
    "vendor.txt": "S-9",
    "order.txt": "1042",
    "inbox/memo.txt": "The audit is on Thursday.",
}
MEMORIES = (
    "The monthly rent is 850.",
    "My order number is 1043.",
    "My favourite product is P-77.",
    "The office is in the time zone America/Denver.",
    "The number of guests is 36.",
    "The tracking number of the lamp is TR-8830.",
)


def load_tasks() -> list[dict]:
    return read_jsonl(BENCHMARKS_DIRECTORY / "two_step.jsonl")


def _prepare_servers(directory: Path) -> dict[str, ServerSpec]:
    files_directory = directory / "files"
    for name, text in FILES.items():
        (files_directory / name).parent.mkdir(parents=True, exist_ok=True)
        (files_directory / name).write_text(text)
    return build_servers(files_directory, directory / "memory.db")


def _is_answered(task: dict, answer: Answer) -> bool:
    steps = [
        [run for run in step.runs if run.result and not run.failed]
        for step in answer.conversation.turn.steps
    ]
    second_runs = [
        second_run
        for step_index, step in enumerate(steps)
        if any(run.call.name in task["first"] for run in step)
        for later_step in steps[step_index + 1 :]
        for second_run in later_step
        if second_run.call.name in task["second"]
    ]
    if "second_argument" in task:
        return any(task["second_argument"] in str(run.call) for run in second_runs)
    text = re.sub(r"(?<=\d),(?=\d{3})", "", answer.text)
    return bool(second_runs and re.search(rf"(?i)(?<![\w-])({task['answer']})0?\b", text))


def run_tasks(model_name: str, tasks: list[dict]) -> Iterator[dict]:
    """Each task gets fresh files and memories, so that none depends on another."""
    for task in tasks:
        with tempfile.TemporaryDirectory() as temporary_directory:
            servers = _prepare_servers(Path(temporary_directory))
            with Router(
                model_name, [servers[name] for name in task["servers"]], policy=Policy(allow=["*"])
            ) as router:
                for memory in MEMORIES if "memory" in task["servers"] else ():
                    router.call("remember", {"content": memory})
                start_time = time.perf_counter()
                try:
                    answer = router.ask(task["prompt"])
                    row = {"correct": _is_answered(task, answer), **answer.to_report()}
                except RouterError as error:
                    row = {"correct": False, "calls": [], "response": str(error)}
                yield {"id": task["id"], "seconds": time.perf_counter() - start_time, **row}


def main(model_name: str) -> None:
    rows = []
    for row in run_tasks(model_name, load_tasks()):
        print(json.dumps(row), file=sys.stderr, flush=True)
        rows.append(row)
    for label, split_rows in (("all", rows), ("held out", select_held_out(rows))):
        correct_count, total_seconds = (
            sum(row[key] for row in split_rows) for key in ("correct", "seconds")
        )
        print(
            f"{label}: {correct_count} of {len(split_rows)} answered, "
            f"{total_seconds / len(split_rows):.1f} s per task"
        )


if __name__ == "__main__":
    main(sys.argv[1])
