"""A fact saved in one conversation is found in another. Usage: memory_assistant.py [MODEL]"""

import sys

from structured_router import Policy, Router

# `remember` runs without approval, unless its confidence is low. A deletion would always pause.
with Router(*sys.argv[1:2], servers=["memory"], policy=Policy(allow=["remember"])) as router:
    for prompt in ("Remember that my locker code is 4821.", "What is my locker code?"):
        answer = router.ask(prompt)
        print(f"> {prompt}")
        for run in answer.calls:
            print(f"  {run.call} -> {run.result.text}")
        print(f"Needs approval: {answer.pending.call}" if answer.pending else answer.text)
