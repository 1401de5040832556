"""Accuracy and latency of typed output, for the router and for instructor.

    python -m benchmarks.extraction MODEL [--cases FILE] [--limit N] [--every K]
                                    [--only router|instructor]

The cases are model-labelled. `expect` lists the allowed values of each key, or is null for a text
without a record. --every is applied before --limit. Each run overwrites the method's result file in
benchmarks/results, one row per case.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date
from itertools import zip_longest
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from pydantic import BaseModel, Field, create_model

from benchmarks import cases
from benchmarks.peers import get_ollama_url
from benchmarks.results import format_table, get_results_path
from structured_router import Router
from structured_router.batch.evaluation import judge_calls
from structured_router.errors import RouterError

MAX_TOKENS = 512
WARM_UP_CASE = {
    "prompt": "My name is Ada.",
    "schema": {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]},
}
_SCALAR_TYPES = {"string": str, "integer": int, "number": float, "boolean": bool}
_ABSENT = object()

type Extractor = Callable[[dict], dict]
"""Returns `record` for a case. It is None if there is no record, and `error` is then the cause."""


def build_pydantic_model(schema: dict, default_name: str) -> type[BaseModel]:
    """Convert an object schema, preserving its descriptions."""
    fields = {
        name: (
            _build_annotation(node, name.title().replace("_", "")),
            Field(
                ... if name in schema.get("required", ()) else None,
                description=node.get("description"),
            ),
        )
        for name, node in schema["properties"].items()
    }
    model_name = schema.get("title", default_name)
    return create_model(model_name, __doc__=schema.get("description"), **fields)


def _build_annotation(schema: dict, model_name: str) -> Any:
    type_names = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
    (type_name,) = set(type_names) - {"null"}
    if "enum" in schema:
        annotation = Literal[*schema["enum"]]
    elif type_name == "object":
        annotation = build_pydantic_model(schema, model_name)
    elif type_name == "array":
        annotation = list[_build_annotation(schema["items"], f"{model_name}Item")]
    elif schema.get("format") == "date":
        annotation = date
    else:
        annotation = _SCALAR_TYPES[type_name]
    return annotation | None if "null" in type_names else annotation


@contextmanager
def open_router_extractor(model: str) -> Iterator[Extractor]:
    def extract_record(case: dict) -> dict:
        try:
            return {"record": router.ask(case["prompt"], output=case["schema"]).output}
        except RouterError as error:
            return {"record": None, "error": repr(error)[:200]}

    with Router(model) as router:
        yield extract_record


@contextmanager
def open_instructor_extractor(model: str) -> Iterator[Extractor]:
    """Use the client of instructor's Ollama guide: JSON mode, with the default retries."""
    import instructor
    from instructor.core import IncompleteOutputException, InstructorRetryException

    def extract_record(case: dict) -> dict:
        try:
            record = client.create(
                messages=[{"role": "user", "content": case["prompt"]}],
                response_model=build_pydantic_model(case["schema"], "Record"),
                temperature=0,
                max_tokens=MAX_TOKENS,
            )
        except (IncompleteOutputException, InstructorRetryException) as error:
            return {"record": None, "error": repr(error)[:200]}
        return {"record": record.model_dump(mode="json", exclude_unset=True)}

    client = instructor.from_provider(
        f"ollama/{model}", base_url=f"{get_ollama_url()}/v1", mode=instructor.Mode.JSON
    )
    with client.client:
        yield extract_record


EXTRACTORS = {"router": open_router_extractor, "instructor": open_instructor_extractor}


def score_leaves(actual: Any, allowed_values: list, path: str = "") -> dict[str, bool]:
    """Map the path of each expected or returned leaf to whether it is correct.

    List items are compared by index, and an empty list is one leaf. All leaves of a missing object
    are wrong, including the optional ones. An empty `allowed_values` marks an unexpected value.
    """
    if actual is _ABSENT and "" in allowed_values:
        return {path: True}
    alternatives = [_score_alternative(actual, value, path) for value in allowed_values]
    return min(
        alternatives or [_score_alternative(actual, _ABSENT, path)],
        key=lambda scores: sum(not is_correct for is_correct in scores.values()),
    )


