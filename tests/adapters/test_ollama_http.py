import pytest
from starlette.responses import Response

from structured_router import Router
from structured_router.adapters import ollama_http
from structured_router.errors import ModelError
from tests.adapters.ollama_requests import TOOLS, build_error_response, route_prompt


def test_transient_errors_get_three_attempts(chat_only_ollama, monkeypatch):
    monkeypatch.setattr(ollama_http, "_RETRY_DELAYS_SECONDS", (0, 0))
    chat_only_ollama.faults = [
        build_error_response(503, "busy"),
        Response('{"error": "runner stopped"}\n'),
    ]
    assert route_prompt().calls[0].arguments == {"v": 1}
    chat_only_ollama.faults = [build_error_response(500, "runner stopped")] * 4
    with pytest.raises(ModelError, match="runner stopped"):
        route_prompt()
    assert len(chat_only_ollama.chats) == 6


@pytest.mark.parametrize(
    ("status", "message"), [(400, "invalid option"), (500, "model requires more system memory")]
)
def test_permanent_errors_are_not_retried(chat_only_ollama, status, message):
    chat_only_ollama.faults = [build_error_response(status, message)]
    with pytest.raises(ModelError, match=message):
        route_prompt()
    assert len(chat_only_ollama.chats) == 1


def test_unresponsive_model_times_out(chat_only_ollama):
    with pytest.raises(ModelError, match="no reply in"):
        route_prompt("hang", model_timeout=0.2)
    assert chat_only_ollama.released.wait(10)


def test_stream_is_not_split_at_unicode_line_separators(chat_only_ollama):
    with Router("fake-model", tools=TOOLS) as router:
        *_, stop_event = router.stream("a\u2028b\x85c")
    assert stop_event.answer.text == "a\u2028b\x85c"


@pytest.mark.parametrize("status", [200, 400])
def test_deeply_nested_response_is_a_model_error(chat_only_ollama, status):
    chat_only_ollama.faults = [Response('{"error": ' + "[" * 200_000 + "]" * 200_000 + "}", status)]
    with pytest.raises(ModelError, match="Ollama"):
        route_prompt()
