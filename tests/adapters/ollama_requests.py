"""Request builders for the tests of the Ollama adapter."""

from starlette.responses import JSONResponse

from structured_router import Router
from tests.adapters.fake_engine import MODEL_NAME
from tests.adapters.model_contract import ID_SCHEMA, LOOKUP_REQUEST, LOOKUP_TOOL
from tests.schema.sample_schemas import build_object_schema, build_tool_definition

TOOLS = [
    build_tool_definition(
        build_object_schema(
            {"anyOf": [{"type": "integer"}, {"properties": {"x": {"type": "string"}}}]}
        )
    )
]
LOOKUP_REPLIES = {LOOKUP_REQUEST: '"lookup"\n{"id": 42}\n"done"'}


def route_lookup(request=LOOKUP_REQUEST, *, schema=ID_SCHEMA, **settings):
    """Route `request` on the fake engine, with `lookup` as the only tool."""
    tool = {"name": "lookup", "description": LOOKUP_TOOL.description, "inputSchema": schema}
    with Router(MODEL_NAME, tools=[tool], embeddings=False, **settings) as router:
        return router.route(request)


def route_prompt(prompt='t {"v": 1}', model="fake-model", **settings):
    with Router(model, tools=TOOLS, **settings) as router:
        return router.route(prompt)


def build_error_response(status, text):
    return JSONResponse({"error": text}, status)