def _score_alternative(actual: Any, expected: Any, path: str) -> dict[str, bool]:
    structure = actual if expected is _ABSENT else expected
    has_same_type = type(actual) is type(structure)
    if isinstance(structure, dict) and structure:
        actual_fields = actual if has_same_type else {}
        expected_fields = {} if expected is _ABSENT else expected
        children = [
            (key, actual_fields.get(key, _ABSENT), expected_fields.get(key, []))
            for key in expected_fields | actual_fields
        ]
    elif isinstance(structure, list) and (structure or (has_same_type and actual)):
        item_pairs = zip_longest(
            actual if has_same_type else [],
            [] if expected is _ABSENT else expected,
            fillvalue=_ABSENT,
        )
        children = [
            (index, item, [] if expected_item is _ABSENT else [expected_item])
            for index, (item, expected_item) in enumerate(item_pairs)
        ]
    else:
        return {path: _matches_leaf(actual, expected)}
    return {
        leaf_path: is_correct and has_same_type
        for key, value, allowed_values in children
        for leaf_path, is_correct in score_leaves(value, allowed_values, f"{path}/{key}").items()
    }


def _matches_leaf(actual: Any, expected: Any) -> bool:
    call, expected_call = (
        {"name": "", "arguments": {"value": value}} for value in (actual, [expected])
    )
    return judge_calls([call], [expected_call], match="bfcl") == "correct"


def score_record(record: dict | None, expected: dict | None) -> dict:
    scores = {}
    if record is not None or expected is not None:
        scores = score_leaves(record, [] if expected is None else [expected])
    wrong_fields = [path for path, is_correct in scores.items() if not is_correct]
    return {"field_count": len(scores), "wrong_fields": wrong_fields}


def evaluate_method(method: str, model: str, rows: list[dict]) -> list[dict]:
    results = []
    path = get_results_path(f"{model} extraction {method}")
    path.parent.mkdir(exist_ok=True)
    with EXTRACTORS[method](model) as extract_record:
        if error := extract_record(WARM_UP_CASE).get("error"):
            print(f"The warm-up request of {method} failed: {error}", file=sys.stderr)
        with path.open("w", encoding="utf-8") as results_file:
            for case in rows:
                start_time = time.perf_counter()
                result = {"id": case["id"], "category": case["category"], **extract_record(case)}
                result["seconds"] = time.perf_counter() - start_time
                result |= score_record(result["record"], case["expect"])
                print(json.dumps(result, ensure_ascii=False), file=results_file, flush=True)
                results.append(result)
    return results


def summarize_results(results: list[dict]) -> list:
    wrong_field_count = sum(len(result["wrong_fields"]) for result in results)
    field_count = sum(result["field_count"] for result in results)
    return [
        f"{wrong_field_count} of {field_count}",
        f"{sum(not result['wrong_fields'] for result in results)} of {len(results)}",
        sum(result["record"] is not None and bool(result["wrong_fields"]) for result in results),
        f"{fmean(result['seconds'] for result in results):.2f}",
    ]


def parse_positive_integer(text: str) -> int:
    if (value := int(text)) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, got {value}")
    return value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument(
        "--cases", type=Path, default=cases.BENCHMARKS_DIRECTORY / "extraction.jsonl"
    )
    parser.add_argument("--limit", type=parse_positive_integer)
    parser.add_argument("--every", type=parse_positive_integer, default=1)
    parser.add_argument("--only", choices=EXTRACTORS)
    options = parser.parse_args()
    rows = cases.read_jsonl(options.cases)[:: options.every][: options.limit]
    table_rows = [
        [method, *summarize_results(evaluate_method(method, options.model, rows))]
        for method in ([options.only] if options.only else EXTRACTORS)
    ]
    headings = ["Wrong fields", "Correct records", "Valid with a wrong field", "Seconds per case"]
    print(format_table([options.model, *headings], table_rows))


if __name__ == "__main__":
    main()
