import pytest

from structured_router import AsyncRouter
from tests.proxy.conftest import OLLAMA_CHAT_PATH, build_chat_body, serve_proxy


def test_requests_without_tools_are_forwarded_without_api_key(ollama):
    body = build_chat_body("Hi", tools=None, unknown=1)
    with serve_proxy(api_key="test-key") as client:
        client.headers["Authorization"] = "Bearer test-key"
        assert client.post(OLLAMA_CHAT_PATH, json=body).json()["message"]["content"] == "Hi"
        for path in ("/api/generate", "/api/embed", "/v1/embeddings"):
            assert client.post(path, json={}).json()["path"] == path
    assert ollama.chats == [body]
    assert not any("authorization" in headers for *_, headers in ollama.requests)


def test_show_adds_tools_capability(ollama):
    with serve_proxy() as client:
        response = client.post("/api/show", json={"model": "fake-model"})
    assert response.json()["capabilities"] == ["completion", "tools"]


@pytest.mark.parametrize("path", ["/api/pull", "/api/unknown", "/v1/models/%2e%2e/%2e%2e/api/pull"])
def test_disallowed_path_returns_403(ollama, path):
    with serve_proxy() as client:
        assert client.post(path, json={"model": "fake-model"}).status_code == 403
    assert ollama.requests == []


def test_manage_models_allows_management_paths(ollama):
    with serve_proxy(manage_models=True) as client:
        assert client.post("/api/pull", json={"model": "fake-model"}).json()["path"] == "/api/pull"


def test_unreachable_ollama_returns_502():
    with serve_proxy() as client:
        response = client.get("/api/tags")
    assert response.status_code == 502
    assert "ConnectError" in response.json()["error"]


def test_local_only_rejects_cloud_model_and_loads_no_model(ollama):
    body = build_chat_body("Hi", tools=None)
    with serve_proxy(AsyncRouter(local_only=True)) as client:
        assert client.post(OLLAMA_CHAT_PATH, json=body).status_code == 200
        ollama.details["remote_host"] = "https://cloud.invalid"
        response = client.post(OLLAMA_CHAT_PATH, json=body)
    assert response.status_code == 400
    assert "runs in the cloud" in response.json()["error"]
    assert [path for path, *_ in ollama.requests] == ["/api/show", "/api/chat", "/api/show"]
