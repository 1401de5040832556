import importlib
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import structured_router
from structured_router import Settings
from structured_router.records.settings import SettingsOverrides
from tests.conftest import ROOT

USER_PROGRAM = """
from typing import assert_type
from pydantic import BaseModel
from structured_router import AsyncRouter, Router
from structured_router import Routr  # error

class Ticket(BaseModel):
    title: str

router = Router("m", ["calculator"], max_steps=3, only=["add"])
assert_type(router.ask("Hi", output=Ticket).output, Ticket | None)
assert_type(router.resume("id", approved=True, output=Ticket).output, Ticket | None)
Router("m", max_stepz=3)  # error
Router("m", strategy="unoin")  # error
AsyncRouter("m", max_stepz=3)  # error
router.ask("Hi", outptu=Ticket)  # error
router.stream("Hi", outptu=Ticket)  # error

async def main(router: AsyncRouter) -> None:
    assert_type((await router.ask("Hi", output=Ticket)).output, Ticket | None)
"""


def read_documented_names(module_name):
    section = (ROOT / "docs" / "api.md").read_text().split(f"## `{module_name}`\n")[1]
    first_cells = re.findall(r"(?m)^\| (.*?) \|", section.split("\n## ")[0])
    return {name for cell in first_cells for name in re.findall(r"`(\w+)`", cell)}


@pytest.mark.parametrize(
    "suffix", ["", ".errors", ".testing", ".batch", ".learning", ".ray", ".proxy"]
)
def test_api_reference_lists_exactly_the_exported_names(suffix):
    module = importlib.import_module(f"structured_router{suffix}")
    documented_names = read_documented_names(module.__name__)
    assert all(hasattr(module, name) for name in documented_names)
    assert set(getattr(module, "__all__", ())) - documented_names <= {"Event"}


def test_version_is_that_of_the_project():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert structured_router.__version__ == project["version"]


def test_typed_keywords_match_the_settings():
    assert SettingsOverrides.__optional_keys__ == Settings.model_fields.keys()


def test_type_checker_rejects_misspellings_and_infers_the_output():
    Path("program.py").write_text(USER_PROGRAM)
    options = ["--cache-dir", ROOT / ".mypy_cache", "--config-file", ROOT / "pyproject.toml"]
    command = [sys.executable, "-m", "mypy", *options, Path("program.py").absolute()]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    error_lines = {int(number) for number in re.findall(r"program.py:(\d+): error", report)}
    lines = enumerate(USER_PROGRAM.splitlines(), start=1)
    assert error_lines == {number for number, line in lines if line.endswith("# error")}, report
