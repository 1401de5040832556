import os

import pytest

from structured_router.adapters.ollama_address import find_proxy, parse_host
from tests.conftest import run_cli


@pytest.mark.parametrize(
    ("host", "expected"),
    [
        (" '10.0.0.5' ", "http://10.0.0.5:11434"),
        (":9000", "http://127.0.0.1:9000"),
        ("0.0.0.0", "http://127.0.0.1:11434"),
        ("[::]:9000", "http://[::1]:9000"),
        ("::1", "http://[::1]:11434"),
        ("HTTPS://example.test", "https://example.test"),
        ("http://example.test", "http://example.test"),
        ("example.test/ollama/v1/", "http://example.test:11434/ollama"),
        ("http://user:a%40b@example.test:81", "http://user:a%40b@example.test:81"),
        ("ollama.com", "https://ollama.com"),
    ],
)
def test_host_is_read_as_ollama_reads_it(host, expected):
    assert str(parse_host(host)) == expected


@pytest.mark.parametrize(
    ("host", "exclusions", "expected"),
    [
        ("127.0.0.2", "", None),
        ("10.0.0.5", "::1/128, 10.0.0.0/8", None),
        ("gpu.example.test", ".example.test", None),
        ("10.0.0.5", "::1/128", "http://proxy.test:3128"),
    ],
)
def test_proxy_is_used_only_for_a_remote_host(monkeypatch, host, exclusions, expected):
    monkeypatch.setattr(os, "environ", {"HTTP_PROXY": "proxy.test:3128", "NO_PROXY": exclusions})
    assert find_proxy(parse_host(host)) == expected


def test_variables_that_break_the_official_client_do_not_matter(ollama, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", f" {ollama.url}/v1 ")
    monkeypatch.setenv("ALL_PROXY", "socks://127.0.0.1:1")
    monkeypatch.setenv("no_proxy", "::1/128")
    assert run_cli("ask", "Hello", "--no-save").returncode == 0
