import signal
import subprocess
import sys

import httpx
import pytest

from structured_router.bootstrap import run_private_ollama
from tests.bootstrap.fake_binary import (
    FAKE_OLLAMA_SOURCE,
    find_process_ids,
    install_fake_binary,
    posix_only,
)


@posix_only
def test_caller_exception_propagates_and_stops_the_server(tmp_path):
    install_fake_binary(tmp_path, FAKE_OLLAMA_SOURCE)
    original_handler = signal.getsignal(signal.SIGTERM)
    with (
        pytest.raises(FileNotFoundError),
        run_private_ollama(notify=pytest.fail, cache_directory=tmp_path) as url,
    ):
        process_group_id = httpx.get(url, trust_env=False).json()
        raise FileNotFoundError
    assert not find_process_ids("pgid", process_group_id)
    assert signal.getsignal(signal.SIGTERM) == original_handler


@posix_only
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM"])
def test_signal_stops_the_server_and_its_children(tmp_path, signal_name):
    install_fake_binary(tmp_path, FAKE_OLLAMA_SOURCE)
    code = """
import pathlib, signal, sys
from structured_router.bootstrap import run_private_ollama
signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs start with it ignored.
with run_private_ollama(notify=print, cache_directory=pathlib.Path(sys.argv[1])) as url:
    print(url, flush=True)
    sys.stdin.read()
"""
    command = [sys.executable, "-c", code, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent_process:
        process_group_id = httpx.get(
            parent_process.stdout.readline().decode().strip(), trust_env=False
        ).json()
        assert len(find_process_ids("pgid", process_group_id)) == 2
        parent_process.send_signal(signal.Signals[signal_name])
        assert parent_process.wait(30) != 0
    assert not find_process_ids("pgid", process_group_id)
