import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import ollama as ollama_sdk
import openai
import pytest

from structured_router import AsyncRouter, ServerSpec
from structured_router.errors import ModelError
from structured_router.runtime.toolbox import Toolbox
from structured_router.testing import ScriptedModel, call, raw, say
from tests.conftest import ROOT
from tests.proxy.conftest import (
    INTEGER_SCHEMA,
    OLLAMA_CHAT_PATH,
    ask_ollama,
    ask_openai,
    build_chat_body,
    fail_next_chats,
    serve_proxy,
)

SECRET = "s3cr3t-t0ken-value"
CLIENT_ERRORS = (openai.APIError, ollama_sdk.ResponseError)
with_both_clients = pytest.mark.parametrize("ask", [ask_openai, ask_ollama])


@with_both_clients
def test_error_during_stream_names_calls_that_ran(billing, ask):
    model = ScriptedModel([call("pay", invoice=13), raw('{"response": "Paid', complete=True)])
    # Only `union` streams an answer out of JSON, which it may then have to reject.
    with (
        serve_proxy(billing.build_router(model, strategy="union")) as client,
        pytest.raises(CLIENT_ERRORS, match=r"after streaming began.*pay \(succeeded\)"),
    ):
        ask(client.base_url, "Pay 13", stream=True)


def test_error_names_only_calls_of_proxy(billing):
    model = ScriptedModel([[call("pay", invoice=13), call("t", v=1)], ModelError("It crashed.")])
    with serve_proxy(billing.build_router(model)) as client:
        body = build_chat_body("Pay 13")
        message = client.post(OLLAMA_CHAT_PATH, json=body).json()["message"]
        body["messages"] += [message, {"role": "tool", "content": "one"}]
        error = client.post(OLLAMA_CHAT_PATH, json=body).json()["error"]
    assert error == "It crashed. The proxy ran these calls: pay (succeeded)."


@pytest.mark.parametrize(("ask", "stream"), [(ask_openai, True), (ask_ollama, False)])
def test_tool_is_not_run_again_after_unknown_outcome(billing, ask, stream):
    billing.may_finish.clear()
    model = ScriptedModel([call("pay", invoice=13), call("pay", invoice=14), say("All paid.")])
    with serve_proxy(billing.build_router(model, timeout=0.05)) as client:
        text = ask(client.base_url, "Pay 13", stream=stream)
        billing.may_finish.set()  # The router's shutdown waits for the write.
    assert "The call to pay was not run: its previous call has an unknown outcome" in text
    assert text.endswith("The proxy ran these calls: pay (unknown).")


def test_failed_write_with_response_format_returns_424(billing):
    billing.failing_invoices.add(13)
    model = ScriptedModel([call("pay", invoice=13), say("Paid."), raw('{"v": 1}')])
    with (
        serve_proxy(billing.build_router(model)) as client,
        pytest.raises(ollama_sdk.ResponseError, match="The call to pay failed") as caught,
    ):
        ask_ollama(client.base_url, "Pay 13", format=INTEGER_SCHEMA)
    assert caught.value.status_code == 424


def test_secret_reaches_neither_model_nor_client_nor_log(ollama, caplog, monkeypatch):
    arguments = (str(ROOT / "tests" / "faulty_server.py"),)
    spec = ServerSpec(
        name="faulty", command=(sys.executable, *arguments), env={"API_TOKEN": SECRET}
    )
    with serve_proxy(AsyncRouter(servers=[spec])) as client:
        assert ask_openai(client.base_url, 'variable {"name": "API_TOKEN"}').endswith("[secret]")
        assert SECRET not in json.dumps(ollama.generations)
        assert ask_openai(client.base_url, f"Is it {SECRET}?") == f"Is it {SECRET}?"

        fail_next_chats(ollama, message=f"cannot parse {SECRET}")
        with pytest.raises(ollama_sdk.ResponseError, match=r"cannot parse \[secret\]"):
            ask_ollama(client.base_url, "Hi")

        def raise_error(*_):
            raise RuntimeError(f"invalid token {SECRET}")

        monkeypatch.setattr(Toolbox, "execute_call", raise_error)
        response = client.post(OLLAMA_CHAT_PATH, json=build_chat_body("pid {}"))
    assert response.json()["error"] == "The proxy failed with RuntimeError. See its log."
    assert "RuntimeError: invalid token [secret]" in caplog.text
    assert SECRET not in caplog.text


def test_running_call_does_not_hold_model(ollama, billing):
    billing.may_finish.clear()
    with (
        serve_proxy(billing.build_router(), concurrency=1) as client,
        ThreadPoolExecutor() as executor,
    ):
        payment = executor.submit(ask_ollama, client.base_url, 'pay {"invoice": 13}')
        assert billing.has_started.wait(30)
        assert ask_ollama(client.base_url, "Hi") == "Hi"
        assert not payment.done()
        billing.may_finish.set()


def test_slow_tool_compilation_does_not_block_other_requests(ollama, monkeypatch):
    has_started, may_finish = threading.Event(), threading.Event()
    build_toolset = Toolbox.build_request_toolset

    def block_first_build(toolbox, tools):
        if not has_started.is_set():
            has_started.set()
            assert may_finish.wait(30)
        return build_toolset(toolbox, tools)

    monkeypatch.setattr(Toolbox, "build_request_toolset", block_first_build)
    with serve_proxy() as client, ThreadPoolExecutor() as executor:
        slow_request = executor.submit(client.post, OLLAMA_CHAT_PATH, json=build_chat_body("Hi"))
        assert has_started.wait(30)
        assert client.post(OLLAMA_CHAT_PATH, json=build_chat_body("Hi")).status_code == 200
        may_finish.set()
        assert slow_request.result().status_code == 200


def test_results_match_calls_in_two_messages_by_id(ollama):
    def build_call_message(call_id, value):
        function = {"name": "t", "arguments": {"v": value}}
        return {"role": "assistant", "tool_calls": [{"id": call_id, "function": function}]}

    body = build_chat_body("Call t twice.")
    body["messages"] += [
        build_call_message("c1", 111),
        build_call_message("c2", 222),
        {"role": "tool", "tool_call_id": "c2", "content": "second result"},
        {"role": "tool", "tool_call_id": "c1", "content": "first result"},
    ]
    with serve_proxy() as client:
        assert client.post(OLLAMA_CHAT_PATH, json=body).status_code == 200
    prompt = ollama.decision_prompts[-1]
    expected_order = ["111", "first result", "222", "second result"]
    assert sorted(expected_order, key=prompt.index) == expected_order
