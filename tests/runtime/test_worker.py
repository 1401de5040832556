import asyncio
import pickle
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from structured_router import Router
from structured_router.errors import RouterClosed
from tests.conftest import COMMAND, FAULTY_SERVER


def assert_terminated(processes):
    """An orphan that was killed stays a zombie until the system reaps it."""
    _, alive = psutil.wait_procs(processes, timeout=2)
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []


def test_each_thread_gets_its_own_reply_from_one_session():
    with Router(servers=[FAULTY_SERVER]) as router, ThreadPoolExecutor(16) as pool:
        texts = [str(n) for n in range(200)]
        assert list(pool.map(lambda text: router.call("echo", {"text": text}).text, texts)) == texts
        assert router.call("pid").text == router.call("pid").text


def test_router_works_inside_a_running_event_loop(notes):
    async def run_notebook_cell():
        with Router(servers=[notes]) as router:
            return router.call("read", {"key": "a"}).text

    assert asyncio.run(run_notebook_cell()) == "note a"


def test_closing_fails_waiting_callers_and_leaves_no_process():
    started = threading.Event()
    with ThreadPoolExecutor() as pool:
        with Router(servers=[FAULTY_SERVER]) as router:
            processes = [
                psutil.Process(int(router.call(name).text)) for name in ("pid", "spawn_child")
            ]
            future = pool.submit(router.call, "slow", on_event=lambda _: started.set())
            assert started.wait(30)
        assert isinstance(future.exception(30), RouterClosed)
    assert_terminated(processes)
    assert "structured-router" not in [thread.name for thread in threading.enumerate()]
    router.close()
    with pytest.raises(RouterClosed):
        router.call("pid")


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_stops_the_command_and_its_servers(signal_number):
    command = [COMMAND, "call", "block_event_loop", "-s", FAULTY_SERVER, "--trace"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr.readline() == "-> block_event_loop\n"
        servers = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal_number)
        assert process.wait(30) == 128 + signal_number
        assert "Traceback" not in process.stderr.read()
    assert servers
    assert_terminated(servers)


def test_router_pickles_as_its_arguments():
    with pickle.loads(pickle.dumps(Router(servers=["calculator"], timeout=5))) as router:
        assert router.call("add", {"a": 12, "b": 30}).text == "42"
