import base64
import json

import pytest
from mcp import types
from mcp.server import MCPServer

from structured_router import Router, ServerSpec
from structured_router.core.result_content import (
    MAX_RESULT_IMAGES,
    read_content,
    redact_escaped_secrets,
)
from structured_router.records.tools import ToolResult
from structured_router.testing import ScriptedModel, call, say

BOATS = {"boats": [{"name": "Petrel", "berth": 12}, {"name": "Skua", "berth": 31}]}
STRATEGIES = ["auto", "union", "native"]


def build_image(index=0):
    return base64.b64encode(b"\x89PNG\r\n\x1a\n%d" % index).decode()


def build_image_block(index=0):
    return {"type": "image", "data": build_image(index), "mimeType": "image/png"}


def get_last_prompt(result, strategy="auto", **model_options):
    server = MCPServer("harbour", log_level=None)

    @server.tool(annotations=types.ToolAnnotations(read_only_hint=True))
    def report() -> types.CallToolResult:
        return types.CallToolResult.model_validate(result)

    model = ScriptedModel([call("report"), say("Done.")], **model_options)
    with Router(model, [server], strategy=strategy) as router:
        assert router.ask("Report").text == "Done."
    return model.prompts[-1]


def join_text(prompt):
    return "\n".join(message.content for message in prompt.messages)


def list_images(prompt):
    return [image for message in prompt.messages for image in message.images]


@pytest.mark.parametrize(
    ("text", "data"),
    [
        (json.dumps(BOATS, indent=2, sort_keys=True), BOATS),
        (f"Found two.\n{json.dumps(BOATS)}", BOATS),
        (f"Found:\n```json\n{json.dumps(BOATS)}\n```", BOATS),
        (str(BOATS), BOATS),
        (json.dumps({"result": BOATS}), BOATS),
        (json.dumps(BOATS), {"result": BOATS}),
        (json.dumps(BOATS), {"result": json.dumps(BOATS)}),
        ("\n".join(json.dumps(boat, indent=2) for boat in BOATS["boats"]), BOATS),
        ("42.0", {"result": 42}),
        ("Petrel\n12\nSkua", {"result": ["Petrel", 12, "Skua"]}),
        ("line 1\nline 2\n", {"content": "line 1\nline 2\n"}),
        ("Petrel", {"content": [{"type": "text", "text": "Petrel"}, build_image_block()]}),
    ],
)
def test_mirrored_data_is_omitted(text, data):
    assert read_content(ToolResult(text=text, structured=data)) == (text, "", ())


@pytest.mark.parametrize(
    ("text", "data"),
    [
        ("Found two boats.", BOATS),
        ("Found 12 boats.", {"berth": 1}),
        ("Found.", {"boats": []}),
        ("Counted.", 0),
        ('{"min": 3}', {"max": 3}),
        ("Petrel", {"result": ["Petrel", "Skua"]}),
        ("ok", {"status": "ok", "note": "満潮"}),
    ],
)
def test_distinct_data_is_kept(text, data):
    content = read_content(ToolResult(text=text, structured=data))
    assert (content.text, content.data) == (text, json.dumps(data, ensure_ascii=False))


def test_long_text_is_not_repeated_in_the_data():
    result = ToolResult(text="x" * 100, structured={"content": "x" * 100, "size": 100})
    assert read_content(result).data == '{"size": 100}'


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r'{"mar\u00e9e":  "\u6E80\u6f6e \ud83d\ude00"}', '{"marée":  "満潮 😀"}'),
        (r'["\u00e9", 1.10, 1E400, -0]', '["é", 1.10, 1E400, -0]'),
        (rf'["\u00e9", {"9" * 5000}]', f'["é", {"9" * 5000}]'),
        (r'"\u003cb\u003e"', '"<b>"'),
        ('{"a": "\\u00e9"}\r\n[\n  "\\u00e8"\n]\n', '{"a": "é"}\r\n[\n  "è"\n]\n'),
        ('Found \\u00e9:\n{"a": "\\u00e9"}', 'Found \\u00e9:\n{"a": "é"}'),
        ('{"a": "\\u00e9"}\n[link: a b]', '{"a": "é"}\n[link: a b]'),
        (r'["\\u00e9", "\\\u00e9"]', r'["\\u00e9", "\\é"]'),
        (r'["\u0022\u005cu00e9"]', r'["\"\\u00e9"]'),
        (r'["\u001b\u00e9\u009b\n\ud83d"]', r'["\u001bé\u009b\n\ud83d"]'),
    ],
    ids=lambda value: value[:30],
)
def test_json_is_unescaped(text, expected):
    assert read_content(ToolResult(text=text)).text == expected


