"""What reaches the user of a model's answer, and the reads that precede a write."""

import pytest

from structured_router import Policy, Router, tool
from structured_router.testing import ScriptedModel, call, say
from tests.routing.fake_probability_model import FakeProbabilityModel, RepairDraft

UNSURE = {"Action": 0.5, "Information": 0.5, "Yes": 0.6, "No": 0.4}


@tool(read_only=True)
def find_note(query: str) -> str:
    """Find a note."""
    return "note 12: Rex is allergic to peanuts"


@tool(read_only=False)
def delete_note(id: int) -> str:
    """Delete a note."""
    return "ok"


@tool(read_only=False)
def move_note(source: str, target: str) -> str:
    """Move a note."""
    return "ok"


def run_turn(request, drafts, draft_answer, preferences=UNSURE, **options):
    """Also checks that the streamed text is the answer."""
    model = FakeProbabilityModel(drafts, free_text=draft_answer, preferences=preferences, **options)
    policy = Policy(allow=["*"], min_write_confidence=0)
    with Router(model, tools=[find_note, delete_note, move_note], policy=policy) as router:
        events = list(router.stream(request))
    answer = events[-1].answer
    assert "".join(event.text for event in events if event.type == "text") == answer.text
    return answer


def test_action_without_a_call_is_not_reported():
    assert run_turn("Get rid of that", [], "Deleted.").text == "This request changed nothing."


def test_sentence_that_the_model_knows_to_be_no_report_is_kept():
    text = "I can delete notes. Ask me."
    assert run_turn("What can you do", [], text, {"Information": 0.9}).text == text


def test_write_with_an_unknown_outcome_is_not_reported_as_no_change():
    @tool(read_only=False)
    def print_note(id: int) -> str:
        """Print a note."""
        raise ConnectionError

    model = FakeProbabilityModel([("print_note", {"id": 12})], preferences=UNSURE)
    with Router(model, tools=[print_note], policy=Policy(allow=["*"])) as router:
        (line,) = router.ask("Print note 12").text.splitlines()
    assert line.startswith("The call to print_note has an unknown outcome")


def test_write_is_stated_from_the_log():
    answer = run_turn("Delete note 12", [("delete_note", {"id": 12})], "I cannot do that.")
    assert answer.text == 'The call to delete_note succeeded: ok. Its arguments were {"id": 12}.'
    assert answer.to_report()["supporting_calls"] == [answer.calls[0].id]


@pytest.mark.parametrize(("text", "is_supported"), [("To peanuts.", True), ("Hello.", False)])
def test_answer_without_calls_names_the_earlier_result_that_it_draws_on(text, is_supported):
    script = [call("find_note", query="Rex"), say("Found."), say(text)]
    with Router(ScriptedModel(script), tools=[find_note]) as router:
        first = router.ask("Find Rex")
        second = router.ask("What was it again", first.conversation)
    assert second.supporting_calls == (first.calls[0].id,) * is_supported


@pytest.mark.parametrize(
    ("draft_answer", "expected"),
    [
        ("Rex is allergic to peanuts.", "Rex is allergic to peanuts."),
        ("Rex is allergic to gluten.", None),
        ("Rex is allergic to 250 peanuts.", None),
        ("Rex can eat.", None),
    ],
)
def test_fact_that_the_result_lacks_is_replaced_by_the_result(draft_answer, expected):
    answer = run_turn("What can Rex eat?", [("find_note", {"query": "Rex"})], draft_answer)
    assert answer.text == (expected or f"The result of find_note: {find_note('Rex')}")


def test_paraphrase_that_the_model_confirms_is_kept():
    text, drafts = "Rex should avoid peanuts.", [("find_note", {"query": "Rex"})]
    answer = run_turn("What can Rex eat?", drafts, text, {"Information": 0.9, "Yes": 0.95})
    assert answer.text == text


def test_write_with_an_invented_target_is_preceded_by_a_read():
    drafts = [("delete_note", {"id": 7}), RepairDraft(("find_note", {"query": "Rex"}))]
    preferences = UNSURE | {"find_note": 0.002}
    answer = run_turn(
        "Delete the note on Rex", drafts, "Deleted.", preferences, word_probabilities={"7": 0.05}
    )
    assert [run.call.name for run in answer.calls] == ["find_note"]
    assert answer.text.splitlines() == [
        f"The result of find_note: {find_note('Rex')}",
        "This request changed nothing.",
    ]


def test_step_does_not_reverse_the_last_write():
    function = {"name": "move_note", "arguments": {"source": "inbox", "target": "archive"}}
    messages = [
        {"role": "user", "content": "Move the note from inbox to archive"},
        {"role": "assistant", "tool_calls": [{"function": function}]},
        {"role": "tool", "content": "ok"},
    ]
    model = FakeProbabilityModel([("move_note", {"source": "archive", "target": "inbox"})])
    with Router(model, tools=[move_note]) as router:
        decision = router.route(messages)
    assert decision.calls == () and "reverses a write" in decision.trace[-2].text
