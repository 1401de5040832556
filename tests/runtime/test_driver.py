import asyncio
from datetime import date

import pytest
from pydantic import BaseModel, field_validator

from structured_router import Conversation, InvalidCall, RepairFailed, Router
from structured_router.errors import ContextOverflow, UsageError
from structured_router.testing import ScriptedModel, call, raw, say


def add(a: int, b: int) -> int:
    return a + b


def divide(a: float, b: float) -> float:
    return a / b


def get_last_message(model, request=-1):
    return model.prompts[request].messages[-1]


def test_union_results_are_sent_as_user_messages_until_the_answer(make_router, notes):
    model = ScriptedModel(
        [[call("add", a=1, b=2), call("read", key="k")], call("add", a=3, b=4), say("7")]
    )
    with make_router(model, [notes], tools=[add], strategy="union") as router:
        answer = router.ask("Go")
    assert (answer.status, answer.text) == ("answered", "7")
    assert [run.result.text for run in answer.calls] == ["3", "note k", "7"]
    assert "read: Read a note.\n- key (string)" in model.prompts[0].messages[0].content
    assert get_last_message(model, 1).role == "user"
    assert get_last_message(model, 1).content == "Result of add: 3\nResult of read: note k"
    assert model.prompts[2].messages[:4] == model.prompts[1].messages
    assert (
        Conversation.model_validate_json(answer.conversation.model_dump_json())
        == answer.conversation
    )


@pytest.mark.parametrize(
    ("invalid_reply", "problem"),
    [
        (raw("Sure! I will add them."), "not one JSON value"),
        (raw('{"calls": []}'), "The reply must be"),
    ],
)
def test_invalid_reply_is_repaired_and_never_run(make_router, invalid_reply, problem):
    model = ScriptedModel([invalid_reply, call("add", a=1, b=2), say("3")])
    with make_router(model, tools=[add]) as router:
        assert [run.call for run in router.ask("Add").calls] == [call("add", a=1, b=2)]
    assert problem in get_last_message(model, 1).content


def test_repairs_are_bounded_and_the_error_has_every_attempt(make_router):
    def check_limit(arguments):
        if arguments["a"] > 10:
            raise ValueError("a must be 10 or less")

    model = ScriptedModel([call("add", a=n, b=0) for n in (11, 12, 13, 1)])
    with make_router(model, tools=[add], validators={"add": check_limit}) as router:
        with pytest.raises(RepairFailed) as failure:
            router.ask("Add")
        with pytest.raises(InvalidCall, match="10 or less"):
            router.call("add", {"a": 11, "b": 0})
    assert ["10 or less" in attempt.problem for attempt in failure.value.attempts] == [True] * 3
    assert '"a": 13' in failure.value.attempts[2].reply


def test_validator_for_unknown_tool_is_an_error():
    with (
        pytest.raises(UsageError, match="validator for ad"),
        Router(tools=[add], validators={"ad": print}),
    ):
        pass


def test_failed_call_opens_the_answer(make_router):
    model = ScriptedModel([call("divide", a=1, b=0), say("All done!")])
    with make_router(model, tools=[divide]) as router:
        answer = router.ask("Divide")
    assert get_last_message(model).content.startswith("Error from divide: ZeroDivisionError")
    assert answer.text.startswith("The call to divide failed: ZeroDivisionError")


def test_functions_get_typed_values_and_timeouts(make_router):
    async def weekday(day: date) -> str:
        return f"{day:%A}"

    async def wait() -> None:
        await asyncio.Event().wait()

    with make_router(tools=[weekday, wait], timeout=0.5) as router:
        assert router.call("weekday", {"day": "2026-02-03"}).text == "Tuesday"
        assert "did not finish in 0.5 s" in router.call("wait").text


def test_context_overflow_without_history_is_raised():
    model = ScriptedModel([ContextOverflow("too long")])
    with Router(model, tools=[add]) as router, pytest.raises(ContextOverflow):
        router.ask("Go")


def test_stream_yields_each_event_type_in_order(make_router):
    model = ScriptedModel([call("add", a="x", b=1), call("add", a=1, b=1), say('It is "2" now.')])
    with make_router(model, tools=[add]) as router:
        events = list(router.stream("Add"))
    texts = [event.text for event in events if event.type == "text"]
    assert "".join(texts) == 'It is "2" now.' and len(texts) > 1
    assert [event.type for event in events if event.type != "text"] == [
        *("repair", "decision", "tool_started", "tool_finished", "decision", "stopped")
    ]


class Total(BaseModel):
    value: int

    @field_validator("value")
    @classmethod
    def check_positive(cls, value):
        if value <= 0:
            raise ValueError("must be positive")
        return value


def test_typed_output_follows_the_calls_and_is_repaired(make_router):
    replies = [raw(f'{{"value": {value}}}') for value in (-3, 4, 3)]
    model = ScriptedModel([call("add", a=1, b=2), say("3"), *replies])
    with make_router(model, tools=[add]) as router:
        answer = router.ask(
            "Add", output=Total, output_validators=[lambda total: total.value % 2 == 1]
        )
    assert (answer.output, answer.text) == (Total(value=3), '{"value": 3}')
    assert "must be positive" in get_last_message(model, -2).content


def test_pydantic_model_tool_returns_its_instance(make_router):
    with make_router(ScriptedModel([call("Total", value=5)]), tools=[Total]) as router:
        assert router.route("Five").calls[0].instance == Total(value=5)


def test_spans_contain_names_and_no_values():
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    model = ScriptedModel([call("add", a=987654321, b=1), say("Done")])
    with (
        Router(model, tools=[add]) as router,
        trace.get_tracer("test").start_as_current_span("outer") as outer,
    ):
        router.ask("Add", conversation_id="c1")
    *spans, turn_span, _ = exporter.get_finished_spans()
    exporter.shutdown()
    assert [span.name for span in spans] == ["decide", "execute_tool add", "decide"]
    assert {span.parent.span_id for span in spans} == {turn_span.context.span_id}
    assert turn_span.parent.span_id == outer.context.span_id
    assert turn_span.attributes["gen_ai.operation.name"] == "invoke_agent"
    assert {span.attributes["gen_ai.conversation.id"] for span in (*spans, turn_span)} == {"c1"}
    assert "987654321" not in "".join(span.to_json() for span in spans)
