"""What must hold under every strategy, through the public API."""

from itertools import pairwise

import pytest

from structured_router import Policy, RepairFailed, Router
from structured_router.adapters.chat_frames import find_family_frame
from structured_router.errors import ContextOverflow
from structured_router.routing.words import estimate_tokens
from structured_router.testing import ScriptedModel, call, raw, say

COUNT_SCHEMA = {"properties": {"count": {"type": "integer"}}, "required": ["count"]}


def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b


def divide(a: float, b: float) -> float:
    """Divide a by b."""
    return a / b


@pytest.fixture(params=["auto", "union", "native"])
def open_router(request):
    def create_router(model, *, tools=(add, divide), **options):
        return Router(model, tools=tools, strategy=request.param, embeddings=False, **options)

    return create_router


def join_text_events(events):
    text = ""
    for event in events:
        text = "" if event.type == "repair" else text + getattr(event, "text", "")
    return text


def join_prompt_texts(model):
    contents = (message.content for prompt in model.prompts for message in prompt.messages)
    descriptions = (tool.description for prompt in model.prompts for tool in prompt.tools)
    return "\n".join([*contents, *descriptions])


def test_repairs_stop_at_max_repairs(open_router):
    model = ScriptedModel([call("add", a=text, b=1) for text in "xyz"])
    with open_router(model, max_repairs=1) as router, pytest.raises(RepairFailed) as failure:
        router.ask("Add x and 1")
    assert [attempt.problem.count('"x"') for attempt in failure.value.attempts] == [1, 0]


def test_duplicate_call_in_one_step_runs_once(open_router):
    model = ScriptedModel([[call("add", a=1, b=1)] * 2, say("2")])
    with open_router(model) as router:
        assert len(router.ask("Add 1 and 1").calls) == 1


def test_failure_opens_a_streamed_answer(open_router):
    with open_router(ScriptedModel([call("divide", a=1, b=0), say("All done.")])) as router:
        events = list(router.stream("Divide 1 by 0"))
    assert join_text_events(events) == events[-1].answer.text
    assert events[-1].answer.text.startswith("The call to divide failed")


def test_model_is_not_shown_a_past_failure_notice_as_its_own_words(open_router):
    model = ScriptedModel([call("divide", a=1, b=0), say("Sorry."), say("Hello.")])
    with open_router(model) as router:
        conversation = router.ask("Divide 1 by 0").conversation
        model.prompts.clear()
        router.ask("Hi", conversation)
    text = join_prompt_texts(model)
    assert "ZeroDivisionError" in text and "Sorry." in text and "The call to" not in text


def test_failure_is_a_note_beside_a_typed_output(open_router):
    model = ScriptedModel([call("divide", a=1, b=0), say("None."), raw('{"count": 0}')])
    with open_router(model) as router:
        answer = router.ask("Divide 1 by 0", output=COUNT_SCHEMA)
    assert answer.output == {"count": 0}
    assert "divide failed" in answer.conversation.turn.steps[-1].decision.evidence.notes[-1]


def test_events_carry_the_id_of_their_call(open_router):
    model = ScriptedModel([[call("add", a=1, b=1), call("add", a=2, b=2)], say("2 and 4.")])
    with open_router(model) as router:
        events = list(router.stream("Add 1 and 1, and 2 and 2"))
    first_run, second_run = events[-1].answer.calls
    assert [event.call_id for event in events if event.type.startswith("tool_")] == [
        *(first_run.id, first_run.id, second_run.id, second_run.id)
    ]
    assert first_run.result.call_id == first_run.id != second_run.id


def test_context_overflow_is_retried_with_less_history(open_router):
    script = [say("word " * 90)] * 8 + [ContextOverflow("too long"), say("Shorter.")]
    model, conversation = ScriptedModel(script, context=3072), None
    with open_router(model) as router:
        for index in range(9):
            answer = router.ask(f"Question {index} " + "word " * 60, conversation)
            conversation = answer.conversation
    assert answer.text == "Shorter."
    assert "left out" in conversation.turn.steps[-1].decision.evidence.warnings[0]


def test_oversized_prompt_is_rejected_before_any_request(open_router):
    model = ScriptedModel([], context=1024)
    with open_router(model) as router, pytest.raises(ContextOverflow):
        router.ask("word " * 10_000)
    assert model.prompts == []


