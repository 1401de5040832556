import pytest
from pydantic import BaseModel

from structured_router import Router, SqliteStore
from structured_router.errors import UsageError
from structured_router.testing import ScriptedModel, call, raw, say


class Invoice(BaseModel):
    total: int


def is_even(invoice):
    return invoice.total % 2 == 0


def pause_turn(notes, **options):
    with Router(ScriptedModel([call("forget", key="a")]), [notes], store=SqliteStore()) as router:
        return router.ask("Forget a", **options).conversation.id


def test_resume_keeps_the_output_and_its_validators(make_router, notes):
    script = [call("forget", key="a"), say("Done."), raw('{"total": 3}'), raw('{"total": 4}')]
    with make_router(ScriptedModel(script), [notes]) as router:
        paused = router.ask("Forget a", output=Invoice, output_validators=[is_even])
        assert router.resume(paused.conversation, approved=True).output == Invoice(total=4)


@pytest.mark.parametrize(
    ("output", "expected"),
    [(Invoice, Invoice(total=4)), (Invoice.model_json_schema(), {"total": 4})],
)
def test_another_router_recovers_the_output(notes, output, expected):
    id = pause_turn(notes, output=output)
    model = ScriptedModel([say("Done."), raw('{"total": 4}')])
    with Router(model, [notes], store=SqliteStore()) as router:
        assert router.resume(id, approved=True).output == expected


def test_resume_without_the_validators_is_refused_before_the_call(notes):
    id = pause_turn(notes, output=Invoice, output_validators=[is_even])
    with (
        Router(ScriptedModel([]), [notes], store=SqliteStore()) as router,
        pytest.raises(UsageError, match="output=Invoice and its output_validators"),
    ):
        router.resume(id, approved=True)
    assert notes.calls == []
