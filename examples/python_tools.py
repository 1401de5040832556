"""Typed functions as tools, and a typed answer. Usage: python_tools.py [MODEL]"""

import sys
from typing import Literal

from pydantic import BaseModel

from structured_router import Router, tool

STOCK = {"bolts": 140, "nuts": 85, "washers": 0}


@tool(read_only=True)
def count_stock(item: Literal["bolts", "nuts", "washers"]) -> int:
    """Count how many of an item are in stock."""
    return STOCK[item]


class StockLevel(BaseModel):
    item: str
    count: int


with Router(*sys.argv[1:2], tools=[count_stock]) as router:
    print(router.route("Do we have any washers left?").calls)
    print(repr(router.ask("How many nuts are in stock?", output=StockLevel).output))
