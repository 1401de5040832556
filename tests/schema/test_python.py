from datetime import date
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from structured_router import InvalidCall, Toolset
from structured_router.schema.python import tool


def test_typed_functions_and_models_are_tools():
    def book_seats(day: date, seats: Annotated[int, Field(ge=1)] = 1):
        """Book seats."""

    class Refund(BaseModel):
        day: date

    toolset = Toolset([book_seats, Refund])
    assert toolset["book_seats"].description == "Book seats."
    assert toolset.validate("Refund", {"day": "2026-02-03"}).instance == Refund(
        day=date(2026, 2, 3)
    )
    for arguments in ({"day": "invalid"}, {"day": "2026-02-03", "seats": 0}):
        with pytest.raises(InvalidCall):
            toolset.validate("book_seats", arguments)


class Ledger:
    def pay(self, day: date) -> str:
        """Pay an invoice."""
        return f"Paid on {day}"

    @tool()
    def refund(self, day: date) -> str:
        return f"Refunded on {day}"

    @tool()
    @classmethod
    def close(cls, day: date) -> str:
        return f"Closed on {day}"


@tool()
class Transfer(BaseModel):
    day: date


@pytest.mark.parametrize(
    "source",
    [tool()(Ledger().pay), Ledger().refund, tool()(Ledger().refund), Ledger.close, Transfer],
)
def test_marked_tool_is_a_write_and_keeps_its_signature(source):
    (definition,) = Toolset([source])
    assert (definition.writes, definition.read_only) == (True, False)
    assert definition.name == source.__name__
    assert list(definition.input_schema["properties"]) == ["day"]
    assert definition.input_schema["properties"]["day"]["format"] == "date"


def test_hints_apply_only_to_the_returned_function():
    method = Ledger().pay
    marked = tool(read_only=True, destructive=False, idempotent=True, open_world=False)(method)
    unmarked_definition = Toolset([method])["pay"]
    assert (unmarked_definition.writes, unmarked_definition.read_only) == (False, False)
    assert Toolset([marked])["pay"] == unmarked_definition.model_copy(
        update={"read_only": True, "destructive": False, "idempotent": True, "open_world": False}
    )
    assert marked(date(2026, 2, 3)) == "Paid on 2026-02-03"
