"""The command line: parse, call the library, render."""

from structured_router.cli.app import main

__all__ = ["main"]
