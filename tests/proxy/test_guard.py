import pytest

from structured_router import AsyncRouter
from structured_router.errors import UsageError
from structured_router.proxy import ProxySettings, create_app
from tests.proxy.conftest import serve_proxy


@pytest.mark.parametrize(
    ("header", "value"), [("Origin", "http://page.invalid"), ("Host", "rebound.invalid")]
)
def test_disallowed_header_value_returns_403(ollama, header, value):
    with serve_proxy() as client:
        response = client.get("/api/tags", headers={header: value})
    assert response.status_code == 403
    assert response.json()["error"].startswith(f"{header} header {value!r}")
    assert ollama.requests == []


def test_allowed_origin_receives_cors_header(ollama):
    origin = "http://page.invalid"
    with serve_proxy(origins=(origin,)) as client:
        response = client.get("/api/tags", headers={"Origin": origin})
    assert (response.status_code, response.headers["access-control-allow-origin"]) == (200, origin)


def test_api_key_is_required_except_for_health(ollama):
    with serve_proxy(api_key="test-key") as client:
        assert client.get("/health").status_code == 200
        assert client.get("/api/tags").status_code == 401
        client.headers["Authorization"] = "Bearer wrong-key"
        response = client.get("/api/tags")
        assert response.status_code == 401
        assert "wrong-key" not in response.text and "test-key" not in response.text
        client.headers["Authorization"] = "Bearer test-key"
        assert client.get("/api/tags").status_code == 200


def test_non_loopback_bind_requires_api_key():
    with pytest.raises(UsageError, match="needs an API key"):
        create_app(AsyncRouter(), ProxySettings(bind="0.0.0.0"))
