from dataclasses import replace

import pytest

from structured_router.records.model import Message, Prompt
from tests.adapters.fake_engine import MLX
from tests.adapters.fake_families import FAMILIES
from tests.adapters.fake_language_model import GARBAGE_TEXT, THINKING_TEXT
from tests.adapters.model_contract import CAPITAL_REQUEST, LOOKUP_REQUEST, build_prompt
from tests.adapters.ollama_requests import LOOKUP_REPLIES, route_lookup

CAPITAL_REPLY = "The capital of France is Paris."
MESSAGES = (
    Message(role="system", content="Be brief."),
    Message(role="user", content=CAPITAL_REQUEST),
)


@pytest.mark.parametrize("has_debug_render", [True, False], ids=["render", "no-render"])
@pytest.mark.parametrize("family_name", FAMILIES)
def test_prefill_starts_the_reply_and_each_prompt_extends_the_last(
    start_engine, open_model, family_name, has_debug_render
):
    family = FAMILIES[family_name]
    engine = start_engine(
        {CAPITAL_REQUEST: CAPITAL_REPLY}, family=family, has_debug_render=has_debug_render
    )
    model = open_model()
    reply = model.complete(Prompt(messages=MESSAGES, prefill="The capital", max_tokens=32))
    assert reply.text == " of France is Paris."
    first_prompt = engine.get_bodies()[-1]["prompt"]
    assert first_prompt.endswith(f"{family.end}{family.reply_opening}The capital")
    assert first_prompt.count("Be brief.") == first_prompt.count(CAPITAL_REQUEST) == 1

    later_messages = (Message(role="assistant", content=CAPITAL_REPLY), MESSAGES[-1])
    reply = model.complete(Prompt(messages=MESSAGES + later_messages, max_tokens=32))
    assert reply.text == CAPITAL_REPLY
    prefix = first_prompt + " of France is Paris." + family.end + family.header.format("user")
    assert engine.get_bodies()[-1]["prompt"].startswith(prefix)


@pytest.mark.parametrize("family_name", ["gemma4-12b", "qwen3-thinking-only", "gpt-oss"])
def test_router_calls_a_tool_on_a_thinking_family(start_engine, family_name):
    start_engine(LOOKUP_REPLIES, family=FAMILIES[family_name])
    assert route_lookup().calls[0].arguments == {"id": 42}


def test_fake_engine_fails_where_a_prompt_is_built_naively(start_engine):
    """The other tests rely on these faults to be meaningful."""
    family = FAMILIES["qwen3-thinking-only"]
    engine = start_engine(LOOKUP_REPLIES, family=family)

    def generate_text(key, prompt):
        chunks = engine.handle_request("/api/generate", {"prompt": prompt})
        return "".join(chunk.get(key, "") for chunk in chunks)

    render = family.render_messages([{"role": "user", "content": LOOKUP_REQUEST}])
    assert generate_text("thinking", render) == THINKING_TEXT
    assert generate_text("response", f'{LOOKUP_REQUEST}{family.reply_opening}"') == GARBAGE_TEXT


def test_architecture_does_not_override_an_unknown_template(start_engine, open_model):
    header = "<\N{FULLWIDTH VERTICAL LINE}{}\N{FULLWIDTH VERTICAL LINE}>"
    family = replace(FAMILIES["chatml"], architecture="qwen2", header=header, end="<｜end｜>")  # noqa: RUF001
    start_engine(family=family, has_debug_render=False)
    assert not open_model().describe().can_complete


@pytest.mark.parametrize("engine_switches", [{}, MLX], ids=["gguf", "mlx"])
@pytest.mark.parametrize("adds_bos", [True, False])
@pytest.mark.parametrize("has_debug_render", [True, False], ids=["render", "no-render"])
@pytest.mark.parametrize("family_name", ["gemma4-e4b", "llama3"])
def test_prompt_has_one_bos_token(
    start_engine, open_model, family_name, has_debug_render, adds_bos, engine_switches
):
    family = FAMILIES[family_name]
    engine = start_engine(
        family=family, adds_bos=adds_bos, has_debug_render=has_debug_render, **engine_switches
    )
    model = open_model()
    for prompt in (Prompt(messages=MESSAGES), build_prompt(CAPITAL_REQUEST)):
        model.complete(prompt)
        tokens = engine.prompt_tokens[-1]
        assert (tokens[0], tokens.count(family.bos)) == (family.bos, 1)
