"""Import SmolLM2-Instruct from its published weights into an Ollama server."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import httpx
from ollama import Client, ResponseError

from structured_router.bootstrap.cache import (
    create_scratch_directory,
    lock_cache,
    resolve_cache_directory,
)
from structured_router.bootstrap.download import (
    WEIGHTS_FILENAME,
    ModelNotServed,
    download_model_files,
)
from structured_router.bootstrap.pretokenizer import copy_with_pretokenizer
from structured_router.errors import SetupError, UsageError
from structured_router.termination import unwind_on_termination

type ModelSize = Literal["135M", "360M", "1.7B"]


@dataclass(frozen=True)
class Checkpoint:
    """One size of SmolLM2-Instruct, pinned to a commit of its Hugging Face repository."""

    size: ModelSize
    revision: str
    download_megabytes: int

    @property
    def repository(self) -> str:
        return f"HuggingFaceTB/SmolLM2-{self.size}-Instruct"

    @property
    def model_name(self) -> str:
        return f"smol:{self.size.lower()}"


CHECKPOINTS: Mapping[ModelSize, Checkpoint] = {
    "135M": Checkpoint("135M", "12fd25f77366fa6b3b4b768ec3050bf629380bac", 270),
    "360M": Checkpoint("360M", "a10cc1512eabd3dde888204e902eca88bddb4951", 730),
    "1.7B": Checkpoint("1.7B", "31b70e2e869a7173562077fd711b654946d38674", 3400),
}
MODEL_FILENAMES = (
    "config.json",
    "generation_config.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
    WEIGHTS_FILENAME,
)
# The template that Ollama 0.24.0 infers, set explicitly so that all versions render one prompt.
# It terminates a final assistant message, so it does not support prefill.
CHAT_TEMPLATE = (
    "{{- range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}"
    "<|im_start|>assistant\n"
)
STOP_SEQUENCES = ("<|im_start|>", "<|im_end|>")
QUERY_TIMEOUT_SECONDS = 30
# Ollama sends no data during conversion, which takes minutes on a slow disk.
IMPORT_TIMEOUT_SECONDS = 1800


def ensure_smollm(
    host: str,
    *sizes: ModelSize,
    notify: Callable[[str], None],
    cache_directory: Path | None = None,
) -> str:
    """Return the name of a SmolLM2-Instruct model on the Ollama server at `host`.

    `sizes` is in order of preference. The first size that is already imported is used, without
    a download. Otherwise the first size that the hub serves is downloaded and imported.

    The name is `smol:135m`, `smol:360m` or `smol:1.7b`, and is created only when the import is
    complete. An import reads Ollama's model directory, so the server must be local. `notify` is
    called before each slow step and for each fallback. Raises `ModelNotServed` if the hub serves
    none of `sizes`, and `SetupError` if another step fails.
    """
    if not sizes or not CHECKPOINTS.keys() >= set(sizes):
        raise UsageError(f"sizes must be one or more of {', '.join(CHECKPOINTS)}, got {sizes!r}.")
    checkpoints = [CHECKPOINTS[size] for size in sizes]
    if model_name := _find_imported_model(host, checkpoints):
        return model_name
    cache_directory = resolve_cache_directory(cache_directory)
    with unwind_on_termination(), lock_cache(cache_directory, notify=notify):
        # The previous lock holder may have imported a model.
        return _find_imported_model(host, checkpoints) or _import_first_served_model(
            host, checkpoints, cache_directory, notify
        )


def _import_first_served_model(
    host: str,
    checkpoints: Sequence[Checkpoint],
    cache_directory: Path,
    notify: Callable[[str], None],
) -> str:
    for checkpoint in checkpoints:
        with create_scratch_directory(cache_directory) as directory:
            try:
                _download_model(checkpoint, directory, notify)
            except ModelNotServed as exc:
                notify(str(exc))
                continue
            _import_model(host, checkpoint.model_name, directory, notify)
            return checkpoint.model_name
    repositories = " or ".join(checkpoint.repository for checkpoint in checkpoints)
    raise ModelNotServed(
        f"huggingface.co does not serve {repositories}. "
        "Try again later, or use a model from `ollama pull`."
    )


@contextmanager
def _open_client(host: str, timeout_seconds: float) -> Iterator[Client]:
    try:
        # An HTTP proxy from the environment cannot reach a local Ollama server.
        with Client(host, timeout=timeout_seconds, trust_env=False) as client:
            yield client
    except (ConnectionError, httpx.HTTPError, httpx.InvalidURL) as exc:
        raise SetupError(
            f"No response from Ollama at {host} ({type(exc).__name__}). "
            "Check the address, and that `ollama serve` is running."
        ) from exc
    except (ResponseError, ValueError) as exc:
        raise SetupError(
            f"Ollama at {host} could not set up the model: {exc}. "
            "Check its log and the free space on its disk, then try again."
        ) from exc


def _find_imported_model(host: str, checkpoints: Sequence[Checkpoint]) -> str | None:
    with _open_client(host, QUERY_TIMEOUT_SECONDS) as client:
        imported_names = {entry.model for entry in client.list().models}
    candidate_names = (checkpoint.model_name for checkpoint in checkpoints)
    return next((name for name in candidate_names if name in imported_names), None)


def _download_model(checkpoint: Checkpoint, directory: Path, notify: Callable[[str], None]) -> None:
    notify(
        f"Downloading {checkpoint.repository} (about {checkpoint.download_megabytes} MB) from "
        f"huggingface.co into {directory}. The import temporarily needs four times that disk "
        "space; Ollama keeps about half of the download size."
    )
    download_model_files(
        checkpoint.repository,
        MODEL_FILENAMES,
        revision=checkpoint.revision,
        output_directory=directory,
    )


def _import_model(host: str, name: str, directory: Path, notify: Callable[[str], None]) -> None:
    converted_name, quantized_name = f"{name}-import-f16", f"{name}-import-q8"
    with (
        _open_client(host, IMPORT_TIMEOUT_SECONDS) as client,
        _delete_models_on_exit(host, converted_name, quantized_name),
    ):
        notify(f"Converting the weights for {name}.")
        digests = {
            filename: client.create_blob(directory / filename) for filename in MODEL_FILENAMES
        }
        (directory / WEIGHTS_FILENAME).unlink()
        # Converting and quantizing in one request would leave the unquantized blob on disk
        # with no model through which to delete it.
        client.create(converted_name, files=digests)
        _remove_uploaded_blob(
            _get_model_path(client, converted_name).parent, digests[WEIGHTS_FILENAME], notify
        )

        notify(f"Quantizing {name} to q8_0.")
        client.create(quantized_name, from_=converted_name, quantize="q8_0")

        # Ollama's importer does not recognize SmolLM2's pre-tokenizer. Its default splits JSON
        # punctuation into token sequences absent from training, which degrades tool calls.
        notify(f"Correcting the tokenizer of {name}.")
        corrected_path = directory / "model.gguf"
        copy_with_pretokenizer(
            _get_model_path(client, quantized_name), corrected_path, name="smollm"
        )
        files = {corrected_path.name: client.create_blob(corrected_path)}
        client.create(
            name, files=files, template=CHAT_TEMPLATE, parameters={"stop": STOP_SEQUENCES}
        )


@contextmanager
def _delete_models_on_exit(host: str, *names: str) -> Iterator[None]:
    try:
        yield
    finally:
        for name in names:
            # After a failure the model or the server may be missing; keep the original exception.
            with suppress(SetupError), _open_client(host, QUERY_TIMEOUT_SECONDS) as client:
                client.delete(name)


def _get_model_path(client: Client, name: str) -> Path:
    # The API can upload a blob but cannot download one.
    from_match = re.search(r"^FROM (.+)$", client.show(name).modelfile or "", re.MULTILINE)
    if from_match and os.access(from_match[1], os.R_OK):
        return Path(from_match[1])
    raise SetupError(
        f"Cannot read Ollama's model file{f' {from_match[1]}' if from_match else ''} to correct "
        "its pre-tokenizer. The server runs as another user, in a container or on another "
        "machine. Run `ollama serve` as yourself, or use a model from `ollama pull`."
    )


def _remove_uploaded_blob(blob_directory: Path, digest: str, notify: Callable[[str], None]) -> None:
    # No model refers to the uploaded weights, so the API offers no way to delete them.
    blob_path = blob_directory / digest.replace(":", "-")
    try:
        blob_path.unlink(missing_ok=True)
    except OSError as exc:
        notify(f"Could not remove {blob_path} ({exc.strerror}). Ollama prunes it at a later start.")
