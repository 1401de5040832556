"""What the proxy must do under every strategy."""

import json

import pytest

from structured_router import AsyncRouter
from structured_router.records.decisions import Usage
from structured_router.testing import ScriptedModel, call, say
from tests.proxy.conftest import OLLAMA_CHAT_PATH, OPENAI_CHAT_PATH, build_chat_body, serve_proxy

IMAGE_BASE64 = "aW1hZ2U="


class MeteredModel(ScriptedModel):
    """Reports the same usage for each request."""

    usage = Usage(prompt_tokens=7, cached_tokens=5, output_tokens=3, requests=1)

    async def complete(self, prompt, on_text=None):
        return (await super().complete(prompt, on_text)).model_copy(update={"usage": self.usage})

    async def chat(self, prompt, on_text=None):
        return (await super().chat(prompt, on_text)).model_copy(update={"usage": self.usage})


@pytest.fixture(params=["auto", "union", "native"])
def strategy(request):
    return request.param


@pytest.fixture
def post_chat(strategy):
    def send_request(model, path=OPENAI_CHAT_PATH, servers=(), **fields):
        with serve_proxy(AsyncRouter(model, servers, strategy=strategy)) as client:
            response = client.post(path, json=build_chat_body("Use 1 and 2.", **fields))
        assert response.status_code == 200, response.text
        return response.json()

    return send_request


def read_calls(completion):
    calls = completion["choices"][0]["message"].get("tool_calls", [])
    return [(each["function"]["name"], json.loads(each["function"]["arguments"])) for each in calls]


def test_tool_choice_none_makes_no_call(post_chat):
    completion = post_chat(ScriptedModel([call("t", v=1), say("No call.")]), tool_choice="none")
    assert completion["choices"][0]["message"] == {"role": "assistant", "content": "No call."}


def test_tool_choice_required_rejects_answer(post_chat):
    completion = post_chat(ScriptedModel([say("No call."), call("t", v=1)]), tool_choice="required")
    assert read_calls(completion) == [("t", {"v": 1})]


def test_named_tool_choice_rejects_answer_and_other_tool(post_chat):
    model = ScriptedModel([say("No call."), call("t", v=1), call("u", v=2)])
    completion = post_chat(model, tool_choice={"type": "function", "function": {"name": "u"}})
    assert read_calls(completion) == [("u", {"v": 2})]


@pytest.mark.parametrize(
    ("is_parallel", "expected_calls"),
    [(True, [("t", {"v": 1}), ("u", {"v": 2})]), (False, [("t", {"v": 1})])],
)
def test_parallel_tool_calls_limits_call_count(post_chat, is_parallel, expected_calls):
    model = ScriptedModel([[call("t", v=1), call("u", v=2)], call("t", v=1)])
    assert read_calls(post_chat(model, parallel_tool_calls=is_parallel)) == expected_calls


def test_image_reaches_model(post_chat):
    image_part = {
        "type": "image_url",
        "image_url": {"url": f"data:image/png;base64,{IMAGE_BASE64}"},
    }
    messages = [{"role": "user", "content": [{"type": "text", "text": "Count."}, image_part]}]
    model = ScriptedModel([call("t", v=1)])
    assert read_calls(post_chat(model, messages=messages)) == [("t", {"v": 1})]
    assert {prompt.messages[-1].images for prompt in model.prompts} == {(IMAGE_BASE64,)}


def test_client_options_reach_every_request(post_chat):
    model = ScriptedModel([call("t", v=1)])
    post_chat(model, temperature=0.5, seed=4, stop="END")
    expected_options = {"temperature": 0.5, "seed": 4, "stop": ["END"]}
    assert [prompt.options for prompt in model.prompts] == [expected_options] * len(model.prompts)


@pytest.mark.parametrize(("strategy", "tool_choice"), [("auto", "auto"), ("native", "none")])
def test_max_tokens_limits_free_text_answer(post_chat, tool_choice):
    model = ScriptedModel([say("Once")])
    post_chat(model, max_tokens=9, tool_choice=tool_choice)
    assert model.prompts[-1].max_tokens == 9


@pytest.mark.parametrize("strategy", ["auto", "native"])
@pytest.mark.parametrize("tool_choice", ["auto", "none"])
def test_truncated_free_text_has_finish_reason_length(post_chat, tool_choice):
    model = ScriptedModel([say("Once upon", complete=False)] * 2)
    (choice,) = post_chat(model, tool_choice=tool_choice)["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == ("Once upon", "length")
    assert post_chat(model, OLLAMA_CHAT_PATH, tool_choice=tool_choice)["done_reason"] == "length"


@pytest.mark.parametrize("strategy", ["union"])
def test_truncated_json_answer_ends_with_length(post_chat):
    (choice,) = post_chat(ScriptedModel([say("Once upon", complete=False)]))["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == ("Once upon", "length")


def test_usage_sums_requests_of_repairs_and_hidden_steps(post_chat, notes):
    model = MeteredModel([call("read", key=1), call("read", key="a"), say("Read.")])
    usage = post_chat(model, servers=[notes])["usage"]
    request_count = len(model.prompts)
    assert request_count >= 3
    assert usage == {
        "prompt_tokens": 7 * request_count,
        "prompt_tokens_details": {"cached_tokens": 5 * request_count},
        "completion_tokens": 3 * request_count,
        "total_tokens": 10 * request_count,
    }
