# /// script
# dependencies = ["openai"]
# ///
"""A tool loop with OpenAI's SDK. Usage: uv run with_openai.py URL MODEL"""

import json
import sys

from openai import OpenAI

url, model = sys.argv[1:]
client = OpenAI(base_url=f"{url}/v1", api_key="unused")
parameters = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
function = {"name": "get_weather", "description": "Get a city's weather.", "parameters": parameters}
tools = [{"type": "function", "function": function}]

messages = [{"role": "user", "content": "What is the weather in Oslo?"}]
while True:
    reply = client.chat.completions.create(model=model, messages=messages, tools=tools)
    messages.append(message := reply.choices[0].message)
    if not message.tool_calls:
        break
    for call in message.tool_calls:
        weather = f"17 degrees in {json.loads(call.function.arguments)['city']}"
        messages.append({"role": "tool", "tool_call_id": call.id, "content": weather})
print(message.content)
