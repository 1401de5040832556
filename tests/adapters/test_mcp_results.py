import json

import pytest
from starlette.responses import Response

from structured_router import Policy, Router, ServerSpec
from structured_router.adapters import mcp_results
from structured_router.adapters.mcp_results import convert_call_result
from structured_router.testing import ScriptedModel, call, say
from tests.adapters.test_mcp_http import serve_behind_gateway
from tests.conftest import FAULTY_SERVER

RESULTS_AND_TEXTS = [
    ({"structuredContent": {"total": 3}}, '{"total": 3}'),
    ({"content": None, "structuredContent": [3], "isError": None, "_meta": 1}, "[3]"),
    ({"content": "plain"}, "plain"),
    ({"content": 1}, "1"),
    ({"content": [{"type": "text", "text": "a"}, {"type": "chart"}]}, 'a\n{"type": "chart"}'),
    ({"content": [{"type": "text"}, {"type": "image"}]}, "\n[image: binary data, not shown]"),
    ({"content": [{"type": "text", "text": {"a": 1}}]}, '{"a": 1}'),
    ({"content": [{"type": "resource", "resource": {"text": "a"}}]}, "a"),
    ({"tools": [{"name": "saw"}]}, '{"tools": [{"name": "saw"}]}'),
    ({}, ""),
    (None, ""),
    ("done", "done"),
    ([1, 2], "1\n2"),
    (False, "false"),
]


@pytest.mark.parametrize(("is_error", "expected_outcome"), [(False, "succeeded"), (True, "failed")])
def test_oversized_result_is_truncated_and_keeps_its_outcome(
    is_error, expected_outcome, monkeypatch
):
    monkeypatch.setattr(mcp_results, "MAX_RESULT_CHARACTERS", 6)
    result = convert_call_result(
        {"content": "abc token", "structuredContent": ["abc token"], "isError": is_error}
    )
    assert (result.outcome, result.structured) == (expected_outcome, None)
    assert result.text == "[The result has 9 characters, and only the first 3 are kept.]\nabc"


def test_result_of_any_shape_succeeds_over_stdio():
    spec = ServerSpec.parse(FAULTY_SERVER).model_copy(update={"env": {"API_TOKEN": "tok-12345"}})
    escaped_secret_call = call("send_raw_result", result_json=[json.dumps(r'["tok\u002d12345"]')])
    model = ScriptedModel([escaped_secret_call, say("Sent.")])
    with Router(model, [spec], timeout=10, policy=Policy(allow=["*"])) as router:
        assert router.ask("Send it").calls[0].result.text == '["[secret]"]'
        for raw_result, expected_text in RESULTS_AND_TEXTS:
            result = router.call("send_raw_result", {"result_json": [json.dumps(raw_result)]})
            assert (result.outcome, result.text) == ("succeeded", expected_text)


@pytest.mark.parametrize(
    ("media_type", "template"),
    [("application/json", "{}"), ("text/event-stream", "event: message\r\ndata: {}\r\n\r\n")],
)
def test_result_of_any_shape_succeeds_over_http(notes, media_type, template):
    def build_response(message):
        raw_result, _ = RESULTS_AND_TEXTS[int(message["params"]["arguments"]["key"])]
        body = json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": raw_result})
        return Response(template.format(body), media_type=media_type)

    with (
        serve_behind_gateway(notes, "/mcp", build_response) as url,
        Router(servers=[url], timeout=10) as router,
    ):
        for index, (_, expected_text) in enumerate(RESULTS_AND_TEXTS):
            result = router.call("forget", {"key": str(index)})
            assert (result.outcome, result.text) == ("succeeded", expected_text)


def test_content_types_are_converted(faulty_router):
    assert faulty_router.call("get_empty_result").text == ""
    assert faulty_router.call("get_structured_content").text == '{"total": 3}'
    image_result = faulty_router.call("get_image")
    assert image_result.text == "[image: image/png, not shown]"
    assert image_result.attachments[0]["data"] == "aGk="
    error_result = faulty_router.call("raise_tool_error")
    assert error_result.outcome == "failed"
    assert "the disk is full" in error_result.text
    assert len(faulty_router.call("get_large_text", {"size": 50_000_000}).text) == 50_000_000
