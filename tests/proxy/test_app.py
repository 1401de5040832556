import json
import socket

import pytest

from tests.proxy.conftest import (
    CLIENT_TOOLS,
    OLLAMA_CHAT_PATH,
    OPENAI_CHAT_PATH,
    build_chat_body,
    serve_proxy,
)


@pytest.mark.parametrize("chunked", [False, True])
def test_body_over_max_body_returns_413(ollama, chunked):
    content = json.dumps(build_chat_body("x" * 1000)).encode()
    with serve_proxy(max_body_size=1000, max_requests=1) as client:
        response = client.post(OLLAMA_CHAT_PATH, content=iter([content]) if chunked else content)
        assert (response.status_code, response.text) == (413, "Content Too Large")
        assert ollama.requests == []
        assert client.get("/api/tags").status_code == 200


@pytest.mark.parametrize(
    ("content", "expected_text"),
    [("{", "not valid JSON"), ('{"model": "\\ud800"}', "not valid JSON"), ("[]", "got list")],
)
def test_malformed_body_returns_400(ollama, content, expected_text):
    with serve_proxy() as client:
        response = client.post(OLLAMA_CHAT_PATH, content=content)
    assert response.status_code == 400
    assert expected_text in response.json()["error"]
    assert ollama.requests == []


def test_error_before_first_chunk_sets_status_code(ollama):
    body = build_chat_body("Hi", model="unknown-model", stream=True)
    with serve_proxy() as client:
        response = client.post(OPENAI_CHAT_PATH, json=body)
    assert (response.status_code, response.json()["error"]["type"]) == (404, "not_found_error")


@pytest.mark.parametrize("tools", [CLIENT_TOOLS, None], ids=["routed", "forwarded"])
def test_max_requests_returns_429_and_disconnect_cancels_generation(ollama, tools):
    content = json.dumps(build_chat_body("hang", tools=tools))
    headers = f"Host: localhost\r\nContent-Length: {len(content)}\r\n"
    with serve_proxy(max_requests=1) as client:
        with socket.create_connection((client.base_url.host, client.base_url.port)) as connection:
            connection.sendall(f"POST /api/chat HTTP/1.1\r\n{headers}\r\n{content}".encode())
            assert ollama.hanging.wait(30)
            assert client.get("/api/tags").status_code == 429
        assert ollama.released.wait(30)


def test_body_with_too_many_containers_returns_413(ollama):
    with serve_proxy() as client:
        response = client.post(OLLAMA_CHAT_PATH, content="[" + "[]," * 1_000_000 + "0]")
    assert response.status_code == 413
