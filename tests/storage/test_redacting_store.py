import pytest

from structured_router import Router, ServerSpec, SqliteStore
from structured_router.errors import ConversationError
from structured_router.testing import ScriptedModel, call, say
from tests.conftest import FAULTY_SERVER, read_call_log

PROMPT = "Move the orders table to postgres"


def build_spec(**env):
    return ServerSpec.parse(FAULTY_SERVER).model_copy(update={"env": env})


def test_request_and_argument_stay_whole_and_the_store_has_no_secret():
    spec = build_spec(CASSANDRA_KEYSPACE="orders", POSTGRES_PASSWORD="postgres")
    first_model = ScriptedModel([call("write", text="orders to postgres")])
    with Router(first_model, [spec], store=SqliteStore()) as router:
        id = router.ask(PROMPT).conversation.id
    second_model = ScriptedModel([say("Moved to postgres.")])
    with Router(second_model, [spec], store=SqliteStore()) as router:
        assert router.resume(id, approved=True).calls[0].result.text == "wrote orders to [secret]"
    for model in (first_model, second_model):
        assert any(PROMPT in message.content for message in model.prompts[-1].messages)
    assert read_call_log() == ["orders to postgres"]
    assert b"postgres" not in SqliteStore().path.read_bytes()


@pytest.mark.parametrize("name", ["ENVIRONMENT", "API_KEY"])
def test_approval_binds_to_the_server_identity(name):
    model = ScriptedModel([call("write", text="x")])
    with Router(model, [build_spec(**{name: "staging-1"})], store=SqliteStore()) as router:
        id = router.ask("Write x").conversation.id
    with (
        Router(model, [build_spec(**{name: "production"})], store=SqliteStore()) as router,
        pytest.raises(ConversationError, match="another address, command, environment"),
    ):
        router.resume(id, approved=True)
    assert read_call_log() == []
