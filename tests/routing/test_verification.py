"""What the router does with a draft, through the public API and the committed weights."""

import pytest

from structured_router import Router
from structured_router.testing import ScriptedModel, call
from tests.routing.fake_probability_model import (
    FakeProbabilityModel,
    RepairDraft,
    define_tool,
    get_arguments,
    route_request,
)

SEND_PARCEL = define_tool(
    "send_parcel",
    "Send a parcel.",
    {"city": {"type": "string", "description": "Where the parcel goes."}},
    {"courier": "string"},
)
SET_VOLUME = define_tool(
    "set_volume", "Set the volume.", {"level": {"type": "integer", "maximum": 100}}
)


def test_given_values_are_accepted_unchanged():
    arguments = {"city": "Oslo", "courier": "Posten"}
    model = FakeProbabilityModel([("send_parcel", arguments)])
    decision = route_request(model, "Send a parcel to Oslo by Posten", [SEND_PARCEL])
    assert get_arguments(decision) == [arguments]
    assert decision.confidence > 0.6


def test_invented_optional_value_is_vetoed():
    draft = ("send_parcel", {"city": "Oslo", "courier": "Zipline"})
    model = FakeProbabilityModel([draft], word_probabilities={"Zipline": 0.1, "courier": 0.4})
    decision = route_request(model, "Send a parcel to Oslo", [SEND_PARCEL])
    assert get_arguments(decision) == [{"city": "Oslo"}]
    assert decision.evidence.notes == ('Left out courier = "Zipline", which nobody gave.',)


def test_without_grounding_keeps_an_invented_value():
    draft = ("send_parcel", {"city": "Oslo", "courier": "Zipline"})
    model = FakeProbabilityModel([draft], word_probabilities={"Zipline": 0.1})
    decision = route_request(model, "Send a parcel to Oslo", [SEND_PARCEL], without=["grounding"])
    assert get_arguments(decision) == [draft[1]]


def test_invented_required_value_becomes_a_question():
    draft = ("send_parcel", {"city": "Paris"})
    model = FakeProbabilityModel([draft], word_probabilities={"Paris": 0.05})
    decision = route_request(model, "Send a parcel", [SEND_PARCEL])
    assert (decision.calls, decision.missing_parameters) == ((), ("city",))
    assert decision.response == "Could you tell me the city (Where the parcel goes)?"


def test_null_from_a_model_without_probabilities_becomes_a_question():
    decision = route_request(ScriptedModel([call("send_parcel", city=None)]), "Send", [SEND_PARCEL])
    assert (decision.calls, decision.missing_parameters) == ((), ("city",))


def test_write_is_not_made_without_its_invented_optional_target():
    tool = define_tool("purge_cache", "Purge the cache of a site.", optional={"site": "string"})
    model = FakeProbabilityModel(
        [("purge_cache", {"site": "acme"})], word_probabilities={"acme": 0.1}
    )
    decision = route_request(model, "Purge the cache of that site", [tool])
    assert (decision.calls, decision.missing_parameters) == ((), ("site",))


def test_value_from_an_early_turn_is_accepted():
    messages = [{"role": "user", "content": "My aunt lives in Oslo"}]
    for text in ("Nice.", "Hm", "Yes?", "Well", "Shall I send the parcel to her?", "Yes"):
        role = "user" if messages[-1]["role"] == "assistant" else "assistant"
        messages.append({"role": role, "content": text})
    model = FakeProbabilityModel([("send_parcel", {"city": "Oslo"})])
    assert get_arguments(route_request(model, messages, [SEND_PARCEL])) == [{"city": "Oslo"}]


def test_call_that_the_model_doubts_and_disowns_is_rejected():
    draft = ("send_parcel", {"city": "Oslo"})
    model = FakeProbabilityModel([draft], call_probability=0.15, check_probability=0.2)
    decision = route_request(model, "How cold is Oslo?", [SEND_PARCEL])
    assert (decision.calls, decision.missing_parameters) == ((), ())


@pytest.mark.parametrize("is_read_only", [True, False])
def test_only_a_write_is_put_back_to_the_model(is_read_only):
    tool = define_tool("open_gate", "Open a gate.", {"gate": "string"}, read_only=is_read_only)
    model = FakeProbabilityModel([("open_gate", {"gate": "north"})])
    route_request(model, "Open the north gate", [tool])
    is_checked = any("Yes or No" in prompt.messages[-1].content for prompt in model.prompts)
    assert is_checked != is_read_only


def test_several_calls_are_made_in_one_step():
    drafts = [("send_parcel", {"city": city}) for city in ("Oslo", "Rome")]
    decision = route_request(
        FakeProbabilityModel(drafts), "Send parcels to Oslo and Rome", [SEND_PARCEL]
    )
    assert get_arguments(decision) == [{"city": "Oslo"}, {"city": "Rome"}]


def test_start_of_arguments_counts_as_another_call_of_the_same_tool():
    model = FakeProbabilityModel([("send_parcel", {"city": "Oslo"})], preferences={"{": 0.02})
    decision = route_request(model, "Send a parcel to Oslo", [SET_VOLUME, SEND_PARCEL])
    selections = [entry.text for entry in decision.trace if entry.stage == "selection"]
    assert selections[-1] == "0.02 for a call: send_parcel 1.00"


