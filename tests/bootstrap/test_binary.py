import pytest

from structured_router.errors import SetupError
from tests.bootstrap.fake_binary import (
    FAKE_OLLAMA_SOURCE,
    install_fake_binary,
    start_and_stop_server,
)


def test_incomplete_install_is_deleted_and_retried(tmp_path, monkeypatch):
    binary_path = install_fake_binary(tmp_path, FAKE_OLLAMA_SOURCE, is_complete=False)
    messages = []

    async def raise_network_error(*args, **kwargs):
        assert "conda-forge" in messages[0]
        raise RuntimeError("no route")

    monkeypatch.setattr("rattler.solve", raise_network_error)
    with pytest.raises(SetupError, match=r"no route\nCheck the network"):
        start_and_stop_server(tmp_path, messages.append)
    assert not binary_path.exists()
