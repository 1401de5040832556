import json
from pathlib import Path

from starlette.responses import JSONResponse

from structured_router import Router
from structured_router.batch import run_batch
from tests.schema.sample_schemas import build_object_schema, build_tool_definition

TOOLS = [build_tool_definition(build_object_schema({"type": "integer"}))]
PROMPTS = [f't {{"v": {value}}}' for value in range(40)]
OUTPUT_PATH = Path("out.jsonl")


def read_output_rows():
    return [json.loads(line) for line in OUTPUT_PATH.read_text().splitlines()]


def build_faults(request_count, status=500):
    """Return responses for `FakeOllama.faults`. The client does not retry this message."""
    return [JSONResponse({"error": "unable to load model"}, status)] * request_count


def run_route_batch(source, *, policy=None, **options):
    with Router("fake-model", tools=TOOLS, policy=policy) as router:
        return run_batch(router, source, OUTPUT_PATH, **options)
