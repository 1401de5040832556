import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import ollama as ollama_sdk
import openai
import pytest

from structured_router.proxy import step_cache
from tests.proxy.conftest import (
    OLLAMA_CHAT_PATH,
    OPENAI_CHAT_PATH,
    ask_ollama,
    ask_openai,
    build_chat_body,
    fail_next_chats,
    serve_proxy,
    wait_until,
)

PROMPT = 'pay {"invoice": 13}'
FIRST_RECEIPT = "Result of pay: receipt 1"
SECOND_RECEIPT = "Result of pay: receipt 2"
with_both_stream_modes = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture
def url(billing_client):
    return billing_client.base_url


def fail_after_first_payment(ollama, billing, count=1):
    billing.on_payment = lambda: len(billing.payments) == 1 and fail_next_chats(ollama, count)


@with_both_stream_modes
def test_sdk_retry_after_model_error_gets_recorded_result(ollama, billing, url, stream):
    fail_after_first_payment(ollama, billing, count=2)
    assert ask_openai(url, PROMPT, stream=stream) == FIRST_RECEIPT
    assert billing.payments == [13]
    assert ask_openai(url, PROMPT, stream=stream) == SECOND_RECEIPT


@with_both_stream_modes
def test_unmarked_retry_after_error_gets_recorded_result(ollama, billing, url, stream):
    fail_after_first_payment(ollama, billing)
    with pytest.raises(ollama_sdk.ResponseError, match=r"pay \(succeeded\)"):
        ask_ollama(url, PROMPT, stream=stream)
    assert ask_ollama(url, PROMPT, stream=not stream, options={"seed": 1}) == FIRST_RECEIPT
    assert ask_ollama(url, PROMPT, stream=stream) == SECOND_RECEIPT


def test_first_attempt_after_error_is_new_request(ollama, billing, url):
    fail_after_first_payment(ollama, billing)
    with pytest.raises(openai.InternalServerError, match=r"pay \(succeeded\)"):
        ask_openai(url, PROMPT, max_retries=0)
    assert ask_openai(url, PROMPT) == SECOND_RECEIPT


def test_retry_of_second_request_does_not_get_result_of_first(ollama, url):
    assert ask_openai(url, PROMPT) == FIRST_RECEIPT
    fail_next_chats(ollama)
    assert ask_openai(url, PROMPT) == SECOND_RECEIPT


class ReplyDroppingTransport(httpx.HTTPTransport):
    """Reads the first response to its end, and then reports a broken connection."""

    has_dropped_reply = False

    def handle_request(self, request):
        response = super().handle_request(request)
        if self.has_dropped_reply:
            return response
        self.has_dropped_reply = True
        response.read()
        raise httpx.ReadError("connection reset")


@with_both_stream_modes
def test_sdk_retry_after_lost_reply_gets_same_reply(ollama, billing, url, stream):
    http_client = httpx.Client(transport=ReplyDroppingTransport())
    assert ask_openai(url, PROMPT, stream=stream, http_client=http_client) == FIRST_RECEIPT
    assert (billing.payments, len(ollama.decision_prompts)) == ([13], 2)


def test_idempotency_key_identifies_request(url):
    replies = [
        ask_openai(url, PROMPT, extra_headers={"Idempotency-Key": key}) for key in ("a", "b", "a")
    ]
    assert replies == [FIRST_RECEIPT, SECOND_RECEIPT, FIRST_RECEIPT]


@contextmanager
def open_request(url, path, body, headers):
    """Send a request, and disconnect on exit."""
    content = json.dumps(body)
    fields = {"Host": "localhost", "Content-Length": len(content), **headers}
    header_lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    with socket.create_connection((url.host, url.port)) as connection:
        connection.sendall(f"POST {path} HTTP/1.1\r\n{header_lines}\r\n{content}".encode())
        yield


@pytest.mark.parametrize(
    ("path", "stream", "first_headers", "retry_headers"),
    [
        (OLLAMA_CHAT_PATH, False, {}, {}),
        (OLLAMA_CHAT_PATH, True, {"idempotency-key": "a"}, {"idempotency-key": "a"}),
        (
            OPENAI_CHAT_PATH,
            True,
            {"x-stainless-retry-count": "0"},
            {"x-stainless-retry-count": "1"},
        ),
    ],
)
def test_retry_waits_for_write_of_disconnected_attempt(
    ollama, billing, caplog, path, stream, first_headers, retry_headers
):
    billing.may_finish.clear()
    body, user_agent = build_chat_body(PROMPT, stream=stream), {"user-agent": "test"}
    with (
        serve_proxy(billing.build_router(), max_requests=2) as client,
        ThreadPoolExecutor() as executor,
    ):
        with open_request(client.base_url, path, body, user_agent | first_headers):
            assert billing.has_started.wait(30)

        def send_retry():
            retry_body = body | {"stream": False}
            while True:
                response = client.post(path, json=retry_body, headers=user_agent | retry_headers)
                if response.status_code != 429:
                    return response

        retry = executor.submit(send_retry)
        wait_until(lambda: client.get("/api/tags").status_code == 429)
        billing.may_finish.set()
        assert FIRST_RECEIPT in retry.result().text
    assert billing.payments == [13]
    assert "pay (succeeded)" in caplog.text


def test_equal_concurrent_requests_of_connected_clients_both_run(ollama, billing, url):
    billing.may_finish.clear()
    with ThreadPoolExecutor() as executor:
        replies = [executor.submit(ask_ollama, url, PROMPT) for _ in range(2)]
        wait_until(lambda: len(ollama.decision_prompts) == 2)
        billing.may_finish.set()
        assert {reply.result() for reply in replies} == {FIRST_RECEIPT, SECOND_RECEIPT}


@pytest.mark.parametrize("header", ["authorization", "x-forwarded-for"])
def test_another_user_with_same_text_is_not_retry(ollama, billing, url, header):
    fail_after_first_payment(ollama, billing)
    with pytest.raises(ollama_sdk.ResponseError):
        ask_ollama(url, PROMPT, headers={header: "a"})
    assert ask_ollama(url, PROMPT, headers={header: "b"}) == SECOND_RECEIPT
    assert ask_ollama(url, PROMPT, headers={header: "a"}) == FIRST_RECEIPT


def test_retry_after_eviction_returns_409(ollama, billing, monkeypatch):
    monkeypatch.setattr(step_cache, "MAX_STEP_BYTES", 1)
    fail_after_first_payment(ollama, billing)
    with (
        serve_proxy(billing.build_router()) as client,
        pytest.raises(openai.ConflictError, match=r"pay \(succeeded\)") as caught,
    ):
        ask_openai(client.base_url, PROMPT, max_retries=5)
    assert caught.value.request.headers["x-stainless-retry-count"] == "1"
    assert billing.payments == [13]


def test_full_log_rejects_new_requests_and_serves_retries(billing, url, monkeypatch):
    monkeypatch.setattr(step_cache, "MAX_SUMMARY_BYTES", 2 * step_cache.ENTRY_OVERHEAD_BYTES)
    for key in ("a", "b"):
        ask_ollama(url, PROMPT, headers={"idempotency-key": key})
    with pytest.raises(ollama_sdk.ResponseError, match="at its limit"):
        ask_ollama(url, PROMPT)
    assert ask_ollama(url, PROMPT, headers={"idempotency-key": "a"}) == FIRST_RECEIPT
    assert billing.payments == [13, 13]
