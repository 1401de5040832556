"""An MCP server whose records reference each other, for tasks that take two steps."""

import json

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

ORDERS = {
    1041: {"product_id": "P-12", "quantity": 3, "tracking_number": "TR-5521"},
    1042: {"product_id": "P-77", "quantity": 5, "tracking_number": "TR-8830"},
    1043: {"product_id": "P-30", "quantity": 12, "tracking_number": "TR-1907"},
}
PRODUCTS = {
    "P-12": {"name": "desk lamp", "price": 18.5, "stock": 140, "supplier_id": "S-9"},
    "P-77": {"name": "tea towel", "price": 7.25, "stock": 63, "supplier_id": "S-3"},
    "P-30": {"name": "kettle", "price": 31, "stock": 88, "supplier_id": "S-9"},
}
SUPPLIERS = {
    "S-3": {"city": "Tartu", "timezone": "Europe/Tallinn", "phone": "555-0117"},
    "S-9": {"city": "Leeds", "timezone": "Europe/London", "phone": "555-0142"},
}
PARCELS = {
    "TR-5521": {"status": "in transit", "location": "Turin"},
    "TR-8830": {"status": "at the depot", "location": "Ghent"},
    "TR-1907": {"status": "out for delivery", "location": "Malmo"},
}

server = MCPServer("orders", log_level="WARNING")
register_read_only_tool = server.tool(
    annotations=ToolAnnotations(read_only_hint=True), structured_output=False
)


def _get_record_json(table: dict, key: object) -> str:
    if key not in table:
        raise ToolError(f"Not found: {key}")
    return json.dumps(table[key])


@register_read_only_tool
def get_order(order_id: int) -> str:
    """Get an order: its product, quantity and tracking number."""
    return _get_record_json(ORDERS, order_id)


@register_read_only_tool
def get_product(product_id: str) -> str:
    """Get a product: its name, price, stock and supplier."""
    return _get_record_json(PRODUCTS, product_id)


@register_read_only_tool
def get_supplier(supplier_id: str) -> str:
    """Get a supplier: its city, time zone and phone number."""
    return _get_record_json(SUPPLIERS, supplier_id)


@register_read_only_tool
def track_parcel(tracking_number: str) -> str:
    """Get the status and location of a parcel."""
    return _get_record_json(PARCELS, tracking_number)


if __name__ == "__main__":
    server.run()
