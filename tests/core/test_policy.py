"""`min_write_confidence`, in every interface."""

from pathlib import Path

import pytest
from typer import Exit

from structured_router import AsyncRouter, Policy, Router, Toolset, tool
from structured_router.batch import run_batch
from structured_router.cli import terminal
from structured_router.cli.commands.ask import run_ask
from structured_router.cli.options import Options
from structured_router.cli.router_factory import resolve_settings
from structured_router.cli.user_input import UserPrompter
from structured_router.defaults import DEFAULT_MIN_WRITE_CONFIDENCE
from structured_router.ray import RouteRows
from structured_router.runtime.driver import Driver
from structured_router.testing import ScriptedModel, call, say
from tests.batch.helpers import OUTPUT_PATH, read_output_rows
from tests.conftest import ROOT, read_call_log
from tests.proxy.conftest import OLLAMA_CHAT_PATH, build_chat_body, serve_proxy

POLICY = Policy(allow=["*"], min_write_confidence=0.5)
EXPECTED_MESSAGE = (
    "The confidence 0.25 is below min_write_confidence=0.5. "
    "To accept such calls, lower --min-write-confidence"
)


@pytest.fixture
def set_confidence(monkeypatch):
    """Return a function that fixes the confidence of every decision."""
    make_decision = Driver.make_decision

    def patch_driver(confidence):
        async def make_patched_decision(*args):
            return (await make_decision(*args)).model_copy(update={"confidence": confidence})

        monkeypatch.setattr(Driver, "make_decision", make_patched_decision)

    return patch_driver


def build_model(tool_name="forget"):
    return ScriptedModel([call(tool_name, key="a"), say("Done.")])


def get_length(key: str) -> int:
    return len(key)


def test_default_is_enabled_and_documented():
    assert Policy().min_write_confidence == DEFAULT_MIN_WRITE_CONFIDENCE > 0
    expected_text = f"The default is {DEFAULT_MIN_WRITE_CONFIDENCE}, and 0 disables it"
    assert expected_text in (ROOT / "docs" / "config.md").read_text()


@pytest.mark.parametrize(
    ("tool_name", "confidence", "threshold", "expected_reason"),
    [
        ("forget", 0.25, 0.5, "low_confidence"),
        ("forget", 0, 0.5, "low_confidence"),
        ("forget", 0.5, 0.5, None),
        ("forget", None, 1, None),
        ("forget", 0, 0, None),
        ("read", 0.25, 0.5, None),
    ],
)
def test_allowed_write_pauses_below_threshold(
    make_router, notes, set_confidence, tool_name, confidence, threshold, expected_reason
):
    set_confidence(confidence)
    policy = Policy(allow=["*"], min_write_confidence=threshold)
    with make_router(build_model(tool_name), [notes], policy=policy) as router:
        answer = router.ask("Use note a")
        assert answer.pause_reason == expected_reason
        if expected_reason:
            assert notes.calls == []
            assert router.resume(answer.conversation, approved=True).text == "Done."
            assert notes.calls == ["a"]


@pytest.mark.parametrize(
    ("function", "confidence", "expected_reason"),
    [
        (get_length, 0.25, "low_confidence"),
        (get_length, 0.75, None),
        (tool(read_only=True)(get_length), 0.25, None),
        (tool(read_only=False)(get_length), 0.75, "policy"),
    ],
)
def test_function_pauses_by_its_mark(set_confidence, function, confidence, expected_reason):
    set_confidence(confidence)
    policy = Policy(min_write_confidence=0.5)
    with Router(build_model("get_length"), tools=[function], policy=policy) as router:
        assert router.ask("Measure a").pause_reason == expected_reason


def test_tool_without_hints_is_a_destructive_write():
    toolset = Toolset([get_length, {"name": "definition"}])
    assert [(each.read_only, each.destructive) for each in toolset] == [(False, True)] * 2


