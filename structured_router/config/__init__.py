"""Reads MCP config files, tool definition files and the CLI's settings."""
