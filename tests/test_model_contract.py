"""Runs the contract of `Model` on each implementation. `tests/live` runs it on real models."""

import asyncio

import pytest

from structured_router.errors import ContextOverflow, ModelError
from structured_router.testing import RecordingModel, ScriptedModel, call, raw
from tests.adapters import model_contract as contract
from tests.adapters.fake_engine import ENGINES
from tests.adapters.fake_engine_server import engine_server, open_model, start_engine
from tests.adapters.model_contract import BlockingModel

__all__ = ["engine_server", "open_model", "start_engine"]

pytestmark = pytest.mark.parametrize("case", contract.CASES, ids=lambda case: case.__name__)

ID_JSON = f'{{"id": {contract.LONG_ID}}}'
ENGINE_REPLIES = {
    contract.COUNT_REQUEST: "1, 2, 3, 4, 5, 6, 7, 8, 9",
    contract.CAPITAL_REQUEST: {
        "The capital of France is Paris.": 0.98,
        "The capital of France is London.": 0.02,
    },
    contract.QUOTE_REQUEST.removeprefix(contract.CAPITAL_REQUEST): (
        'The capital of France is "Paris".'
    ),
    contract.ID_REQUEST: f"{ID_JSON} is the JSON.",
    contract.LOOKUP_REQUEST: '"lookup"\n{"id": 42}',
}
COUNT_LINE = raw(" 5, 6, 7, 8, 9")
SCRIPTS = {
    contract.check_grammar_is_enforced: [raw('{"qz": "xv"}')] * 2,
    contract.check_prefill_is_continued: [COUNT_LINE],
    contract.check_prefill_ending_in_space: [raw("Paris.")],
    contract.check_prefill_ending_in_quotation_mark: [raw('Paris".')],
    contract.check_stop_strings: [COUNT_LINE],
    contract.check_streamed_chunks_add_up: [COUNT_LINE, raw("It is Paris.")],
    contract.check_max_tokens_gives_incomplete_reply: [raw(" 5,", complete=False)],
    contract.check_scores_rank_obvious_continuation_first: [raw("Paris")],
    contract.check_oversized_prompt_raises: [ContextOverflow()] * 2,
    contract.check_long_integer_is_exact: [raw(ID_JSON)],
    contract.check_native_tools: [call("lookup", id=42)],
}


def test_scripted_model(case):
    with asyncio.Runner() as runner:
        case(BlockingModel(ScriptedModel(SCRIPTS[case]), runner))


def test_recording_model_records_and_replays(case, start_engine, open_model):
    engine, model = start_engine(ENGINE_REPLIES), open_model()
    case(BlockingModel(RecordingModel("replies.jsonl", model.model), model.runner))
    engine.requests.clear()
    case(BlockingModel(RecordingModel("replies.jsonl"), model.runner))
    assert engine.requests == []


@pytest.mark.parametrize("engine_name", ENGINES)
def test_ollama_model(case, engine_name, start_engine, open_model):
    engine, model = start_engine(ENGINE_REPLIES, **ENGINES[engine_name]), open_model()
    if case is contract.check_grammar_is_enforced and engine.format_support != "enforced":
        with pytest.raises(ValueError, match="Expecting value"):
            case(model)
    elif not contract.is_applicable(case, model):
        assert not engine.has_logprobs
        with pytest.raises(ModelError, match="no probabilities"):
            case(model)
    else:
        case(model)
