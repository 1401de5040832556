"""Recovers the typed output that a paused turn was asked for."""

import sys
from functools import reduce
from typing import Any

from cachetools import LRUCache

from structured_router.errors import UsageError
from structured_router.records.conversation import Conversation, OutputRequest
from structured_router.schema.contract import Contract
from structured_router.schema.output import build_output_contract

_CONTRACT_CACHE_SIZE = 1024


def describe_output(contract: Contract) -> OutputRequest:
    model = contract.model
    return OutputRequest(
        json_schema=contract.schema,
        model_path=f"{model.__module__}:{getattr(model, '__qualname__', model)}" if model else None,
        has_validators=bool(contract.validators),
    )


class PausedOutputs:
    """A conversation stores an output's schema. Its class and validators exist only in memory."""

    def __init__(self) -> None:
        self._contracts: LRUCache[tuple[str, int], Contract] = LRUCache(_CONTRACT_CACHE_SIZE)

    def add_contract(self, conversation: Conversation, contract: Contract | None) -> None:
        if contract is not None:
            self._contracts[conversation.id, len(conversation.turns)] = contract

    def get_contract(self, conversation: Conversation) -> Contract | None:
        """Raises `UsageError` where the output could not be checked as it was asked to be."""
        request = conversation.turn.output
        if request is None:
            return None
        if contract := self._contracts.get((conversation.id, len(conversation.turns))):
            return contract
        output = _find_class(request.model_path) if request.model_path else request.json_schema
        contract = None if output is None else build_output_contract(output)
        if contract is None or describe_output(contract) != request:
            name = (request.model_path or ":its schema").partition(":")[2]
            validators = " and its output_validators" if request.has_validators else ""
            raise UsageError(
                f"The paused turn of conversation {conversation.id} has a typed output, whose "
                f"Python code is not stored. Pass output={name}{validators} to resume."
            )
        return contract


def _find_class(path: str) -> Any:
    """It imports nothing, since stored data must not choose what code runs."""
    module_name, _, qualified_name = path.partition(":")
    found = reduce(
        lambda owner, name: getattr(owner, "__dict__", {}).get(name),
        qualified_name.split("."),
        sys.modules.get(module_name),
    )
    return found if isinstance(found, type) else None
