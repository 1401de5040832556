"""A support desk as a web service, with a dependency for each request, approval and streaming.

Run it with `uvicorn examples.service.app:app`. The header X-Customer stands in for your login.
"""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, FastAPI, Header, Request
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import BaseModel

from structured_router import (
    AbortTurn,
    AsyncRouter,
    Event,
    MemoryStore,
    Model,
    RouterError,
    RunContext,
    errors,
    tool,
)


class ForeignOrder(AbortTurn):
    """The customer named an order of somebody else."""


STATUS_BY_ERROR: dict[type[Exception], int] = {
    ForeignOrder: 403,
    errors.MetadataMismatch: 403,
    errors.ConversationNotFound: 404,
    errors.ConversationInUse: 409,
    errors.AlreadySettled: 409,
}


@dataclass
class Order:
    customer: str
    status: str


@dataclass
class Session:
    customer: str
    orders: dict[int, Order]

    def find_order(self, order_id: int) -> Order:
        if self.orders[order_id].customer != self.customer:
            raise ForeignOrder
        return self.orders[order_id]


@tool(read_only=True)
def get_order_status(context: RunContext[Session], order_id: int) -> str:
    """Get the status of an order."""
    return context.deps.find_order(order_id).status


@tool(read_only=False)
def cancel_order(context: RunContext[Session], order_id: int) -> str:
    """Cancel an order."""
    context.deps.find_order(order_id).status = "cancelled"
    return "Cancelled."


class Message(BaseModel):
    text: str


class Approval(BaseModel):
    approved: bool
    seal: str


def open_session(request: Request, x_customer: Annotated[str, Header()]) -> Session:
    return Session(x_customer, request.app.state.orders)


type CurrentSession = Annotated[Session, Depends(open_session)]


def report_error(_: Request | None, error: Exception) -> JSONResponse:
    return JSONResponse({"error": type(error).__name__}, STATUS_BY_ERROR.get(type(error), 502))


async def send_events(events: AsyncIterator[Event]) -> StreamingResponse:
    """Waiting for the first event lets a refused request have its own status code."""
    first_event = await anext(events)

    async def format_events() -> AsyncIterator[str]:
        async with aclosing(events):
            yield f"data: {first_event.model_dump_json()}\n\n"
            try:
                async for event in events:
                    yield f"data: {event.model_dump_json()}\n\n"
            except (RouterError, AbortTurn) as error:
                yield f'data: {{"type": "error", "error": "{type(error).__name__}"}}\n\n'

    return StreamingResponse(format_events(), media_type="text/event-stream")


def create_app(model: str | Model | None = None) -> FastAPI:
    router = AsyncRouter(
        model,
        tools=[get_order_status, cancel_order],
        store=MemoryStore(),
        system="You are the support desk of a shop.",
    )

    @asynccontextmanager
    async def manage_lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with router:
            yield

    handlers = dict.fromkeys((RouterError, AbortTurn), report_error)
    service = FastAPI(lifespan=manage_lifespan, exception_handlers=handlers)
    service.state.orders = {1041: Order("customer-1", "packed"), 1042: Order("customer-2", "sent")}

    @service.get("/ready")
    async def check_ready() -> JSONResponse:
        return JSONResponse({}, 200 if await router.check_ready() else 503)

    @service.post("/conversations/{id}/messages")
    async def post_message(id: str, message: Message, session: CurrentSession) -> StreamingResponse:
        owner = {"owner": session.customer}
        events = router.stream(message.text, conversation_id=id, metadata=owner, deps=session)
        return await send_events(events)

    @service.post("/conversations/{id}/approval")
    async def post_approval(id: str, body: Approval, session: CurrentSession) -> StreamingResponse:
        owner = {"owner": session.customer}
        events = router.stream_resume(
            id, approved=body.approved, seal=body.seal, metadata=owner, deps=session
        )
        return await send_events(events)

    return service


app = create_app()
