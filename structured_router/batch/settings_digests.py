"""Digests the settings that determine a row's result, so that one output never mixes two sets."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

from structured_router.errors import UsageError
from structured_router.records.base import JsonObject
from structured_router.runtime.driver import Driver
from structured_router.schema.contract import Contract, Validator

type SettingsDigests = dict[str, str]
"""A digest of each setting, by name. A value, such as a system prompt, can be confidential."""

# The filters are omitted because `tools` covers their effect.
_IGNORED_SETTINGS = frozenset(
    ("host", "timeout", "startup_timeout", "model_timeout", "keep_alive", "oauth", "local_only")
) | {"trace_arguments", "shutdown_timeout", "only", "exclude", "require", "optional_patterns"}


async def compute_settings_digests(
    driver: Driver,
    output_contract: Contract | None,
    output_validators: Sequence[Validator],
    *,
    execute: bool,
) -> SettingsDigests:
    tools = sorted(await driver.toolbox.get_toolset(), key=lambda tool: tool.name)
    values: JsonObject = {
        "model": (await driver.model.describe()).name.removesuffix(":latest"),
        "tools": [[tool.name, tool.description, tool.input_schema] for tool in tools],
        "output schema": output_contract and output_contract.schema,
        "output_validators": [
            getattr(validator, "__name__", type(validator).__name__)
            for validator in output_validators
        ],
        "profile": driver.profile and driver.profile.profile.model_dump(),
        "escalate_to": await driver.get_escalation_name(),
        "min_confidence": float(driver.policy.min_confidence),
        "min_write_confidence": float(driver.policy.min_write_confidence),
        **{name: value for name, value in driver.settings if name not in _IGNORED_SETTINGS},
    }
    if execute:
        values["approval policy"] = [driver.policy.get_permission(tool) for tool in tools]
    else:
        del values["max_steps"]
    return {
        name: hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[
            :8
        ]
        for name, value in values.items()
    }


def check_settings_digests(recorded: SettingsDigests, current: SettingsDigests, path: Path) -> None:
    """Raise `UsageError`, which names each changed setting, unless the digests are equal."""
    changed_names = [name for name in current if recorded.get(name, current[name]) != current[name]]
    if "tools" in changed_names and "approval policy" in changed_names:
        changed_names.remove("approval policy")  # Its digest depends on the tools.
    if changed_names:
        raise UsageError(
            f"{path} was written with other settings. Changed: {', '.join(changed_names)}. "
            "The file is unchanged. Restore the settings to resume, or choose another --out."
        )
