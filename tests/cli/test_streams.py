from pathlib import Path

import pytest

from tests.cli.conftest import run_cli_in_shell


@pytest.mark.parametrize(
    ("script", "arguments"),
    [
        pytest.param(
            '"$@" >/dev/full',
            ["conversations", "--json"],
            marks=pytest.mark.skipif(not Path("/dev/full").exists(), reason="requires /dev/full"),
        ),
        ('ulimit -f 1; PYTHONUNBUFFERED=1 "$@" >help.txt', ["ask", "--help"]),
        ('"$@" >&-', ["--version"]),
    ],
)
def test_stdout_error_prints_one_message(script, arguments):
    process = run_cli_in_shell(script, *arguments)
    (message,) = process.stderr.splitlines()
    assert process.returncode == 1
    assert message.startswith("Error: Cannot write to stdout: ")