@pytest.mark.parametrize(
    "text",
    [
        r'print("\u00e9")',
        r'["\u00e9"].map(print)',
        '"\\u00e9"\nimport os',
        'rows = [\n{"a": "\\u00e9"}\n]',
        "[\n" * 100_000 + r"\u00e9",
        "{}\nx\n" * 100_000 + r"\u00e9",
    ],
    ids=lambda value: value[:30],
)
def test_other_text_is_unchanged(text):
    assert read_content(ToolResult(text=text)).text == text


def test_content_is_computed_once_per_result():
    result = ToolResult(text=json.dumps(["é"]))
    assert read_content(result) is read_content(result)
    texts = [read_content(ToolResult(text=str(index))).text for index in range(3)]
    assert texts == ["0", "1", "2"]


@pytest.mark.parametrize(
    "spelling", [r"p\u00E4\u0026/\"😀", r"\u0070ä&\/\u0022\uD83D\ude00", r"pä\u0026/\"😀"]
)
def test_escaped_secret_is_redacted(spelling):
    text = rf'["\u00e9", "{spelling}"]'
    result = ToolResult(text=text, structured={"result": text})
    content = read_content(redact_escaped_secrets(result, {'pä&/"😀'}))
    assert (content.text, content.data) == ('["é", "[secret]"]', "")


def test_function_result_is_unescaped_and_redacted():
    def get_note():
        return r'{"note": "mar\u00e9e", "key": "tok\u002d12345"}'

    spec = ServerSpec(name="broken", command=("true",), env={"API_TOKEN": "tok-12345"})
    model = ScriptedModel([call("get_note"), say("Done.")])
    with Router(model, [spec], tools=[get_note]) as router:
        assert r"mar\u00e9e" in router.ask("Read").calls[0].result.text
    assert '{"note": "marée", "key": "[secret]"}' in join_text(model.prompts[-1])


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_long_text_and_data_share_the_prompt(strategy):
    content = [{"type": "text", "text": "word " * 50_000}, build_image_block()]
    prompt = get_last_prompt(
        {"content": content, "structuredContent": BOATS}, strategy, vision=False
    )
    assert f"characters]\n{json.dumps(BOATS)}\n[image: image/png, not shown]" in join_text(prompt)
    assert list_images(prompt) == []


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_model_with_vision_gets_images(strategy):
    resource = {"uri": "file:///a.png", "blob": build_image(1)}
    content = [build_image_block(), {"type": "resource", "resource": resource}]
    prompt = get_last_prompt({"content": content}, strategy)
    assert (prompt.purpose, list_images(prompt)) == ("decision", [build_image(0), build_image(1)])
    assert "[image: image/png, attached]" in join_text(prompt)
    assert "not shown" not in join_text(prompt)


@pytest.mark.parametrize(("context", "expected_count"), [(32_768, MAX_RESULT_IMAGES), (2048, 1)])
def test_image_count_is_limited(context, expected_count):
    prompt = get_last_prompt({"content": [*map(build_image_block, range(6))]}, context=context)
    assert list_images(prompt) == [*map(build_image, range(expected_count))]
    assert f"{6 - expected_count} x [image: image/png, not shown]" in join_text(prompt)


@pytest.mark.parametrize("data", ["aGk=", "é", "a"])
def test_invalid_image_is_only_named(data):
    prompt = get_last_prompt({"content": [build_image_block() | {"data": data}]})
    assert list_images(prompt) == []
    assert "[image: image/png, not shown]" in join_text(prompt)


def test_unserializable_return_value_keeps_its_readable_part():
    def get_record():
        record = {"name": "Petrel", "photo": b"\xff", "size": 10**5000}
        record["parent"] = record
        return record

    with Router(tools=[get_record]) as router:
        result = router.call("get_record")
    assert result.outcome == "succeeded"
    assert json.loads(result.text.splitlines()[-1]) == {
        "name": "Petrel",
        "photo": "base64:/w==",
        "size": "[int, not serializable]",
        "parent": "[dict, not serializable]",
    }


def test_exception_in_a_generator_is_an_error():
    def list_boats():
        yield "Petrel"
        raise ValueError("no harbour")

    with Router(tools=[list_boats]) as router:
        assert router.call("list_boats").outcome == "unknown"
