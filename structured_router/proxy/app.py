"""The ASGI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Route

from structured_router.async_router import AsyncRouter
from structured_router.proxy.endpoint import ProxyEndpoint
from structured_router.proxy.guard import ProxySettings


def create_app(router: AsyncRouter, settings: ProxySettings | None = None) -> Starlette:
    """Return the proxy, which offers the tools of `router` in addition to each client's tools.

    Its lifespan opens and closes `router`. Raises `UsageError` if `settings.bind` is not a
    loopback address and there is no `settings.api_key`.
    """
    settings = settings or ProxySettings()
    settings.check_bind_address()
    return build_app(ProxyEndpoint(router, settings), settings)


def build_app(endpoint: ProxyEndpoint, settings: ProxySettings) -> Starlette:
    @asynccontextmanager
    async def manage_lifespan(_: Starlette) -> AsyncIterator[None]:
        async with endpoint.open_resources():
            yield

    cors_middleware = Middleware(
        CORSMiddleware, allow_origins=settings.origins, allow_methods=["*"], allow_headers=["*"]
    )
    return Starlette(
        routes=[Route("/{path:path}", endpoint)],
        middleware=[cors_middleware] if settings.origins else [],
        lifespan=manage_lifespan,
        max_body_size=settings.max_body_size,
    )
