import pytest
from starlette.responses import JSONResponse

from structured_router import RepairFailed
from structured_router.errors import ContextOverflow, ModelUnavailable, UsageError
from tests.adapters.ollama_requests import TOOLS, build_error_response, route_prompt


def test_prompt_truncation_is_disabled(chat_only_ollama):
    route_prompt()
    (body,) = chat_only_ollama.chats
    assert (body["truncate"], body["options"]["repeat_penalty"]) == (False, 1)
    assert "shift" not in body
    chat_only_ollama.faults = [
        build_error_response(400, "the input length exceeds the context length")
    ]
    with pytest.raises(ContextOverflow, match="--context"):
        route_prompt()


def test_incomplete_reply_is_not_a_call(chat_only_ollama):
    content = '{"calls": [{"name": "t", "parameters": {"v": 1}}]}'
    chat_only_ollama.faults = [JSONResponse({"message": {"content": content}, "done": False})] * 3
    with pytest.raises(RepairFailed):
        route_prompt()


@pytest.mark.parametrize(
    ("models", "expected_model"), [(["phi", "gemma3:4b"], "gemma3:4b"), (["phi"], "phi")]
)
def test_default_model_selection(chat_only_ollama, models, expected_model):
    chat_only_ollama.models = models
    route_prompt(model=None)
    assert chat_only_ollama.chats[0]["model"] == expected_model


def test_ambiguous_missing_or_unreachable_model_raises(chat_only_ollama, unreachable_url):
    chat_only_ollama.models = ["phi", "smol"]
    with pytest.raises(UsageError, match="--model: phi, smol"):
        route_prompt(model=None)
    with pytest.raises(ModelUnavailable, match="ollama pull other"):
        route_prompt(model="other")
    with pytest.raises(ModelUnavailable, match="ollama serve"):
        route_prompt(host=unreachable_url)


def test_local_only_rejects_cloud_model(chat_only_ollama):
    chat_only_ollama.details["remote_host"] = "https://cloud.invalid"
    with pytest.raises(UsageError, match="cloud"):
        route_prompt(local_only=True)
    assert chat_only_ollama.chats == []


def test_native_strategy_sends_full_schemas_and_validates_calls(chat_only_ollama):
    with pytest.raises(UsageError, match="no native tools"):
        route_prompt(strategy="native")
    chat_only_ollama.details["capabilities"].append("tools")
    assert route_prompt(strategy="native").calls[0].arguments == {"v": 1}
    assert (
        chat_only_ollama.chats[0]["tools"][0]["function"]["parameters"] == TOOLS[0]["inputSchema"]
    )
    assert route_prompt('t {"v": {"x": 1}}', strategy="native").calls == ()
    assert "Invalid arguments for t" in chat_only_ollama.chats[-1]["messages"][-1]["content"]
