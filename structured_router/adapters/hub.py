"""Downloads model files from Hugging Face."""

from pathlib import Path
from typing import Any, cast

_MAX_TIMEOUT_SECONDS = 3600


def download_hub_file(
    repository: str,
    filename: str,
    *,
    revision: str,
    output_directory: Path,
    show_progress: bool = False,
) -> None:
    """Download one file from Hugging Face at the commit `revision`.

    With `show_progress=True`, a progress bar is shown if stderr is a terminal.
    """
    from huggingface_hub import constants, hf_hub_download
    from huggingface_hub.utils.tqdm import tqdm

    def create_progress_bar(*, desc: str = "", **options: Any) -> tqdm:
        # The hub's label is the tail of the URL. `disable=None` makes tqdm check for a terminal.
        options |= {"disable": None if show_progress else True, "leave": False}
        return tqdm(desc=desc.rpartition("/")[2], **options)  # type: ignore[no-untyped-call]

    # The variable of this name overrides the argument, and a timeout of weeks overflows `poll`.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)
    hf_hub_download(
        repository,
        filename,
        revision=revision,
        local_dir=output_directory,
        tqdm_class=cast(type[tqdm], create_progress_bar),
    )
