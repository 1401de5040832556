# /// script
# dependencies = ["langchain", "langchain-mcp-adapters", "langchain-ollama"]
# ///
"""A LangChain agent with an MCP server. Usage: uv run with_langchain.py URL MODEL COMMAND..."""

import asyncio
import sys

from langchain.agents import create_agent
from langchain_mcp_adapters.client import MultiServerMCPClient
from langchain_ollama import ChatOllama

url, model, command, *arguments = sys.argv[1:]


async def main() -> None:
    server = {"transport": "stdio", "command": command, "args": arguments}
    tools = await MultiServerMCPClient({"calculator": server}).get_tools()
    agent = create_agent(ChatOllama(model=model, base_url=url), tools)
    state = await agent.ainvoke({"messages": "What is 17 * 23?"})
    print(state["messages"][-1].content)


asyncio.run(main())
