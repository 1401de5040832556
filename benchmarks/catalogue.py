"""Accuracy with a complete tool catalogue, compared with ten tools per case.

    python -m benchmarks.catalogue MODEL CASES.jsonl TOOLS.json...

Uses the held-out third of the cases. The ten are the expected tools and seeded random others.
"""

import random
import sys
from pathlib import Path

from benchmarks import cases
from benchmarks.routing import create_recording_model, evaluate_router, format_category_table
from structured_router import Tool
from structured_router.config.files import read_tools


def sample_ten_tools(tools: list[Tool], case: dict) -> list[Tool]:
    expected_names = {call["name"] for call in case["expect"]}
    distractors = random.Random(case["id"]).sample(
        [tool for tool in tools if tool.name not in expected_names], 10 - len(expected_names)
    )
    return [tool for tool in tools if tool.name in expected_names or tool in distractors]


def main(model: str, cases_path: str, *tool_paths: str) -> None:
    rows = cases.select_held_out(cases.read_jsonl(Path(cases_path)))
    tools = [tool for tool_path in tool_paths for tool in read_tools(tool_path)]
    catalogue_outcomes = evaluate_router(
        create_recording_model(model, replay=False), rows, tools=tools
    )
    print(format_category_table(f"{len(tools)} tools", catalogue_outcomes), flush=True)
    print(
        format_category_table(
            "10 tools",
            evaluate_router(
                model, [case | {"tools": sample_ten_tools(tools, case)} for case in rows]
            ),
        )
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
