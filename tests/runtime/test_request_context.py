"""What one request carries, and how a service operates the router."""

import asyncio
import json
import logging

import pytest

from structured_router import AbortTurn, AsyncRouter, MemoryStore, Policy, RunContext, errors, tool
from structured_router.testing import ScriptedModel, call, raw, say


@tool(read_only=False)
def pay(context: RunContext[list], amount: int) -> str:
    context.deps.append((amount, context.conversation_id, dict(context.metadata)))
    return "paid"


def test_dependencies_reach_tools_and_validators_and_never_the_model(make_router):
    def check_limit(arguments, context: RunContext[list]):
        return arguments["amount"] <= context.deps[0]

    model, ledger = ScriptedModel([call("pay", amount=9), call("pay", amount=2), say("Ok.")]), [5]
    owner = {"owner": "customer-7"}
    options = {"tools": [pay], "validators": {"pay": check_limit}, "store": MemoryStore()}
    with make_router(model, **options) as router:
        assert (
            router.ask("Pay", conversation_id="c1", metadata=owner, deps=ledger).usage.repairs == 1
        )
        assert router.get_conversation("c1").metadata == owner
        with pytest.raises(errors.MetadataMismatch):
            router.resume("c1", approved=True, metadata={"owner": "other"}, deps=ledger)
        with pytest.raises(errors.MetadataMismatch):
            router.ask("Hi", conversation_id="c1", metadata={"owner": "other"})
        with pytest.raises(errors.UsageError, match="deps="):
            router.resume("c1", approved=True)
        router.resume("c1", approved=True, metadata=owner, deps=ledger)
        with pytest.raises(errors.AlreadySettled):
            router.resume("c1", approved=True, deps=ledger)
        with pytest.raises(errors.ConversationNotFound):
            router.resume("c2", approved=True)
        with options["store"].lock_conversation("c1"), pytest.raises(errors.ConversationInUse):
            router.ask("Hi", "c1")
    assert ledger == [5, (2, "c1", owner)]
    sent = "".join(prompt.model_dump_json() for prompt in model.prompts)
    assert "customer-7" not in sent and "context" not in sent


def test_tools_and_policy_hold_for_one_request_and_its_resumption(make_router, notes):
    script = [call("pay", amount=1), say("Paid."), call("read", key="a"), call("forget", key="a")]
    ledger, policy = [], Policy(allow=["*"], deny=["add"])
    with make_router(
        ScriptedModel([*script, say("No.")]), [notes, "calculator"], policy=policy
    ) as router:
        messages = [{"role": "user", "content": "Pay 1"}]
        assert router.ask(messages, tools=[pay], deps=ledger, options={"seed": 3}).text == "Paid."
        paused = router.ask("Read a", tools=["read"], policy=Policy(ask=["read"]))
        assert "add" in paused.conversation.denied
        answer = router.resume(paused.conversation, approved=True)
    assert [run.state for run in answer.calls] == ["finished", "blocked"]
    assert (len(ledger), notes.calls) == (1, [])


@pytest.mark.parametrize("error_type", [type("Forbidden", (AbortTurn,), {}), PermissionError])
def test_tool_aborts_the_turn_with_its_own_exception(make_router, error_type):
    def open_safe(code: int):
        raise error_type("no access")

    model, store = ScriptedModel([[call("open_safe", code=n) for n in (1, 2)]]), MemoryStore()
    with (
        make_router(model, tools=[open_safe], store=store, abort_on=[PermissionError]) as router,
        pytest.raises(error_type, match="no access"),
    ):
        router.ask("Open", conversation_id="c")
    assert [run.result.outcome for run in store.get("c").turn.runs] == ["failed", "not_run"]


@pytest.mark.parametrize("shutdown_timeout", [0, 30])
def test_leaving_the_router_waits_for_turns_or_cancels_them(shutdown_timeout):
    async def run_scenario():
        started, released = asyncio.Event(), asyncio.Event()

        async def wait_for_release():
            started.set()
            await released.wait()

        model = ScriptedModel([call("wait_for_release"), say("Done.")])
        options = {"tools": [wait_for_release], "shutdown_timeout": shutdown_timeout}
        async with AsyncRouter(model, **options) as router:
            task = asyncio.create_task(router.ask("Wait"))
            await started.wait()
            if shutdown_timeout:
                asyncio.get_running_loop().call_soon(released.set)
        assert task.done()
        return task.exception() or task.result().text

    outcome = asyncio.run(run_scenario())
    assert outcome == "Done." if shutdown_timeout else "wait_for_release (unknown)" in str(outcome)


def test_serialized_events_hold_no_system_prompt_and_no_earlier_turn(make_router):
    with make_router(
        ScriptedModel([say("First."), say("Second.")]), system="Hidden rule"
    ) as router:
        conversation = router.ask("Earlier request").conversation
        text = "".join(event.model_dump_json() for event in router.stream("Next", conversation))
    assert "Second." in text and conversation.id in text
    assert not any(secret in text for secret in ("Hidden rule", "Earlier request", "First."))


def test_repairs_and_errors_are_logged_without_values(make_router, caplog):
    def find_note(key: str):
        raise errors.ToolError(key)

    script = [raw("private"), call("find_note", key="private"), errors.ModelError("It is down.")]
    with (
        make_router(ScriptedModel(script), tools=[find_note]) as router,
        pytest.raises(errors.ModelError),
    ):
        router.ask("private", conversation_id="c9")
    assert [record.levelno for record in caplog.records] == [logging.WARNING] * 2 + [logging.ERROR]
    assert all("c9" in text and "private" not in text for text in caplog.messages)


def test_readiness_follows_ollama(make_router, ollama, unreachable_url):
    for name, host, expected in (
        (ollama.models[0], ollama.url, None),
        ("absent", ollama.url, "has no model"),
        ("absent", unreachable_url, "No Ollama"),
    ):
        with make_router(name, host=host) as router:
            readiness = router.check_ready()
        assert expected in json.dumps(readiness.problems) if expected else readiness
