"""The tools of a support desk. `--tools desk.py:TOOLS` loads them, with their validators."""

from pydantic import BaseModel, Field

from structured_router import tool


class Refund(BaseModel):
    """Refund money for an order."""

    order_id: int
    amount: float = Field(gt=0)


@tool(read_only=True)
class Track(BaseModel):
    """Look up where an order is."""

    order_id: int


TOOLS = [Refund, Track]
