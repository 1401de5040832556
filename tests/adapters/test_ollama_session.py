"""Reloads, the context window and token counts."""

import pytest

from structured_router.adapters import ollama_session
from structured_router.errors import ContextOverflow
from structured_router.records.model import Message, Prompt
from tests.adapters.fake_engine import ENGINES, MLX
from tests.adapters.model_contract import LOOKUP_REQUEST, build_prompt
from tests.adapters.ollama_requests import LOOKUP_REPLIES, route_lookup

LONG_REPLIES = {"Write": "abcdefghij" * 8}


@pytest.fixture
def expire_context(monkeypatch):
    monkeypatch.setattr(ollama_session, "_CONTEXT_MAX_AGE_SECONDS", -1)


@pytest.mark.parametrize("other_body", [{}, {"options": {"num_ctx": 16_384}}])
def test_alternating_with_another_client_causes_no_reload(start_engine, other_body):
    engine = start_engine(LOOKUP_REPLIES)
    for _ in range(2):  # The second router reads cached capabilities.
        engine.load_model(other_body)
        assert route_lookup().calls
    engine.load_model(other_body)
    assert engine.load_count == 1


def test_context_that_another_client_loads_later_is_adopted(
    start_engine, open_model, expire_context
):
    engine, model = start_engine(), open_model()
    assert model.describe().context == 4096
    engine.load_model({"options": {"num_ctx": 16_384}})
    model.complete(build_prompt("Hello"))
    assert (engine.load_count, model.describe().context) == (2, 16_384)


def test_requested_context_is_loaded_once_and_capped(start_engine, open_model):
    engine = start_engine(trained_context=8192)
    for _ in range(2):
        model = open_model(context=100_000)
        model.chat(build_prompt("Hello"))
        assert (engine.load_count, model.describe().context) == (1, 8192)


@pytest.mark.parametrize(
    ("switches", "settings"),
    [
        ({"default_context": 64}, {}),
        ({}, {"context": 64}),
        ({"trained_context": 64}, {"options": {"num_ctx": 8192}}),
    ],
    ids=["default", "requested", "capped"],
)
def test_context_shift_gives_incomplete_reply(start_engine, open_model, switches, settings):
    start_engine(LONG_REPLIES, **switches)
    model = open_model(**settings)
    assert model.complete(build_prompt("Hello", max_tokens=100)).complete
    assert not model.complete(build_prompt("Write", max_tokens=100)).complete


def test_context_shift_is_detected_after_an_unload(start_engine, open_model, expire_context):
    engine, model = start_engine(LONG_REPLIES, default_context=64), open_model()
    engine.load_model({"options": {"num_ctx": 16_384}})
    assert model.complete(build_prompt("Write", max_tokens=100)).complete
    engine.runner = None
    assert not model.complete(build_prompt("Write", max_tokens=100)).complete


@pytest.mark.parametrize("switches", [{}, MLX], ids=["gguf", "mlx"])
def test_router_raises_instead_of_truncating(start_engine, switches):
    engine = start_engine(LOOKUP_REPLIES, **switches)
    with pytest.raises(ContextOverflow):
        route_lookup("~" * 5000 + LOOKUP_REQUEST)
    assert {body["truncate"] for body in engine.get_bodies()} == {False}


@pytest.mark.parametrize("engine_name", ["gguf", "gguf-0.24"])
def test_usage_reports_evaluated_tokens(start_engine, open_model, engine_name):
    engine, model = start_engine(**ENGINES[engine_name]), open_model()
    prompt = build_prompt("Hello " * 50)
    reply = model.complete(prompt)
    messages = (*prompt.messages, Message(role="assistant", content=reply.text), *prompt.messages)
    usage = model.complete(Prompt(messages=messages)).usage
    assert usage.prompt_tokens == len(engine.prompt_tokens[-1])
    cached_count = reply.usage.prompt_tokens + reply.usage.output_tokens
    expected_count = cached_count if engine.reports_cached_tokens else 0
    assert usage.evaluated_tokens == usage.prompt_tokens - expected_count


def test_decision_usage_covers_every_request(start_engine, open_model):
    engine = start_engine(LOOKUP_REPLIES)
    open_model().describe()
    engine.prompt_tokens.clear()
    usage = route_lookup().usage
    prompt_lengths = [*map(len, engine.prompt_tokens)]
    assert (usage.requests, usage.prompt_tokens) == (len(prompt_lengths), sum(prompt_lengths))
    assert usage.evaluated_tokens < 1.5 * max(prompt_lengths) < usage.prompt_tokens
