import pytest
from starlette.responses import Response

from benchmarks.fake_ollama import serve_app
from structured_router import Router, ServerSpec
from structured_router.errors import ServerError


def test_invalid_json_on_stdout_is_ignored(faulty_router):
    assert faulty_router.call("write_invalid_json").text == "ok"


@pytest.mark.parametrize(
    ("app_factory_name", "path"), [("streamable_http_app", "/mcp"), ("sse_app", "/sse")]
)
def test_http_transports_send_bearer_token(notes, app_factory_name, path):
    mcp_app = getattr(notes, app_factory_name)()

    async def require_token(scope, receive, send):
        is_authorized = (
            scope["type"] != "http" or (b"authorization", b"Bearer test-token") in scope["headers"]
        )
        await (mcp_app if is_authorized else Response(status_code=401))(scope, receive, send)

    with serve_app(require_token) as url:
        spec = ServerSpec(
            name="remote", url=url + path, headers={"Authorization": "Bearer test-token"}
        )
        with Router(servers=[spec], local_only=True) as router:
            assert len(router.call("read", {"key": "k" * 2_000_000}).text) == 2_000_005
        with pytest.raises(ServerError, match="denied access"), Router(servers=[url + path]):
            pass
