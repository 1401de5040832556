import logging
import os
import shutil
import signal
from pathlib import Path

import psutil
import pytest
from mcp import types
from mcp.client import stdio
from mcp.server import Server

from structured_router import Router, ServerSpec
from structured_router.adapters import mcp_server, mcp_session
from tests.conftest import FAULTY_SERVER, read_call_log


def test_failed_restart_is_not_run_unless_an_attempt_was_sent():
    working_directory = Path("server").resolve()
    working_directory.mkdir()
    spec = ServerSpec.parse(FAULTY_SERVER).model_copy(update={"cwd": working_directory})
    with Router(servers=[spec]) as router:
        shutil.rmtree(working_directory)
        retried_result = router.call("exit_read_only")
        unsent_result = router.call("write", {"text": "a"})
    assert (retried_result.outcome, unsent_result.outcome) == ("unknown", "not_run")
    assert "may or may not have run" in retried_result.text
    assert "did not start" in unsent_result.text


def test_progress_notifications_become_events(faulty_router):
    events = []
    faulty_router.call("report_progress", on_event=events.append)
    messages = [event.message for event in events if event.type == "tool_progress"]
    assert messages == ["step 1", "step 2"]


def test_call_with_unknown_outcome_is_not_retried(faulty_router):
    result = faulty_router.call("die")
    assert (
        result.outcome == "unknown"
        and "may or may not have run" in result.text
        and "fatal error" in result.text
    )
    assert faulty_router.call("write", {"text": "again"}).text == "wrote again"
    assert read_call_log() == ["die", "again"]


def test_read_only_call_is_retried(faulty_router):
    assert faulty_router.call("exit_on_first_call").text == "recovered"


def test_server_that_exited_while_idle_is_restarted_before_next_call(faulty_router):
    process = psutil.Process(int(faulty_router.call("pid").text))
    process.kill()
    psutil.wait_procs([process], timeout=10)
    faulty_router.toolset  # noqa: B018  (the round trip lets the worker detect the closed pipe)
    assert faulty_router.call("write", {"text": "once"}).text == "wrote once"


@pytest.fixture
def shorten_health_check(monkeypatch):
    monkeypatch.setattr(mcp_server, "_HEALTH_CHECK_TIMEOUT_SECONDS", 0.5)


@pytest.fixture
def shorten_termination(monkeypatch):
    monkeypatch.setattr(stdio, "PROCESS_TERMINATION_TIMEOUT", 0.1)


@pytest.mark.usefixtures("shorten_health_check", "shorten_termination")
def test_timeout_restarts_only_an_unresponsive_server():
    with Router(servers=[FAULTY_SERVER], timeout=1) as router:
        initial_pid = router.call("pid").text
        result = router.call("slow")
        assert result.outcome == "unknown"
        assert "timed out after 1 s" in result.text
        assert router.call("pid").text == initial_pid
        assert router.call("block_event_loop").outcome == "unknown"
        assert router.call("pid").text != initial_pid
    assert not psutil.pid_exists(int(initial_pid))


def start_write(router, *, block_loop):
    """Return the server's pid, after a write that outlasts its timeout."""
    pid = int(router.call("pid").text)
    assert router.call("write_after_signal", {"block_loop": block_loop}).outcome == "unknown"
    return pid


@pytest.mark.usefixtures("shorten_health_check")
def test_server_that_is_blocked_by_a_write_is_not_replaced():
    with Router(servers=[FAULTY_SERVER], timeout=1) as router:
        pid = start_write(router, block_loop=True)
        result = router.call("write", {"text": "refused"})
        assert result.outcome == "not_run"
        assert "has not finished write_after_signal" in result.text
        os.kill(pid, signal.SIGUSR1)
        assert router.call("pid").text == str(pid)
    assert read_call_log() == ["write started", "write finished"]


@pytest.mark.usefixtures("shorten_health_check")
def test_replacement_after_long_block_leaves_the_write_running(monkeypatch):
    monkeypatch.setattr(mcp_server, "_MAX_UNRESPONSIVE_SECONDS", -1)
    with Router(servers=[FAULTY_SERVER], timeout=1) as router:
        process = psutil.Process(start_write(router, block_loop=True))
        assert int(router.call("pid").text) != process.pid
        process.send_signal(signal.SIGUSR1)
    assert read_call_log() == ["write started", "write finished"]
    assert not process.is_running()


def test_close_waits_for_a_write_that_timed_out(make_router, monkeypatch):
    class FinishWriteHandler(logging.Handler):
        def emit(self, record):
            assert "to finish write_after_signal" in record.getMessage()
            os.kill(pid, signal.SIGUSR1)

    monkeypatch.setattr(mcp_session.logger, "handlers", [FinishWriteHandler()])
    with make_router(servers=[FAULTY_SERVER], timeout=1) as router:
        pid = start_write(router, block_loop=False)
        assert router.call("pid").text == str(pid)
    assert read_call_log() == ["write started", "write finished"]


@pytest.mark.usefixtures("shorten_termination")
def test_close_stops_a_write_that_never_finishes(monkeypatch, caplog):
    monkeypatch.setattr(mcp_session, "_WRITE_GRACE_SECONDS", 0)
    with Router(servers=[FAULTY_SERVER], timeout=1) as router:
        pid = start_write(router, block_loop=True)
    assert not psutil.pid_exists(pid)
    assert "write_after_signal, which may be partially applied" in caplog.text


def test_pagination_stops_on_repeated_cursor():
    async def list_tools(context, params):
        page = int(params.cursor) if params and params.cursor else 0
        tool = types.Tool(name=f"t{page}", input_schema={"type": "object"})
        return types.ListToolsResult(tools=[tool], next_cursor=str(page % 3 + 1))

    with Router(servers=[Server("paged", on_list_tools=list_tools)]) as router:
        assert router.toolset.names == ("t0", "t1", "t2", "t3")
