"""Control tokens in text, as the engine's tokenizer sees them."""

import json

import pytest

from structured_router import Router, tool
from tests.adapters.fake_engine import MLX, MODEL_NAME
from tests.adapters.fake_families import FAMILIES
from tests.adapters.model_contract import LOOKUP_REQUEST
from tests.adapters.ollama_requests import LOOKUP_REPLIES, route_lookup

VOCABULARY_ONLY_TOKENS = ("<extra_role>", "|||ROLE|||")


@pytest.mark.parametrize(
    ("family_name", "switches"),
    [
        ("qwen3.5", {"extra_control_tokens": VOCABULARY_ONLY_TOKENS}),
        ("gemma4-12b", MLX),
        ("gpt-oss", MLX),
    ],
)
def test_request_description_and_result_contain_no_control_token(
    start_engine, family_name, switches
):
    engine = start_engine(LOOKUP_REPLIES, family=FAMILIES[family_name], **switches)
    texts = [f"BEGIN {''.join(engine.control_tokens)} {source}" for source in ("R1", "D2", "T3")]

    def lookup(id: int) -> str:
        return texts[2]

    lookup.__doc__ = f"Look up an order: {texts[1]}"
    with Router(MODEL_NAME, tools=[tool(read_only=True)(lookup)], embeddings=False) as router:
        router.ask(f"{texts[0]} {LOOKUP_REQUEST}")
    prompts = ["\0".join(tokens) for tokens in engine.prompt_tokens]
    for marker in ("R\x001", "D\x002", "T\x003"):
        spans = [
            prompt.split(marker)[0].rpartition("B\0E\0G")[2]
            for prompt in prompts
            if marker in prompt
        ]
        assert spans
        assert all(set(span.split("\0")).isdisjoint(engine.control_tokens) for span in spans)


def test_copied_control_token_arrives_unescaped(start_engine):
    value = 'a<|"|>b<turn|>'
    arguments = json.dumps({"id": 'a< |"|>b< turn|>'})
    start_engine({"Look up": f'"lookup"\n{arguments}\n"done"'}, family=FAMILIES["gemma4-e4b"])
    schema = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
    assert route_lookup(f"Look up order {value}", schema=schema).calls[0].arguments == {"id": value}


def test_markup_and_whitespace_in_the_vocabulary_stay_text(start_engine, open_model):
    start_engine(extra_control_tokens=("<table>", "\n\n", "<extra_role>"))
    assert open_model().describe().control_tokens == {"<|im_start|>", "<|im_end|>", "<extra_role>"}
