import json

import numpy as np
import pytest

from structured_router import Router, ServerSpec
from structured_router.errors import ModelError, ModelUnavailable
from structured_router.ray import RouteRows
from structured_router.testing import ScriptedModel, call
from tests.batch.helpers import PROMPTS, TOOLS, build_faults
from tests.conftest import FAULTY_SERVER

pytest.importorskip("ray")


def test_route_rows_adds_result_columns_and_preserves_input_columns(ollama):
    batch = {
        "prompt": np.array([PROMPTS[1], PROMPTS[2]]),
        "tools": np.array([json.dumps(TOOLS), "not JSON"]),
        "error": np.array(["a", "b"]),
        "input_error": np.array(["c", "d"]),
    }
    with Router("fake-model") as router:
        columns = RouteRows(router)(batch)
    assert [json.loads(calls) for calls in columns["calls"]] == [
        [{"name": "t", "arguments": {"v": 1}}],
        [],
    ]
    assert list(columns["error"]) == [
        "",
        "Line 2: `tools` must be a list of tool definitions, got str.",
    ]
    assert np.isnan(columns["confidence"][1])
    assert list(columns["input_error"]) == ["a", "b"]
    assert list(columns["input_input_error"]) == ["c", "d"]


def route_prompts(prompts, retry_delays=(0, 0)):
    with Router("fake-model", tools=TOOLS) as router:
        return RouteRows(router, retry_delays=retry_delays)({"prompt": np.array(prompts)})


def test_rows_are_retried_after_outage(ollama):
    ollama.faults = build_faults(3)
    assert list(route_prompts(PROMPTS[:2])["error"]) == ["", ""]


def test_persistent_outage_raises(ollama):
    ollama.faults = build_faults(100)
    with pytest.raises(ModelUnavailable, match="status 500"):
        route_prompts(PROMPTS[:1], retry_delays=[0] * 5)


def test_row_that_always_fails_does_not_fail_batch():
    error = ModelError("The runner crashed.")
    model = ScriptedModel([error, call("t", v=1), error, error])
    with Router(model, tools=TOOLS) as router:
        columns = RouteRows(router)({"prompt": np.array(["Poison", "Valid"])})
    assert list(columns["retry"]) == [True, False]
    assert list(columns["error"]) == ["Line 1: The runner crashed.", ""]


def test_incomplete_rows_need_review(ollama):
    columns = route_prompts(["\n".join(PROMPTS[:8]), "Which one?", PROMPTS[0]])
    assert list(columns["review"]) == [True, True, False]
    assert "max_calls=8" in columns["review_reason"][0]


def test_columns_are_redacted():
    secret = "s3cret-value"
    server = ServerSpec.parse(FAULTY_SERVER).model_copy(update={"env": {"API_TOKEN": secret}})
    with Router(ScriptedModel([call("write", text=secret)]), [server]) as router:
        columns = RouteRows(router)({"prompt": np.array([f"Write {secret}"]), "n": np.array([1])})
    assert secret not in str(columns)
    assert (columns["prompt"][0], columns["n"][0]) == ("Write [secret]", 1)
    assert "secret" in columns["review_reason"][0]
