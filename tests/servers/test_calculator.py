import asyncio
import math

import pytest

from structured_router.servers import calculator
from tests.servers.clients import call_bundled_tool, call_over_stdio


def test_calculator_over_stdio(tmp_path):
    calls = [("calculate", {"expression": text}) for text in ("17 * 23", "1/0")]
    product, failure = asyncio.run(call_over_stdio(calculator, tmp_path, calls))
    assert product == "391"
    assert "Division by zero" in failure


@pytest.mark.parametrize(
    ("a", "b", "expected_sum"),
    [(40.0, 2, "42"), (0.1, 0.2, "0.3"), (2**64, 1, str(2**64 + 1)), ("2", -2.5, "-0.5")],
)
def test_add_returns_exact_sum(a, b, expected_sum):
    assert call_bundled_tool(calculator, "add", a=a, b=b) == expected_sum


EXPECTED_RESULTS = {
    "84 / 2": "42",
    "0.1 + 0.2": "0.3",
    "0.1 + 0.2 - 0.3": "0",
    "2/3": "0.666666666666667",
    "1 + 2^3^2": "513",
    " 6 \N{MULTIPLICATION SIGN} 007 ÷ 2\n": "21",
    "-2^2 + 7 // 2 + 7 % 4": "2",
    "3^100 / 3": str(3**99),
    "10^20 + 0.5": "100000000000000000000.5",
    "1e-20": "1e-20",
    "factorial(25)": str(math.factorial(25)),
    "sqrt((10^30 + 1)^2)": str(10**30 + 1),
    "math.sqrt(2)^2": "2",
    "1000^(1/3)": "10",
    "exp(100)": "2.68811714181614e+43",
    "2 * π": "6.28318530717959",
    "sin(PI) + cos(pi / 2)": "0",
    "tan(radians(45)) + ln(e)": "2",
    "floor(log(1000, 10))": "3",
    "round(2.5) + round(-1.005, 2)": "1.99",
    "round(1.0001^3650, 4)": "1.4405",
    "comb(52, 5) + gcd(12, 18) + max(1, 2)": "2598968",
}
INVALID_EXPRESSIONS_BY_ERROR = {
    "exponent is too large": ["9**9**9", "pow(2, 10^9)"],
    "too large": ["10^1000", "10^999 * 10", "1e999999999", "exp(1000)", "round(1, 10^9)"],
    "limit is": ["factorial(10^9)", "factorial(999)", "comb(10^9, 10^8)", "perm(10^999, 999)"],
    "too long": ["1+" * 500 + "1"],
    "too deeply": ["-" * 999 + "1", "(" * 400 + "1" + ")" * 400, "1^" * 499 + "1"],
    "Division by zero": ["1/0", "1 % 0", "0^-1", "tan(pi/2)"],
    "complex": ["sqrt(-1)", "(-8)^0.5"],
    "infinite": ["exp(700) * exp(700)"],
    "not defined": ["log(0)", "asin(2)", "factorial(-1)", "factorial(2.5)"],
    "number of arguments": ["sqrt(1, 2)"],
    "remainder": ["200 + 10% - 5", "15% of 80"],
    "Not an arithmetic": ["", "1,234 * 2", "2 3", "2 # 3", "nan", "1j", "open('x')", "pi.real"],
}


@pytest.mark.parametrize(("expression", "expected"), EXPECTED_RESULTS.items())
def test_calculate_evaluates_expression(expression, expected):
    assert call_bundled_tool(calculator, "calculate", expression=expression) == expected


@pytest.mark.parametrize("expected_error", INVALID_EXPRESSIONS_BY_ERROR)
def test_calculate_rejects_invalid_expression(expected_error):
    for expression in INVALID_EXPRESSIONS_BY_ERROR[expected_error]:
        assert expected_error in call_bundled_tool(
            calculator, "calculate", expression=expression, expect_error=True
        )
