"""How to reach an MCP server, and how a `--server` value says so."""

import hashlib
import ipaddress
import json
import os
import re
import shlex
import sys
from itertools import pairwise
from pathlib import Path, PurePath
from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, PositiveFloat

from structured_router.defaults import BUNDLED_SERVERS, HOME_VARIABLE
from structured_router.errors import UsageError
from structured_router.records.base import Record
from structured_router.records.secrets import find_secrets, is_secret_name
from structured_router.records.settings import get_home_directory

_FLAG_OR_HEADER = re.compile(r"--[\w-]+|[A-Z][A-Za-z]*(-[A-Z]\w*)*")
_LAUNCHER = re.compile(r"(python[\d.]*|py|node|npx|bunx?|deno|uvx?|pipx|run|env|docker|sh|bash)")


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


class ServerSpec(Record):
    """A program to start (`command`), or an address to connect to (`url`)."""

    name: str
    command: tuple[str, ...] = Field(default=(), repr=False)
    env: dict[str, str] = Field(default_factory=dict, repr=False)
    cwd: Path | None = None
    url: str | None = Field(default=None, repr=False)
    transport: Literal["http", "sse"] | None = None
    """Without one, Streamable HTTP and SSE are both tried."""
    headers: dict[str, str] = Field(default_factory=dict, repr=False)
    oauth: bool = False
    """Sign in through the browser if the server asks for it."""
    only: tuple[str, ...] | None = None
    exclude: tuple[str, ...] = ()
    timeout: PositiveFloat | None = None
    startup_timeout: PositiveFloat | None = None
    secret_values: tuple[str, ...] = Field(default=(), repr=False)
    """Secrets that the names of variables, headers and flags do not reveal."""
    config_error: str | None = None
    """Why its configuration cannot be used. It is reported, and never started."""

    @classmethod
    def parse(cls, spec: str) -> Self:
        """Read a bundled server's name, a URL or a command line."""
        spec = spec.strip()
        if spec in BUNDLED_SERVERS:
            # -P keeps files in the working directory from standing in for installed modules.
            command = (sys.executable, "-P", "-m", f"structured_router.servers.{spec}")
            env = {HOME_VARIABLE: str(get_home_directory())}
            if sys.warnoptions:
                env["PYTHONWARNINGS"] = ",".join(sys.warnoptions)
            return cls(name=spec, command=command, env=env)
        try:
            if re.match("https?://", spec, re.IGNORECASE):
                return cls(name=urlsplit(spec).hostname or "server", url=spec)
            words = split_command(spec)
        except ValueError as exc:
            raise UsageError(f"Cannot read a server's URL or command line: {exc}.") from exc
        if not words:
            raise UsageError(
                f"A server needs a URL, a command line or one of {', '.join(BUNDLED_SERVERS)}."
            )
        if words[0].endswith(".py") and not os.access(words[0], os.X_OK):
            words.insert(0, sys.executable)
        return cls(name=_get_program_name(words), command=tuple(words))

    @property
    def is_bundled(self) -> bool:
        return self.name in BUNDLED_SERVERS and self.command == self.parse(self.name).command

    @property
    def secrets(self) -> set[str]:
        """The values that must never be shown, logged or stored."""
        # `--token VALUE`, and also `--headers X-API-Key VALUE`.
        flag_values = [
            pair for pair in pairwise(self.command[1:]) if _FLAG_OR_HEADER.fullmatch(pair[0])
        ]
        user_passwords = [
            ("password", value.partition(":")[2])
            for flag, value in pairwise(self.command)
            if flag in ("-u", "--user")
        ]
        return find_secrets(
            [
                *self.env.items(),
                *self.headers.items(),
                *flag_values,
                *user_passwords,
                *(word.partition("=")[::2] for word in self.command),
                *(("", text) for text in (*self.command, self.url or "")),
                *(("secret", value) for value in self.secret_values),
            ]
        )

    def compute_identity(self) -> str:
        """Return a digest that differs between two deployments, such as test and production.

        Credentials count, since they are often all that differs.
        """
        if self.is_bundled:
            parts: list[object] = [self.name, self.env.get(HOME_VARIABLE)]
        else:
            directory = (self.cwd or Path()).absolute()
            # A relative path names another file in another working directory.
            words = [
                str(directory / word) if word and os.path.exists(directory / word) else word  # noqa: PTH110
                for word in self.command
            ]
            parts = [words, self.cwd and str(directory), self.env, self.url, self.headers]
        # The digest is stored, so a weak password must be expensive to guess from it.
        encoded = json.dumps(parts, sort_keys=True).encode()
        return hashlib.scrypt(encoded, salt=b"server", n=2**12, r=8, p=1, dklen=16).hex()


def split_command(line: str) -> list[str]:
    # On Windows a backslash separates directories, and escapes nothing.
    return shlex.split(line.replace("\\", "\\\\") if os.name == "nt" else line)


def _get_program_name(words: list[str]) -> str:
    """The first word that is no launcher, flag, flag's secret or assignment."""
    for before, word in zip(["", *words], words, strict=False):
        stem = re.sub(r"(\.(py|[cm]?js|ts|exe)|@[\w.^~-]*)$", "", PurePath(word).name)
        follows_secret = before.startswith("-") and is_secret_name(before)
        if re.fullmatch(r"\w[\w.-]*", stem) and not (_LAUNCHER.fullmatch(stem) or follows_secret):
            return stem
    return PurePath(words[0]).name
