"""The router's overhead in each interface, measured with a fake Ollama server.

python -m benchmarks.speed [commands] [calls] [library] [conversation] [batch] [proxy]
"""

import asyncio
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import httpx

from benchmarks.cases import BENCHMARKS_DIRECTORY
from benchmarks.results import format_table
from structured_router import Router, ServerSpec, SqliteStore, Toolset

COMMAND = str(Path(sys.executable).with_name("structured-router"))
TOOL_COUNTS = (1, 50, 520, 5000)
CALL_PROMPT = 'tool_0 {"key": "a"}'
_VOCABULARY = (
    "list",
    "create",
    "delete",
    "send",
    "find",
    "update",
    "archive",
    "order",
    "invoice",
    "ticket",
    "folder",
    "report",
    "user",
)
_LANGCHAIN_SCRIPT = """
import asyncio, statistics, sys, time
from langchain_mcp_adapters.client import MultiServerMCPClient
from langchain_mcp_adapters.tools import load_mcp_tools

async def main():
    server = {"transport": "stdio", "command": sys.argv[1], "args": sys.argv[2:]}
    async with MultiServerMCPClient({"s": server}).session("s") as session:
        add = next(tool for tool in await load_mcp_tools(session) if tool.name == "add")
        durations = []
        for index in range(1000):
            start_time = time.perf_counter()
            await add.ainvoke({"a": index, "b": 1})
            durations.append(time.perf_counter() - start_time)
    print(1000 * statistics.median(durations))

asyncio.run(main())
"""


def generate_tools(count: int) -> list[dict]:
    rng = random.Random(count)

    def build_tool(index: int) -> dict:
        properties = {"key": {"type": "string"}, "limit": {"type": "integer", "minimum": 1}}
        properties["sort"] = {
            "enum": rng.sample(_VOCABULARY, 3),
            "description": " ".join(rng.choices(_VOCABULARY, k=6)),
        }
        schema = {"type": "object", "properties": properties, "required": ["key"]}
        return {
            "name": f"tool_{index}",
            "description": " ".join(rng.choices(_VOCABULARY, k=8)),
            "inputSchema": schema,
        }

    # tool_0 has a distinct description, so that retrieval always selects it for CALL_PROMPT.
    return [
        build_tool(0) | {"description": "The tool for a key."},
        *map(build_tool, range(1, count)),
    ]


def measure_median_ms(operation: Callable[[], object], repetitions: int) -> float:
    samples = []
    for _ in range(repetitions):
        start_time = time.perf_counter()
        operation()
        samples.append(time.perf_counter() - start_time)
    return round(1000 * statistics.median(samples), 2)


def measure_command_ms(*command_line, repetitions: int = 3) -> int:
    run_options = {"stdin": subprocess.DEVNULL, "capture_output": True, "check": True}
    return round(
        measure_median_ms(
            lambda: subprocess.run(list(map(str, command_line)), **run_options), repetitions
        )
    )


def measure_commands() -> None:
    baseline_ms = measure_command_ms(
        sys.executable, "-c", "import typer, typer.rich_utils", repetitions=15
    )
    router_ms = measure_command_ms(COMMAND, "--help", repetitions=15)
    print(
        f"--help: {router_ms} ms, {router_ms / baseline_ms:.2f}x of importing typer "
        f"({baseline_ms} ms)\n"
    )
    for tool_count in TOOL_COUNTS:
        Path(f"{tool_count}.json").write_text(json.dumps(generate_tools(tool_count)))
    command_lines = {
        "tools": ["tools"],
        "schema": ["schema"],
        "route": ["route", CALL_PROMPT],
        "ask": ["ask", "The key"],
    }
    rows = [
        [
            name,
            *(
                measure_command_ms(COMMAND, *command_line, "--tools", f"{tool_count}.json")
                for tool_count in TOOL_COUNTS
            ),
        ]
        for name, command_line in command_lines.items()
    ]
    print(
        format_table(["Command, ms", *(f"{tool_count} tools" for tool_count in TOOL_COUNTS)], rows)
    )
    other_command_lines = [
        ["call", "add", '{"a": 1, "b": 2}', "-s", "calculator"],
        ["doctor"],
        ["conversations"],
    ]
    print(
        format_table(
            ["Command", "ms"],
            [
                [command_line[0], measure_command_ms(COMMAND, *command_line)]
                for command_line in other_command_lines
            ],
        )
    )


