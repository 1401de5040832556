"""A real Ollama server, set up as in `demo`.

LIVE_OLLAMA_HOST selects a running server instead. LIVE_MODELS=NAME,NAME replaces the models of
`live_model_names` with others that the server already has.
"""

import pytest

from tests.live.models import (
    CONFIGURED_MODEL_NAMES,
    LARGE_MODEL_SIZES,
    SMALL_MODEL_SIZES,
    ensure_nearest_model,
    ensure_second_family_model,
    open_live_host,
)

MODEL_NAME_BY_LABEL = pytest.StashKey[dict[str, str]]()


@pytest.fixture(scope="session")
def live_host():
    with open_live_host() as host:
        yield host


@pytest.fixture(scope="session")
def model_name_by_label(pytestconfig):
    """Maps each preferred model to the one that was used, for the terminal summary."""
    return pytestconfig.stash.setdefault(MODEL_NAME_BY_LABEL, {})


@pytest.fixture(scope="session")
def resolve_smollm(live_host, model_name_by_label):
    """Return a function from sizes, in order of preference, to the name of an imported model."""

    def resolve_sizes(sizes):
        label = f"SmolLM2-{sizes[0]}"
        if label not in model_name_by_label:
            model_name_by_label[label] = ensure_nearest_model(live_host, *sizes)
        return model_name_by_label[label]

    return resolve_sizes


@pytest.fixture(scope="session")
def live_model_names(live_host, resolve_smollm, model_name_by_label):
    """The small model and one of a second family. A test that uses it gets OLLAMA_HOST set."""
    if CONFIGURED_MODEL_NAMES:
        model_name_by_label["each family"] = ", ".join(CONFIGURED_MODEL_NAMES)
        return CONFIGURED_MODEL_NAMES
    model_name_by_label["OLMo-2-1B"] = ensure_second_family_model(live_host)
    return resolve_smollm(SMALL_MODEL_SIZES), model_name_by_label["OLMo-2-1B"]


@pytest.fixture(autouse=True)
def set_ollama_host(request, isolate_environment, monkeypatch):
    """A session fixture cannot set OLLAMA_HOST, which `isolate_environment` resets per test."""
    if "live_host" in request.fixturenames:
        monkeypatch.setenv("OLLAMA_HOST", request.getfixturevalue("live_host"))


@pytest.fixture
def set_default_model(monkeypatch):
    def set_model_name(model_name):
        monkeypatch.setenv("STRUCTURED_ROUTER_MODEL", model_name)
        return model_name

    return set_model_name


@pytest.fixture
def small_model(resolve_smollm, set_default_model):
    return set_default_model(resolve_smollm(SMALL_MODEL_SIZES))


@pytest.fixture
def large_model(resolve_smollm, set_default_model):
    return set_default_model(resolve_smollm(LARGE_MODEL_SIZES))


@pytest.fixture(
    params=list(enumerate(CONFIGURED_MODEL_NAMES or ("small", "second-family"))),
    ids=lambda param: param[1],
)
def family_model(request, live_model_names, set_default_model):
    """Runs a test once for each of `live_model_names`."""
    index, _ = request.param
    return set_default_model(live_model_names[index])


def pytest_terminal_summary(terminalreporter, config):
    for label, model_name in config.stash.get(MODEL_NAME_BY_LABEL, {}).items():
        terminalreporter.write_line(f"Tests for {label} ran on {model_name}.")
