"""The Responses and Messages APIs through their own SDKs, and requests as clients send them."""

import json
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest

from structured_router import AsyncRouter
from structured_router.testing import ScriptedModel, call, raw, say
from tests.proxy.conftest import (
    CLIENT_TOOLS,
    INTEGER_SCHEMA,
    OPENAI_CHAT_PATH,
    build_chat_body,
    serve_proxy,
)

(KEY,) = INTEGER_SCHEMA["properties"]
CALL = call("t", **{KEY: 1})
FUNCTION = {"name": "t", "arguments": json.dumps(CALL.arguments)}
USER = {"role": "user", "content": "Request"}
RESPONSES_TOOLS = [{"type": "web_search"}, {"type": "function", **CLIENT_TOOLS[0]["function"]}]
MESSAGES_TOOLS = [{"name": "t", "input_schema": INTEGER_SCHEMA}]


def serve_script(script, strategy="union", **settings):
    model = ScriptedModel(script)
    return model, serve_proxy(AsyncRouter(model, strategy=strategy), **settings)


def join_prompts(model):
    return "\n".join(message.content for prompt in model.prompts for message in prompt.messages)


@pytest.mark.parametrize("is_streamed", [False, True])
def test_responses_client_finishes_a_tool_loop(is_streamed):
    def create_response(items):
        request = {"model": "m", "input": items, "tools": RESPONSES_TOOLS, "instructions": "Rule"}
        if not is_streamed:
            return sdk.responses.create(**request)
        with sdk.responses.stream(**request) as stream:
            return stream.get_final_response()

    model, proxy = serve_script([CALL, say("All done.")])
    with proxy as client, openai.OpenAI(base_url=f"{client.base_url}/v1", api_key="k") as sdk:
        (item,) = create_response("Request").output
        result = {"type": "function_call_output", "call_id": item.call_id, "output": "tide 14"}
        response = create_response([USER, {"type": "reasoning"}, item, result])
        with pytest.raises(openai.BadRequestError, match="previous_response_id"):
            sdk.responses.create(model="m", input="Next", previous_response_id=response.id)
    assert json.loads(item.arguments) == CALL.arguments
    assert (response.output_text, response.status) == ("All done.", "completed")
    assert "Result of t: tide 14" in join_prompts(model) and "Rule" in join_prompts(model)


@pytest.mark.parametrize("is_streamed", [False, True])
def test_messages_client_finishes_a_tool_loop(is_streamed):
    def create_message(messages, **fields):
        request = {"model": "m", "max_tokens": 99, "messages": messages, "tools": MESSAGES_TOOLS}
        if not is_streamed:
            return sdk.messages.create(**request, **fields)
        with sdk.messages.stream(**request, **fields) as stream:
            return stream.get_final_message()

    model, proxy = serve_script([say("No."), CALL, say("All done.")], api_key="key")
    with proxy as client, anthropic.Anthropic(base_url=str(client.base_url), api_key="key") as sdk:
        first = create_message([USER], tool_choice={"type": "any"})
        result = {"type": "tool_result", "tool_use_id": first.content[0].id, "content": "full"}
        history = [USER, {"role": "assistant", "content": first.content}]
        second = create_message(
            [*history, {"role": "user", "content": [result | {"is_error": True}]}]
        )
        with pytest.raises(anthropic.AuthenticationError) as error:
            sdk.with_options(api_key="other").messages.create(
                model="m", max_tokens=1, messages=[USER]
            )
    assert (first.stop_reason, first.content[0].input) == ("tool_use", CALL.arguments)
    assert second.stop_reason == "end_turn" and second.content[0].text.endswith("All done.")
    assert "Error from t: full" in join_prompts(model) and error.value.body["type"] == "error"


def test_concurrent_clients_of_all_apis_get_their_own_replies(ollama):
    def post_request(index):
        messages = [{"role": "user", "content": f't {{"{KEY}": {7000 + index}}}'}]
        path = ("/api/chat", OPENAI_CHAT_PATH, "/v1/responses", "/v1/messages")[index % 4]
        body = build_chat_body("", messages=messages, input=messages)
        return f" {7000 + index}}}" in json.dumps(client.post(path, json=body).json())

    with serve_proxy() as client, ThreadPoolExecutor(40) as pool:
        assert all(pool.map(post_request, range(80)))


