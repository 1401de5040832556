"""Whether llama.cpp's server accepts the format of every tool, and how long each takes.

    python -m benchmarks.grammars [--threads N] LLAMA_SERVER MODEL.gguf TOOLS.json...

Ollama 0.30 and later run GGUF models on this server. Each request generates one token after the
same short prompt, so its time beyond the baseline is that of building and applying the grammar.
Exits with status 1 if a format is refused, or a tool has none.
"""

import argparse
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx

from benchmarks.results import format_table
from structured_router import Settings, Toolset
from structured_router.bootstrap.process import run_process_tree
from structured_router.config.files import read_tools

STARTUP_TIMEOUT_SECONDS = 120
REQUEST_TIMEOUT_SECONDS = 120
BASELINE_REQUEST_COUNT = 20
# No model continues this with a brace, so a reply that starts with one shows an applied grammar.
PROMPT = "Once upon a"


@dataclass(frozen=True)
class Measurement:
    label: str
    seconds: float
    error: str | None


@contextmanager
def run_llama_server(binary: Path, model_path: Path, thread_count: int) -> Iterator[httpx.Client]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --threads {thread_count} --parallel 1 --ctx-size 512"
    command = [str(binary), "--model", str(model_path), *options.split()]
    with (
        tempfile.TemporaryDirectory() as log_directory,
        run_process_tree(
            command, env=os.environ, log_path=(log_path := Path(log_directory, "server.log"))
        ) as process,
        httpx.Client(
            base_url=f"http://127.0.0.1:{port}", timeout=REQUEST_TIMEOUT_SECONDS, trust_env=False
        ) as client,
    ):
        if not wait_until_ready(process, client):
            sys.exit(f"{binary} did not start:\n{log_path.read_text(errors='replace')[-2000:]}")
        yield client


def wait_until_ready(process: subprocess.Popen[bytes], client: httpx.Client) -> bool:
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if client.get("/health").is_success:
                return True
        time.sleep(0.1)
    return False


def measure_format(client: httpx.Client, label: str, format_schema: dict | None) -> Measurement:
    body = {"prompt": PROMPT, "n_predict": 1, "temperature": 0}
    body |= {"json_schema": format_schema} if format_schema else {}
    start_time = time.perf_counter()
    try:
        response = client.post("/completion", json=body)
    except httpx.TransportError as error:
        sys.exit(f"The server crashed or timed out on {label}: {error!r}")
    seconds = time.perf_counter() - start_time
    if response.is_error:
        return Measurement(label, seconds, f"HTTP {response.status_code}: {response.text[:300]}")
    text = response.json()["content"]
    is_applied = text.startswith("{")
    return Measurement(label, seconds, None if is_applied else f"the reply starts with {text!r}")


def build_formats(toolsets: dict[str, Toolset]) -> dict[str, dict[str, dict]]:
    """Return each strategy's formats, by `FILE:TOOL`."""
    argument_formats, response_formats = {}, {}
    max_calls = Settings().max_calls
    for path, toolset in toolsets.items():
        for name in toolset.names:
            label = f"{Path(path).stem}:{name}"
            argument_formats[label] = toolset.contract(name).grammar.format
            _, grammar = toolset.get_subset_response((name,), max_calls, True)
            response_formats[label] = grammar.format
    return {"`auto`: arguments": argument_formats, "`union`: response": response_formats}


def summarize_measurements(measurements: list[Measurement]) -> list[str]:
    slowest = max(measurements, key=lambda measurement: measurement.seconds)
    return [
        f"{sum(each.error is None for each in measurements)} of {len(measurements)}",
        f"{1000 * statistics.median(each.seconds for each in measurements):.0f}",
        f"{1000 * slowest.seconds:.0f}",
        slowest.label,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_server", type=Path)
    parser.add_argument("model_path", type=Path)
    parser.add_argument("tool_paths", nargs="+")
    parser.add_argument("--threads", type=int, default=os.process_cpu_count())
    options = parser.parse_args()
    # One toolset per file, since two servers may use the same tool name.
    toolsets = {path: Toolset(read_tools(path)) for path in options.tool_paths}
    errors = [reason for toolset in toolsets.values() for reason in toolset.skipped.values()]
    formats_by_strategy, rows = build_formats(toolsets), []
    with run_llama_server(options.llama_server, options.model_path, options.threads) as client:
        baseline_seconds = statistics.median(
            measure_format(client, "no format", None).seconds for _ in range(BASELINE_REQUEST_COUNT)
        )
        for strategy, formats in formats_by_strategy.items():
            measurements = [measure_format(client, *item) for item in formats.items()]
            errors += [
                f"{strategy}, {each.label}: {each.error}" for each in measurements if each.error
            ]
            rows.append([strategy, *summarize_measurements(measurements)])
    print(format_table(["Format", "Accepted", "Median, ms", "Slowest, ms", "Slowest tool"], rows))
    print(f"The median request without a format takes {1000 * baseline_seconds:.0f} ms.")
    if errors:
        sys.exit("\n".join(errors))


if __name__ == "__main__":
    main()
