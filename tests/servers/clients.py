import asyncio
import sys

from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client


def call_bundled_tool(module, tool, *, expect_error=False, **arguments):
    async def call_tool():
        async with Client(module.server) as client:
            return await client.call_tool(tool, arguments)

    result = asyncio.run(call_tool())
    assert result.is_error == expect_error, result.content
    return result.content[0].text


async def call_over_stdio(module, directory, calls, *options):
    command = StdioServerParameters(
        command=sys.executable,
        args=[module.__file__, *options],
        env={"STRUCTURED_ROUTER_HOME": str(directory / "home")},
    )
    with (directory / "stderr").open("a") as stderr_file:
        async with Client(stdio_client(command, errlog=stderr_file)) as client:
            results = await asyncio.gather(*(client.call_tool(*call) for call in calls))
    assert (directory / "stderr").read_text() == ""
    return [result.content[0].text for result in results]
