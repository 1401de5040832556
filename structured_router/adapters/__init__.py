"""I/O adapters for Ollama, MCP servers, Python functions and the embedding model."""
