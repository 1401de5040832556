"""An MCP server for arithmetic: exact where possible, with bounded run time on any input."""

import ast
import logging
import math
import operator
import re
from collections.abc import Callable, Mapping
from decimal import Context, Decimal
from fractions import Fraction
from typing import Annotated, Any

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field, WithJsonSchema

MAX_EXPRESSION_LENGTH = 1000
MAX_DEPTH = 100
MAX_EXPONENT = 10_000
MAX_DIGITS = 1000
MAX_ANGLE = 10**9
SIGNIFICANT_DIGITS = 15
MAGNITUDE_LIMIT = 10**MAX_DIGITS

TOO_LARGE_MESSAGE = f"A number is too large: the limit is {MAX_DIGITS} digits."
TOO_DEEP_MESSAGE = f"The expression is nested too deeply: the limit is {MAX_DEPTH} levels."
SYNTAX_ERROR_MESSAGE = "Not an arithmetic expression. Write it like 2 * (1000 + 4.5)."

# A Fraction is exact; a float marks a value that has been approximated.
type Number = Fraction | float


def _validate_number(value: Number | int) -> Number:
    if isinstance(value, float):
        if not math.isfinite(value):
            raise ToolError("A number is infinite, undefined or too large.")
        return value
    if max(abs(value.numerator), value.denominator) >= MAGNITUDE_LIMIT:
        raise ToolError(TOO_LARGE_MESSAGE)
    return Fraction(value)


def _parse_literal(text: str) -> Number:
    # Fraction would expand 1e999999999 in full before its size could be checked.
    if abs(int(text.partition("e")[2] or 0)) > MAX_EXPONENT:
        raise ToolError(TOO_LARGE_MESSAGE)
    return _validate_number(Fraction(text))


def _convert_to_fraction(value: Number) -> Fraction:
    """Remove floating-point error, so that floor(log(1000, 10)) is 3 and not 2."""
    if isinstance(value, Fraction):
        return value
    if abs(value) >= 10**SIGNIFICANT_DIGITS:
        raise ToolError(
            f"A floating-point value of 10^{SIGNIFICANT_DIGITS} or more has no exact integer part."
        )
    return Fraction(f"{value:.{SIGNIFICANT_DIGITS}g}")


def _convert_to_integer(value: Number) -> int:
    fraction = _convert_to_fraction(value)
    if fraction.denominator != 1:
        raise ValueError
    return fraction.numerator


def _compute_power(base: Number, exponent: Number) -> Number:
    if not -MAX_EXPONENT <= exponent <= MAX_EXPONENT:
        raise ToolError(f"The exponent is too large: the limit is {MAX_EXPONENT}.")
    if base == 0 and exponent < 0:
        raise ZeroDivisionError
    if base < 0 and exponent % 1:
        raise ToolError("The result is a complex number, which is not supported.")
    if isinstance(base, Fraction) and isinstance(exponent, Fraction) and exponent.denominator == 1:
        digit_count = abs(exponent) * math.log10(max(abs(base.numerator), base.denominator))
        if digit_count < MAX_DIGITS:
            return base**exponent.numerator
        if base.denominator == 1:
            raise ToolError(TOO_LARGE_MESSAGE)
    # 1.0001^3650 is small, but its exact fraction exceeds MAX_DIGITS, so use floats.
    result = math.pow(base, exponent)
    if base and not result:
        raise ToolError("The result is too close to zero to compute.")
    return result


def _compute_square_root(value: Number) -> Number:
    if value < 0:
        raise ToolError("The square root of a negative number is complex, which is not supported.")
    if isinstance(value, Fraction):
        root = Fraction(math.isqrt(value.numerator), math.isqrt(value.denominator))
        if root * root == value:
            return root
    return math.sqrt(value)


def _apply_trigonometric(function: Callable[[float], float], angle: Number) -> float:
    if not -MAX_ANGLE <= angle <= MAX_ANGLE:
        raise ValueError
    result = function(float(angle))
    # A result below the angle's rounding error is zero: sin(pi) is 0, not 1.2e-16.
    return 0.0 if abs(result) < math.ulp(angle) else result


