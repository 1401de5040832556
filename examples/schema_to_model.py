"""From an MCP input schema to a validated call, step by step. Needs no Ollama."""

import json

from structured_router import InvalidCall, Toolset

toolset = Toolset(
    [
        {
            "name": "find_shop",
            "description": "Find shops near a postcode.",
            "inputSchema": {
                "type": "object",
                "properties": {
                    "postcode": {"type": "string", "pattern": r"^\d{5}$"},
                    "kind": {"enum": ["bakery", "grocer"], "default": "grocer"},
                },
                "required": ["postcode"],
            },
        }
    ]
)

print("1. The tool's Pydantic model:", toolset.contract("find_shop").annotation.model_fields)

reply = {"calls": [{"name": "find_shop", "parameters": {"postcode": "10115"}}]}
print("2. The response model parses a reply:", toolset.response_model.model_validate(reply))

print("3. As Ollama's format:", json.dumps(toolset.format))
print("   Enforced by validation only:", toolset.unenforced("find_shop"))

print("4. A valid call is unchanged:", toolset.validate("find_shop", {"postcode": "10115"}))
try:
    toolset.validate("find_shop", {"postcode": "Berlin"})
except InvalidCall as error:
    print("   An invalid call is rejected:", error)
