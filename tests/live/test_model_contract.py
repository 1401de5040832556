"""The contract of `Model` on real models. `LIVE_MODELS=name,name` selects other ones."""

import asyncio

import pytest

from structured_router.adapters.ollama import OllamaModel
from structured_router.records.settings import Settings
from tests.adapters.model_contract import CASES, BlockingModel, is_applicable

pytestmark = [pytest.mark.live, pytest.mark.timeout(900)]


def test_ollama_model(family_model, subtests):
    """The cases of one model run together, so that each model is loaded once."""
    with asyncio.Runner() as runner:
        model = BlockingModel(OllamaModel(family_model, Settings(think=False)), runner)
        try:
            for case in CASES:
                if is_applicable(case, model):
                    with subtests.test(case.__name__):
                        case(model)
        finally:
            model.close()
