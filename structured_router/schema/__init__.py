"""Compiles JSON Schemas to Pydantic types, and lowers those to Ollama's grammar."""
