import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from filelock import FileLock

from structured_router.errors import SetupError
from tests.bootstrap.fake_binary import (
    FAKE_OLLAMA_SOURCE,
    install_fake_binary,
    posix_only,
    start_and_stop_server,
)


def test_cache_path_that_is_a_file_raises_setup_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(SetupError, match="writable directory"):
        start_and_stop_server(tmp_path / "file")


@posix_only
def test_startup_blocks_until_cache_lock_is_released(tmp_path):
    install_fake_binary(tmp_path, FAKE_OLLAMA_SOURCE)
    waiting_event = threading.Event()
    with ThreadPoolExecutor() as pool:
        with FileLock(tmp_path / "setup.lock"):
            future = pool.submit(
                start_and_stop_server, tmp_path, lambda message: waiting_event.set()
            )
            assert waiting_event.wait(30)
            assert not future.done()
        assert future.result(60).startswith("http://127.0.0.1:")
