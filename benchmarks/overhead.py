"""The router's overhead per decision on a real model: python -m benchmarks.overhead MODEL

Runs a batch with warm caches, then repeats its model operations without the router. Overhead is the
time outside those operations. CPU time covers the whole process, so it includes the Ollama adapter.
"""

import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path

from benchmarks import cases
from benchmarks.results import format_table
from benchmarks.speed import generate_tools
from structured_router import Router
from structured_router.adapters.ollama import OllamaModel
from structured_router.batch import run_batch
from structured_router.records.model import Model, ModelInfo, Prompt, Reply, Scores, TextCallback

TOOL_COUNTS = (20, 520)


class TimedModel:
    """Sums the duration of the operations of `model`, and keeps them for `repeat_operations`."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._operations: list[Callable[[], Awaitable]] = []
        self.total_seconds = 0.0

    async def describe(self) -> ModelInfo:
        return await self._model.describe()

    async def complete(self, prompt: Prompt, on_text: TextCallback | None = None) -> Reply:
        return await self._time_operation(partial(self._model.complete, prompt, on_text))

    async def score(self, prompt: Prompt, continuations: Sequence[str]) -> Scores:
        return await self._time_operation(partial(self._model.score, prompt, continuations))

    async def chat(self, prompt: Prompt, on_text: TextCallback | None = None) -> Reply:
        return await self._time_operation(partial(self._model.chat, prompt, on_text))

    async def close(self) -> None:
        await self._model.close()

    def clear_operations(self) -> None:
        self._operations, self.total_seconds = [], 0.0

    async def repeat_operations(self) -> float:
        """Return the duration in seconds."""
        start_time = time.perf_counter()
        for operation in self._operations:
            await operation()
        return time.perf_counter() - start_time

    async def _time_operation[ResultT](
        self, operation: Callable[[], Awaitable[ResultT]]
    ) -> ResultT:
        self._operations.append(operation)
        start_time = time.perf_counter()
        result = await operation()
        self.total_seconds += time.perf_counter() - start_time
        return result


def load_direct_cases() -> list[dict]:
    rows = cases.read_jsonl(cases.BENCHMARKS_DIRECTORY / "everyday.jsonl")
    return [row for row in rows if row["category"] == "direct"]


def measure_overhead(model_name: str, rows: list[dict], tool_count: int) -> list:
    case_tools = list({tool["name"]: tool for row in rows for tool in row["tools"]}.values())
    prompts = [row["messages"][-1]["content"] for row in rows]
    model = TimedModel(OllamaModel(model_name))
    with (
        Router(model, tools=[*case_tools, *generate_tools(tool_count - len(case_tools))]) as router,
        tempfile.TemporaryDirectory() as output_directory,
    ):
        router.route("Roll a die, please")
        model.clear_operations()
        start_cpu_seconds = time.process_time()
        batch_seconds = run_batch(router, prompts, Path(output_directory, "out.jsonl")).seconds
        cpu_seconds = time.process_time() - start_cpu_seconds
        direct_seconds = router.run(model.repeat_operations)
    overhead_seconds = batch_seconds - model.total_seconds
    return [
        tool_count,
        f"{1000 * overhead_seconds / len(rows):.0f}",
        f"{overhead_seconds / batch_seconds:.1%}",
        f"{1000 * cpu_seconds / len(rows):.0f}",
        f"{direct_seconds / batch_seconds:.0%}",
    ]


def main(model_name: str) -> None:
    headings = [
        "Tools",
        "Overhead per decision, ms",
        "Share",
        "CPU time per decision, ms",
        "Throughput relative to the model alone",
    ]
    rows = load_direct_cases()
    print(
        format_table(headings, [measure_overhead(model_name, rows, count) for count in TOOL_COUNTS])
    )


if __name__ == "__main__":
    main(sys.argv[1])
