"""Baselines for comparison. Each takes a model name and a case, and returns the calls."""

import json
import os

import ollama

MAX_TOKENS = 384


def get_ollama_url() -> str:
    return "http://" + os.environ.get("OLLAMA_HOST", "127.0.0.1:11434").removeprefix("http://")


def _build_object_schema(properties: dict) -> dict:
    return {"type": "object", "properties": properties, "required": [*properties]}


def route_with_manual_union(model: str, case: dict) -> list[dict]:
    """The tools as JSON in the prompt, and a tagged union as `format`."""
    tools = case["tools"]
    call_schemas = [
        _build_object_schema({"name": {"const": tool["name"]}, "arguments": tool["inputSchema"]})
        for tool in tools
    ]
    calls_schema = _build_object_schema(
        {"calls": {"type": "array", "items": {"anyOf": call_schemas}, "minItems": 1}}
    )
    instructions = (
        f"These tools are available:\n{json.dumps(tools)}\n"
        'Call them by replying {"calls": [{"name": ..., "arguments": {...}}]}. '
        'When no tool fits the request, reply {"response": "..."}.'
    )
    with ollama.Client(get_ollama_url()) as client:
        reply = client.chat(
            model,
            [{"role": "system", "content": instructions}, *case["messages"]],
            format={
                "anyOf": [calls_schema, _build_object_schema({"response": {"type": "string"}})]
            },
            options={"temperature": 0, "num_predict": MAX_TOKENS},
        )
    text = reply.message.content
    # A truncated text response is invalid JSON, but still counts as a decision with no calls.
    return [] if text.lstrip("{ \n\t").startswith('"response"') else json.loads(text)["calls"]


def route_with_litellm(model: str, case: dict) -> list[dict]:
    """LiteLLM's emulated function calling for Ollama."""
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    from litellm import completion

    functions = [
        {
            "name": tool["name"],
            "description": tool["description"],
            "parameters": tool["inputSchema"],
        }
        for tool in case["tools"]
    ]
    (choice,) = completion(
        model=f"ollama/{model}",
        api_base=get_ollama_url(),
        messages=json.loads(json.dumps(case["messages"])),
        tools=[{"type": "function", "function": function} for function in functions],
        max_tokens=MAX_TOKENS,
        temperature=0,
    ).choices
    called_functions = [tool_call.function for tool_call in choice.message.tool_calls or ()]
    return [
        {"name": function.name, "arguments": dict(json.loads(function.arguments))}
        for function in called_functions
    ]


def route_with_pydantic_ai(model: str, case: dict) -> list[dict]:
    """One constrained output type for each tool, which allows one call at most."""
    import pydantic_ai
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.ollama import OllamaProvider

    output_definitions = {
        tool["name"]: (tool["description"], tool["inputSchema"]) for tool in case["tools"]
    }
    output_definitions["no_tool"] = (
        "Reply directly, if no other choice fits.",
        _build_object_schema({"response": {"type": "string"}}),
    )
    output_types = [
        pydantic_ai.StructuredDict(schema, name=name, description=description)
        for name, (description, schema) in output_definitions.items()
    ]
    *system_prompts, request = (message["content"] for message in case["messages"])
    result = pydantic_ai.Agent(
        OpenAIChatModel(model, provider=OllamaProvider(f"{get_ollama_url()}/v1")),
        instructions=system_prompts,
        output_type=pydantic_ai.NativeOutput(
            output_types, template="Answer in JSON of this schema:\n{schema}"
        ),
        model_settings={"temperature": 0, "extra_body": {"max_tokens": MAX_TOKENS}},
    ).run_sync(request)
    output = json.loads(result.response.text)["result"]
    return [{"name": output["kind"], "arguments": output["data"]}] * (output["kind"] != "no_tool")


PEERS = {
    "hand-made union": route_with_manual_union,
    "pydantic-ai": route_with_pydantic_ai,
    "LiteLLM": route_with_litellm,
}
