import asyncio
from pathlib import Path

import pytest

from structured_router.errors import ModelError, UsageError
from structured_router.testing import RecordingModel, ScriptedModel, raw
from tests.adapters.model_contract import build_prompt

PATH = Path("replies.jsonl")


def complete_request(request, model=None, **options):
    return asyncio.run(RecordingModel(PATH, model, **options).complete(build_prompt(request))).text


def test_only_missing_replies_are_recorded_and_prompts_are_not_stored():
    model = ScriptedModel([raw("first"), raw("second"), raw("third")])
    requests = ["secret", "secret", "other"]
    assert [complete_request(text, model) for text in requests] == ["first", "first", "second"]
    assert complete_request("secret", model, replay=False) == complete_request("secret") == "third"
    assert "secret" not in PATH.read_text()
    with pytest.raises(ModelError, match="Record it again"):
        complete_request("unknown")


def test_partial_line_is_recorded_again():
    complete_request("Hello", ScriptedModel([raw("first")]))
    PATH.write_bytes(PATH.read_bytes()[:-5])
    complete_request("Hello", ScriptedModel([raw("second")]))
    assert complete_request("Hello") == "second"


def test_recording_of_another_model_is_rejected(start_engine, open_model):
    start_engine()
    asyncio.run(RecordingModel(PATH, ScriptedModel([])).describe())
    model = open_model()
    with pytest.raises(UsageError, match="one file for each model"):
        model.runner.run(RecordingModel(PATH, model.model).describe())
