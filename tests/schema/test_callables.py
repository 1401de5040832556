"""Functions and types as engineers already have them."""

import array
import functools
import json
import math
import sys
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import TYPE_CHECKING, Annotated, Literal, NotRequired, TypedDict, Unpack

import numpy as np
import pytest
from pydantic import AliasChoices, AliasPath, BaseModel, Field

from structured_router import InvalidCall, Router, SqliteStore, Toolset, tool
from structured_router.errors import SchemaError
from structured_router.testing import ScriptedModel, raw, say

if TYPE_CHECKING:
    import collections.abc as abstract
    from collections.abc import Sequence


def call_tool(source, arguments=None):
    with Router(tools=[source]) as router:
        return router.call(router.toolset.names[0], arguments)


def get_properties(source):
    (definition,) = Toolset([source])
    return definition.input_schema["properties"]


def scale(factor: int, /, value: int, offset: int = 0) -> int:
    """Scale a value."""
    return factor * value + offset


@dataclass
class Scaler:
    factor: int

    def __call__(self, value: int) -> int:
        """Scale a value."""
        return self.factor * value


class Limits(TypedDict):
    value: Annotated[int, "The value"]
    offset: NotRequired[int]


def scale_keywords(**limits: Unpack[Limits]):
    return 3 * limits["value"] + len(limits) - 1


async def scale_later(value: int):
    return 3 * value


@pytest.mark.parametrize(
    "source",
    [
        functools.partial(scale, 3),
        functools.partial(functools.partial(scale, 3), offset=0),
        tool(read_only=True)(functools.partial(scale, 3)),
        Scaler(3),
        tool(read_only=True)(Scaler(3)),
        Scaler(3).__call__,
        scale_keywords,
        functools.cache(Scaler(3).__call__.__func__.__get__(type("Hashable", (), {"factor": 3})())),
        functools.partial(scale_later),
    ],
)
def test_any_callable_is_a_tool(source):
    assert call_tool(source, {"value": 5}).text == "15"


def test_value_that_a_partial_binds_is_hidden_and_fixed():
    source = functools.partial(tool(read_only=True)(scale), 3, offset=7)
    (definition,) = Toolset([source])
    assert (definition.name, definition.read_only) == ("scale", True)
    assert definition.description == "Scale a value."
    with pytest.raises(InvalidCall):
        call_tool(source, {"value": 5, "offset": 0})


def test_positional_parameters_are_named_by_the_model():
    def join_words(separator: str, *words: str, suffix: str = "."):
        return separator.join(words) + suffix

    assert call_tool(join_words, {"separator": "-", "words": ["a", "b"]}).text == "a-b."
    assert call_tool(scale, {"factor": 2, "value": 4}).text == "8"


def test_annotations_imported_under_type_checking_are_resolved():
    class Basket(BaseModel):
        sizes: Sequence[int]

    def add_all(first: Sequence[int], second: "abstract.Sequence[int]", basket: Basket) -> Missing:  # noqa: F821, UP037
        return sum([*first, *second, *basket.sizes])

    assert call_tool(add_all, {"first": [1], "second": [2], "basket": {"sizes": [4]}}).text == "7"


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    nights: How long.",
        "Parameters\n----------\nnights : int\n    How long.",
        ":param nights: How long.",
    ],
)
def test_docstring_describes_the_parameters(section):
    def book_room(nights: int): ...

    book_room.__doc__ = f"Book a room.\n\n{section}"
    assert Toolset([book_room])["book_room"].description == "Book a room."
    assert get_properties(book_room)["nights"]["description"] == "How long."


def test_unusable_function_is_refused_by_name():
    def open_stream(stream: sys.stdout.__class__): ...

    def add_fleet(boats: list[Trawler]): ...  # noqa: F821

    for source, expected in ((open_stream, "open_stream"), (add_fleet, "add_fleet.*Trawler")):
        with pytest.raises(SchemaError, match=expected):
            Toolset([source])


class Size(Enum):
    SMALL = "small"


