import asyncio
import random

import pytest

from structured_router.adapters.token_scoring import heal_prefill, score_continuations
from tests.adapters.fake_language_model import is_inside_token, predict_next_tokens, tokenize_text

PREFILLS = ["", '"', "The capital is ", '{"id": "', "Hello", "Hello\n"]
NAMES = ["lookup", "lookup_id", "answer", "done", "Paris", "London"]


def build_token_reader(replies, prompts):
    async def read_next_tokens(prefill):
        prompts.append(prefill)
        return predict_next_tokens(replies, tokenize_text(prefill))

    return read_next_tokens


def generate_cases():
    generator = random.Random(0)
    for _ in range(200):
        names = generator.sample(NAMES, generator.randint(1, 4))
        weights = {f'{name}"': generator.uniform(0.2, 1) for name in names}
        total = sum(weights.values())
        yield generator.choice(PREFILLS), {text: weight / total for text, weight in weights.items()}


def test_scores_equal_the_models_probabilities_and_no_prompt_ends_inside_a_token():
    with asyncio.Runner() as runner:
        for prefill, expected in generate_cases():
            replies, prompts = {prefill + text: p for text, p in expected.items()}, []
            reader = build_token_reader(replies, prompts)
            scores = runner.run(score_continuations(reader, prefill, [*expected, "zebra"]))
            assert scores == pytest.approx(expected | {"zebra": 0}, abs=0.002), (prefill, expected)
            assert not any(is_inside_token(replies, prompt) for prompt in prompts)


def test_healed_prefill_ends_at_a_token_boundary():
    with asyncio.Runner() as runner:
        for prefill, weights in generate_cases():
            replies = {prefill + text: weight for text, weight in weights.items()}
            healed = prefill + runner.run(heal_prefill(build_token_reader(replies, []), prefill))
            assert any(reply.startswith(healed) for reply in replies)
            assert not is_inside_token(replies, healed)


@pytest.mark.parametrize("next_tokens", [{}, {"a": 0.5}], ids=["end-token", "shared-start"])
def test_scores_are_bounded_where_the_model_does_not_decide(next_tokens):
    prompts = []

    async def read_next_tokens(prefill):
        prompts.append(prefill)
        return next_tokens

    continuations = [f"{'a' * 50}{digit}" for digit in range(10)]
    scores = asyncio.run(score_continuations(read_next_tokens, "", continuations))
    assert list(scores) == continuations
    assert 0 < sum(scores.values()) <= 1
    assert len(prompts) <= 10
