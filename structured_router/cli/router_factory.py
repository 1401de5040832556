"""Creates a router from a command's options."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from structured_router.cli import failures, terminal
from structured_router.cli.options import Options
from structured_router.config.files import read_document, read_tools
from structured_router.config.import_paths import import_object, is_import_path
from structured_router.config.settings_loader import LoadedSettings, load_settings
from structured_router.defaults import BUNDLED_SERVERS
from structured_router.errors import RouterError, UsageError
from structured_router.records.conversation import Conversation
from structured_router.records.server_specs import ServerSpec
from structured_router.router import Router
from structured_router.schema.output import OutputSpec
from structured_router.schema.toolset import ToolSource


def resolve_settings(options: Options, *, allow_multiple_hosts: bool = False) -> LoadedSettings:
    hosts = options.host or []
    if len(hosts) > 1 and not allow_multiple_hosts:
        raise UsageError(
            f"--host was given {len(hosts)} times, but only `batch` and `eval` accept "
            "more than one. Pass one --host."
        )
    return load_settings(
        asdict(options)
        | {
            "host": hosts[0] if hosts else None,
            "config": [str(path) for path in options.config or ()],
            "tools": [str(path) for path in options.tools or ()],
            "allow": [*(options.allow or ()), "*"] if options.yes else options.allow,
            "local_only": options.local_only or None,
            "oauth": options.oauth or None,
        }
    )


def create_router(
    options: Options,
    *,
    stored_conversation: Conversation | None = None,
    allow_multiple_hosts: bool = False,
    **router_options: Any,
) -> Router:
    """A stored conversation supplies the model and the bundled servers, unless `options` do."""
    loaded_settings = resolve_settings(options, allow_multiple_hosts=allow_multiple_hosts)
    sources = loaded_settings.sources
    model, server_specs = sources.model, sources.servers
    if stored_conversation:
        model = options.model or stored_conversation.model or model
        if not (server_specs or sources.config or sources.tools):
            server_specs = tuple(
                name for name in stored_conversation.servers if name in stored_conversation.bundled
            )
            if missing_servers := [
                name for name in stored_conversation.servers if name not in server_specs
            ]:
                terminal.print_status(
                    f"This conversation also used {', '.join(missing_servers)}. "
                    "Only names are stored, so pass the same --server or --config again.",
                    style="yellow",
                )
    router_options.setdefault("profile", sources.profile)
    return Router(
        model,
        _add_bearer_token([ServerSpec.parse(spec) for spec in server_specs], options.token_env),
        tools=[tool for path in sources.tools for tool in _load_tools(path)],
        config=sources.config,
        policy=loaded_settings.policy,
        settings=loaded_settings.settings,
        escalate_to=sources.escalate_to,
        **router_options,
    )


def _add_bearer_token(
    server_specs: list[ServerSpec], variable_name: str | None
) -> list[ServerSpec]:
    if variable_name is None:
        return server_specs
    if (url_count := sum(bool(spec.url) for spec in server_specs)) != 1:
        raise UsageError(
            f"--token-env requires exactly one --server URL, got {url_count}. "
            "For multiple URLs, use --config."
        )
    if not (token := os.environ.get(variable_name, "").strip()):
        raise UsageError(
            f"The environment variable {variable_name}, named by --token-env, "
            "is not set or is empty. Set it to the bearer token."
        )
    headers = {"Authorization": f"Bearer {token}"}
    return [
        spec.model_copy(update={"headers": headers}) if spec.url else spec for spec in server_specs
    ]


def require_tools(router: Router) -> None:
    if not router.toolset:
        raise UsageError(
            "There are no tools. Add tools with --server, --config or --tools "
            f"(bundled servers: {', '.join(BUNDLED_SERVERS)}), and check --only and --exclude."
        )


def _load_tools(source: str) -> Sequence[ToolSource]:
    if not is_import_path(source):
        return read_tools(source)
    imported = import_object(source)
    return imported if isinstance(imported, list | tuple) else [imported]


def read_output_schema(path: Path | None) -> OutputSpec | None:
    if path and is_import_path(str(path)):
        output_type: OutputSpec = import_object(str(path))
        return output_type
    schema = read_document(path) if path else None
    if path and not isinstance(schema, dict):
        raise UsageError(
            f"--output-schema {path} must contain a JSON Schema object, "
            f"got {type(schema).__name__}."
        )
    return schema


@contextmanager
def report_errors_as_json(options: Options, **fields: Any) -> Iterator[None]:
    """With --json, print `fields` and the message of an error, then re-raise it."""
    try:
        yield
    except (RouterError, OSError) as error:
        if options.json:
            failures.print_error_object({**fields, "error": failures.format_failure(error)})
        raise
