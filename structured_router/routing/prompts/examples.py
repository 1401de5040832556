"""The constant start of every prompt of `auto`: instructions and worked examples.

A reply consists of lines: a tool's name, its arguments, perhaps more such pairs, and "done"; or
"answer" and text. Every grammar thus starts after a line break, where tokens split as they did in
the model's training. A change here requires new recordings; see docs/routing.md.
"""

from structured_router.records.model import Message

DONE = "done"
ANSWER = "answer"

_INSTRUCTIONS = (
    "Call only the tools that the user's request needs. Take values from the request and the "
    "conversation. Leave out optional arguments that nobody gave. "
    f'If no tool does what is asked, or none is needed, write "{ANSWER}" and your reply.'
)
_CHAINED_REQUEST = "Request: Cut down whichever tree is in plot 4"
# One list of tools serves all examples, since each token of this prefix slows every later one.
_TOOLS = (
    "Tools:\n"
    "move_herd: Move sheep between fields.\n"
    "- source (string)\n"
    "- target (string)\n"
    "- count (integer)\n"
    "- fenced (optional boolean)\n"
    "- note (optional string): e.g. 'shy'\n"
    "fell_tree: Cut down one tree.\n"
    "- tree (string)\n"
    "inspect_plot: Get a plot's trees.\n"
    "- plot (integer)\n"
)
_EXCHANGES = (
    (f"{_TOOLS}{_CHAINED_REQUEST}", '"inspect_plot"\n{"plot": 4}\n"done"'),
    (f"Result of inspect_plot: yew\n{_CHAINED_REQUEST}", '"fell_tree"\n{"tree": "yew"}\n"done"'),
    (f"Result of fell_tree: ok\n{_CHAINED_REQUEST}", '"answer"\nThe yew is cut down.'),
    (
        "Request: Not the oak; fell the elm and the ash, the lime stays too",
        '"fell_tree"\n{"tree": "elm"}\n"fell_tree"\n{"tree": "ash"}\n"done"',
    ),
    ("Request: What would it cost to fell the oak?", '"answer"\nI have no tool for prices.'),
    (
        "Request: Nichts fällen, nur Parzelle 2 ansehen. Nein, 3.",
        '"inspect_plot"\n{"plot": 3}\n"done"',
    ),
    (
        "Request: Take a dozen sheep to Brook",
        '"move_herd"\n{"source": null, "target": "Brook", "count": 12}\n"done"',
    ),
    (
        "Conversation:\n"
        "User: 9 sheep went from Hill to Moor. They need a fence.\n"
        "Assistant: Shall I bring them back?\n"
        "Request: Yes please. Is it far?",
        '"move_herd"\n{"source": "Moor", "target": "Hill", "count": 9, "fenced": true}\n"done"',
    ),
)
EXAMPLE_MESSAGES = (
    Message(role="system", content=_INSTRUCTIONS),
    *(
        message
        for request, reply in _EXCHANGES
        for message in (
            Message(role="user", content=request),
            Message(role="assistant", content=reply),
        )
    ),
)
