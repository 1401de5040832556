# /// script
# dependencies = ["openai-agents"]
# ///
"""An agent of OpenAI's Agents SDK. Usage: uv run with_openai_agents.py URL MODEL"""

import sys

from agents import Agent, OpenAIResponsesModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI


@function_tool
def get_weather(city: str) -> str:
    """Get a city's weather."""
    return f"17 degrees in {city}"


url, model = sys.argv[1:]
set_tracing_disabled(True)  # Traces would go to OpenAI.
client = AsyncOpenAI(base_url=f"{url}/v1", api_key="unused")
agent = Agent(name="Assistant", model=OpenAIResponsesModel(model, client), tools=[get_weather])
print(Runner.run_sync(agent, "What is the weather in Oslo?").final_output)
