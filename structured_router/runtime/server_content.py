"""Finds resources and prompts across the servers, and turns them into a request's messages."""

import asyncio
from collections.abc import Mapping, Sequence
from difflib import get_close_matches

from structured_router.errors import UsageError
from structured_router.records.base import JsonObject
from structured_router.records.conversation import Turn
from structured_router.records.secrets import redact_result, redact_secrets
from structured_router.records.server_content import Resource, ServerPrompt
from structured_router.records.tools import ToolResult
from structured_router.routing.context_window import RESULT_SHARE
from structured_router.routing.excerpts import narrow_text
from structured_router.runtime.driver import Driver
from structured_router.runtime.toolbox import Toolbox


async def list_resources(toolbox: Toolbox) -> list[Resource]:
    lists = await asyncio.gather(*(server.list_resources() for server in toolbox.available_servers))
    return [resource for each in lists for resource in each]


async def list_prompts(toolbox: Toolbox) -> list[ServerPrompt]:
    lists = await asyncio.gather(*(server.list_prompts() for server in toolbox.available_servers))
    return [prompt for each in lists for prompt in each]


async def read_resource(toolbox: Toolbox, uri: str) -> ToolResult:
    """`uri` may have `SERVER/` in front. It goes only to a server that lists it, or a template."""
    servers = {server.spec.name: server for server in toolbox.available_servers}
    name, _, rest = uri.partition("/")
    if name in servers:
        names, uri = {name}, rest
    elif len(servers) == 1:
        names = set(servers)
    else:
        resources = await list_resources(toolbox)
        names = {x.server for x in resources if x.uri == uri} or {
            x.server for x in resources if x.is_template and uri.startswith(x.uri.partition("{")[0])
        }
    if len(names) != 1:
        cause = f"The servers {', '.join(sorted(names))} all list" if names else "No server lists"
        raise UsageError(f"{cause} the resource {uri}. See `resources`, or write SERVER/{uri}.")
    return redact_result(await servers[names.pop()].read_resource(uri), toolbox.secrets)


async def get_prompt(toolbox: Toolbox, name: str, arguments: Mapping[str, str]) -> list[JsonObject]:
    """Return its chat messages. `name` may have `SERVER/` in front."""
    prompts = await list_prompts(toolbox)
    matches = [x for x in prompts if name in (x.name, f"{x.server}/{x.name}")]
    if len(matches) != 1:
        names = [f"{x.server}/{x.name}" for x in matches or prompts]
        choices = ", ".join(names if matches else get_close_matches(name, names, cutoff=0))
        raise UsageError(
            f"{name} names {len(matches)} prompts. Choose one of: {choices or 'none'}."
        )
    (prompt,) = matches
    declared = {each.name: each.required for each in prompt.arguments}
    problems = [
        f"needs {x}" for x, is_required in declared.items() if is_required and x not in arguments
    ]
    if problems := problems + [f"has no argument {x}" for x in arguments if x not in declared]:
        raise UsageError(f"The prompt {name} {' and '.join(problems)}. See `prompts`.")
    server = next(x for x in toolbox.available_servers if x.spec.name == prompt.server)
    return [
        {
            "role": role,
            "content": redact_secrets(x.text, toolbox.secrets),
            "images": _list_images(x),
        }
        for role, x in await server.get_prompt(
            prompt.name, {k: str(x) for k, x in arguments.items()}
        )
    ]


async def attach_resources(driver: Driver, turn: Turn, uris: Sequence[str]) -> Turn:
    """Put each resource before the request, narrowed to the parts that bear on it."""
    info = await driver.model.describe()
    max_tokens, texts, images = int(info.context * RESULT_SHARE / len(uris)), [], [*turn.images]
    for uri in uris:
        result = await read_resource(driver.toolbox, uri)
        texts.append(f"The content of {uri}:\n{narrow_text(result.text, turn.prompt, max_tokens)}")
        images += _list_images(result) if info.vision else []
    prompt = "\n\n".join([*texts, turn.prompt])
    return turn.model_copy(update={"prompt": prompt, "images": tuple(images)})


def _list_images(result: ToolResult) -> list[str]:
    blocks = (block.get("resource", block) for block in result.attachments)
    return [
        x.get("blob") or x["data"] for x in blocks if x.get("mimeType", "").startswith("image/")
    ]
