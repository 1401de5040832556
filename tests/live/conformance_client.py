"""The client that the MCP conformance suite runs. It connects and calls every tool."""

import sys
import threading
import webbrowser

import httpx

from structured_router import Router


class AutoConsentBrowser(webbrowser.BaseBrowser):
    """The suite's authorization endpoint redirects immediately, so one GET completes the flow."""

    def open(self, url, new=0, autoraise=True):
        threading.Thread(target=httpx.get, args=(url,), kwargs={"follow_redirects": True}).start()
        return True


async def accept_defaults(elicitation):
    return {}


webbrowser.register("auto-consent", None, AutoConsentBrowser(), preferred=True)
with Router(servers=[sys.argv[-1]], oauth=True, elicit=accept_defaults) as router:
    for tool in router.toolset:
        print(router.call(tool.name, dict.fromkeys(tool.input_schema.get("required", ()), 2)))
