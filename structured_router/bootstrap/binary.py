"""Install the Ollama binary from conda-forge."""

import asyncio
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from structured_router.bootstrap.cache import create_scratch_directory
from structured_router.errors import SetupError

OLLAMA_VERSION = "0.24.0"
# The CUDA builds are many times larger. macOS has none, so any build matches there.
MATCH_SPEC = (
    f"ollama =={OLLAMA_VERSION}" if sys.platform == "darwin" else f"ollama =={OLLAMA_VERSION} cpu*"
)
INSTALL_TIMEOUT_SECONDS = 1800


def ensure_binary(cache_directory: Path, *, notify: Callable[[str], None]) -> Path:
    """Return the binary's path, installing it if missing. The caller must hold the cache lock."""
    prefix = cache_directory / f"ollama-{OLLAMA_VERSION}"
    # A conda prefix embeds its own path, so a marker file replaces an atomic rename.
    completion_marker = prefix / ".installed"
    if completion_marker.exists() and (binary := _find_binary(prefix)):
        return binary

    notify(f"Downloading Ollama {OLLAMA_VERSION} (about 25 MB) from conda-forge into {prefix}.")
    shutil.rmtree(prefix, ignore_errors=True)
    with create_scratch_directory(cache_directory) as download_directory:
        try:
            asyncio.run(
                asyncio.wait_for(
                    _install_package(prefix, download_directory), INSTALL_TIMEOUT_SECONDS
                )
            )
        except Exception as exc:  # Rattler's exceptions have no common base class.
            raise SetupError(
                f"Could not install Ollama from conda-forge: {str(exc) or type(exc).__name__}\n"
                f"Check the network and the free space in {cache_directory}, "
                "or install Ollama yourself and run `ollama serve`."
            ) from exc
    if not (binary := _find_binary(prefix)):
        raise SetupError(
            f"The package in {prefix} has no `ollama` binary. "
            "Install Ollama yourself and run `ollama serve`."
        )
    completion_marker.touch()
    return binary


def _find_binary(prefix: Path) -> Path | None:
    for subdirectory in ("bin", "Library/bin", "Scripts"):
        binary = prefix / subdirectory / ("ollama.exe" if os.name == "nt" else "ollama")
        if binary.is_file():
            return binary
    return None


async def _install_package(prefix: Path, download_directory: Path) -> None:
    from rattler import Gateway, VirtualPackage, install, solve

    records = await solve(
        ["conda-forge"],
        [MATCH_SPEC],
        gateway=Gateway(cache_dir=download_directory / "index", show_progress=False),
        virtual_packages=VirtualPackage.detect(),
    )
    await install(records, prefix, cache_dir=download_directory / "packages", show_progress=False)
