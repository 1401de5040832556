"""A proxy for Ollama that adds tool calling to every model, in Ollama's and OpenAI's chat APIs."""

from structured_router.proxy.app import create_app
from structured_router.proxy.guard import ProxySettings

__all__ = ["ProxySettings", "create_app"]
