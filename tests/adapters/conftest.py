import pytest

from structured_router import Router
from tests.adapters.fake_engine_server import engine_server, open_model, start_engine
from tests.conftest import FAULTY_SERVER

__all__ = ["engine_server", "open_model", "start_engine"]


@pytest.fixture
def faulty_router():
    with Router(servers=[FAULTY_SERVER]) as router:
        yield router
