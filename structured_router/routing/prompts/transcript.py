"""Renders a conversation for `auto`, in the form of the examples.

Earlier turns are lines of one message. Each step of the current turn is an exchange of its own,
rendered as it was sent, so that a prompt extends the last one and stays in Ollama's cache.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from structured_router.records.base import to_json
from structured_router.records.conversation import Run, Step, Turn
from structured_router.records.model import Message
from structured_router.records.tools import Tool
from structured_router.routing.context_window import RenderResult, Window, format_results
from structured_router.routing.prompts.examples import ANSWER, DONE, EXAMPLE_MESSAGES
from structured_router.routing.prompts.signatures import format_signature
from structured_router.routing.request import DecisionRequest
from structured_router.routing.words import estimate_tokens

_SIGNATURE_SHARE = 0.2
_INSTRUCTIONS_SHARE = 0.1
_CHARACTERS_PER_TOKEN = 4
_LINE_LABEL = re.compile(
    r"\n(?=(?:Tools|Conversation|User|Assistant|Call|Request|Error):|Result of |Error from )"
)


@dataclass(frozen=True)
class Transcript:
    request: DecisionRequest
    tool_list: str = ""
    """Describes the candidates, before the conversation."""
    is_menu: bool = False
    """Whether `tool_list` lacks the parameters, so that `focus` has to supply them."""
    focus: tuple[Tool, ...] = ()
    """The tools that are described in full, next to the request."""
    has_date: bool = True
    shows_examples: bool = True
    """Whether the nearest examples of a profile precede the conversation."""
    subrequest: str = ""
    """The part of the request to decide on now: an item of a plan, or a lookup."""
    corrections: tuple[Message, ...] = ()
    written_calls: str = ""
    """The lines that the model has written in this step, with the values that were then vetoed."""

    def with_call(self, name: str, arguments: object) -> Transcript:
        return replace(self, written_calls=self.written_calls + _format_call(name, arguments))

    def with_focus(self, tools: Sequence[Tool]) -> Transcript:
        return replace(self, focus=tuple(tools)) if self.is_menu else self

    def render(self) -> Window:
        request = self.request
        preamble = [*_format_context(request, self.has_date), *filter(None, [self.tool_list])]
        opening = (*EXAMPLE_MESSAGES, Message(role="user", content="\n".join(preamble)))
        ending = self.corrections
        if self.subrequest:
            ending = (Message(role="user", content=f"Request: {self.subrequest}"), *ending)
        examples = _format_examples(request) if self.shows_examples else []
        reserved_tokens = sum(estimate_tokens(message.content) for message in (*ending, *examples))
        window = request.fit_messages(opening, self._render_turn, reserved_tokens)
        # Up to the current turn's first reply, everything is one message.
        messages = window.messages[len(EXAMPLE_MESSAGES) :]
        count = next((i for i, m in enumerate(messages) if m.role != "user"), len(messages))
        lines = [message.content for message in messages[:count]]
        if count > 2:
            lines.insert(1, "Conversation:")
        if examples:
            examples[0] = Message(role="user", content=f"{lines.pop(0)}\n{examples[0].content}")
        first_message = Message(role="user", content="\n".join(filter(None, lines)))
        messages = (*EXAMPLE_MESSAGES, *examples, first_message, *messages[count:], *ending)
        return Window(messages, window.warnings)

    def _render_turn(
        self, turn: Turn, render_result: RenderResult, is_current: bool
    ) -> list[Message]:
        def format_runs(runs: Sequence[Run]) -> str:
            return format_results(runs, lambda *arguments: _quote(render_result(*arguments)))

        if not is_current:
            lines = [f"User: {_quote(turn.prompt)}"]
            for step in turn.steps:
                lines += [_format_remark(step), *(f"Call: {run.call}" for run in step.runs)]
                lines.append(format_runs(step.runs))
            return [Message(role="user", content="\n".join(filter(None, lines)))]
        messages, results = [], ""
        toolset = self.request.goal.toolset
        for step in turn.steps:
            shown = [toolset[name] for name in step.decision.evidence.shown if name in toolset]
            messages.append(self._build_request_message(results, shown if self.is_menu else ()))
            calls = "".join(_format_call(run.call.name, run.call.arguments) for run in step.runs)
            reply = f'{calls}"{DONE}"' if calls else f'"{ANSWER}"\n{step.decision.response or ""}'
            messages.append(Message(role="assistant", content=reply))
            results = f"{_format_remark(step)}\n{format_runs(step.runs)}".lstrip() if calls else ""
        return [*messages, self._build_request_message(results, self.focus)]

    def _build_request_message(self, results: str, tools: Sequence[Tool]) -> Message:
        max_tokens = int(self.request.context_tokens * _SIGNATURE_SHARE)
        lines = [results, "Tools:" if tools else ""]
        lines += [format_signature(tool, max_tokens) for tool in tools]
        lines.append(f"Request: {_quote(self.request.turn.prompt)}")
        return Message(role="user", content="\n".join(filter(None, lines)))


def _format_remark(step: Step) -> str:
    text = step.decision.response or ""
    return f"Assistant: {_quote(text)}" if text or not step.runs else ""


def _format_call(name: str, arguments: object) -> str:
    return f'"{name}"\n{to_json(arguments)}\n'


def _format_examples(request: DecisionRequest) -> list[Message]:
    messages = []
    for example in request.guidance.examples:
        calls = "".join(_format_call(*call) for call in example.calls)
        messages.append(Message(role="user", content=f"Request: {_quote(example.request)}"))
        messages.append(Message(role="assistant", content=f'{calls}"{DONE if calls else ANSWER}"'))
    return messages


def _quote(text: str) -> str:
    """Indent each line of `text` that would pass for a line of the transcript."""
    return _LINE_LABEL.sub("\n ", text)


def _format_context(request: DecisionRequest, has_date: bool) -> list[str]:
    goal = request.goal
    lines = [f"Today is {request.today:%A, %Y-%m-%d}."] * (has_date and not request.stated_date)
    if goal.working_directory:
        lines.append(f"The working directory is {_quote(goal.working_directory)}")
    max_length = int(request.context_tokens * _INSTRUCTIONS_SHARE * _CHARACTERS_PER_TOKEN)
    for server, text in goal.server_instructions.items():
        excerpt = " ".join(text.split())[: max_length // len(goal.server_instructions)]
        lines.append(f"About the tools of {server}: {excerpt}")
    return [*lines, *filter(None, [request.conversation.system])]
