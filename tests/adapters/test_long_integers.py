import pytest

from structured_router.adapters.long_integers import (
    find_truncated_integer,
    reject_rounded_integers,
    trim_to_json_value,
)
from structured_router.batch.retries import is_infrastructure_error
from structured_router.errors import ModelError
from structured_router.records.model import Message, Prompt, Reply
from structured_router.records.tools import Tool
from structured_router.testing import call
from tests.adapters.fake_engine import ENGINES
from tests.adapters.model_contract import ID_SCHEMA, LONG_ID, build_prompt
from tests.adapters.ollama_requests import route_lookup

ORDER_IDS = [LONG_ID, 9876543210987654321098765, -LONG_ID]


def start_lookup_engine(start_engine, order_id, **switches):
    request = f"Look up order {order_id}."
    return request, start_engine({request: f'"lookup"\n{{"id": {order_id}}}\n"done"'}, **switches)


@pytest.mark.parametrize("order_id", ORDER_IDS)
@pytest.mark.parametrize(
    ("switches", "strategy"),
    [
        ({}, "auto"),
        ({"max_integer_digits": 15}, "auto"),
        (ENGINES["gguf-no-logprobs"], "auto"),
    ],
    ids=["gguf", "three-digit-tokens", "no-logprobs"],
)
def test_long_id_arrives_whole(start_engine, switches, strategy, order_id):
    request, _ = start_lookup_engine(start_engine, order_id, **switches)
    (lookup,) = route_lookup(request, strategy=strategy).calls
    assert (lookup.arguments, type(lookup.arguments["id"])) == ({"id": order_id}, int)


def test_long_id_that_is_written_again_keeps_its_token_probabilities(start_engine):
    request, _ = start_lookup_engine(start_engine, LONG_ID)
    signals = next(x.signals for x in route_lookup(request).trace if x.scorer == "value")
    assert "min_token" in signals  # A probability of exactly 1 would leave it out.


@pytest.mark.parametrize("order_id", ORDER_IDS)
def test_rounded_native_call_raises(start_engine, order_id):
    request, _ = start_lookup_engine(start_engine, order_id)
    with pytest.raises(ModelError, match=r"`id`.*above 2\^53.*--strategy auto") as error_info:
        route_lookup(request, strategy="native")
    assert not is_infrastructure_error(error_info.value)


@pytest.mark.parametrize("order_id", [42, 2**53 - 1, 2**53, 10**18])
def test_exact_native_call_is_accepted(start_engine, order_id):
    request, _ = start_lookup_engine(start_engine, order_id)
    assert route_lookup(request, strategy="native").calls == (call("lookup", id=order_id),)


@pytest.mark.parametrize(
    ("prompt_text", "description", "value"),
    [
        (f"Use {LONG_ID}.", "", [{"id": float(LONG_ID)}]),
        (f"Use {2**53 + 1}, not {2**53}.", "", 2**53),
        ("Use the default.", f"The default is {LONG_ID}.", int(float(LONG_ID))),
    ],
    ids=["nested", "ambiguous", "tool-definition"],
)
def test_possibly_rounded_argument_is_rejected(prompt_text, description, value):
    tool = Tool(name="lookup", description=description, input_schema={})
    reply = Reply(text="", calls=(call("lookup", id=value),))
    with pytest.raises(ModelError, match="rounded"):
        reject_rounded_integers(build_prompt(prompt_text, tools=(tool,)), reply)


def test_long_id_arrives_whole_beside_an_image(start_engine, open_model):
    start_engine({"Copy": f'{{"id": {LONG_ID}}} there'})
    message, chunks = Message(role="user", content=f"Copy {LONG_ID}", images=("AAAA",)), []
    prompt = Prompt(messages=(message,), format=ID_SCHEMA, max_tokens=64)
    assert (
        open_model().chat(prompt, chunks.append).text == f'{{"id": {LONG_ID}}}' == "".join(chunks)
    )


@pytest.mark.parametrize(
    ("source", "text", "expected_index"),
    [
        ("1234567890123456", "[1234567890123456]", None),
        ("123456789012345", "[123456789012345]", None),
        (LONG_ID, '["1234567890123456"]', None),
        (LONG_ID, "[0.1234567890123456]", None),
        (LONG_ID, '["\\"", 1234567890123456]', 7),
        (LONG_ID, "[1234567890123450]", 1),
        ("1234 5678 9012 3456 789", "[1234567890123456]", 1),
    ],
)
def test_only_a_possibly_truncated_integer_is_found(source, text, expected_index):
    prompt = build_prompt(f"Use {source}.", format={"type": "array"})
    assert find_truncated_integer(prompt, Reply(text=text)) == expected_index


def test_trimming_does_not_complete_a_truncated_number():
    assert not trim_to_json_value(Reply(text="12345", complete=False)).complete
    assert trim_to_json_value(Reply(text="12345 and", complete=False)) == Reply(text="12345")
