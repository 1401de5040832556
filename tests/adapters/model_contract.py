"""The cases that every implementation of `Model` passes. Each is easy enough for a 360M model."""

import json

import pytest

from structured_router.errors import ContextOverflow
from structured_router.records.model import Message, Prompt
from structured_router.records.tools import Call, Tool

LONG_ID = 1234567890123456789
ID_SCHEMA = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}
LOOKUP_TOOL = Tool(name="lookup", description="Look up an order by its id.", input_schema=ID_SCHEMA)
COUNT_REQUEST = "Count from 1 to 9."
CAPITAL_REQUEST = "What is the capital of France?"
QUOTE_REQUEST = "What is the capital of France? Put its name in quotation marks."
ID_REQUEST = f'Repeat this JSON exactly: {{"id": {LONG_ID}}}'
LOOKUP_REQUEST = "Look up order 42."


class BlockingModel:
    """Runs each operation of `model` to completion on an `asyncio.Runner`."""

    def __init__(self, model, runner):
        self.model = model
        self.runner = runner

    def __getattr__(self, name):
        return lambda *arguments: self.runner.run(getattr(self.model, name)(*arguments))


def build_prompt(request, **fields):
    fields.setdefault("max_tokens", 32)
    return Prompt(messages=(Message(role="user", content=request),), **fields)


def check_grammar_is_enforced(model):
    schema = {"type": "object", "properties": {"qz": {"const": "xv"}}, "required": ["qz"]}
    for generate_reply in (model.complete, model.chat):
        reply = generate_reply(build_prompt("Say hello in plain words.", format=schema))
        assert (json.loads(reply.text), reply.complete) == ({"qz": "xv"}, True)


def check_prefill_is_continued(model):
    reply = model.complete(build_prompt(COUNT_REQUEST, prefill="1, 2, 3, 4,", max_tokens=4))
    assert reply.text.startswith(" 5")


def check_prefill_ending_in_space(model):
    prompt = build_prompt(CAPITAL_REQUEST, prefill="The capital of France is ", max_tokens=4)
    assert model.complete(prompt).text.startswith("Paris")


def check_prefill_ending_in_quotation_mark(model):
    prompt = build_prompt(QUOTE_REQUEST, prefill='The capital of France is "', max_tokens=4)
    assert model.complete(prompt).text.startswith("Paris")


def check_stop_strings(model):
    reply = model.complete(build_prompt(COUNT_REQUEST, prefill="1, 2, 3, 4,", stop=(", 7", "9")))
    assert (reply.text, reply.complete) == (" 5, 6", True)


def check_streamed_chunks_add_up(model):
    for generate_reply, prompt in [
        (model.complete, build_prompt(COUNT_REQUEST, prefill="1, 2, 3, 4,", stop=(", 8",))),
        (model.chat, build_prompt(CAPITAL_REQUEST, max_tokens=12)),
    ]:
        chunks = []
        reply = generate_reply(prompt, chunks.append)
        assert "".join(chunks) == reply.text
        assert len(chunks) > 1 or not reply.complete


def check_max_tokens_gives_incomplete_reply(model):
    reply = model.complete(build_prompt(COUNT_REQUEST, prefill="1, 2, 3, 4,", max_tokens=2))
    assert not reply.complete
    assert "9" not in reply.text
    assert reply.usage.requests >= 1


def check_scores_rank_obvious_continuation_first(model):
    prompt = build_prompt(CAPITAL_REQUEST, prefill="The capital of France is ")
    probabilities = model.score(prompt, ["London", "Paris", "Parma"]).probabilities
    assert probabilities["Paris"] > 10 * max(probabilities["London"], probabilities["Parma"])
    assert sum(probabilities.values()) == pytest.approx(0.75, abs=0.251)


def check_oversized_prompt_raises(model):
    prompt = build_prompt("7 ~ " * model.describe().context)
    for generate_reply in (model.complete, model.chat):
        with pytest.raises(ContextOverflow):
            generate_reply(prompt)


def check_long_integer_is_exact(model):
    chunks = []
    reply = model.complete(build_prompt(ID_REQUEST, format=ID_SCHEMA, max_tokens=40), chunks.append)
    assert (json.loads(reply.text), reply.complete) == ({"id": LONG_ID}, True)
    assert "".join(chunks) == reply.text


def check_native_tools(model):
    reply = model.chat(build_prompt(LOOKUP_REQUEST, tools=(LOOKUP_TOOL,), max_tokens=64))
    assert reply.calls == (Call(name="lookup", arguments={"id": 42}),)


CASES = [function for name, function in list(globals().items()) if name.startswith("check_")]
REQUIRED_CAPABILITY = {
    check_scores_rank_obvious_continuation_first: "can_score",
    check_native_tools: "native_tools",
}


def is_applicable(case, model):
    return case not in REQUIRED_CAPABILITY or getattr(model.describe(), REQUIRED_CAPABILITY[case])