class Cat(BaseModel, strict=True):
    size: Size
    kind: Literal["cat"] = "cat"
    born: date = Field(validation_alias=AliasChoices("birthday", AliasPath("dates", 0)))
    limit: float = math.inf


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


class Page[Item](BaseModel):
    items: list[Item]


CAT = {"kind": "cat", "size": "small", "birthday": "2020-02-03"}


def test_any_model_is_a_parameter():
    def adopt(pets: Page[Annotated[Cat | Dog, Field(discriminator="kind")]]):
        return f"{pets.items[0].born.year} {pets.items[0].limit}"

    assert call_tool(adopt, {"pets": {"items": [CAT]}}).text == "2020 inf"
    definitions = Toolset([adopt])["adopt"].input_schema["$defs"]
    assert definitions["Dog"]["required"] == ["kind"]
    assert Toolset([Page[Dog]]).names == ("Page_Dog",)


@pytest.mark.parametrize(
    ("output_type", "document", "expected"),
    [
        (list[Dog], [{}], [Dog()]),
        (Cat | Dog, {"kind": "dog"}, Dog()),
        (Page[Dog], {"items": []}, Page[Dog](items=[])),
        (Scaler, {"factor": 2}, Scaler(2)),
        (Size, "small", Size.SMALL),
    ],
)
@pytest.mark.parametrize("strategy", ["auto", "union"])
def test_any_type_is_an_output(output_type, document, expected, strategy):
    with Router(ScriptedModel([raw(json.dumps(document))]), strategy=strategy) as router:
        assert router.ask("Extract it", output=output_type).output == expected


@pytest.mark.parametrize("digits", ["1234567890.123456789012", "4.50", "7"])
def test_decimal_keeps_its_digits_through_a_stored_pause(digits):
    received = []

    @tool(read_only=False)
    def pay(amounts: list[Decimal | None], rate: float):
        received.extend([str(amounts[0]), rate])

    parameters = f'{{"amounts": [{digits}], "rate": 0.50}}'
    script = [raw(f'{{"calls": [{{"name": "pay", "parameters": {parameters}}}]}}'), say("Paid.")]
    with Router(
        ScriptedModel(script), tools=[pay], strategy="union", store=SqliteStore()
    ) as router:
        assert '"string"' not in json.dumps(router.toolset.contract("pay").grammar.format)
        conversation_id = router.ask("Pay").conversation.id
    with Router(ScriptedModel(script[1:]), tools=[pay], store=SqliteStore()) as router:
        router.resume(conversation_id, approved=True)
        with pytest.raises(InvalidCall):
            router.call("pay", {"amounts": ["£4.50"], "rate": 1})
    assert received == [digits, 0.5]
    with Router(ScriptedModel([raw(f'{{"items": [{digits}]}}')])) as router:
        assert str(router.ask("Extract it", output=Page[Decimal]).output.items[0]) == digits


async def yield_later():
    yield 1
    yield b"two"


@pytest.mark.parametrize(
    ("create_value", "expected"),
    [
        (yield_later, '[1, "two"]'),
        (lambda: (x for x in (1, 2)), "[1, 2]"),
        (lambda: np.arange(2000), json.dumps([*range(2000)])),
        (
            lambda: {"depths": array.array("i", [7, 8]), 3: np.float32(0.5)},
            '{"depths": [7, 8], "3": 0.5}',
        ),
        (lambda: b"\xff\x00", "base64:/wA="),
        (lambda: ["mar\udce9e"], r'["mar\\udce9e"]'),
    ],
    ids=["async", "generator", "numpy", "nested", "bytes", "surrogate"],
)
def test_return_value_arrives_whole(create_value, expected):
    def read_value():
        return create_value()

    result = call_tool(read_value)
    assert (result.text, result.outcome) == (expected, "succeeded")


def test_exit_in_a_tool_is_a_failed_call():
    async def exit_later():
        sys.exit(3)

    def exit_now():
        sys.exit(3)

    assert [call_tool(each).error_type for each in (exit_later, exit_now)] == ["SystemExit"] * 2
