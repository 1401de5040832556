"""`resources` and `prompts`."""

from collections.abc import Sequence

from structured_router.cli import terminal
from structured_router.cli.options import Options
from structured_router.cli.router_factory import create_router, report_errors_as_json
from structured_router.errors import UsageError
from structured_router.records.server_content import Resource, ServerPrompt
from structured_router.text import get_first_sentence


def show_resources(options: Options, uri: str | None) -> None:
    with report_errors_as_json(options), create_router(options) as router:
        if uri:
            content = router.read_resource(uri)
            fields, text = content.model_dump(include={"text", "attachments"}), content.text
            terminal.print_json(fields) if options.json else terminal.print_output(text)
        elif options.json:
            terminal.print_json([each.model_dump() for each in router.list_resources()])
        else:
            terminal.print_output(format_resources(router.list_resources()))


def show_prompts(options: Options) -> None:
    with report_errors_as_json(options), create_router(options) as router:
        prompts = router.list_prompts()
    if options.json:
        terminal.print_json([each.model_dump() for each in prompts])
    else:
        terminal.print_output(format_prompts(prompts))


def format_resources(resources: Sequence[Resource]) -> str:
    lines = (
        f"{x.uri}  ({x.server}) {get_first_sentence(x.description or x.name, 72)}"
        for x in resources
    )
    return "\n".join(lines) or "No server has resources."


def format_prompts(prompts: Sequence[ServerPrompt]) -> str:
    lines = []
    for prompt in prompts:
        words = [f"{x.name}=..." if x.required else f"[{x.name}=...]" for x in prompt.arguments]
        summary = get_first_sentence(prompt.description, 72)
        lines.append(f"{' '.join([prompt.name, *words])}  ({prompt.server}) {summary}")
    return "\n".join(lines) or "No server has prompts."


def parse_prompt_arguments(assignments: Sequence[str]) -> dict[str, str]:
    if not all("=" in each for each in assignments):
        raise UsageError('Write each argument of a prompt as NAME=VALUE, or NAME="two words".')
    return dict(each.split("=", 1) for each in assignments)
