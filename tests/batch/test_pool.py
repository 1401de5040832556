import pytest
from starlette.responses import JSONResponse

from benchmarks.fake_ollama import FakeOllama
from structured_router import Router
from structured_router.batch import run_batch
from structured_router.errors import ModelUnavailable, UsageError
from structured_router.testing import ScriptedModel
from tests.batch.helpers import OUTPUT_PATH, PROMPTS, TOOLS, read_output_rows, run_route_batch


def test_rows_of_unavailable_hosts_are_reassigned(ollama, unreachable_url):
    with FakeOllama().serve() as failing_ollama:
        failing_ollama.faults = [JSONResponse({"error": "model not found"}, 404)] * 9
        hosts = [failing_ollama.url, unreachable_url, ollama.url]
        assert run_route_batch(PROMPTS, hosts=hosts, concurrency=2).ok == 40
    assert len(ollama.decision_prompts) == 40


def test_run_is_resumable_after_last_host_fails(ollama):
    def remove_model(output_row, is_new):
        ollama.models = []

    with pytest.raises(ModelUnavailable):
        run_route_batch(PROMPTS, on_row=remove_model)
    assert 0 < len(read_output_rows()) < 40
    ollama.models = ["fake-model"]
    assert run_route_batch(PROMPTS).ok == 40


def test_validator_exception_fails_only_its_row(ollama):
    validators = {"t": lambda arguments: 1 / arguments["v"]}
    with Router("fake-model", tools=TOOLS, validators=validators) as router:
        assert run_batch(router, PROMPTS[:3], OUTPUT_PATH).failed == 1
    assert "ZeroDivisionError" in read_output_rows()[0]["error"]


def test_invalid_pool_options_raise_usage_error(unreachable_url):
    with Router(ScriptedModel([]), tools=TOOLS) as router:
        with pytest.raises(UsageError, match="concurrency must be at least 1, got 0"):
            run_batch(router, PROMPTS, OUTPUT_PATH, concurrency=0)
        with pytest.raises(UsageError, match=r"hosts requires .* got ScriptedModel"):
            run_batch(router, PROMPTS, OUTPUT_PATH, hosts=[unreachable_url])