@pytest.mark.parametrize(
    ("confidence", "expected_text"),
    [(None, "has no confidence"), (0.25, "0.25 is below min_confidence=0.4")],
)
def test_message_names_min_confidence_where_it_applies(confidence, expected_text):
    assert expected_text in Policy(min_confidence=0.4).describe_low_confidence(confidence)


def test_threshold_is_read_from_file_variable_and_flag(monkeypatch):
    Path("home").mkdir()
    Path("home/settings.toml").write_text("min_write_confidence = 0.6")
    assert resolve_settings(Options()).policy.min_write_confidence == 0.6
    monkeypatch.setenv("STRUCTURED_ROUTER_MIN_WRITE_CONFIDENCE", "0.7")
    assert resolve_settings(Options()).policy.min_write_confidence == 0.7
    assert resolve_settings(Options(min_write_confidence=0)).policy.min_write_confidence == 0


def test_ask_pauses_under_yes(ollama, faulty_server_url, set_confidence, monkeypatch, capsys):
    set_confidence(0.25)
    monkeypatch.setattr(
        "structured_router.cli.commands.ask.prepend_piped_input", lambda prompt, **_: prompt
    )
    options = Options(servers=[faulty_server_url], yes=True, min_write_confidence=0.5)
    with pytest.raises(Exit) as exit_info:
        run_ask(options, 'write {"text": "a"}', None, None, save=True, stdin_timeout=1)
    assert (exit_info.value.exit_code, read_call_log()) == (3, [])
    stderr = " ".join(capsys.readouterr().err.split())
    assert EXPECTED_MESSAGE in stderr
    assert "--approve" in stderr


def test_terminal_prompt_names_threshold(notes, set_confidence, monkeypatch, capsys):
    set_confidence(0.25)
    replies = iter(["always", "no"])
    monkeypatch.setattr(terminal, "prompt_user", lambda _: next(replies))
    with Router(build_model(), [notes], policy=POLICY) as router:
        assert not UserPrompter(lambda: None).request_approval(router.ask("Forget a"), POLICY)
    assert EXPECTED_MESSAGE in " ".join(capsys.readouterr().err.split())


@pytest.mark.parametrize("execute", [False, True])
@pytest.mark.parametrize(("tool_name", "expected_review"), [("forget", True), ("read", False)])
def test_batch_flags_only_writes(notes, set_confidence, execute, tool_name, expected_review):
    set_confidence(0.25)
    with Router(build_model(tool_name), [notes], policy=POLICY) as router:
        run_batch(router, ["Use note a"], OUTPUT_PATH, execute=execute)
    (row,) = read_output_rows()
    assert (row["review"], notes.calls) == (expected_review, [])
    assert (EXPECTED_MESSAGE in (row["review_reason"] or "")) == expected_review


def test_ray_flags_write(notes, set_confidence):
    set_confidence(0.25)
    with Router(build_model(), [notes], policy=POLICY) as router:
        columns = RouteRows(router)({"prompt": ["Forget a"]})
    assert EXPECTED_MESSAGE in columns["review_reason"][0]


def test_proxy_does_not_run_its_own_write(ollama, notes, set_confidence):
    set_confidence(0.25)
    with serve_proxy(AsyncRouter(None, [notes], policy=POLICY)) as client:
        own_reply, client_reply = (
            client.post(OLLAMA_CHAT_PATH, json=build_chat_body(prompt)).json()["message"]
            for prompt in ('forget {"key": "a"}', 't {"v": 1}')
        )
    assert EXPECTED_MESSAGE in own_reply["content"]
    assert (len(client_reply["tool_calls"]), notes.calls) == (1, [])


@pytest.mark.parametrize(("confidence", "expected"), [(0.2, False), (0.08, True)])
def test_write_that_is_not_destructive_has_a_lower_threshold(confidence, expected):
    assert Policy().is_low_confidence(confidence, is_write=True)
    assert Policy().is_low_confidence(confidence, is_write=True, is_destructive=False) == expected
