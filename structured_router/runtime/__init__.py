"""The loop, the tools that it runs, and the worker thread."""
