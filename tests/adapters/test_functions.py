import asyncio
import threading
from datetime import date

import pytest
from mcp.server.mcpserver.exceptions import ToolError as SdkToolError
from pydantic import BaseModel

from structured_router import Router
from structured_router.adapters.functions import run_python_tool
from structured_router.errors import ToolError
from structured_router.schema.python import PythonTool, tool
from structured_router.testing import ScriptedModel, call, say


def run_function(function, timeout_seconds=10, **arguments):
    return asyncio.run(run_python_tool(PythonTool(function), arguments, timeout_seconds))


def get_year(day: date):
    return {"year": day.year}


async def get_year_async(day: date):
    return get_year(day)


@pytest.mark.parametrize(
    "function", [get_year, get_year_async, tool()(get_year), tool()(get_year_async)]
)
def test_return_value_has_outcome_succeeded(function):
    result = run_function(function, day="2026-02-03")
    assert (result.outcome, result.text) == ("succeeded", '{"year": 2026}')
    assert result.structured == {"year": 2026}


def test_pydantic_model_returns_its_instance():
    class Refund(BaseModel):
        day: date

    result = run_function(Refund, day="2026-02-03")
    assert (result.outcome, result.structured) == ("succeeded", {"day": "2026-02-03"})


def test_binding_error_has_outcome_not_run():
    result = run_function(get_year, day="invalid")
    assert result.outcome == "not_run"
    assert "ValidationError" in result.text


def build_failing_function(error):
    def pay_invoice():
        raise error

    return pay_invoice


@pytest.mark.parametrize(
    ("error_type", "expected_text"),
    [
        (ValueError, "ValueError: no postgres://app:[secret]@db/orders"),
        (IndexError, "IndexError: no postgres://app:[secret]@db/orders"),
        (RuntimeError, "RuntimeError"),
    ],
)
def test_exception_is_logged_and_reported_without_password(error_type, expected_text, caplog):
    function = build_failing_function(error_type("no postgres://app:hunter22@db/orders"))
    model = ScriptedModel([call("pay_invoice"), say("Not paid.")])
    with Router(model, tools=[function]) as router:
        answer = router.ask("Pay the invoice")
    result = answer.calls[0].result
    assert (result.outcome, result.text) == ("failed", expected_text)
    assert answer.text.startswith(f"The call to pay_invoice failed: {error_type.__name__}.\n")
    assert "Traceback" in caplog.text and "app:[secret]@db" in caplog.text
    assert "hunter22" not in f"{caplog.text} {model.prompts}"
    assert not any(record.exc_info for record in caplog.records)


def test_known_secret_is_redacted(caplog):
    python_tool = PythonTool(build_failing_function(ValueError("rejected hunter22")))
    result = asyncio.run(run_python_tool(python_tool, {}, 10, {"hunter22"}))
    assert result.text == "ValueError: rejected [secret]"
    assert result.text in caplog.text


@pytest.mark.parametrize("error_type", [ToolError, SdkToolError])
def test_tool_error_is_a_deliberate_message(error_type, caplog):
    result = run_function(build_failing_function(error_type("Invoice 13 is closed.")))
    assert (result.outcome, result.text) == ("failed", "Invoice 13 is closed.")
    assert result.error_type is None
    assert not caplog.records


def build_chained_error(cause):
    error = RuntimeError("request failed")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    "error",
    [
        TimeoutError(),
        ConnectionResetError(),
        build_chained_error(TimeoutError()),
        ExceptionGroup("tasks", [ValueError(), BrokenPipeError()]),
    ],
)
def test_transport_error_has_outcome_unknown_unless_read_only(error):
    function = build_failing_function(error)
    assert run_function(function).outcome == "unknown"
    assert run_function(tool()(function)).outcome == "unknown"
    assert run_function(tool(read_only=True)(function)).outcome == "failed"


def test_timeout_has_outcome_unknown():
    release_event = threading.Event()

    def wait_for_release():
        release_event.wait(10)

    result = run_function(wait_for_release, timeout_seconds=0.05)
    release_event.set()
    assert result.outcome == "unknown"
    assert "did not finish in 0.05 s" in result.text


def test_unserializable_return_value_has_outcome_succeeded():
    def return_huge_integer():
        return 10**5000

    result = run_function(return_huge_integer)
    assert result.outcome == "succeeded"
    assert "The tool ran" in result.text
