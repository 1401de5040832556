import pytest


@pytest.fixture(autouse=True)
def set_test_variables(monkeypatch):
    monkeypatch.setenv("TOKEN", "test-token")
    monkeypatch.delenv("UNSET", raising=False)
