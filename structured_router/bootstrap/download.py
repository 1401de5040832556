"""Download a model's files, and distinguish a refusal by the hub from a local failure."""

from collections.abc import Iterable
from pathlib import Path

from structured_router.adapters.hub import download_hub_file
from structured_router.errors import SetupError

WEIGHTS_FILENAME = "model.safetensors"


class ModelNotServed(SetupError):
    """The hub responded to a model download with an HTTP error status."""


def download_model_files(
    repository: str, filenames: Iterable[str], *, revision: str, output_directory: Path
) -> None:
    """Raises `ModelNotServed` for an HTTP error status, and `SetupError` for any other failure."""
    from huggingface_hub.errors import HfHubHTTPError

    try:
        # Sequential downloads: a thread pool would delay Ctrl-C until its downloads finished.
        for filename in filenames:
            download_hub_file(
                repository,
                filename,
                revision=revision,
                output_directory=output_directory,
                show_progress=filename == WEIGHTS_FILENAME,
            )
    except Exception as exc:  # The hub's transport errors have no common base class.
        # The hub client raises some HTTP errors directly and wraps others, such as 403. A network
        # or disk error gets no fallback, since it would affect every model.
        http_error = exc if isinstance(exc, HfHubHTTPError) else exc.__cause__
        if isinstance(http_error, HfHubHTTPError):
            raise ModelNotServed(
                f"huggingface.co does not serve {repository} "
                f"(HTTP {http_error.response.status_code})."
            ) from exc
        raise SetupError(
            f"Could not download {repository}: {exc}\n"
            f"Check the network and the free space in {output_directory.parent}, then try again."
        ) from exc
