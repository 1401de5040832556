import pytest

from structured_router import AsyncRouter
from tests.proxy.conftest import OLLAMA_CHAT_PATH, build_chat_body, serve_proxy

GENERATE_PATH = "/api/generate"
GENERATE_BODY = {"model": "fake-model", "prompt": "Hi", "stream": False}
OLLAMA_DEFAULTS = {"num_ctx": 4096, "shift": True}
RELOAD_FIELD_NAMES = {
    *("shift", "num_ctx", "num_batch", "num_gpu", "main_gpu", "use_mmap", "num_thread"),
    "draft_num_predict",
}


def read_reload_fields(body):
    fields = OLLAMA_DEFAULTS | body | (body.get("options") or {})
    return {name: value for name, value in fields.items() if name in RELOAD_FIELD_NAMES}


@pytest.mark.parametrize(
    ("settings", "client_options", "expected_fields"),
    [
        ({}, None, {}),
        ({"context": 8192}, None, {"num_ctx": 8192}),
        ({"context": 8192, "local_only": True}, {"num_ctx": 3000}, {"num_ctx": 3000}),
        (
            {"options": {"num_ctx": 8192, "num_thread": 2}},
            {"num_ctx": 3000, "use_mmap": False},
            {"num_ctx": 3000, "num_thread": 2, "use_mmap": False},
        ),
    ],
)
def test_routed_and_forwarded_requests_cause_no_reload(
    ollama, settings, client_options, expected_fields
):
    with serve_proxy(AsyncRouter(**settings)) as client:
        for path, body in [
            (OLLAMA_CHAT_PATH, build_chat_body('t {"v": 1}')),
            (OLLAMA_CHAT_PATH, build_chat_body("Hi", tools=None)),
            (GENERATE_PATH, GENERATE_BODY),
            (OLLAMA_CHAT_PATH, build_chat_body("Hi")),
        ]:
            assert client.post(path, json=body | {"options": client_options}).status_code == 200
    paths = (OLLAMA_CHAT_PATH, GENERATE_PATH)
    fields = [read_reload_fields(body) for path, body, _ in ollama.requests if path in paths]
    assert fields == [OLLAMA_DEFAULTS | expected_fields] * len(fields)


def test_forwarded_request_gains_only_load_options(ollama):
    body = GENERATE_BODY | {"options": {"seed": 4, "num_ctx": None}}
    with serve_proxy(AsyncRouter(context=8192, options={"temperature": 1})) as client:
        assert client.post(GENERATE_PATH, json=body).json()["response"] == "Hi"
    assert ollama.generations == [body | {"options": {"seed": 4, "num_ctx": 8192}}]


@pytest.mark.parametrize(
    ("path", "fields", "details"),
    [
        ("/api/embed", {}, {}),
        (GENERATE_PATH, {}, {"capabilities": ["embedding"]}),
        (GENERATE_PATH, {}, {"remote_host": "https://cloud.invalid"}),
        (GENERATE_PATH, {"model": "unknown-model"}, {}),
    ],
)
def test_other_requests_are_forwarded_unchanged(ollama, path, fields, details):
    ollama.details |= details
    with serve_proxy(AsyncRouter(context=8192)) as client:
        client.post(path, json=GENERATE_BODY | fields)
    assert ollama.requests[-1][:2] == (path, GENERATE_BODY | fields)
