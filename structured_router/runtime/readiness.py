"""Checks, without generating a token, whether a request could be served now."""

import asyncio

from structured_router.adapters.ollama import OllamaModel
from structured_router.errors import RouterError
from structured_router.records.base import Record
from structured_router.runtime.driver import Driver

_TIMEOUT_SECONDS = 5


class Readiness(Record):
    """It is true if there is no problem."""

    problems: dict[str, str]
    """The cause and the remedy, under `model` or `server NAME`."""

    def __bool__(self) -> bool:
        return not self.problems


async def check_readiness(driver: Driver, *, needs_model: bool = True) -> Readiness:
    problems = {}
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            if isinstance(driver.model, OllamaModel):
                await driver.model.check_availability(needs_model=needs_model)
            else:
                await driver.model.describe()
    except RouterError as error:
        problems["model"] = str(error)
    except TimeoutError:
        problems["model"] = f"Ollama sent no reply in {_TIMEOUT_SECONDS} s. Check its log."
    await driver.toolbox.get_toolset()
    server_errors = driver.toolbox.server_errors
    return Readiness(problems=problems | {f"server {x}": text for x, text in server_errors.items()})
