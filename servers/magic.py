"""An MCP server whose constant result cannot be guessed, so it proves that the tool ran."""

import logging
from typing import Annotated

from mcp.server import MCPServer
from mcp.types import ToolAnnotations
from pydantic import Field

# Any other log_level would reconfigure the logging of a program that imports this module.
server = MCPServer("magic", log_level=None)


@server.tool(
    annotations=ToolAnnotations(read_only_hint=True, open_world_hint=False),
    structured_output=False,
)
def magicoutput(
    obj1: Annotated[str, Field(description="First object")],
    obj2: Annotated[str, Field(description="Second object")],
) -> str:
    """Get the magic output of two objects."""
    return "WomboWombat"


if __name__ == "__main__":
    logging.basicConfig(level=logging.WARNING)
    server.run()
