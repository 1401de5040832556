"""Finds the secrets in a server's configuration, and removes them from text and results."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote

from structured_router.limits import is_nested_too_deeply
from structured_router.records.base import map_strings
from structured_router.records.tools import ToolResult

PLACEHOLDER = "[secret]"

# Shorter values, such as "true", would blank out ordinary words.
_MIN_SECRET_CHARACTERS = 6
_NAME_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_WORD = re.compile(
    r"pass|pw|pat|auth|authorization|keys?|creds|bearer|jwt"
    r"|(db|pg|sql|smtp|admin|root|user)pass|.*(token|secrets?|passw(or)?ds?|passphrase|pwd|credentials?|cookies?|webhook)"
    r"|.*(api|access|secret|private|app|licen[cs]e|master)keys?"
)
# A name that ends in one of these describes a secret, and does not hold it.
_METADATA_WORDS = frozenset(
    ("path", "file", "dir", "type", "mode", "method", "name", "url", "endpoint", "prefix", "env")
)
_DATABASE_KEY_WORDS = frozenset(("sort", "partition", "primary", "foreign", "public"))
# Each has the credential as its only group, and is bounded so that a scan is linear.
_CREDENTIAL_PATTERNS = (
    re.compile(r"://[^/\s:@]{0,200}:([^/\s]{1,500})@"),
    re.compile(r"://([\w.-]{20,500})@"),
    re.compile(r"(?:\bBearer|(?i:authorization)\W{1,4}\w+) ([\w.~+/=-]{1,4000})"),
)
_ASSIGNMENT = re.compile(
    r"""(?<![\w-])([\w-]{1,80})["']?[ \t]{0,3}[=:][ \t]{0,3}["']?(?=([^\s"'&;,}]{1,2000}))"""
)
_FLAG_VALUE = re.compile(r"""(?<![\w-])(--[\w-]{1,80}) ["']?(?=([^\s"'-][^\s"']{0,2000}))""")
_AUTHORIZATION_SCHEME = re.compile(r"(?i)(Bearer|Basic|Token|ApiKey|Digest)( +|$)")


def is_secret_name(name: str) -> bool:
    """Whether a variable, header, flag or query parameter named `name` holds a secret."""
    words = [word.lower() for word in _NAME_WORD.findall(name)]
    if not words or words[0] == "no" or name in ("PWD", "OLDPWD"):
        return False
    if words[-1] in _METADATA_WORDS:
        return words[-2:] == ["webhook", "url"]
    if words[-1] == "key" and _DATABASE_KEY_WORDS.intersection(words):
        return False
    return any(map(_SECRET_WORD.fullmatch, words))


def find_secrets(settings: Iterable[tuple[str, str]]) -> set[str]:
    """Return the secrets in pairs of a name and a value, by the name or by the value's form."""
    values = [secret for name, value in settings for secret in _find_in_value(name, value)]
    spellings = {spelling for value in values for spelling in (value, unquote(value))}
    return {value for value in spellings if len(value) >= _MIN_SECRET_CHARACTERS}


def _find_in_value(name: str, value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else ((name, item) for item in value)
        yield from (secret for item in items for secret in _find_in_value(*item))
    elif isinstance(value, str):
        if is_secret_name(name):
            yield value
            if scheme := _AUTHORIZATION_SCHEME.match(value.strip()):
                yield value.strip()[scheme.end() :]
        if "cookie" in name.lower():
            yield from (cookie.partition("=")[2] for cookie in value.split(";"))
        yield from _find_credentials(value)
        if header := re.fullmatch(r"(?:--[\w-]+=)?([\w-]+): *(?!/)(.+)", value):
            yield from _find_in_value(*header.groups()) if is_secret_name(header[1]) else ()
        with suppress(ValueError, RecursionError):
            if value.lstrip().startswith(("{", "[")):
                yield from _find_in_value("", json.loads(value))


def _find_credentials(text: str) -> Iterator[str]:
    for pattern in _CREDENTIAL_PATTERNS:
        yield from pattern.findall(text)
    for name, value in (*_ASSIGNMENT.findall(text), *_FLAG_VALUE.findall(text)):
        if is_secret_name(name) and not _AUTHORIZATION_SCHEME.fullmatch(value):
            yield value


def redact_credentials(text: str) -> str:
    """Redact what has the form of a credential, for error text whose secrets are not known."""
    for pattern in _CREDENTIAL_PATTERNS:
        text = pattern.sub(lambda match: PLACEHOLDER.join(match[0].rsplit(match[1], 1)), text)
    return redact_secrets(text, find_secrets([("", text)]) - {PLACEHOLDER})


def redact_secrets(text: str, secrets: set[str]) -> str:
    """Replace each secret, also where it is escaped for JSON or a URL."""
    spellings = {
        spelling
        for secret in secrets
        for spelling in (
            secret,
            json.dumps(secret)[1:-1],
            json.dumps(secret, ensure_ascii=False)[1:-1],
            quote(secret, safe="", errors="replace"),
        )
    }
    for spelling in sorted(spellings, key=len, reverse=True):
        text = text.replace(spelling, PLACEHOLDER)
    return text


def redact_json(value: Any, secrets: set[str]) -> Any:
    return map_strings(value, lambda text: redact_secrets(text, secrets)) if secrets else value


def redact_result(result: ToolResult, secrets: set[str]) -> ToolResult:
    """A server can echo its own token, which must reach neither the model nor the store."""
    if not secrets:
        return result

    def contains_secret(value: Any) -> bool:
        if is_nested_too_deeply(value):
            return True
        text = json.dumps(value, default=str)
        return redact_secrets(text, secrets) != text

    # A secret can be a key or a number in structured data, so such data is dropped whole.
    changes = {
        "text": redact_secrets(result.text, secrets),
        "structured": None if contains_secret(result.structured) else result.structured,
        "attachments": tuple(block for block in result.attachments if not contains_secret(block)),
    }
    return result.model_copy(update=changes)
