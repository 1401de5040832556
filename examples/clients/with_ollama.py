# /// script
# dependencies = ["ollama"]
# ///
"""A tool loop with Ollama's SDK. Usage: uv run with_ollama.py URL MODEL"""

import sys

from ollama import Client

url, model = sys.argv[1:]


def get_weather(city: str) -> str:
    """Get a city's weather."""
    return f"17 degrees in {city}"


client = Client(url)
messages = [{"role": "user", "content": "What is the weather in Oslo?"}]
while True:
    messages.append(message := client.chat(model, messages, tools=[get_weather]).message)
    if not message.tool_calls:
        break
    for call in message.tool_calls:
        weather = get_weather(**call.function.arguments)
        messages.append({"role": "tool", "tool_name": call.function.name, "content": weather})
print(message.content)
