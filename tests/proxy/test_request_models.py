import pytest

from structured_router.errors import UsageError
from structured_router.proxy.request_models import OllamaChatBody, OpenAIChatBody
from tests.proxy.conftest import (
    INTEGER_SCHEMA,
    OLLAMA_CHAT_PATH,
    OPENAI_CHAT_PATH,
    build_chat_body,
    serve_proxy,
)


def parse_request(body_class, **fields):
    return body_class.parse_fields(build_chat_body("Hi", **fields)).to_request()


def test_invalid_stop_returns_400_with_field_name(ollama):
    with serve_proxy() as client:
        ollama_response = client.post(
            OLLAMA_CHAT_PATH, json=build_chat_body("Hi", options={"stop": 5})
        )
        openai_response = client.post(OPENAI_CHAT_PATH, json=build_chat_body("Hi", stop=5))
    expected = "is invalid. Input should be a string or an array of strings, got 5."
    assert (ollama_response.status_code, openai_response.status_code) == (400, 400)
    assert ollama_response.json()["error"] == f"`options.stop` {expected}"
    assert openai_response.json()["error"]["message"] == f"`stop` {expected}"
    assert ollama.requests == []


@pytest.mark.parametrize(
    ("body_class", "fields", "field_path"),
    [
        (OllamaChatBody, {"model": None}, "model"),
        (OllamaChatBody, {"model": ""}, "model"),
        (OllamaChatBody, {"messages": [5]}, "messages.0"),
        (OllamaChatBody, {"tools": {"name": "t"}}, "tools"),
        (OllamaChatBody, {"tool_choice": "sometimes"}, "tool_choice"),
        (OllamaChatBody, {"stream": "true"}, "stream"),
        (OllamaChatBody, {"format": "xml"}, "format"),
        (OllamaChatBody, {"keep_alive": []}, "keep_alive"),
        (OllamaChatBody, {"think": 1}, "think"),
        (OllamaChatBody, {"options": 5}, "options"),
        (OllamaChatBody, {"options": {"stop": [5]}}, "options.stop"),
        (OllamaChatBody, {"options": {"num_ctx": -1}}, "options.num_ctx"),
        (OllamaChatBody, {"options": {"num_predict": 1.5}}, "options.num_predict"),
        (OpenAIChatBody, {"n": 2}, "n"),
        (OpenAIChatBody, {"temperature": "0.5"}, "temperature"),
        (OpenAIChatBody, {"tool_choice": {"function": {}}}, "tool_choice"),
        (OpenAIChatBody, {"stream_options": {"include_usage": 1}}, "stream_options.include_usage"),
        (OpenAIChatBody, {"response_format": {"type": "xml"}}, "response_format.type"),
        (OpenAIChatBody, {"response_format": {"type": "json_schema"}}, "response_format"),
    ],
)
def test_error_names_invalid_field(body_class, fields, field_path):
    with pytest.raises(UsageError, match=f"^`{field_path}` is (invalid|required)"):
        parse_request(body_class, **fields)


@pytest.mark.parametrize("messages", ["confidential", ["confidential"], {"text": "confidential"}])
def test_error_does_not_quote_prompt(messages):
    with pytest.raises(UsageError, match="`messages") as error:
        parse_request(OllamaChatBody, messages=messages)
    assert "confidential" not in str(error.value)


@pytest.mark.parametrize(
    ("body_class", "default_stream"), [(OllamaChatBody, True), (OpenAIChatBody, False)]
)
def test_null_and_unknown_fields_are_ignored(body_class, default_stream):
    required_fields = {"model": "fake-model"}
    null_fields = dict.fromkeys(body_class.model_fields)
    request = body_class.parse_fields(null_fields | required_fields | {"user": 1}).to_request()
    assert request == body_class.parse_fields(required_fields).to_request()
    assert (request.stream, request.options, request.output_schema) == (default_stream, {}, None)


def test_ollama_options_keep_undeclared_fields_and_drop_nulls():
    options = {"stop": "END", "num_predict": 5.0, "min_p": 0.1, "seed": None, "top_k": None}
    request = parse_request(OllamaChatBody, options=options, think=False)
    assert request.options == {"stop": ["END"], "num_predict": 5, "min_p": 0.1}
    assert request.settings_overrides == {"think": False}


def test_openai_fields_convert_to_ollama_options():
    request = parse_request(
        OpenAIChatBody, stop="END", temperature=0, max_tokens=5, max_completion_tokens=7
    )
    assert request.options == {"stop": ["END"], "temperature": 0, "num_predict": 7}


@pytest.mark.parametrize(
    ("tool_choice", "expected_tool_name"),
    [("any", None), ({"function": {"name": "t"}}, "t"), ({"type": "function", "name": "t"}, "t")],
)
def test_alternative_tool_choice_forms_require_call(tool_choice, expected_tool_name):
    request = parse_request(OpenAIChatBody, tool_choice=tool_choice)
    assert request.tool_choice == "required"
    assert request.allowed_tool_names == (expected_tool_name and (expected_tool_name,))


@pytest.mark.parametrize(
    ("body_class", "fields", "expected_schema"),
    [
        (OllamaChatBody, {"format": ""}, None),
        (OllamaChatBody, {"format": {}}, None),
        (OllamaChatBody, {"format": "json"}, {"type": "object"}),
        (OpenAIChatBody, {"response_format": {"type": "json_object"}}, {"type": "object"}),
        (
            OpenAIChatBody,
            {"response_format": {"type": "json_schema", "json_schema": {"schema": INTEGER_SCHEMA}}},
            INTEGER_SCHEMA,
        ),
    ],
)
def test_response_format_converts_to_output_schema(body_class, fields, expected_schema):
    assert parse_request(body_class, **fields).output_schema == expected_schema