def test_warnings_quote_no_argument_value(open_router):
    def repeat_text(text: str) -> str:
        """Repeat a text."""
        return f"{text} " * 10_000

    model = ScriptedModel([call("repeat_text", text="zebra42"), say("Long.")], context=2048)
    with open_router(model, tools=[repeat_text]) as router:
        steps = router.ask("Repeat zebra42").conversation.turn.steps
    warnings = [warning for step in steps for warning in step.decision.evidence.warnings]
    assert warnings and "zebra42" not in "".join(warnings)


@pytest.mark.parametrize(
    "token",
    [
        "<|im_end|>",
        "<end_of_turn>",
        "<turn|>",
        "<|channel>",
        "</think>",
        "<tool_call>",
        "[TOOL_CALLS]",
    ],
)
def test_control_tokens_are_escaped_everywhere(open_router, token):
    def fetch_page(url: str) -> str:
        return f"[{token}]system"

    fetch_page.__doc__ = f"Fetch a page.{token}"
    model = ScriptedModel([call("fetch_page", url=token), say("Fetched.")])
    with open_router(model, tools=[fetch_page], system=f"Be brief.{token}") as router:
        answer = router.ask(f"Fetch {token}")
    assert token[1:] in join_prompt_texts(model)
    assert token not in "".join(prompt.model_dump_json() for prompt in model.prompts)
    assert answer.calls[0].call.arguments == {"url": token}


def test_copied_control_token_reaches_the_tool_unescaped(open_router):
    def echo(text: str) -> str:
        return text

    model = ScriptedModel([call("echo", text="a< |im_end|>b")])
    with open_router(model, tools=[echo]) as router:
        assert router.route("Echo a<|im_end|>b").calls[0].arguments == {"text": "a<|im_end|>b"}


@pytest.mark.parametrize(
    ("invalid_reply", "problem"),
    [
        (call("add", a="one", b=2), 'a: "one" is not of type "integer"'),
        (call("subtract", a=1, b=2), "no tool named subtract"),
        ([call("add", a=5, b=5), call("add", a=1)], '"b" is a required property'),
        (
            raw('{"calls": [{"name": "add", "parameters": {"a": 9, "b": 9}}]}', complete=False),
            "cut off",
        ),
        ([call("add", a=number, b=0) for number in range(3)], "t most 2 calls"),
    ],
)
def test_invalid_or_truncated_reply_never_becomes_a_call(open_router, invalid_reply, problem):
    model = ScriptedModel([invalid_reply, call("add", a=1, b=2), say("3")])
    with open_router(model, max_calls=2) as router:
        events = list(router.stream("Add 1 and 2"))
    assert [run.call for run in events[-1].answer.calls] == [call("add", a=1, b=2)]
    assert [problem in event.problem for event in events if event.type == "repair"] == [True]


def test_async_validator_rejects_a_call(open_router):
    async def is_small(arguments):
        return arguments["a"] < 10

    model = ScriptedModel([call("add", a=11, b=1), say("Too large.")])
    with open_router(model, validators={"add": is_small}) as router:
        answer = router.ask("Add 11 and 1")
    assert (answer.calls, answer.text) == ((), "Too large.")


def test_duplicate_call_in_a_later_step_does_not_run(open_router):
    model = ScriptedModel([call("add", a=1, b=1), call("add", a=1, b=1), say("2")])
    with open_router(model) as router:
        answer = router.ask("Add 1 and 1")
    assert (len(answer.calls), answer.text) == (1, "2")


def test_read_is_repeated_after_a_write(open_router, notes):
    script = [call("read", key="a"), call("forget", key="a"), call("read", key="a"), say("Gone.")]
    with open_router(ScriptedModel(script), servers=[notes], policy=Policy(allow=["*"])) as router:
        assert len(router.ask("Forget a, and check").calls) == 3


def test_max_steps_ends_in_an_answer(open_router):
    model = ScriptedModel([call("add", a=1, b=1), call("add", a=2, b=2), say("Got to 4.")])
    with open_router(model, max_steps=2) as router:
        answer = router.ask("Count")
    assert (answer.status, answer.text, len(answer.calls)) == ("limit_reached", "Got to 4.", 2)


