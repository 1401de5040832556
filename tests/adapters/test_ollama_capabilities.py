from contextlib import suppress

import pytest

from structured_router.adapters.ollama_capabilities import parse_stop_strings
from structured_router.errors import ModelError
from tests.adapters.fake_engine import ENGINES, MLX, EngineError
from tests.adapters.fake_families import FAMILIES
from tests.adapters.model_contract import ID_SCHEMA, LOOKUP_REQUEST, build_prompt
from tests.adapters.ollama_requests import LOOKUP_REPLIES, route_lookup

TRIALS = {
    "raw": lambda body: body.get("prompt") == "a",
    "render": lambda body: "_debug_render_only" in body,
    "format": lambda body: "format" in body,
}


def count_format_trials(engine):
    return sum("qz" in str(body.get("format")) for body in engine.get_bodies())


@pytest.mark.parametrize(
    ("engine_name", "can_score", "has_token_probabilities"),
    [
        ("gguf", True, True),
        ("gguf-no-render", True, True),
        ("gguf-speculative", True, False),
        ("gguf-no-logprobs", False, False),
        ("mlx", True, False),
        ("mlx-format-ignored", True, False),
        ("mlx-format-501", True, False),
    ],
)
def test_each_engine_routes_stepwise_with_confidence_only_from_unmasked_probabilities(
    start_engine, open_model, engine_name, can_score, has_token_probabilities
):
    switches = ENGINES[engine_name] | {"family": FAMILIES["qwen3.5"], "default_context": 32_768}
    engine, model = start_engine(LOOKUP_REPLIES, **switches), open_model()
    info = model.describe()
    assert (info.can_complete, info.can_score, info.context) == (True, can_score, 32_768)
    assert info.has_token_probabilities == has_token_probabilities
    reply = model.complete(build_prompt(LOOKUP_REQUEST, prefill='"lookup"\n', format=ID_SCHEMA))
    assert (reply.text, bool(reply.tokens)) == ('{"id": 42}', has_token_probabilities)

    engine.requests.clear()
    decision = route_lookup()
    assert [call.arguments for call in decision.calls] == [{"id": 42}]
    assert (decision.confidence is not None) == has_token_probabilities
    assert all("_debug_render_only" in body for body in engine.get_bodies("/api/chat"))
    assert {body["think"] for body in engine.get_bodies()} == {False}


def test_speculation_that_starts_after_detection_gives_no_token_probabilities(
    start_engine, open_model
):
    engine, model = start_engine(LOOKUP_REPLIES), open_model()
    assert model.describe().has_token_probabilities
    engine.is_speculative = True
    assert model.complete(build_prompt(LOOKUP_REQUEST, format=ID_SCHEMA)).tokens == ()


def test_capabilities_are_cached_until_the_digest_changes(start_engine, open_model):
    engine = start_engine()
    assert open_model().describe() == open_model().describe()
    assert count_format_trials(engine) == 1
    assert sum("verbose" in body for body in engine.get_bodies("/api/show")) == 1
    engine = start_engine(digest="digest-2", **MLX)
    assert not open_model().describe().has_token_probabilities
    assert count_format_trials(engine) == 1


def test_draft_option_has_its_own_cache_entry(start_engine, open_model):
    engine = start_engine(is_speculative=True)
    assert not open_model().describe().has_token_probabilities
    engine.is_speculative = False
    assert open_model(options={"draft_num_predict": 0}).describe().has_token_probabilities


def test_corrupt_cache_file_is_replaced(start_engine, open_model, tmp_path):
    start_engine()
    expected_info = open_model().describe()
    (path,) = tmp_path.glob("cache/capabilities/*")
    path.write_text('{"frame": ')
    assert open_model().describe() == expected_info
    assert "before_reply" in path.read_text()


@pytest.mark.parametrize("trial_name", TRIALS)
@pytest.mark.parametrize(
    "fault",
    [
        EngineError(400, "invalid option"),
        EngineError(404, "gateway has no route"),
        EngineError(500, "model requires more system memory"),
        [{"response": "", "done": False}],
    ],
    ids=["400", "404", "500", "unfinished"],
)
def test_transient_failure_is_not_cached(start_engine, open_model, tmp_path, trial_name, fault):
    engine = start_engine()
    engine.find_fault = lambda path, body: TRIALS[trial_name](body) and fault
    with suppress(ModelError):
        open_model().describe()
    assert list(tmp_path.glob("cache/capabilities/*")) == []
    start_engine()
    assert open_model().describe().has_token_probabilities


def test_stop_strings_are_parsed_as_go_literals():
    parameters = 'top_k 20\nstop    "\\n\\nUser:"\nstop "say \\"\\\\\\""\nstop "\\u00a0<é>"'
    assert parse_stop_strings(parameters) == ["\n\nUser:", 'say "\\"', "\xa0<é>"]
