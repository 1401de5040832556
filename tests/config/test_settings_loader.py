import subprocess
import sys
from pathlib import Path

import pytest

from structured_router.config.settings_loader import load_settings
from structured_router.errors import UsageError
from structured_router.records.settings import get_home_directory


def write_settings_file(text):
    get_home_directory().mkdir(exist_ok=True)
    (get_home_directory() / "settings.toml").write_text(text, encoding="utf-8")


def test_flags_override_environment_which_overrides_file(monkeypatch):
    write_settings_file('model = "file"\ntimeout = 1\nmax_steps = 1')
    monkeypatch.setenv("STRUCTURED_ROUTER_MODEL", "environment")
    monkeypatch.setenv("STRUCTURED_ROUTER_TIMEOUT", "2")
    monkeypatch.setenv("STRUCTURED_ROUTER_MAX_STEPS", "")
    loaded = load_settings({"model": "flag", "timeout": None})
    assert loaded.sources.model == "flag"
    assert (loaded.settings.timeout, loaded.settings.max_steps) == (2, 1)


def test_host_precedence(monkeypatch, unreachable_url):
    write_settings_file('host = "file.invalid"')
    assert load_settings({}).settings.host == unreachable_url
    monkeypatch.setenv("STRUCTURED_ROUTER_HOST", "environment.invalid")
    assert load_settings({}).settings.host == "environment.invalid"


def test_restrictions_accumulate_and_allow_is_replaced(monkeypatch):
    names = ("deny", "ask", "exclude", "allow")
    write_settings_file("\n".join(f'{name} = ["a"]' for name in names))
    for name in names:
        monkeypatch.setenv(f"STRUCTURED_ROUTER_{name.upper()}", "b, c")
    loaded = load_settings({name: ["d"] for name in names})
    for patterns in (loaded.policy.deny, loaded.policy.ask, loaded.settings.exclude):
        assert list(patterns) == ["a", "b", "c", "d"]
    assert list(loaded.policy.allow) == ["d"]


def test_tool_sources_are_replaced_as_a_group(monkeypatch):
    write_settings_file('model = "file"\nconfig = ["mcp.json"]')
    monkeypatch.setenv("STRUCTURED_ROUTER_SERVERS", "server --tags a,b")
    sources = load_settings({"tools": []}).sources
    assert (sources.model, sources.servers, sources.config) == ("file", ("server --tags a,b",), ())
    sources = load_settings({"tools": ["tools.json"]}).sources
    assert (sources.servers, sources.tools) == ((), ("tools.json",))


def test_file_accepts_bom_uppercase_and_dashes():
    write_settings_file('\ufeffMax-Steps = 3\nonly = "a, b"\n[options]\nTop-K = 5')
    settings = load_settings({}).settings
    assert (settings.max_steps, settings.only, settings.options) == (3, ("a", "b"), {"Top-K": 5})


@pytest.mark.parametrize("text", ["null", "123", '["a"]'])
def test_string_variable_is_not_parsed_as_json(monkeypatch, text):
    monkeypatch.setenv("STRUCTURED_ROUTER_SYSTEM", text)
    assert load_settings({}).settings.system == text


def test_settings_file_in_working_directory_is_ignored(monkeypatch):
    Path("settings.toml").write_text('model = "file"')
    Path(".env").write_text("STRUCTURED_ROUTER_MODEL=dotenv")
    monkeypatch.setenv("STRUCTURED_ROUTER_TIMEOUT", "2")
    assert load_settings({}).sources.model is None


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("dney = []", "no setting `dney`"),
        ("optional_patterns = []", "no setting `optional_patterns`"),
        ("model =", "settings.toml is not valid TOML"),
        ("timeout = -1", "Invalid setting timeout: Input should be greater than 0"),
        ("deny = 5", "Invalid setting deny.0: Input should be a valid string"),
    ],
)
def test_invalid_file_raises_usage_error(text, expected_message):
    write_settings_file(text)
    with pytest.raises(UsageError, match=expected_message):
        load_settings({"deny": ["a"]})


def test_pydantic_settings_is_not_imported_without_file_or_variables():
    script = (
        "import sys\n"
        "from structured_router.config.settings_loader import load_settings\n"
        "load_settings({})\n"
        "print('pydantic_settings' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


def test_pattern_lists_are_split_in_every_layer(monkeypatch):
    write_settings_file('deny = [" a, b ", "c"]')
    monkeypatch.setenv("STRUCTURED_ROUTER_DENY", '["d", "e"]')
    assert list(load_settings({"deny": ["f,, g[1,2] ,"]}).policy.deny) == [*"abcdef", "g[1,2]"]


def test_restriction_without_pattern_raises_usage_error():
    with pytest.raises(UsageError, match="`only` has no pattern"):
        load_settings({"only": [" , "]})


def test_only_standing_patterns_are_optional(monkeypatch):
    write_settings_file('deny = ["a", "b"]\nrequire = ["c"]')
    monkeypatch.setenv("STRUCTURED_ROUTER_ALLOW", "d")
    monkeypatch.setenv("STRUCTURED_ROUTER_OPTIONAL_PATTERNS", "e")
    assert set(load_settings({"exclude": ["b,e"]}).settings.optional_patterns) == {"a", "d"}
