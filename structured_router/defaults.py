"""The defaults that both the settings and `--help` state. It imports the standard library only."""

from typing import Literal

# Plain aliases, since Typer does not resolve a `type` statement.
Strategy = Literal["auto", "union", "native"]
RowFormat = Literal["jsonl", "csv", "lines"]
LogLevel = Literal["debug", "info", "warning", "error"]

APP_NAME = "structured-router"
TURN_LOGGER_NAME = "structured_router.turns"
ACCESS_LOGGER_NAME = "structured_router.access"
HOME_VARIABLE = "STRUCTURED_ROUTER_HOME"
API_KEY_VARIABLE = "STRUCTURED_ROUTER_API_KEY"
BUNDLED_SERVERS = ("calculator", "magic", "memory")

DEFAULT_MODEL = "gemma3"
DEFAULT_STRATEGY: Strategy = "auto"
DEFAULT_TIMEOUT_SECONDS = 60
DEFAULT_MAX_STEPS = 8
DEFAULT_MAX_CALLS = 8
DEFAULT_MIN_WRITE_CONFIDENCE = 0.3
DEFAULT_ESCALATION_CONFIDENCE = 0.6
DEFAULT_HOLDOUT_ROWS = 60
DEFAULT_PROXY_PORT = 11435
DEFAULT_PROXY_MAX_REQUESTS = 256
