import asyncio

from structured_router.servers import magic
from tests.servers.clients import call_over_stdio


def test_magic_over_stdio(tmp_path):
    calls = [("magicoutput", {"obj1": "dog", "obj2": "cat"})]
    assert asyncio.run(call_over_stdio(magic, tmp_path, calls)) == ["WomboWombat"]