def _round_half_away_from_zero(value: Number, decimal_places: Number = 0) -> Fraction:
    """Round 2.5 to 3. Python's `round` rounds half to even, which gives 2."""
    if not -MAX_DIGITS < decimal_places < MAX_DIGITS:
        raise ToolError(TOO_LARGE_MESSAGE)
    scale = Fraction(10) ** _convert_to_integer(decimal_places)
    rounded = math.floor(abs(_convert_to_fraction(value)) * scale + Fraction(1, 2)) / scale
    return -rounded if value < 0 else rounded


def _apply_combinatoric(function: Callable[..., int], *values: Number) -> int:
    integers = [_convert_to_integer(value) for value in values]
    # The smallest argument determines the run time, so it is checked before the call.
    if integers and min(integers) > MAX_DIGITS:
        raise ToolError(f"The argument is too large: the limit is {MAX_DIGITS}.")
    if len(integers) == 2 and integers[0] > 10**18:
        raise ToolError("The argument is too large: the limit is 10^18.")
    return function(*integers)


CONSTANTS: Mapping[str, Number] = {"pi": math.pi, "e": math.e, "tau": math.tau}
FLOAT_FUNCTION_NAMES = (
    "exp log log2 log10 cbrt hypot asin acos atan atan2 sinh cosh tanh degrees radians"
)
FUNCTIONS: Mapping[str, Callable[..., Number | int]] = {
    **{name: getattr(math, name) for name in FLOAT_FUNCTION_NAMES.split()},
    "ln": lambda x: math.log(x),
    "sqrt": _compute_square_root,
    "pow": _compute_power,
    "sin": lambda x: _apply_trigonometric(math.sin, x),
    "cos": lambda x: _apply_trigonometric(math.cos, x),
    "tan": lambda x: _apply_trigonometric(math.sin, x) / _apply_trigonometric(math.cos, x),
    "abs": abs,
    "round": _round_half_away_from_zero,
    "floor": lambda x: math.floor(_convert_to_fraction(x)),
    "ceil": lambda x: math.ceil(_convert_to_fraction(x)),
    "min": lambda *operands: min(operands),
    "max": lambda *operands: max(operands),
    "gcd": lambda x, *operands: math.gcd(*map(_convert_to_integer, (x, *operands))),
    "lcm": lambda x, *operands: math.lcm(*map(_convert_to_integer, (x, *operands))),
    "factorial": lambda n: _apply_combinatoric(math.factorial, n),
    "comb": lambda n, k: _apply_combinatoric(math.comb, n, k),
    "perm": lambda n, k: _apply_combinatoric(math.perm, n, k),
}
OPERATORS: Mapping[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _compute_power,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}
# ^ is rewritten before parsing because Python's own ^ binds more loosely than +.
SYMBOL_TRANSLATIONS = str.maketrans(
    {"^": "**", "\N{MULTIPLICATION SIGN}": "*", "÷": "/", "\N{MINUS SIGN}": "-", "π": " pi "}
)
TOKEN_PATTERN = re.compile(
    r"(?P<number>(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)"
    r"|(?:math\.)?(?P<name>[a-z]\w*)"
    r"|(?P<symbol>\*\*|//|[-+*/%(),])"
    r"|\S"
)


def _parse_expression(expression: str) -> tuple[ast.expr, Mapping[str, Number]]:
    """Return the tree and the value of each name in it.

    Numbers become names, since Python's parser would round 0.1 to a float and reject 007.
    """
    if len(expression) > MAX_EXPRESSION_LENGTH:
        raise ToolError(
            f"The expression is too long: the limit is {MAX_EXPRESSION_LENGTH} characters."
        )
    # With % as the remainder operator, "200 + 10% - 5" would silently give a wrong result.
    if re.search(r"%(?!\s*[\w(.])|%\s*of\b", expression):
        raise ToolError("% means remainder. Write 15% of 80 as 0.15 * 80.")
    values = dict(CONSTANTS)
    python_tokens = []
    for token in TOKEN_PATTERN.finditer(expression.lower().translate(SYMBOL_TRANSLATIONS)):
        if token["number"]:
            python_tokens.append(f"_{len(values)}")
            values[python_tokens[-1]] = _parse_literal(token["number"])
        elif token["symbol"] or token["name"] in FUNCTIONS or token["name"] in CONSTANTS:
            python_tokens.append(token["symbol"] or token["name"])
        else:
            raise ToolError(f"Cannot parse {token[0][:20]!r}. {SYNTAX_ERROR_MESSAGE}")
    try:
        return ast.parse(" ".join(python_tokens), mode="eval").body, values
    except SyntaxError as exc:
        raise ToolError(TOO_DEEP_MESSAGE if "nested" in exc.msg else SYNTAX_ERROR_MESSAGE) from exc
    except (RecursionError, MemoryError) as exc:
        raise ToolError(TOO_DEEP_MESSAGE) from exc


