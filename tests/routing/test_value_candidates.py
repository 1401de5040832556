import json

import pytest

from tests.routing.fake_probability_model import (
    FakeProbabilityModel,
    define_tool,
    get_arguments,
    route_request,
)

SHOW_ITEM = define_tool("show_item", "Show an item.", {"item": {}}, read_only=True)
SHOW_DAY = define_tool("show_day", "Show a day.", {"date": "string"}, read_only=True)


def route_item(request, written_value, preferences):
    model = FakeProbabilityModel([("show_item", {"item": written_value})], preferences=preferences)
    return get_arguments(route_request(model, request, [SHOW_ITEM]))


@pytest.mark.parametrize(
    ("span", "miscopy"),
    [
        (r"\\srv\new\table.txt", "\\srv\new\table.txt"),
        (r"\\srv\a.txt", r"\srv\a.txt"),
        (r"C:\temp\a.txt", r"C:\\temp\\a.txt"),
        ('print("a\\n")', 'print("a\n")'),
        ("def f():\n    return 1", "def f():\n  return 1"),
        ("9f86d081884c7d659a2feaa0", "9f86d081884c7d659a2fea0"),
        (1790456123987654321, 1790456123987654300),
    ],
)
def test_model_is_offered_the_span_that_it_miscopied(span, miscopy):
    preferences = {f" {json.dumps(span)}": 0.1}
    assert route_item(f"Show item {span} please", miscopy, preferences) == [{"item": span}]


def test_model_is_offered_the_rest_of_a_block_of_text():
    arguments = route_item("Show this item:\nTitle\n\nBody", "Title", {' "Title\\n': 0.1})
    assert arguments == [{"item": "Title\n\nBody"}]


def test_model_may_keep_a_value_that_it_derived_from_a_span():
    preferences = {' "scan_0018.png"': 0.9, ' "scan_0017.png"': 0.001}
    arguments = route_item("Show the item after scan_0017.png", "scan_0018.png", preferences)
    assert arguments == [{"item": "scan_0018.png"}]


@pytest.mark.parametrize(
    ("request_text", "day_name", "expected"),
    [
        ("Show last Friday", "last Friday", "2026-05-08"),
        ("Show Friday", 'Friday"', "2026-05-15"),
        ("Show day: übermorgen", "the day after", "2026-05-15"),
        ("Show Monday next week", "Monday next", "2026-05-18"),
        ("Show the day May 16", "tomorrow", "2026-05-16"),
    ],
)
def test_model_names_a_relative_day(request_text, day_name, expected):
    model = FakeProbabilityModel(
        [("show_day", {"date": "2026-05-16"})], preferences={day_name: 0.4}
    )
    messages = [
        {"role": "system", "content": "Today is Wednesday, 2026-05-13."},
        {"role": "user", "content": request_text},
    ]
    assert get_arguments(route_request(model, messages, [SHOW_DAY])) == [{"date": expected}]


def test_date_in_a_year_that_the_user_stated_is_kept():
    model = FakeProbabilityModel([("show_day", {"date": "2003-05-04"})], preferences={"yes": 0.9})
    decision = route_request(model, "It is May 5, 2003. Show the day before", [SHOW_DAY])
    assert get_arguments(decision) == [{"date": "2003-05-04"}]


@pytest.mark.parametrize(("probability", "expected"), [(0.2, "ferry"), (0.01, "train")])
def test_model_is_offered_the_enum_member_that_the_request_names(probability, expected):
    tool = define_tool("plan_trip", "Plan a trip.", {"mode": {"enum": ["train", "ferry"]}})
    model = FakeProbabilityModel(
        [("plan_trip", {"mode": "train"})], preferences={' "ferry': probability, ' "train': 0.7}
    )
    decision = route_request(model, "Plan a trip. About the ferry...", [tool])
    assert get_arguments(decision) == [{"mode": expected}]


def test_model_is_offered_the_year_that_it_miscopied():
    model = FakeProbabilityModel([("show_day", {"date": "3027-04-03"})], preferences={' "2': 0.1})
    decision = route_request(model, "Show the day 3 April 2027", [SHOW_DAY])
    assert get_arguments(decision) == [{"date": "2027-04-03"}]


@pytest.mark.parametrize(
    ("written_date", "preferences", "expected"),
    [
        ("2026-05-09", {" June": 0.9}, "2026-06-09"),
        ("2026-05-09", {" June": 0.1}, "2026-05-09"),
        ("2026-06-08", {"tomorrow": 0.1, "9": 0.5}, "2026-06-08"),
    ],
)
def test_stated_date_is_not_taken_from_todays(written_date, preferences, expected):
    model = FakeProbabilityModel([("show_day", {"date": written_date})], preferences=preferences)
    messages = [
        {"role": "system", "content": "Today is Wednesday, 2026-05-13."},
        {"role": "user", "content": "Show the day 9 June"},
    ]
    decision = route_request(model, messages, [SHOW_DAY], without=["grounding"])
    assert get_arguments(decision) == [{"date": expected}]