def measure_calls() -> None:
    from mcp import Client, StdioServerParameters

    program, *arguments = ServerSpec.parse("calculator").command

    async def measure_sdk_call_ms() -> float:
        async with Client(StdioServerParameters(command=program, args=arguments)) as client:
            samples = []
            for index in range(1000):
                start_time = time.perf_counter()
                await client.call_tool("add", {"a": index, "b": 1})
                samples.append(time.perf_counter() - start_time)
        return round(1000 * statistics.median(samples), 2)

    sdk_ms = asyncio.run(measure_sdk_call_ms())
    with Router(servers=["calculator"]) as router:
        router_ms = measure_median_ms(lambda: router.call("add", {"a": 1, "b": 1}), 1000)
    uv_command = [
        "uv",
        "run",
        "-q",
        "--isolated",
        "--no-project",
        "--with",
        "langchain-mcp-adapters",
    ]
    langchain_ms = float(
        subprocess.check_output(
            [*uv_command, "python", "-c", _LANGCHAIN_SCRIPT, program, *arguments]
        )
    )
    rows = [
        ["mcp.Client", sdk_ms],
        ["Router.call", router_ms],
        ["langchain-mcp-adapters, one session", round(langchain_ms, 2)],
    ]
    print(
        format_table(
            ["One call", "Median ms", "Ratio"], [[*row, f"{row[1] / sdk_ms:.2f}x"] for row in rows]
        )
    )


def measure_library() -> None:
    rows = []
    for tool_count in TOOL_COUNTS:
        definitions = generate_tools(tool_count)
        with Router("fake-model", tools=definitions) as router:
            router.route(CALL_PROMPT)
            rows.append(
                [
                    tool_count,
                    measure_median_ms(lambda tools=definitions: Toolset(tools), 3),
                    measure_median_ms(lambda tools=definitions: Toolset(tools).response_model, 1),
                    measure_median_ms(lambda: router.toolset.validate("tool_0", {"key": "a"}), 200),
                    measure_median_ms(lambda: router.route(CALL_PROMPT), 50),
                ]
            )
    print(format_table(["Tools", "Toolset(), ms", "Compile all", "validate", "route"], rows))


def measure_conversation() -> None:
    def add(a: int, b: int) -> int:
        return a + b

    turn_durations_ms, conversation_id = [], None
    with Router("fake-model", tools=[add], store=SqliteStore()) as router:
        for index in range(2000):
            start_time = time.perf_counter()
            conversation_id = router.ask(
                f'add {{"a": {index}, "b": 1}}', conversation_id
            ).conversation.id
            turn_durations_ms.append(1000 * (time.perf_counter() - start_time))
            if index in (0, 199):
                ask_ms = measure_command_ms(
                    COMMAND, "ask", "Hi", "-c", conversation_id, "--no-save"
                )
                show_ms = measure_command_ms(COMMAND, "conversations", "show", conversation_id)
                print(
                    f"After {index + 1} turns: ask -c {ask_ms} ms, conversations show {show_ms} ms"
                )
    turn_ranges = [(1, 20), (81, 100), (181, 200), (1981, 2000)]
    print(
        format_table(
            ["Turns", "Median ms"],
            [
                [
                    f"{first}-{last}",
                    round(statistics.median(turn_durations_ms[first - 1 : last]), 1),
                ]
                for first, last in turn_ranges
            ],
        )
    )