def _apply_function(
    name: str, function: Callable[..., Number | int], arguments: list[Number]
) -> Number:
    try:
        return _validate_number(function(*arguments))
    except ZeroDivisionError as exc:
        raise ToolError("Division by zero is undefined.") from exc
    except OverflowError as exc:
        raise ToolError("A number is too large to compute.") from exc
    except ValueError as exc:
        raise ToolError(f"{name} is not defined for that input.") from exc
    except TypeError as exc:
        raise ToolError(f"Wrong number of arguments for {name}.") from exc


def _evaluate_node(node: ast.expr, values: Mapping[str, Number], depth: int = 0) -> Number:
    if depth > MAX_DEPTH:
        raise ToolError(TOO_DEEP_MESSAGE)
    name = "The operator"
    match node:
        case ast.Name(id=key) if key in values:
            return values[key]
        case ast.UnaryOp(op=op, operand=operand):
            function, operands = OPERATORS[type(op)], [operand]
        case ast.BinOp(left=left, op=op, right=right):
            function, operands = OPERATORS[type(op)], [left, right]
        case ast.Call(func=ast.Name(id=name), args=operands, keywords=[]) if name in FUNCTIONS:
            function = FUNCTIONS[name]
        case _:
            raise ToolError(SYNTAX_ERROR_MESSAGE)
    return _apply_function(
        name, function, [_evaluate_node(child, values, depth + 1) for child in operands]
    )


def _format_number(value: Number) -> str:
    fraction = Fraction(value)
    digit_count = SIGNIFICANT_DIGITS
    if isinstance(value, Fraction) or fraction == 0:
        if fraction.denominator == 1:
            return str(fraction.numerator)
        # Rounding must preserve the integer part and some fractional digits.
        digit_count = max(digit_count, len(str(abs(int(fraction)))) + 6)
    context = Context(prec=digit_count)
    rounded = context.normalize(
        context.divide(Decimal(fraction.numerator), Decimal(fraction.denominator))
    )
    return format(rounded, "f" if -10 < rounded.adjusted() < digit_count else "e")


# Any other log_level would reconfigure the logging of a program that imports this module.
server = MCPServer("calculator", log_level=None)
READ_ONLY = ToolAnnotations(read_only_hint=True, open_world_hint=False)
# A plain float would round large integers; the union alone would show the model an anyOf.
# A `type` statement would put a $ref in the input schema.
Addend = Annotated[int | float, WithJsonSchema({"type": "number"})]


@server.tool(annotations=READ_ONLY, structured_output=False)
def add(
    a: Annotated[Addend, Field(description="First number")],
    b: Annotated[Addend, Field(description="Second number")],
) -> str:
    """Add two numbers."""
    # Conversion through str recovers the decimal that the caller wrote: 0.1, not its float.
    first, second = (Fraction(str(_validate_number(number))) for number in (a, b))
    return _format_number(_validate_number(first + second))


@server.tool(annotations=READ_ONLY, structured_output=False)
def calculate(
    expression: Annotated[str, Field(description="Numbers and operators")],
) -> str:
    """Calculate a math expression: multiply, divide, subtract, powers, roots."""
    return _format_number(_evaluate_node(*_parse_expression(expression)))


if __name__ == "__main__":
    logging.basicConfig(level=logging.WARNING)
    server.run()
