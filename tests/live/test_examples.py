"""Runs examples/, and each `python` and `sh` block of the README and docs/, on a real model."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.fake_ollama import serve_app
from structured_router import AsyncRouter, ServerSpec
from structured_router.proxy import create_app
from tests.conftest import ROOT

pytestmark = [pytest.mark.live, pytest.mark.timeout(600)]

EXAMPLES_DIRECTORY = ROOT / "examples"
DOCUMENTATION_PAGES = [
    page
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
    if re.search("```(python|sh)\n", page.read_text())
]


def run_command(*command, expected_exit_code=0):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    # Ray would otherwise rebuild the environment for each worker, when started under `uv run`.
    extra_variables = {
        "PATH": path,
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
    }
    process = subprocess.run(
        list(map(str, command)),
        env=os.environ | extra_variables,
        input="",
        capture_output=True,
        text=True,
        timeout=500,
    )
    assert process.returncode == expected_exit_code, process.stdout + process.stderr
    return process.stdout + process.stderr


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("schema_to_model", "does not match"),
        ("multi_turn", "400"),
        ("memory_assistant", '"content":"'),
        ("python_tools", "StockLevel(item='nuts', count=85)"),
    ],
)
def test_example_prints_expected_output(large_model, name, expected):
    assert expected in run_command(sys.executable, EXAMPLES_DIRECTORY / f"{name}.py", large_model)


@pytest.mark.parametrize("page", DOCUMENTATION_PAGES, ids=lambda page: page.name)
def test_documentation_snippets_run(small_model, page):
    """A page's blocks run in order, in one directory. A comment after each says what it prints."""
    shutil.copytree(EXAMPLES_DIRECTORY, "examples")
    pattern = r"(?s)```(python|sh)\n(.*?)```(?:\n<!-- prints: (.*?) -->)?"
    for language, code, expected in re.findall(pattern, page.read_text()):
        code = code.replace("gemma3", small_model)
        shell = (sys.executable, "-c") if language == "python" else ("bash", "-ec")
        output = run_command(*shell, code)
        assert re.search(expected, output, re.S) if expected else "assert " in code, output


@pytest.mark.parametrize(
    ("client", "expected"),
    [
        *((name, "17") for name in ("openai", "responses", "anthropic", "openai_agents")),
        *(("ollama", "17"), ("pydantic_ai", "17"), ("langchain", "391")),
    ],
)
def test_client_tool_loop_fails_on_ollama_and_succeeds_through_proxy(
    small_model, live_host, client, expected
):
    script_command = (
        "uv",
        "run",
        "-q",
        "--script",
        EXAMPLES_DIRECTORY / "clients" / f"with_{client}.py",
    )
    server_command = ServerSpec.parse("calculator").command if client == "langchain" else ()
    assert "does not support tools" in run_command(
        *script_command, live_host, small_model, *server_command, expected_exit_code=1
    )
    with serve_app(create_app(AsyncRouter())) as url:
        assert expected in run_command(*script_command, url, small_model, *server_command)


def test_ray_example_runs_on_local_cluster(small_model, live_host):
    output = run_command(
        sys.executable, EXAMPLES_DIRECTORY / "ray_data.py", small_model, live_host, live_host
    )
    for city in ("Lisbon", "Oslo", "Nairobi", "Lima"):
        assert f'{city} [{{"name": "get_weather", "arguments": {{"city": "{city}' in output


def test_pipeline_example_goes_from_a_table_to_a_review(small_model):
    output = run_command(EXAMPLES_DIRECTORY / "pipeline" / "run.sh", small_model)
    assert "with 12 examples" in output and "open rows to cases.csv" in output
    assert "6201" in Path("routed.csv").read_text()