def measure_batch() -> None:
    Path("20.json").write_text(json.dumps(generate_tools(20)))
    rows = []
    for count in (10_000, 100_000):
        Path("in.txt").write_text(
            "".join(f'tool_{index % 20} {{"key": "k{index}"}}\n' for index in range(count))
        )
        command_line = [
            COMMAND,
            "batch",
            "in.txt",
            "--out",
            f"{count}.jsonl",
            "--tools",
            "20.json",
            "--concurrency",
            "2",
        ]
        _, wait_status, usage = os.wait4(os.posix_spawn(COMMAND, command_line, os.environ), 0)
        assert wait_status == 0
        rows.append(
            [
                count,
                round(1000 * (usage.ru_utime + usage.ru_stime) / count, 2),
                usage.ru_maxrss // 1024,
            ]
        )
    print(format_table(["Rows", "Router's CPU ms per row", "Peak MiB"], rows))


def measure_proxy() -> None:
    def build_request_body(index: int) -> dict:
        messages = [{"role": "user", "content": f'tool_0 {{"key": "{index}"}}'}]
        return {
            "model": "fake-model",
            "stream": False,
            "messages": messages,
            "tools": generate_tools(5),
        }

    async def count_matching_replies(url: str) -> int:
        async def check_reply(index: int) -> bool:
            reply = (await http_client.post(url, json=build_request_body(index))).json()
            return reply["message"]["tool_calls"][0]["function"]["arguments"] == {"key": str(index)}

        async with httpx.AsyncClient(
            limits=httpx.Limits(max_connections=200, max_keepalive_connections=0), timeout=60
        ) as http_client:
            return sum(
                [
                    sum(await asyncio.gather(*map(check_reply, range(offset, offset + 200))))
                    for offset in range(0, 1000, 200)
                ]
            )

    chat_body = build_request_body(0)
    other_bodies = {
        "/v1/chat/completions": chat_body,
        "/v1/messages": chat_body,
        "/v1/responses": chat_body | {"input": chat_body["messages"], "messages": None},
    }
    # Under `union`, a decision is one request, like the direct one.
    with subprocess.Popen(
        [COMMAND, "serve", "--port", "0", "--strategy", "union"], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            url, request = server.stderr.readline().split()[4] + "/api/chat", build_request_body(0)
            with httpx.Client() as http_client:
                direct_ms = measure_median_ms(
                    lambda: http_client.post(os.environ["OLLAMA_HOST"] + "/api/chat", json=request),
                    500,
                )
                proxied_ms = measure_median_ms(lambda: http_client.post(url, json=request), 500)
                rows = [["/api/chat", round(proxied_ms - direct_ms, 2)]]
                for path, body in other_bodies.items():
                    post = partial(http_client.post, url.replace("/api/chat", path), json=body)
                    rows.append([path, round(measure_median_ms(post, 500) - direct_ms, 2)])
            print(format_table(["API", f"Added ms, beside {direct_ms} ms direct"], rows))
            print(
                f"200 concurrent clients: {asyncio.run(count_matching_replies(url))} "
                "of 1000 replies matched their requests.\n"
            )
        finally:
            server.terminate()


@contextmanager
def start_fake_ollama() -> Iterator[None]:
    popen_options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen(
            [sys.executable, BENCHMARKS_DIRECTORY / "fake_ollama.py"], **popen_options
        ) as process,
        tempfile.TemporaryDirectory() as temporary_directory,
    ):
        os.chdir(temporary_directory)
        os.environ.update(
            OLLAMA_HOST=process.stdout.readline().strip(),
            STRUCTURED_ROUTER_HOME=temporary_directory,
        )
        yield


BENCHMARKS = {
    "commands": measure_commands,
    "calls": measure_calls,
    "library": measure_library,
    "conversation": measure_conversation,
    "batch": measure_batch,
    "proxy": measure_proxy,
}

if __name__ == "__main__":
    with start_fake_ollama():
        for name, run_benchmark in BENCHMARKS.items():
            if name in sys.argv[1:] or len(sys.argv) == 1:
                run_benchmark()
