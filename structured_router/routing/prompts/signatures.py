"""Describes tools to the model, which never sees `format`."""

from structured_router.records.base import to_json
from structured_router.records.tools import Tool
from structured_router.routing.caching import cache_by_size
from structured_router.routing.parameters import Parameter, read_root
from structured_router.routing.words import estimate_tokens
from structured_router.schema.shapes import Shape, ShapeReader
from structured_router.text import get_first_sentence, truncate_text

_SUMMARY_CHARACTERS = 80
_MAX_DEPTH = 3
_MAX_MEMBERS = 40
_MAX_ALTERNATIVES = 6
_MAX_LINES = 200
# Tried in order on the descriptions of parameters, until a signature fits.
_DESCRIPTION_LIMITS = (400, 150, 60, 0)
_TOOL_DESCRIPTION_CHARACTERS = 300


@cache_by_size
def format_menu_line(tool: Tool, is_whole: bool) -> str:
    """The name and the description, or only its first sentence."""
    text = " ".join(tool.description.split())
    text = text if is_whole else get_first_sentence(tool.description, _SUMMARY_CHARACTERS)
    return f"{tool.name}: {text}".rstrip(": ")


def format_signature(tool: Tool, max_tokens: int | None = None) -> str:
    """The tool and a line for each parameter. Descriptions are cut only to fit `max_tokens`."""
    text = _format_lines(tool, None)
    for limit in _DESCRIPTION_LIMITS:
        if max_tokens is None or estimate_tokens(text) <= max_tokens:
            break
        text = _format_lines(tool, limit)
    return text


@cache_by_size
def _format_lines(tool: Tool, limit: int | None) -> str:
    def shorten(text: str, allowance: int = 0) -> str:
        return " ".join(text.split()) if limit is None else truncate_text(text, limit + allowance)

    def add_lines(parent: Parameter, depth: int) -> None:
        for parameter in parent.children:
            # A recursive type branches at every level.
            if depth and len(lines) >= _MAX_LINES:
                return
            kind = _format_type(parameter.shapes, parameter.reader, 0)
            kind = kind if parameter.is_required else f"optional {kind}"
            description = shorten(parameter.description).rstrip(".")
            lines.append(f"{'  ' * depth}- {parameter.name} ({kind}): {description}".rstrip(": "))
            if depth < _MAX_DEPTH:
                add_lines(parameter, depth + 1)

    root = read_root(tool)
    description = shorten(tool.description, _TOOL_DESCRIPTION_CHARACTERS)
    lines = [f"{tool.name}: {description}".rstrip(": ")]
    if (kind := _format_type(root.shapes, root.reader, 0)) not in ("object", "any"):
        lines.append(f"- ({kind})")
    add_lines(root, 0)
    return "\n".join(lines)


def _format_type(shapes: list[Shape], reader: ShapeReader, depth: int) -> str:
    names = dict.fromkeys(
        name for shape in shapes[:_MAX_ALTERNATIVES] for name in _name_types(shape, reader, depth)
    )
    return "|".join(name for name in names if name != "null" or len(names) == 1)


def _name_types(shape: Shape, reader: ShapeReader, depth: int) -> list[str]:
    if (members := shape.members) is not None:
        return [*map(to_json, members[:_MAX_MEMBERS]), *["..."] * (len(members) > _MAX_MEMBERS)]

    def format_items(schemas: list[object]) -> str:
        return _format_type(reader.read_shapes(schemas), reader, depth + 1)

    def name_type(name: str) -> str:
        if name == "array" and depth < _MAX_DEPTH - 1:
            items = [format_items([item]) for item in shape.prefix_items[:_MAX_ALTERNATIVES]]
            return f"[{', '.join(items)}]" if items else f"list of {format_items(shape.items)}"
        return str(shape.get("format") or name) if name == "string" else name

    return [*map(name_type, shape.types or ["any"])]
