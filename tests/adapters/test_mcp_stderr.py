import errno
import os
import tempfile
import tracemalloc

import pytest

from structured_router import Router, ServerSpec
from structured_router.errors import ServerError
from tests.conftest import FAULTY_SERVER

SECRET = "".join(f"Z{index}" for index in range(500))


def get_startup_error(script):
    spec = ServerSpec(name="broken", command=("sh", "-c", script), env={"API_KEY": SECRET})
    with pytest.raises(ServerError) as error, Router(servers=[spec]):
        pass
    return str(error.value)


def test_large_stderr_uses_no_disk_and_bounded_memory():
    get_startup_error("true")  # Imports the SDK, whose memory is not part of the measurement.
    tracemalloc.start()
    try:
        message = get_startup_error(
            "yes | head -c 50000000 >&2; [ -p /dev/fd/2 ] && echo stderr is a pipe >&2"
        )
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert message.endswith("stderr is a pipe")
    assert peak_bytes < 10_000_000


@pytest.mark.parametrize(
    "script",
    [
        'for _ in $(seq 100); do printf %s "$API_KEY"; done; printf %01400d 0',
        'for _ in $(seq 100); do printf %s "$API_KEY"; done',
        'printf %s%01400d "$API_KEY" 0',
        'printf %.100s "$API_KEY"',
    ],
)
def test_truncated_secret_is_redacted(script):
    message = get_startup_error(f"({script}) >&2")
    assert "did not start" in message
    assert "Z" not in message


def test_server_starts_without_a_temporary_directory(monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "missing")
    assert get_startup_error("echo started >&2").endswith("started")


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EMFILE, errno.EIO])
def test_os_error_at_startup_is_a_server_error(monkeypatch, code):
    def raise_error():
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "pipe", raise_error)
    with (
        pytest.raises(ServerError, match=f"did not start: .*{os.strerror(code)}"),
        Router(servers=[FAULTY_SERVER]),
    ):
        pass
