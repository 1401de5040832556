# /// script
# dependencies = ["pydantic-ai-slim[openai]"]
# ///
"""A pydantic-ai agent. Usage: uv run with_pydantic_ai.py URL MODEL"""

import sys

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.ollama import OllamaProvider

url, model = sys.argv[1:]
agent = Agent(OpenAIChatModel(model, provider=OllamaProvider(base_url=f"{url}/v1")))


@agent.tool_plain
def get_weather(city: str) -> str:
    """Get a city's weather."""
    return f"17 degrees in {city}"


print(agent.run_sync("What is the weather in Oslo?").output)
