import pytest

from structured_router.bootstrap import server
from structured_router.errors import SetupError
from tests.bootstrap.fake_binary import install_fake_binary, posix_only, start_and_stop_server


@posix_only
def test_startup_error_includes_log_tail(tmp_path):
    install_fake_binary(tmp_path, "print('out of memory'); raise SystemExit(3)")
    with pytest.raises(SetupError, match=r"(?s)status 3.*out of memory.*Delete"):
        start_and_stop_server(tmp_path)


@posix_only
def test_non_executable_binary_raises_setup_error(tmp_path):
    install_fake_binary(tmp_path, "").chmod(0o644)
    with pytest.raises(SetupError, match="could not be executed"):
        start_and_stop_server(tmp_path)


@posix_only
def test_unresponsive_server_times_out(tmp_path, monkeypatch):
    install_fake_binary(tmp_path, "import signal; signal.pause()")
    monkeypatch.setattr(server, "STARTUP_TIMEOUT_SECONDS", 0.2)
    with pytest.raises(SetupError, match="did not respond"):
        start_and_stop_server(tmp_path)
