import pytest


@pytest.fixture(autouse=True)
def database_path(tmp_path, monkeypatch):
    monkeypatch.setenv("STRUCTURED_ROUTER_HOME", str(tmp_path / "home"))
    return tmp_path / "home" / "memory.db"
