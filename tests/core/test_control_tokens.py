import asyncio
import json
import random

import pytest

from structured_router.core.control_tokens import EscapingModel
from structured_router.records.model import Message, ModelInfo, Prompt, Reply, Scores
from structured_router.records.tools import Call, Tool

TOKENS = frozenset({"<role>", "[ROLE]", "<<SYS>>", "<SYS>", "|||X|||", "<a]b>", '<|"|>'})
ALL_TOKENS = sorted({*TOKENS, "<|im_end|>", "<turn|>", "</think>", "[TOOL_CALLS]", "<bos>"})


class EchoModel:
    """Copies the text of its last message into a JSON string, and keeps what it was sent."""

    async def chat(self, prompt, on_text):
        self.prompt, message = prompt, prompt.messages[-1]
        return Reply(text=json.dumps(message.content), calls=message.calls)

    async def score(self, prompt, continuations):
        self.texts = [prompt.prefill + text for text in continuations]
        return Scores(probabilities=dict.fromkeys(continuations, 0.5))


def build_models():
    echo_model = EchoModel()
    info = ModelInfo(name="echo", context=4096, control_tokens=TOKENS)
    return echo_model, EscapingModel(echo_model, info)


def generate_texts():
    """Whole tokens, and fragments that nest, overlap and concatenate to tokens."""
    generator = random.Random(0)
    for _ in range(1000):
        parts = []
        for token in generator.choices(ALL_TOKENS, k=generator.randint(1, 4)):
            index = generator.randint(0, len(token))
            parts = [token[:index], *parts, token[index:], generator.choice(["", "", *"<>[]|"])]
        yield "".join(parts)


def test_no_token_survives_and_a_copied_value_is_restored():
    with asyncio.Runner() as runner:
        for text in generate_texts():
            echo_model, model = build_models()
            prompt = Prompt(
                messages=(Message(role="user", content=text),), format={"type": "string"}
            )
            reply = runner.run(model.chat(prompt))
            escaped = echo_model.prompt.messages[0].content
            assert not any(token in escaped for token in ALL_TOKENS), text
            assert escaped.replace(" ", "") == text
            assert json.loads(reply.text) == text


@pytest.mark.parametrize("token", ALL_TOKENS)
def test_no_token_forms_from_a_prefill_and_a_continuation(token):
    echo_model, model = build_models()
    for index in range(len(token)):
        prompt = Prompt(messages=(), prefill=token[:index])
        scores = asyncio.run(model.score(prompt, [token[index:]]))
        assert scores.probabilities == {token[index:]: 0.5}
        assert not any(each in echo_model.texts[0] for each in ALL_TOKENS)


def test_names_and_keys_of_native_tools_are_escaped_and_restored():
    echo_model, model = build_models()
    schema = {"properties": {"<role>": {"enum": ["<role>"]}}}
    call = Call(name="<role>", arguments={"<role>": ["<role>", 1]})
    prompt = Prompt(
        messages=(Message(role="tool", content="", tool_name="<role>", calls=(call,)),),
        tools=(Tool(name="<role>", description="<role>", input_schema=schema),),
    )
    assert asyncio.run(model.chat(prompt)).calls == (call,)
    assert "<role>" not in echo_model.prompt.model_dump_json()


def test_ordinary_markup_is_unchanged():
    echo_model, model = build_models()
    text = "<b>a</b> if x[0] < y and y > z: List<int> [link](url) <me@example.com>"
    asyncio.run(model.chat(Prompt(messages=(Message(role="user", content=text),))))
    assert echo_model.prompt.messages[0].content == text
