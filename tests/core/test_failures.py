import asyncio
import threading

import pytest

from structured_router import Policy, RepairFailed, Router, RouterError, SqliteStore
from structured_router.errors import ModelError
from structured_router.testing import ScriptedModel, call, raw, say


@pytest.fixture
def pay():
    async def pay(invoice: int) -> str:
        """Pay an invoice."""
        pay.invoices.append(invoice)
        if invoice == 13:
            raise ValueError("the account is closed")
        if invoice == 99:
            await asyncio.Event().wait()
        return "paid"

    pay.invoices = []
    return pay


def test_later_success_does_not_hide_a_failure(make_router, pay):
    model = ScriptedModel([call("pay", invoice=13), call("pay", invoice=14), say("All paid.")])
    with make_router(model, tools=[pay]) as router:
        notice = router.ask("Pay 13 and 14").text.splitlines()[0]
    assert notice == 'The call to pay failed: ValueError. Its arguments were {"invoice": 13}.'


def test_tool_waits_for_a_person_after_an_unknown_outcome(make_router, pay):
    script = [call("pay", invoice=number) for number in (99, 1, 2)] + [say("Paid.")]
    options = {"policy": Policy(allow=["*"]), "timeout": 0.2}
    with make_router(ScriptedModel(script), tools=[pay], **options) as router:
        paused = router.ask("Pay 99")
        assert (paused.pause_reason, pay.invoices) == ("unknown_outcome", [99])
        answer = router.resume(paused.conversation, approved=True)
    assert pay.invoices == [99, 1, 2]
    assert answer.text.startswith("The call to pay has an unknown outcome")


def test_unknown_outcome_holds_the_tool_in_a_later_turn(pay):
    script = [call("pay", invoice=99), say("Unclear."), call("pay", invoice=99)]
    with Router(ScriptedModel(script), tools=[pay], timeout=0.2) as router:
        paused = router.ask("Try again", router.ask("Pay 99").conversation)
    assert (paused.pause_reason, pay.invoices) == ("unknown_outcome", [99])


@pytest.mark.parametrize(
    ("later_script", "error_type"),
    [([ModelError("Ollama failed.")], ModelError), ([raw("{")] * 3, RepairFailed)],
)
def test_error_after_a_call_reports_the_call(make_router, pay, later_script, error_type):
    model = ScriptedModel([call("pay", invoice=1), *later_script])
    with make_router(model, tools=[pay]) as router, pytest.raises(error_type) as failure:
        router.ask("Pay 1")
    error = failure.value
    assert [run.result.outcome for run in error.calls] == ["succeeded"]
    assert str(error).endswith(f"conversation {error.conversation.id} ran: pay (succeeded).")


def test_store_failure_after_a_call_reports_the_call(pay):
    class FailingStore(SqliteStore):
        def save(self, conversation):
            if pay.invoices:
                raise RouterError("The disk is full.")

    model = ScriptedModel([call("pay", invoice=1)])
    with (
        Router(model, tools=[pay], store=FailingStore()) as router,
        pytest.raises(RouterError, match=r"pay \(succeeded\)"),
    ):
        router.ask("Pay 1")


def test_foreign_exception_gets_a_note_on_the_calls(pay):
    model = ScriptedModel([call("pay", invoice=1), KeyError("a bug")])
    with Router(model, tools=[pay]) as router, pytest.raises(KeyError, match=r"pay \(succeeded\)"):
        router.ask("Pay 1")


def test_closing_during_a_call_reports_it_as_unknown(pay):
    router = Router(ScriptedModel([call("pay", invoice=99)]), tools=[pay])

    def close_on_start(event):
        if event.type == "tool_started":
            threading.Thread(target=router.close).start()

    with router, pytest.raises(RouterError, match=r"pay \(unknown\)"):
        router.ask("Pay 99", on_event=close_on_start)


@pytest.mark.parametrize("depth", [90, 195, 240])
def test_nested_result_is_stored_and_loaded(depth):
    def get_tree() -> list:
        tree = []
        for _ in range(depth):
            tree = [tree]
        return tree

    model = ScriptedModel([call("get_tree"), say("Deep.")])
    with Router(model, tools=[get_tree], store=SqliteStore()) as router:
        id = router.ask("Get the tree").conversation.id
    assert next(SqliteStore().get(id).turn.runs).result.text.count("[") == depth + 1
