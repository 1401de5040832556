# /// script
# dependencies = ["openai"]
# ///
"""A tool loop with OpenAI's Responses client. Usage: uv run with_responses.py URL MODEL"""

import json
import sys

from openai import OpenAI

url, model = sys.argv[1:]
client = OpenAI(base_url=f"{url}/v1", api_key="unused")
parameters = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
function = {"name": "get_weather", "description": "Get a city's weather.", "parameters": parameters}

items = [{"role": "user", "content": "What is the weather in Oslo?"}]
while True:
    reply = client.responses.create(
        model=model, input=items, tools=[{"type": "function", **function}]
    )
    items += reply.output
    if not (calls := [item for item in reply.output if item.type == "function_call"]):
        break
    for call in calls:
        weather = f"17 degrees in {json.loads(call.arguments)['city']}"
        items.append({"type": "function_call_output", "call_id": call.call_id, "output": weather})
print(reply.output_text)
