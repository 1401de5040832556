"""Two small workflows for Flux. This file runs in Flux's environment, not the router's."""

from flux import ExecutionContext, task, workflow


@task
async def shout(text: str) -> str:
    return text.upper()


@workflow
async def greet(ctx: ExecutionContext[str]):
    return await shout(f"Hello, {ctx.input}")


@workflow
async def count_words(ctx: ExecutionContext[str]):
    return len(ctx.input.split())