def test_omitted_parameter_is_offered_and_written_by_the_model():
    model = FakeProbabilityModel(
        [("send_parcel", {"city": "Oslo"})], preferences={', "courier': 0.4}, free_text=' "Posten"}'
    )
    decision = route_request(model, "Send a parcel to Oslo, courier Posten", [SEND_PARCEL])
    assert get_arguments(decision) == [{"city": "Oslo", "courier": "Posten"}]


def test_first_grammar_has_no_limit_that_would_change_a_value():
    model = FakeProbabilityModel([("set_volume", {"level": 40})])
    route_request(model, "Set the volume to 40", [SET_VOLUME])
    formats = [prompt.format for prompt in model.prompts if prompt.format]
    assert [each["properties"]["level"] for each in formats] == [{"type": "integer"}]


def test_repair_does_not_change_a_given_value():
    drafts = [("set_volume", {"level": 400}), RepairDraft(("set_volume", {"level": 100}))]
    decision = route_request(FakeProbabilityModel(drafts), "Set the volume to 400", [SET_VOLUME])
    assert (decision.calls, decision.missing_parameters) == ((), ("level",))
    assert "400 is not accepted" in decision.response


@pytest.mark.parametrize("strategy", ["auto", "union", "native"])
def test_no_strategy_repairs_a_given_value(strategy):
    model = ScriptedModel([call("set_volume", level=400), call("set_volume", level=100)])
    with Router(model, strategy=strategy) as router:
        decision = router.route("Set the volume to 400", tools=[SET_VOLUME])
    assert decision.calls == ()
    assert decision.response == (
        "The level 400 is not accepted: 400 is greater than the maximum of 100. What should it be?"
    )


def test_repair_may_reformat_a_given_value():
    tool = define_tool("find_part", "Find a part.", {"code": {"pattern": "^[A-Z]+-[0-9]+$"}})
    model = ScriptedModel([call("find_part", code="ab 12"), call("find_part", code="AB-12")])
    assert get_arguments(route_request(model, "Find ab 12", [tool])) == [{"code": "AB-12"}]


@pytest.mark.parametrize("value", ["Os" * 400, list(range(400))], ids=["repetition", "count"])
def test_runaway_value_is_stopped_and_repaired(value):
    drafts = [("send_parcel", {"city": value}), RepairDraft(("send_parcel", {"city": "Oslo"}))]
    decision = route_request(FakeProbabilityModel(drafts), "Send a parcel to Oslo", [SEND_PARCEL])
    assert get_arguments(decision) == [{"city": "Oslo"}]
    assert "kept repeating" in decision.evidence.notes[0]


@pytest.mark.parametrize(
    ("request_text", "next_level", "expected_count"),
    [("Raise that by 9", 400, 0), ("Raise 391 by 9, and 500 by 9", 500, 1)],
)
def test_request_is_not_applied_to_its_own_result(request_text, next_level, expected_count):
    tool = define_tool("raise_level", "Raise a level.", {"level": "integer", "by": "integer"})
    function = {"name": "raise_level", "arguments": {"level": 391, "by": 9}}
    messages = [
        {"role": "user", "content": request_text},
        {"role": "assistant", "tool_calls": [{"function": function}]},
        {"role": "tool", "content": "400"},
    ]
    model = FakeProbabilityModel([("raise_level", {"level": next_level, "by": 9})])
    assert len(route_request(model, messages, [tool]).calls) == expected_count


def test_runaway_value_of_the_runner_up_does_not_fail_the_decision():
    drafts = [("send_parcel", {"city": "Oslo"}), RepairDraft(("set_volume", {"level": "9" * 400}))]
    model = FakeProbabilityModel(drafts, preferences={"set_volume": 0.6})
    settings = {"without": ["word_match", "debiasing"], "max_calls": 1}
    decision = route_request(model, "Send a parcel to Oslo", [SEND_PARCEL, SET_VOLUME], **settings)
    assert get_arguments(decision) == [{"city": "Oslo"}]
    assert decision.evidence.notes == ()


def test_call_is_made_again_with_the_value_that_a_result_suggests():
    tool = define_tool("assign_job", "Assign a job.", {"job": "integer", "user": "string"})
    function = {"name": "assign_job", "arguments": {"job": 560, "user": "kim"}}
    messages = [
        {"role": "user", "content": "Assign job 560 to kim"},
        {"role": "assistant", "tool_calls": [{"function": function}]},
        {"role": "tool", "content": "No such user. Use kim2."},
    ]
    model = FakeProbabilityModel([("assign_job", {"job": 560, "user": "kim2"})])
    assert get_arguments(route_request(model, messages, [tool])) == [{"job": 560, "user": "kim2"}]


def test_trace_names_every_stage_and_is_not_serialized():
    model = FakeProbabilityModel([("send_parcel", {"city": "Oslo"})])
    decision = route_request(model, "Send a parcel to Oslo", [SEND_PARCEL])
    assert list(dict.fromkeys(entry.stage for entry in decision.trace)) == [
        *("retrieval", "selection", "arguments", "verification", "confidence")
    ]
    assert "trace" not in decision.model_dump()


@pytest.mark.parametrize(
    "request_text", ["\u0131\u0130 \u0131s\u0131k", " " * 16_000 + "Oslo", "1," * 3000, "\\" * 3000]
)
def test_unusual_text_is_routed(request_text):
    model = FakeProbabilityModel([("send_parcel", {"city": "Oslo\\ 123456"})], context=32_768)
    assert route_request(model, request_text, [SEND_PARCEL]).confidence is not None
