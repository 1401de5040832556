import pytest

from structured_router import Router, ServerSpec
from structured_router.runtime.chat_messages import read_messages
from structured_router.testing import ScriptedModel, say

USER = {"role": "user", "content": "Tides?"}
IMAGE = "iVBORw0KGgo="


def build_calls(*ids_and_harbours):
    calls = [
        {"id": id, "function": {"name": "get_tide", "arguments": {"harbour": harbour}}}
        for id, harbour in ids_and_harbours
    ]
    return {"role": "assistant", "tool_calls": calls}


def build_result(id, text):
    return {"role": "tool", "tool_call_id": id, "content": text}


@pytest.mark.parametrize(
    "messages",
    [
        [
            build_calls(("a", "Brest"), ("b", "Cork")),
            build_result("b", "2"),
            build_result("a", "1"),
        ],
        [
            *(build_calls(("a", "Brest")), build_calls(("b", "Cork"))),
            *(build_result("a", "1"), build_result("b", "2")),
        ],
        [
            *(build_calls(("a", "Brest")), build_calls(("b", "Cork")), build_result("b", "2")),
            *(USER, build_result("a", "1")),
        ],
        [
            *(build_calls(("0", "Brest")), build_result("0", "1")),
            *(build_calls(("0", "Cork")), build_result("0", "2")),
        ],
        [
            build_calls(("0", "Brest"), ("0", "Cork")),
            build_result("0", "1"),
            build_result("0", "2"),
        ],
        [
            build_calls((None, "Brest"), (None, "Cork")),
            *(build_result(None, "1"), build_result(None, "2")),
        ],
    ],
    ids=["reordered", "two-messages", "late-result", "reused-id", "equal-ids", "no-ids"],
)
def test_each_result_is_matched_to_its_call(messages):
    turns = read_messages([USER, *messages], set()).turns
    results = {run.call.arguments["harbour"]: run.result.text for run in turns[0].runs}
    assert results == {"Brest": "1", "Cork": "2"}


def test_secrets_in_results_are_redacted_for_route():
    spec = ServerSpec(name="broken", command=("true",), env={"API_TOKEN": "tok-12345"})
    model = ScriptedModel([say("Seen.")])
    with Router(model, [spec], tools=[{"name": "get_tide"}]) as router:
        router.route([USER, build_calls(("a", "Brest")), build_result("a", "is tok-12345")])
    assert "is [secret]" in model.prompts[-1].messages[-1].content


def test_escaped_secret_in_result_is_redacted():
    messages = [USER, build_calls(("a", "Brest")), build_result("a", r'["tok\u002D12345"]')]
    (run,) = read_messages(messages, {"tok-12345"}).turn.runs
    assert run.result.text == '["[secret]"]'


@pytest.mark.parametrize(
    ("content", "expected_text"),
    [
        (None, ""),
        (0, "0"),
        ([], "[]"),
        ({"tide": "満潮"}, '{"tide": "満潮"}'),
        ([{"type": "text", "text": "a"}, {"type": "chart"}], 'a\n{"type": "chart"}'),
        ([{"type": "image_url", "image_url": "a.png"}], "[image: a.png, not fetched]"),
    ],
)
def test_result_of_any_shape_is_read(content, expected_text):
    messages = [USER, build_calls(("a", "Brest")), build_result("a", content)]
    (run,) = read_messages(messages, set()).turn.runs
    assert (run.result.outcome, run.result.text) == ("succeeded", expected_text)


@pytest.mark.parametrize("vision", [True, False])
@pytest.mark.parametrize(
    "fields",
    [
        {"images": [IMAGE]},
        {
            "content": [
                {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{IMAGE}"}}
            ]
        },
    ],
)
def test_image_in_result_is_attached_or_named(fields, vision):
    model = ScriptedModel([say("Seen.")], vision=vision)
    with Router(model, tools=[{"name": "get_tide"}]) as router:
        router.route([USER, build_calls(("a", "Brest")), build_result("a", "") | fields])
    messages = model.prompts[-1].messages
    assert [image for message in messages for image in message.images] == [IMAGE] * vision
    assert ("attached]" if vision else "not shown]") in messages[-1].content
