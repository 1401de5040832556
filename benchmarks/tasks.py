"""Whole tasks on real MCP servers, for the router, Ollama's native tools and forge.

    python -m benchmarks.tasks MODEL [--method auto|native|forge]... [--limit N] [--start N]

The tasks in tasks.json are model-written. Each gets a new git repository and memory database. It
passes if every answer matches its `expect`, and its shell `check` then exits 0. Results are kept
in benchmarks/results, so a run that was killed resumes.
"""

import argparse
import asyncio
import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, chdir
from functools import partial
from pathlib import Path

from benchmarks.cases import BENCHMARKS_DIRECTORY
from benchmarks.peers import get_ollama_url
from benchmarks.results import format_score, format_table, measure_missing
from benchmarks.servers import build_servers
from structured_router import AsyncRouter, Policy
from structured_router.servers.memory import MemoryTools

SUITE = json.loads((BENCHMARKS_DIRECTORY / "tasks.json").read_bytes())
TURN_TIMEOUT_SECONDS = 240

type Agent = Callable[[str], Awaitable[str]]
"""Answers the next prompt of one conversation."""


def create_router_agent(router: AsyncRouter) -> Agent:
    conversation = None

    async def answer_prompt(prompt: str) -> str:
        nonlocal conversation
        answer = await router.ask(prompt, conversation)
        conversation = answer.conversation
        return answer.text

    return answer_prompt


def create_forge_agent(router: AsyncRouter) -> Agent:
    """The router only connects forge to the servers."""
    import forge
    from forge.tools.respond import respond_tool

    messages = []

    async def call_tool(name: str, /, **arguments) -> str:
        given = {key: value for key, value in arguments.items() if value is not None}
        return (await router.call(name, given)).text

    async def answer_prompt(prompt: str) -> str:
        tools = {"respond": respond_tool()}
        for tool in await router.toolset():
            spec = forge.ToolSpec.from_json_schema(tool.name, tool.description, tool.input_schema)
            tools[tool.name] = forge.ToolDef(spec=spec, callable=partial(call_tool, tool.name))
        workflow = forge.Workflow(
            name="task",
            description="Help the user.",
            tools=tools,
            required_steps=[],
            terminal_tool="respond",
            system_prompt_template=f"Use the tools. The working directory is {Path.cwd()}.",
        )
        runner = forge.WorkflowRunner(
            forge.OllamaClient(router.model, get_ollama_url(), temperature=0, think=False),
            forge.ContextManager(forge.TieredCompact(), budget_tokens=4096),
            on_message=messages.append,
        )
        if messages:
            metadata = forge.MessageMeta(forge.MessageType.USER_INPUT)
            messages.append(forge.Message(forge.MessageRole.USER, prompt, metadata))
        return str(await runner.run(workflow, prompt, initial_messages=[*messages] or None))

    return answer_prompt


def prepare_repository(directory: Path, setup_command: str) -> None:
    run_command = partial(subprocess.run, shell=True, cwd=directory, check=True)
    run_command("git init -qb trunk && git config user.name Dev && git config user.email d@e.test")
    for commit in SUITE["commits"]:
        for name, text in commit["files"].items():
            (directory / name).parent.mkdir(exist_ok=True)
            (directory / name).write_text(text)
        run_command(f"git add -A && git commit -qm '{commit['message']}'")
    run_command(setup_command)


async def run_turns(model: str, method: str, servers: list, turns: list[dict]) -> dict:
    create_agent = create_forge_agent if method == "forge" else create_router_agent
    options = {"strategy": "native", "think": False} if method == "native" else {}
    async with AsyncRouter(model, servers, policy=Policy(allow=["*"]), **options) as router:
        agent, answers, start_time = None, [], time.perf_counter()
        for turn in turns:
            if agent is None or turn.get("is_new_conversation"):
                agent = create_agent(router)
            try:
                answers.append(await asyncio.wait_for(agent(turn["prompt"]), TURN_TIMEOUT_SECONDS))
            except Exception as error:  # Any method's error fails the task.
                print(f"{method}: {error!r:.200}")
                answers.append("")
        return {"answers": answers, "seconds": time.perf_counter() - start_time}


def run_task(model: str, method: str, task: dict) -> dict:
    # One path for all tasks keeps the list of tools in Ollama's prompt cache, as in real use.
    root = Path(tempfile.gettempdir(), f"tasks-{os.getpid()}")
    with ExitStack() as stack:
        root.mkdir(mode=0o700)
        stack.callback(shutil.rmtree, root)
        directory, memory = Path(root, "project"), MemoryTools(Path(root, "memory.db"))
        directory.mkdir()
        prepare_repository(directory, task.get("setup", ":"))
        for content in SUITE["memories"]:
            memory.remember(content)
        servers = [build_servers(directory, memory.path)[name] for name in task["servers"]]
        with chdir(directory):
            row = asyncio.run(run_turns(model, method, servers, task["turns"]))
        Path(root, "memories.json").write_text(memory.browse(limit=50))
        command = f"MEMORIES=../memories.json; {task.get('check', ':')}"
        is_done = subprocess.run(command, shell=True, cwd=directory).returncode == 0
    pairs = zip(task["turns"], row["answers"], strict=True)
    is_answered = all(re.search(turn.get("expect", "."), text, re.I) for turn, text in pairs)
    return row | {"correct": is_done and is_answered}


def measure_tasks(model: str, methods: list[str], tasks: list[dict]) -> str:
    rows = []
    for method in methods:
        results = measure_missing(
            f"{model} tasks {method}", tasks, partial(run_task, model, method)
        )
        rows.append([model, method, *format_score(results)])
    return format_table(["Whole tasks", "Method", "Correct", "95% interval", "Seconds"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("--method", action="append", choices=["auto", "native", "forge"])
    parser.add_argument("--start", type=int)
    parser.add_argument("--limit", type=int)
    options = parser.parse_args()
    tasks = SUITE["tasks"][options.start :][: options.limit]
    print(measure_tasks(options.model, options.method or ["auto"], tasks))


if __name__ == "__main__":
    main()
