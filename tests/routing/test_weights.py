"""The committed weights are what `training.fit` makes of recordings of today's prompts."""

import json

import pytest

from training import fit
from training.recordings import compute_prompt_digest, read_recordings


@pytest.fixture(scope="module")
def recordings():
    return list(read_recordings())


def test_recordings_were_made_with_todays_prompts(recordings):
    assert {case.prompt_digest for case in recordings} == {compute_prompt_digest()}


def test_committed_weights_are_the_output_of_the_fit(recordings):
    committed, fitted = json.loads(fit.WEIGHTS_PATH.read_bytes()), fit.fit_weights(recordings)
    assert committed.keys() == fitted.keys() == {"value", "call", "decision"}
    for scorer, weights in fitted.items():
        assert committed[scorer] == pytest.approx(weights, abs=0.002)


def test_no_tool_stands_on_both_sides_of_a_split(recordings):
    for split in fit.split_by_tool(recordings):
        training_tools, test_tools = (
            {digest for index in indexes for digest in recordings[index].tool_digests}
            for indexes in split
        )
        assert test_tools and training_tools.isdisjoint(test_tools)
