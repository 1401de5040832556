from concurrent.futures import Future

import anyio
import numpy as np
import pytest

from structured_router import Router, Toolset
from structured_router.errors import InvalidCall, RepairFailed, UsageError
from structured_router.records.tools import Tool
from structured_router.testing import ScriptedModel, call, raw


def refund(amount: int) -> str:
    return f"Refunded {amount}"


async def check_amount(arguments):
    await anyio.lowlevel.checkpoint()
    return arguments["amount"] <= 100


async def raise_above_limit(arguments):
    if not await check_amount(arguments):
        raise ValueError("amount exceeds 100")


async def return_coroutine(arguments):
    return check_amount(arguments)


def yield_false(arguments):
    yield False


async def yield_false_async(arguments):
    yield False


@pytest.mark.parametrize("strategy", ["auto", "union"])
@pytest.mark.parametrize(
    "validator",
    [check_amount, raise_above_limit, return_coroutine, lambda value: check_amount(value)],
)
def test_async_validator_rejects_call(validator, strategy):
    model = ScriptedModel([call("refund", amount=500), call("refund", amount=50)])
    options = {"validators": {"refund": validator}, "strategy": strategy, "max_repairs": 0}
    with Router(model, tools=[refund], **options) as router:
        with pytest.raises(RepairFailed, match="Invalid arguments for refund"):
            router.route("Refund 500")
        assert router.route("Refund 50").calls[0].arguments == {"amount": 50}


def test_async_validator_rejects_output():
    model = ScriptedModel([raw('{"amount": 500}'), raw('{"amount": 50}')])
    with Router(model) as router:
        answer = router.ask("Amount?", output={"type": "object"}, output_validators=[check_amount])
    assert answer.output == {"amount": 50}


def test_synchronous_validation_raises_for_async_validator():
    with pytest.raises(UsageError, match="validate_async"):
        Toolset([refund], validators={"refund": check_amount}).validate("refund", {"amount": 1})


def test_async_validator_timeout_raises():
    toolset = Toolset([refund], validators={"refund": lambda _: anyio.Event().wait()})
    with pytest.raises(UsageError, match="did not finish in 0 s"):
        anyio.run(lambda: toolset.validate_async("refund", {"amount": 1}, timeout_seconds=0))


@pytest.mark.parametrize("validator", [yield_false, yield_false_async])
def test_generator_function_is_refused(validator):
    with pytest.raises(UsageError, match="is a generator"):
        Toolset([refund], validators={"refund": validator})


@pytest.mark.parametrize("factory", [yield_false, yield_false_async, lambda _: Future()])
def test_unevaluated_return_value_is_refused(factory):
    toolset = Toolset([refund], validators={"refund": lambda value: factory(value)})
    with pytest.raises(UsageError, match="must return or raise"):
        toolset.validate("refund", {"amount": 1})


@pytest.mark.parametrize("limit", [np.int64(100), np.array([100, 1000])])
def test_numpy_false_rejects(limit):
    toolset = Toolset([refund], validators={"refund": lambda value: value["amount"] <= limit})
    assert toolset.validate("refund", {"amount": 50}).arguments == {"amount": 50}
    with pytest.raises(InvalidCall, match="rejected the value"):
        toolset.validate("refund", {"amount": 500})


@pytest.mark.parametrize("alias", ["refund", "prod_refund", "prod/refund"])
@pytest.mark.parametrize("name", ["refund", "prod_refund"])
def test_validator_applies_under_every_alias(name, alias):
    tool = Tool(name=name, original_name="refund", server="prod", input_schema={})
    with pytest.raises(InvalidCall, match="rejected the value"):
        Toolset([tool], validators={alias: lambda _: False}).validate(name, {})
