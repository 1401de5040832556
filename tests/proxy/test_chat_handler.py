import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from structured_router import AsyncRouter
from tests.proxy.conftest import (
    CLIENT_TOOLS,
    INTEGER_SCHEMA,
    OLLAMA_CHAT_PATH,
    OPENAI_CHAT_PATH,
    build_chat_body,
    serve_proxy,
)


@pytest.mark.parametrize(
    ("fields", "expected_text", "excluded_text"),
    [
        ({"tool_choice": "none"}, '"response"', '"calls"'),
        ({"tool_choice": "required"}, '"calls"', '"response"'),
        ({"tool_choice": {"type": "function", "function": {"name": "t"}}}, '"t"', '"u"'),
        ({"parallel_tool_calls": False}, '"maxItems": 1', '"maxItems": 8'),
    ],
)
def test_tool_options_constrain_union_schema(
    chat_only_ollama, fields, expected_text, excluded_text
):
    with serve_proxy() as client:
        response = client.post(OPENAI_CHAT_PATH, json=build_chat_body('t {"v": 1}', **fields))
    assert response.status_code == 200
    response_schema = json.dumps(chat_only_ollama.generations[0]["format"])
    assert expected_text in response_schema
    assert excluded_text not in response_schema


@pytest.mark.parametrize(
    ("fields", "expected_choices"),
    [
        ({}, [["t", "u", "answer"], ["t", "u", "done"]]),
        ({"tool_choice": "none"}, []),
        ({"tool_choice": "required"}, [["t", "u"], ["t", "u", "done"]]),
        ({"tool_choice": {"type": "function", "function": {"name": "t"}}}, [["t"], ["t", "done"]]),
        ({"parallel_tool_calls": False}, [["t", "u", "answer"], ["done"]]),
    ],
)
def test_tool_options_constrain_tool_names(ollama, fields, expected_choices):
    with serve_proxy() as client:
        response = client.post(OPENAI_CHAT_PATH, json=build_chat_body('t {"v": 1}', **fields))
    assert response.status_code == 200
    schemas = [body.get("format", {}) for body in ollama.generations]
    assert [schema["enum"] for schema in schemas if "enum" in schema] == expected_choices


def test_format_is_applied_and_image_path_is_not_read(ollama, tmp_path):
    image_path = tmp_path / "private.png"
    image_path.write_text("private")
    ollama.details["capabilities"].append("vision")
    body = build_chat_body('{"v": 5}', format=INTEGER_SCHEMA)
    body["messages"][0]["images"] = [str(image_path)]
    with serve_proxy() as client:
        assert client.post(OLLAMA_CHAT_PATH, json=body).json()["message"]["content"] == '{"v": 5}'
    assert ollama.chats[-1]["messages"][1]["images"] == [str(image_path)]


def test_only_proxy_tools_that_need_no_approval_are_offered(ollama, notes):
    with serve_proxy(AsyncRouter(servers=[notes])) as client:
        body = build_chat_body('read {"key": "a"}', tools=None)
        response = client.post(OLLAMA_CHAT_PATH, json=body)
    assert response.json()["message"]["content"] == "Result of read: note a"
    assert "forget" not in json.dumps(ollama.generations)


@pytest.mark.parametrize(
    ("fields", "expected_text"),
    [
        ({"tools": CLIENT_TOOLS[:1] * 2001}, "`tools` has 2001 entries"),
        ({"tools": [{"name": "odd", "parameters": {"type": 7}}], "tool_choice": "required"}, "odd"),
        ({"tool_choice": {"function": {"name": "missing"}}}, "`tool_choice` names 'missing'"),
    ],
)
def test_invalid_tools_return_400_before_generation(ollama, fields, expected_text):
    with serve_proxy() as client:
        response = client.post(OLLAMA_CHAT_PATH, json=build_chat_body("Hi", **fields))
    assert response.status_code == 400
    assert expected_text in response.json()["error"]
    assert ollama.generations == []


def test_concurrent_requests_receive_matching_responses(ollama):
    def fetch_call_argument(value):
        response = client.post(OLLAMA_CHAT_PATH, json=build_chat_body(f't {{"v": {value}}}'))
        return response.json()["message"]["tool_calls"][0]["function"]["arguments"]["v"]

    with serve_proxy() as client, ThreadPoolExecutor(10) as executor:
        assert list(executor.map(fetch_call_argument, range(20))) == list(range(20))
