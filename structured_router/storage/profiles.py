"""Reads and writes the files of profiles."""

import json
import os
from pathlib import Path

from pydantic import ValidationError

from structured_router.errors import UsageError
from structured_router.records.profile import PROFILE_FORMAT, Profile
from structured_router.storage.private_files import replace_file

type ProfileSource = Profile | str | os.PathLike[str]


def read_profile(source: ProfileSource) -> Profile:
    """Raises `UsageError`."""
    if isinstance(source, Profile):
        return source
    try:
        document = json.loads(Path(source).expanduser().read_bytes())
        if document["format"] > PROFILE_FORMAT:
            raise UsageError(
                f"The profile {source} has format {document['format']}, from a newer "
                "structured-router. Upgrade to use it."
            )
        return Profile.model_validate(document)
    except OSError as exc:
        raise UsageError(f"Cannot read {source}: {exc.strerror}. Check the path.") from exc
    except (ValidationError, ValueError, LookupError, TypeError, RecursionError) as exc:
        raise UsageError(f"{source} is not a profile. Write one with `learn`.") from exc


def write_profile(profile: Profile, path: Path) -> None:
    with replace_file(path) as file:
        file.write(profile.model_dump_json(indent=1))
