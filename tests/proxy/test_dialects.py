import json

import ollama as ollama_sdk
import openai
import pytest

from structured_router.proxy.chat_handler import ChatReply
from structured_router.proxy.dialects import OllamaDialect, OpenAIDialect
from structured_router.records.conversation import Run
from structured_router.records.decisions import Usage
from structured_router.records.tools import Call
from tests.proxy.conftest import CLIENT_TOOLS, OLLAMA_CHAT_PATH, build_chat_body, serve_proxy


@pytest.mark.parametrize("stream", [False, True])
def test_openai_sdk_completes_tool_loop(ollama, stream):
    with (
        serve_proxy() as http_client,
        openai.OpenAI(base_url=f"{http_client.base_url}/v1", api_key="none") as client,
    ):

        def create_completion(messages):
            fields = {"model": "fake-model", "tools": CLIENT_TOOLS, "messages": messages}
            if not stream:
                return client.chat.completions.create(**fields)
            stream_options = {"include_usage": True}
            with client.chat.completions.stream(**fields, stream_options=stream_options) as events:
                return events.get_final_completion()

        messages = [{"role": "user", "content": 't {"v": 1}\nu {"v": 2}'}]
        completion = create_completion(messages)
        calls = completion.choices[0].message.tool_calls
        assert completion.choices[0].finish_reason == "tool_calls"
        usage, request_count = completion.usage, len(ollama.generations)
        assert (request_count, usage.total_tokens) == (5, 5 * 10)
        assert usage.prompt_tokens_details.cached_tokens == 5 * 5
        assert [(call.function.name, call.function.arguments) for call in calls] == [
            ("t", '{"v": 1}'),
            ("u", '{"v": 2}'),
        ]
        messages.append(completion.choices[0].message.model_dump(exclude_none=True))
        messages += [
            {"role": "tool", "tool_call_id": call.id, "content": call.function.name * 2}
            for call in reversed(calls)
        ]
        (final_choice,) = create_completion(messages).choices
    assert final_choice.finish_reason == "stop"
    assert final_choice.message.content == "Result of t: tt\nResult of u: uu"


@pytest.mark.parametrize("stream", [False, True])
def test_ollama_sdk_completes_tool_loop(ollama, stream):
    with serve_proxy() as http_client, ollama_sdk.Client(str(http_client.base_url)) as client:

        def fetch_chunks(messages):
            response = client.chat(
                "fake-model",
                messages,
                tools=CLIENT_TOOLS,
                stream=stream,
                options={"seed": 4},
                keep_alive="1m",
            )
            return list(response) if stream else [response]

        messages = [{"role": "user", "content": 't {"v": 1}'}]
        call_message = fetch_chunks(messages)[0].message
        assert call_message.tool_calls[0].function.arguments == {"v": 1}
        result_message = {"role": "tool", "tool_name": "t", "content": "one"}
        chunks = fetch_chunks([*messages, call_message, result_message])
    assert "".join(chunk.message.content for chunk in chunks) == "Result of t: one"
    assert chunks[-1].done_reason == "stop"
    assert ollama.generations[-1]["options"]["seed"] == 4
    assert ollama.generations[-1]["keep_alive"] == "1m"


@pytest.mark.parametrize("dialect_class", [OllamaDialect, OpenAIDialect])
def test_tool_call_is_sent_with_run_id(dialect_class):
    run = Run(call=Call(name="t", arguments={"v": 1}), seal="seal")
    reply = ChatReply("", Usage(), runs=(run,))
    dialect = dialect_class(build_chat_body("Hi"))
    response = dialect.format_response(reply)
    message = response.get("message") or response["choices"][0]["message"]
    assert [call["id"] for call in message["tool_calls"]] == [run.id]
    assert f'"id": "{run.id}"' in dialect.format_final_chunks(reply)


@pytest.mark.parametrize("stream", [False, True])
def test_ollama_reply_sums_cached_tokens_and_prompt_duration(ollama, stream):
    with serve_proxy() as client:
        response = client.post(OLLAMA_CHAT_PATH, json=build_chat_body("Hi", stream=stream))
    final_chunk = json.loads(response.text.splitlines()[-1])
    assert len(ollama.generations) == 2
    assert {name: value for name, value in final_chunk.items() if "eval" in name} == {
        "prompt_eval_count": 2 * 7,
        "prompt_eval_cached_count": 2 * 5,
        "prompt_eval_duration": 2 * 2_000_000,
        "eval_count": 2 * 3,
    }
