"""A model whose every probability the test sets."""

import json
import re
from collections import deque

from structured_router import Router
from structured_router.records.model import ModelInfo, Reply, Scores, Token
from structured_router.routing.prompts import questions

_TOKEN = re.compile(r" ?\w+| ?[^\w\s]|\s")


class FakeProbabilityModel:
    """Writes `drafts`, a list of (tool name, arguments), and then stops calling.

    A word of a value has its probability in `word_probabilities`, by default 0.99, and the rest
    goes to null. `preferences` maps the start of a scored continuation to its probability.
    """

    def __init__(
        self,
        drafts,
        *,
        call_probability=0.97,
        check_probability=0.92,
        word_probabilities=None,
        preferences=None,
        free_text="Done.",
        context=8192,
        leans_to_null=True,
    ):
        self.prompts = []
        self._drafts = deque(drafts)
        self._call_probability = call_probability
        self._word_probabilities = word_probabilities or {}
        self._preferences = {"Yes": check_probability, "No": 1 - check_probability, "}": 0.9}
        self._preferences['"'] = 0.9
        self._preferences = (preferences or {}) | self._preferences | (preferences or {})
        self._free_text = free_text
        self._context = context
        self._leans_to_null = leans_to_null

    async def describe(self):
        return ModelInfo(
            name="fake",
            context=self._context,
            parameter_count=1_700_000_000,
            can_complete=True,
            can_score=True,
            has_token_probabilities=True,
        )

    async def close(self):
        pass

    async def score(self, prompt, continuations):
        self.prompts.append(prompt)
        preferences = dict(self._preferences)
        if continuations[0] in ('answer"', 'done"'):
            is_repair = prompt.messages[-1].content.startswith("Error:")
            is_empty = prompt.messages[-1].content.endswith(questions.EMPTY_REQUEST)
            has_call = self._drafts and not is_empty
            # A draft for a repair is not also a further call.
            if has_call and (is_repair or not getattr(self._drafts[0], "is_repair", False)):
                preferences[f'{self._drafts[0][0]}"'] = self._call_probability
                preferences[continuations[0]] = 1 - self._call_probability
            else:
                preferences[continuations[0]] = 0.995
        probabilities = {
            text: next((p for start, p in preferences.items() if text.startswith(start)), 1e-4)
            for text in continuations
        }
        return Scores(probabilities=probabilities)

    async def complete(self, prompt, on_text=None):
        self.prompts.append(prompt)
        text = json.dumps(self._drafts.popleft()[1], ensure_ascii=False) if prompt.format else None
        text = text or self._free_text
        if on_text:
            for chunk in text:
                on_text(chunk)
        return Reply(text=text, tokens=tuple(map(self._build_token, _TOKEN.findall(text))))

    chat = complete

    def _build_token(self, text):
        probability = self._word_probabilities.get(text.strip(), 0.99)
        null_probability = 0.99 - probability if self._leans_to_null else 0.005
        return Token(text=text, probability=probability, alternatives={" null": null_probability})


class RepairDraft(tuple):
    """A draft that the model writes only after an error."""

    is_repair = True


def define_tool(name, description, required=None, optional=None, *, read_only=False):
    """A parameter's schema may be just the name of its type."""
    properties = {
        key: {"type": schema} if isinstance(schema, str) else schema
        for key, schema in ((required or {}) | (optional or {})).items()
    }
    return {
        "name": name,
        "description": description,
        "annotations": {"readOnlyHint": read_only},
        "inputSchema": {
            "type": "object",
            "properties": properties,
            "required": [*(required or {})],
        },
    }


def route_request(model, request, tools, **settings):
    with Router(model, embeddings=False, **settings) as router:
        return router.route(request, tools=tools)


def get_arguments(decision):
    return [call.arguments for call in decision.calls]


def join_prompt(prompt):
    return "\n".join(message.content for message in prompt.messages)
