"""Reads `OLLAMA_HOST` and the proxy variables as Ollama's own command does."""

import ipaddress
import os
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import httpx

from structured_router.records.server_specs import is_loopback

_DEFAULT_PORT = 11434
_LOOPBACK_BY_WILDCARD = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}
# Clients of the OpenAI API are told to use these, and users copy them.
_API_SUFFIXES = ("/v1", "/api")


def parse_host(host: str | None) -> httpx.URL:
    """Raises `ValueError` or `httpx.InvalidURL`."""
    text = (host or os.environ.get("OLLAMA_HOST", "")).strip().strip("\"'").strip()
    scheme, separator, rest = ("https://ollama.com" if text == "ollama.com" else text).partition(
        "://"
    )
    scheme, rest = (scheme.lower(), rest) if separator else ("http", scheme)
    if scheme not in ("http", "https"):
        raise ValueError(f"the scheme is {scheme!r}, not http or https")
    authority, _, path = rest.partition("/")
    userinfo, at_sign, address = authority.rpartition("@")
    with suppress(ValueError):
        address = f"[{ipaddress.IPv6Address(address)}]"
    name, port = (
        (address, "") if address.endswith("]") or ":" not in address else address.rsplit(":", 1)
    )
    if port and not (port.isdecimal() and int(port) < 2**16):
        raise ValueError("the port is not a number from 0 to 65535")
    name = _LOOPBACK_BY_WILDCARD.get(name.strip("[]"), name.strip("[]"))
    path = f"/{path}".rstrip("/")
    path = next((path.removesuffix(x) for x in _API_SUFFIXES if path.endswith(x)), path)
    url = httpx.URL(f"{scheme}://{userinfo}{at_sign}localhost{path}")
    return url.copy_with(
        host=name, port=int(port) if port else None if separator else _DEFAULT_PORT
    )


def find_proxy(url: httpx.URL) -> str | None:
    """Only `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY` count, and never for loopback."""
    proxies = urllib.request.getproxies_environment()
    proxy, exclusions = proxies.get(url.scheme), proxies.get("no", "")
    if not proxy or is_loopback(url.host):
        return None
    if urllib.request.proxy_bypass_environment(url.netloc.decode(), proxies):  # type: ignore[attr-defined]
        return None
    for entry in exclusions.split(","):
        with suppress(ValueError):
            if ipaddress.ip_address(url.host) in ipaddress.ip_network(entry.strip(), strict=False):
                return None
    return proxy if "://" in proxy else f"http://{proxy}"


@contextmanager
def hide_connection_variables() -> Iterator[None]:
    names = [x for x in os.environ if x == "OLLAMA_HOST" or x.lower().endswith("_proxy")]
    hidden = {name: os.environ.pop(name) for name in names}
    try:
        yield
    finally:
        os.environ.update(hidden)
