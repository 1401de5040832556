"""The labelled cases. BFCL (Gorilla project, Apache-2.0) is read from the `bfcl-eval` wheel."""

import json
import subprocess
import sys
from pathlib import Path

BENCHMARKS_DIRECTORY = Path(__file__).parent
RESULTS_DIRECTORY = BENCHMARKS_DIRECTORY / "results"
_BFCL_REQUIREMENT = "bfcl-eval==2026.3.23"
_JSON_SCHEMA_TYPES = {"dict": "object", "float": "number", "tuple": "array"}


def read_jsonl(path: Path) -> list[dict]:
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines if line.strip()]


def select_held_out(items: list) -> list:
    """Return every third item. No prompt or weight was tuned on these."""
    return items[2::3]


def select_tuning(items: list) -> list:
    return [item for index, item in enumerate(items) if index % 3 != 2]


def load_bfcl_cases(select_split=select_held_out) -> list[dict]:
    """Each line of the id file has one case per category, so six consecutive cases are balanced."""
    lines = select_split((BENCHMARKS_DIRECTORY / "bfcl_dev_ids.txt").read_text().splitlines())
    case_ids = [case_id for line in lines for case_id in line.split()]
    data_directory, questions, answers = _install_bfcl_data(), {}, {}
    for category in {_get_category(case_id) for case_id in case_ids}:
        name = f"BFCL_v4_{category}.json"
        questions |= {row["id"]: row for row in read_jsonl(data_directory / name)}
        if (path := data_directory / "possible_answer" / name).exists():
            answers |= {row["id"]: row["ground_truth"] for row in read_jsonl(path)}
    return [_build_case(questions[case_id], answers.get(case_id, [])) for case_id in case_ids]


def _install_bfcl_data() -> Path:
    target_directory = RESULTS_DIRECTORY / "bfcl"
    if not target_directory.exists():
        install_command = ["uv", "pip", "install", "-q", "--no-deps", "--python", sys.executable]
        subprocess.run(
            [*install_command, "--target", target_directory, _BFCL_REQUIREMENT], check=True
        )
    return target_directory / "bfcl_eval" / "data"


def _get_category(case_id: str) -> str:
    return case_id.rsplit("_", 1)[0]


def _build_case(question: dict, answer: list[dict]) -> dict:
    tools = [
        {
            "name": function["name"],
            "description": function["description"],
            "inputSchema": _convert_schema(function["parameters"]),
        }
        for function in question["function"]
    ]
    return {
        "id": question["id"],
        "category": _get_category(question["id"]),
        "messages": question["question"][0],
        "tools": tools,
        "expect": [
            {"name": name, "arguments": arguments}
            for call in answer
            for name, arguments in call.items()
        ],
    }


def _convert_schema(node: dict) -> dict:
    """Convert BFCL's Python type names to JSON Schema types."""
    schema = {key: value for key, value in node.items() if key != "optional"}
    if schema.get("type") == "any":
        del schema["type"]
    elif "type" in schema:
        schema["type"] = _JSON_SCHEMA_TYPES.get(schema["type"], schema["type"])
    if "properties" in schema:
        schema["properties"] = {
            name: _convert_schema(property_schema)
            for name, property_schema in node["properties"].items()
        }
    if "items" in schema:
        schema["items"] = _convert_schema(node["items"])
    return schema
