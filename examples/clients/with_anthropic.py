# /// script
# dependencies = ["anthropic"]
# ///
"""A tool loop with Anthropic's SDK. Usage: uv run with_anthropic.py URL MODEL"""

import sys

from anthropic import Anthropic

url, model = sys.argv[1:]
client = Anthropic(base_url=url, api_key="unused")
schema = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
tools = [{"name": "get_weather", "description": "Get a city's weather.", "input_schema": schema}]

messages = [{"role": "user", "content": "What is the weather in Oslo?"}]
while True:
    reply = client.messages.create(model=model, max_tokens=256, messages=messages, tools=tools)
    if reply.stop_reason != "tool_use":
        break
    results = [
        {"type": "tool_result", "tool_use_id": x.id, "content": f"17 degrees in {x.input['city']}"}
        for x in reply.content
        if x.type == "tool_use"
    ]
    messages += [
        {"role": "assistant", "content": reply.content},
        {"role": "user", "content": results},
    ]
print(reply.content[0].text)