@pytest.mark.parametrize("strategy", ["auto", "union"])
@pytest.mark.parametrize(
    "history",
    [
        [{"role": "tool", "tool_call_id": "gone", "content": "marker"}, USER],
        [USER, {"role": "assistant", "content": "Hm"}, {"role": "tool", "content": "marker"}],
        [USER, {"role": "assistant", "content": "marker"}],
        [USER, {"role": "assistant", "content": [{"type": "refusal", "refusal": "marker"}]}, USER],
        [
            USER,
            {"role": "assistant", "function_call": FUNCTION},
            {"role": "function", "name": "t", "content": "marker"},
        ],
        [
            USER,
            {"role": "assistant", "content": "marker", "tool_calls": [{"function": FUNCTION}]},
            {"role": "tool", "content": "ok"},
        ],
        [
            USER,
            {"role": "assistant", "tool_calls": [{"function": {"name": "t", "arguments": '{"a'}}]},
            {"role": "tool", "content": "marker"},
            USER,
        ],
    ],
)
def test_imperfect_history_reaches_the_model(history, strategy):
    model, proxy = serve_script([say("Fine.")], strategy)
    with proxy as client:
        reply = client.post(OPENAI_CHAT_PATH, json=build_chat_body("", messages=history)).json()
    assert reply["choices"][0]["message"]["content"] == "Fine." and "marker" in join_prompts(model)


@pytest.mark.parametrize("strategy", ["auto", "union", "native"])
def test_required_call_may_repeat_one_of_the_history(strategy):
    history = [
        USER,
        {"role": "assistant", "tool_calls": [{"function": FUNCTION}]},
        {"role": "tool", "content": "ok"},
    ]
    with serve_script([CALL], strategy)[1] as client:
        body = build_chat_body("", messages=history, tool_choice="required")
        assert (
            client.post(OPENAI_CHAT_PATH, json=body).json()["choices"][0]["finish_reason"]
            == "tool_calls"
        )


@pytest.mark.parametrize(
    ("text", "expected"), [('{"response": "It beg', "It beg"), ('{"calls": [{"na', "")]
)
def test_reply_at_max_tokens_ends_with_length(text, expected):
    model, proxy = serve_script([raw(text, complete=False)])
    with proxy as client:
        (choice,) = client.post(OPENAI_CHAT_PATH, json=build_chat_body("Hi", max_tokens=5)).json()[
            "choices"
        ]
    assert (choice["finish_reason"], choice["message"]["content"]) == ("length", expected)
    assert model.prompts[0].max_tokens == 5


def test_legacy_functions_get_a_function_call():
    with serve_script([CALL])[1] as client:
        body = build_chat_body("Hi", tools=None, functions=[CLIENT_TOOLS[0]["function"]])
        (choice,) = client.post(OPENAI_CHAT_PATH, json=body).json()["choices"]
    assert (choice["finish_reason"], choice["message"]["function_call"]) == (
        "function_call",
        FUNCTION,
    )


@pytest.mark.parametrize(
    ("parameters", "is_offered"),
    [
        ({"properties": {"a": {"type": "integer, string"}}}, True),
        (
            {
                "type": "OBJECT",
                "properties": {"a": {"type": "str", "required": True, "enum": None}},
            },
            True,
        ),
        ({"properties": [], "required": None}, True),
        ('{"type": "object"}', True),
        ({"properties": {"a": {"$ref": "#/absent"}}}, False),
        (7, False),
    ],
)
def test_odd_tool_never_fails_the_others(parameters, is_offered):
    odd_tool = {"type": "function", "function": {"name": "odd_one", "parameters": parameters}}
    model, proxy = serve_script([CALL])
    with proxy as client:
        body = build_chat_body(
            "Hi", tools=[odd_tool, "junk", {"type": "custom"}, *CLIENT_TOOLS * 2]
        )
        assert (
            client.post(OPENAI_CHAT_PATH, json=body).json()["choices"][0]["finish_reason"]
            == "tool_calls"
        )
    assert ("odd_one" in join_prompts(model)) == is_offered


def test_allowed_tools_are_the_only_ones_offered():
    allowed = {"mode": "required", "tools": CLIENT_TOOLS[:1]}
    model, proxy = serve_script([CALL])
    with proxy as client:
        body = build_chat_body(
            "Hi", tool_choice={"type": "allowed_tools", "allowed_tools": allowed}
        )
        assert client.post(OPENAI_CHAT_PATH, json=body).status_code == 200
    assert '"u"' not in json.dumps(model.prompts[0].format)


def test_health_reports_that_ollama_is_down(caplog):
    with serve_proxy() as client:
        assert client.get("/health").status_code == 503
        assert client.post(OPENAI_CHAT_PATH, json=build_chat_body("Hi")).status_code == 502
    assert "status 502" in caplog.text
