"""The pydantic-settings sources for `settings.toml` and the environment variables.

The sources return unvalidated values, because `settings_loader` validates them after merging.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, override

from pydantic import create_model
from pydantic_settings import BaseSettings, EnvSettingsSource, TomlConfigSettingsSource

from structured_router.config.files import read_document
from structured_router.errors import UsageError


class _NormalizingTomlSource(TomlConfigSettingsSource):
    """Accepts a BOM and dashes in keys, and raises `UsageError` for an unreadable file."""

    @override
    def _read_file(self, file_path: Any) -> dict[str, Any]:
        document = read_document(file_path)
        return {key.lower().replace("-", "_"): value for key, value in document.items()}


def read_setting_layers(
    setting_names: Sequence[str], *, toml_path: Path, variable_prefix: str
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the values of the file and of the environment. Raises `UsageError`."""
    fields: dict[str, Any] = dict.fromkeys(setting_names, (Any, None))
    settings_class = create_model(
        "RawSettings", __base__=BaseSettings, __cls_kwargs__={"defer_build": True}, **fields
    )
    file_values = _NormalizingTomlSource(settings_class, toml_path)()
    if unknown_names := file_values.keys() - fields.keys():
        raise UsageError(
            f"{toml_path} has no setting `{min(unknown_names)}`. "
            f"Valid settings: {', '.join(setting_names)}."
        )
    return file_values, EnvSettingsSource(settings_class, env_prefix=variable_prefix)()
