"""Requests of several actions, and recovery from a tool's error."""

import pytest

from structured_router import Policy, Router, ToolError, tool
from structured_router.core.duplicate_calls import is_duplicate_call
from structured_router.records.model import Scores
from tests.routing.fake_probability_model import FakeProbabilityModel

REQUEST = "Please water the fern in the hall and then feed the cat called Pixel"
PLAN = " Water the fern\n2. Feed the cat Pixel"


class PlanFollowingModel(FakeProbabilityModel):
    """Hesitates between all tools until it is given one item of the plan."""

    async def score(self, prompt, continuations):
        if prompt.messages[-1].content.endswith(REQUEST) and continuations[0] == 'answer"':
            return Scores(probabilities=dict.fromkeys(continuations, 0.3) | {'answer"': 0.01})
        return await super().score(prompt, continuations)


def run_plan(drafts, plan=PLAN, *, error=None):
    log = []

    @tool(read_only=False)
    def water(plant: str) -> str:
        """Water a plant."""
        log.append(plant)
        return "ok"

    @tool(read_only=False)
    def feed(pet: str) -> str:
        """Feed a pet."""
        if error and "tin" not in log:
            raise ToolError(error)
        log.append(pet)
        return "ok"

    @tool(read_only=False, destructive=False)
    def open_tin(pet: str) -> str:
        """Open a tin."""
        log.append("tin")
        return "ok"

    model = PlanFollowingModel(drafts, free_text=plan)
    policy = Policy(allow=["*"], min_write_confidence=0)
    tools = [water, feed, open_tin]
    with Router(model, tools=tools, policy=policy, without=["comparison"]) as router:
        return router.ask(REQUEST), log, router.toolset


WATER, FEED = ("water", {"plant": "fern"}), ("feed", {"pet": "Pixel"})


def test_each_item_gets_one_step_and_the_turn_then_ends():
    answer, log, _ = run_plan([WATER, FEED, ("water", {"plant": "hall"})])
    assert log == ["fern", "Pixel"]
    assert [len(step.decision.evidence.plan) for step in answer.conversation.turn.steps] == [
        2,
        1,
        0,
    ]


def test_plan_with_an_item_that_the_request_lacks_is_discarded():
    answer, *_ = run_plan([WATER] * 9, f"{PLAN}\n3. Repot every orchid")
    assert answer.conversation.turn.steps[0].decision.evidence.plan == ()


def test_answer_states_the_items_that_remain():
    answer, *_ = run_plan([WATER, FEED, FEED], error="The bowl is missing.")
    assert "No call completed these steps: Feed the cat Pixel." in answer.text


@pytest.mark.parametrize(
    ("error", "expected"), [("Use open_tin first.", ["fern", "tin", "Pixel"]), ("No.", ["fern"])]
)
def test_refused_call_is_made_again_after_the_remedy_that_its_error_names(error, expected):
    drafts = [WATER, FEED, FEED, ("open_tin", {"pet": "Pixel"}), FEED]
    answer, log, toolset = run_plan(drafts, error=error)
    assert log == expected
    assert is_duplicate_call(answer.calls[-1].call, answer.conversation.turn, toolset)
