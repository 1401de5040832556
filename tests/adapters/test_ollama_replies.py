"""Stop strings, penalties and runaway generations."""

import random

import pytest

from structured_router import Router
from structured_router.adapters.ollama_replies import ReplyReader, StopStringFound
from tests.adapters.fake_engine import MLX, MODEL_NAME
from tests.adapters.model_contract import LOOKUP_REQUEST, build_prompt
from tests.adapters.ollama_requests import route_lookup


def read_chunks(chunks, stop_strings):
    emitted_chunks = []
    reader = ReplyReader(stop_strings, emitted_chunks.append)
    for chunk in chunks:
        reader.add_text(chunk)
    reply = reader.build_reply()
    assert "".join(emitted_chunks) == reply.text
    return reply.text, reply.complete


def test_any_chunking_gives_the_same_text():
    generator = random.Random(0)
    for _ in range(2000):
        stop_strings = ["".join(generator.choices("abc", k=generator.randint(1, 4))) for _ in "12"]
        chunks = ["".join(generator.choices("abc", k=generator.randint(0, 4))) for _ in range(5)]
        text = "".join(chunks)
        result = read_chunks(chunks, stop_strings)
        assert result == read_chunks([text], stop_strings) == read_chunks(text, stop_strings)
        kept_text, is_stopped = result
        assert not any(stop in kept_text for stop in stop_strings)
        endings = tuple(kept_text + stop for stop in stop_strings)
        assert text.startswith(endings) if is_stopped else text == kept_text


def test_stop_string_ends_an_unfinished_stream():
    reader = ReplyReader(["END"])
    reader.add_chunk({"response": "a E"})
    with pytest.raises(StopStringFound):
        reader.add_chunk({"response": "ND b"})
    assert reader.build_reply().text == "a "


@pytest.mark.parametrize("switches", [{}, MLX], ids=["gguf", "mlx"])
def test_modelfile_stop_strings_apply_beside_the_requests(start_engine, open_model, switches):
    options = {"stop": ['\n"User":']}
    start_engine({"Greet": 'Hello\n"User": there'}, modelfile_options=options, **switches)
    model = open_model()
    assert model.complete(build_prompt("Greet", stop=("unused",))).text == "Hello"
    assert model.chat(build_prompt("Greet")).text == "Hello"


def test_user_stop_strings_do_not_truncate_values(start_engine):
    start_engine({LOOKUP_REQUEST: '"lookup"\n{"id": 42}\n"done"'})
    assert route_lookup(options={"stop": ["2"]}).calls[0].arguments == {"id": 42}


@pytest.mark.parametrize("penalty", ["presence_penalty", "frequency_penalty"])
@pytest.mark.parametrize("order_id", [777777, int("7" * 21)])
def test_modelfile_penalty_is_off_for_values_only(start_engine, open_model, penalty, order_id):
    request = f"Look up order {order_id}."
    replies = {request: f'"lookup"\n{{"id": {order_id}}}\n"done"', "Greet": "Hi!!!"}
    start_engine(replies, modelfile_options={penalty: 1.5})
    assert route_lookup(request).calls[0].arguments == {"id": order_id}
    assert open_model().chat(build_prompt("Greet")).text == "Hi!"


@pytest.mark.parametrize("repetition_abort", ["error", "silent"])
def test_repetition_abort_is_an_incomplete_reply(start_engine, open_model, repetition_abort):
    engine = start_engine({"Greet": "Hello" + "!" * 50}, repetition_abort=repetition_abort)
    model, prompt, chunks = open_model(), build_prompt("Greet", max_tokens=100), []
    model.describe()
    engine.requests.clear()
    assert not model.complete(prompt).complete
    reply = model.complete(prompt, chunks.append)
    assert (reply.text, reply.complete) == ("".join(chunks), False)
    assert len(engine.get_bodies()) == 2
    with Router(MODEL_NAME) as router:
        answer = router.ask("Greet")
    decision = answer.conversation.turn.steps[-1].decision
    assert (answer.text[:6], decision.is_truncated) == ("Hello!", True)
