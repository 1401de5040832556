import pytest
from pydantic import BaseModel, Field

from structured_router import MissingValue, RepairFailed, Router
from structured_router.testing import ScriptedModel, raw
from tests.routing.fake_probability_model import FakeProbabilityModel, join_prompt


class Line(BaseModel):
    item: str
    colour: str | None = None


class Order(BaseModel):
    customer: str
    lines: list[Line]
    total: int = Field(le=500)


def ask_for_order(model, text):
    with Router(model) as router:
        return router.ask(text, output=Order)


def test_invented_nested_value_is_vetoed_and_the_output_has_a_confidence():
    record = {"customer": "Acme", "lines": [{"item": "rope", "colour": "mauve"}], "total": 40}
    model = FakeProbabilityModel([("output", record)], word_probabilities={"mauve": 0.1})
    answer = ask_for_order(model, "Acme orders rope for 40 euros")
    assert answer.output == Order(customer="Acme", lines=[Line(item="rope")], total=40)
    assert 0 < answer.conversation.turn.steps[-1].decision.confidence < 1


def test_text_without_a_record_raises_missing_value():
    record = {"customer": "Doe", "lines": [], "total": 100}
    model = FakeProbabilityModel(
        [("output", record)], word_probabilities={"Doe": 0.05, "100": 0.05}
    )
    with pytest.raises(MissingValue, match="no complete record") as error:
        ask_for_order(model, "See you at lunch")
    assert "total" in error.value.parameters


def test_values_that_the_model_was_asked_to_make_up_are_kept():
    record = {"customer": "Doe", "lines": [{"item": "rope", "colour": "mauve"}], "total": 100}
    answer = ask_for_order(FakeProbabilityModel([("output", record)]), "Make up an order")
    assert answer.output.model_dump() == record


def test_repair_does_not_change_a_stated_total():
    script = [raw(f'{{"customer": "Acme", "lines": [], "total": {n}}}') for n in (900, 450)]
    with pytest.raises(RepairFailed, match="900"):
        ask_for_order(ScriptedModel(script), "Acme owes 900")


def test_no_repair_repeats_a_request():
    model = ScriptedModel([raw("{}")] * 3)
    with pytest.raises(RepairFailed):
        ask_for_order(model, "Acme owes 900")
    assert len({prompt.model_dump_json() for prompt in model.prompts}) == 3


class Shipment(BaseModel):
    tracking_number: str
    city: str
    email: str | None = None


class Item(BaseModel):
    product: str
    quantity: int
    price: int


class Invoice(BaseModel):
    items: list[Item]


def ask_for_record(record, text, output, **word_probabilities):
    """The model is unsure of the given words, and does not lean to null."""
    model = FakeProbabilityModel(
        [("output", record)], word_probabilities=word_probabilities, leans_to_null=False
    )
    with Router(model) as router:
        return router.ask(text, output=output).output, model


def test_invented_identifier_among_inventions_means_no_record():
    record = {"tracking_number": "Z12345", "city": "Anytown"}
    with pytest.raises(MissingValue) as error:
        ask_for_record(record, "Prices rise soon", Shipment, Z12345=0.2, Anytown=0.2)
    assert list(error.value.parameters) == ["tracking_number", "city"]


def test_email_address_that_the_text_lacks_is_vetoed_however_probable():
    record = {"tracking_number": "Z77", "city": "Oslo", "email": "oslo@example.com"}
    output, _ = ask_for_record(record, "Z77 went to Oslo, says example.com", Shipment)
    assert output == Shipment(tracking_number="Z77", city="Oslo")


def create_invoice_model(**preferences):
    items = [
        {"product": "rope", "quantity": 4, "price": 12},
        {"product": "total", "quantity": 0, "price": 0},
    ]
    return FakeProbabilityModel(
        [("output", {"items": items})], word_probabilities={"0": 0.4}, preferences=preferences
    )


def test_model_may_end_a_list_before_an_item_of_invented_values():
    with Router(create_invoice_model()) as router:
        output = router.ask("4 rope at 12, total 48", output=Invoice).output
    assert [item.product for item in output.items] == ["rope"]


def test_item_of_invented_values_that_the_model_keeps_raises_missing_value():
    model = create_invoice_model(**{"}]": 0.001, "},": 0.99})
    with Router(model) as router, pytest.raises(MissingValue) as error:
        router.ask("4 rope at 12, total 48", output=Invoice)
    assert list(error.value.parameters) == ["quantity", "price"]


def test_record_of_copied_words_is_refused_if_the_model_finds_none():
    record = {"tracking_number": "Z77", "city": "Oslo"}
    model = FakeProbabilityModel([("output", record)], check_probability=0.1)
    with Router(model) as router, pytest.raises(MissingValue, match="holds no"):
        router.ask("Our Oslo office has moved to room Z77", output=Shipment)


def test_optional_number_that_the_text_lacks_is_left_out():
    schema = {"properties": {"intent": {"enum": ["thanks"]}, "amount": {"type": "number"}}}
    drafts = [("output", {"intent": "thanks", "amount": 15})]
    model = FakeProbabilityModel(drafts, word_probabilities={"15": 0.2}, leans_to_null=False)
    with Router(model) as router:
        assert router.ask("Many thanks", output=schema).output == {"intent": "thanks"}


@pytest.mark.parametrize(
    ("text", "has_date"),
    [("Z77 left Oslo on 5 May 2026", False), ("Z77 left Oslo today, order #2026", True)],
)
def test_todays_date_is_shown_only_for_a_text_without_a_year(text, has_date):
    _, model = ask_for_record({"tracking_number": "Z77", "city": "Oslo"}, text, Shipment)
    assert ("Today is" in join_prompt(model.prompts[0])) == has_date