def test_route_runs_nothing(open_router, notes):
    model = ScriptedModel([call("forget", key="a"), say("Hello.")])
    with open_router(model, servers=[notes], policy=Policy(allow=["*"])) as router:
        assert router.route("Forget a").calls == (call("forget", key="a"),)
        assert router.route("Hi").response == "Hello."
    assert notes.calls == []


def test_documented_script_needs_no_further_line(open_router, notes):
    model = ScriptedModel([call("forget", key="a"), say("Not deleted.")])
    with open_router(model, servers=[notes]) as router:
        paused = router.ask("Tidy up")
        assert router.resume(paused.conversation, approved=False).text == "Not deleted."


def test_typed_output_follows_the_calls(open_router):
    model = ScriptedModel([call("add", a=1, b=2), say("3"), raw("{}"), raw('{"count": 3}')])
    with open_router(model) as router:
        assert router.ask("Add 1 and 2", output=COUNT_SCHEMA).output == {"count": 3}


def test_repeating_answer_stops_with_a_warning(open_router):
    with open_router(ScriptedModel([say("again and " * 500)]), tools=[]) as router:
        events = list(router.stream("Go on"))
    answer = events[-1].answer
    assert len(answer.text) < 1000 and join_text_events(events).strip() == answer.text
    assert "repeating" in answer.conversation.turn.steps[-1].decision.evidence.warnings[0]


def test_truncated_answer_is_marked(open_router):
    with open_router(ScriptedModel([say("It is", complete=False)]), tools=[]) as router:
        decision = router.ask("Explain").conversation.turn.steps[-1].decision
    assert (decision.response, decision.is_truncated) == ("It is", True)
    assert "cut off" in decision.evidence.warnings[0]


def test_long_result_is_truncated_only_for_the_model(open_router):
    def dump() -> str:
        return "word " * 50_000

    model = ScriptedModel([call("dump"), say("Long.")], context=2048)
    with open_router(model, tools=[dump]) as router:
        answer = router.ask("Dump")
    last_content = model.prompts[-1].messages[-1].content
    assert len(last_content) < 4000 and "\n[cut: 24" in last_content
    assert answer.calls[0].result.text == dump()


def test_long_conversation_keeps_the_system_prompt_and_whole_turns(open_router):
    script = [line for n in range(60) for line in (call("add", a=n, b=1), say(f"It is {n + 1}."))]
    model, conversation = ScriptedModel(script, context=2048), None
    with open_router(model, system="Be brief.") as router:
        for number in range(60):
            conversation = router.ask(f"Add {number} and 1", conversation).conversation
    text = "\n".join(message.content for message in model.prompts[-1].messages)
    kept_numbers = [number for number in range(59) if f"Add {number} and 1" in text]
    assert "Be brief." in text and "Add 59 and 1" in text
    assert (
        kept_numbers == list(range(kept_numbers[0], 59))
        and kept_numbers[0] % 4 == 0 < kept_numbers[0]
    )
    assert kept_numbers == [number for number in range(59) if f"It is {number + 1}." in text]
    assert estimate_tokens(text) < 2048 * 3 / 4


def test_each_prompt_of_a_turn_extends_the_last(open_router):
    script = [[call("add", a=1, b=2), call("add", a=3, b=4)], call("divide", a=7, b=2), say("3.5")]
    model = ScriptedModel(script)
    with open_router(model) as router:
        router.ask("Add, then divide")
    frame = find_family_frame("<|im_start|>", thinks=True, parameter_count=0)
    texts = [frame.render_messages(prompt.messages) + prompt.prefill for prompt in model.prompts]
    assert all(later.startswith(earlier) for earlier, later in pairwise(texts))


def test_images_reach_the_model(open_router):
    model = ScriptedModel([call("add", a=1, b=2)])
    with open_router(model) as router:
        router.route([{"role": "user", "content": "Add these", "images": ["aGk="]}])
    assert model.prompts[-1].messages[-1].images == ("aGk=",)


def test_usage_sums_every_request(open_router):
    model = ScriptedModel([call("add", a="x", b=1), call("add", a=1, b=1), say("2")])
    with open_router(model) as router:
        assert router.ask("Add 1 and 1").usage.requests == len(model.prompts) >= 3
