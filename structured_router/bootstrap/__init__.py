"""First-run setup: install and start a private Ollama server, and import a small model."""

from structured_router.bootstrap.download import ModelNotServed
from structured_router.bootstrap.server import run_private_ollama
from structured_router.bootstrap.smollm import ensure_smollm

__all__ = ["ModelNotServed", "ensure_smollm", "run_private_ollama"]
