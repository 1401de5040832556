"""A conversation whose second turn builds on the first. Usage: multi_turn.py [MODEL]"""

import sys

from structured_router import Router

with Router(*sys.argv[1:2], servers=["calculator"]) as router:
    conversation = None
    for prompt in ("What is 17 * 23?", "Now add 9 to that."):
        answer = router.ask(prompt, conversation)
        conversation = answer.conversation
        print(f"> {prompt}")
        for run in answer.calls:
            print(f"  {run.call} -> {run.result.text}")
        print(answer.text)
