import json

import pytest

from structured_router import ServerSpec
from structured_router.records.secrets import redact_credentials, redact_secrets

SECRET = "s3cr3t-v4lue"


@pytest.mark.parametrize(
    "fields",
    [
        *(
            {"env": {name: SECRET}}
            for name in (
                "DB_PASS",
                "PGPASS",
                "MYSQL_PWD",
                "PGPASSWORD",
                "GITHUB_PAT",
                "apiKey",
                "API_KEY",
            )
        ),
        {"env": {"HEADERS": json.dumps({"Authorization": f"Bearer {SECRET}"})}},
        {"env": {"HEADERS": json.dumps({"X-Api-Key": SECRET})}},
        {"env": {"DATABASE_URL": f"postgres://app:{SECRET}@db/orders"}},
        {"env": {"DSN": f"host=db password={SECRET} user=app"}},
        {"command": ("server", "--header", f"Authorization: Bearer {SECRET}")},
        {"command": ("server", f"--header=X-Api-Key:{SECRET}")},
        {"command": ("server", "--token", SECRET)},
        {"command": ("server", f"--password={SECRET}")},
        {"command": ("proxy", "--headers", "X-API-Key", SECRET)},
        {"command": ("server", "-u", f"me:{SECRET}")},
        {"command": ("sh", "-c", f"server --token {SECRET} --verbose")},
        {"headers": {"Authorization": f"ApiKey {SECRET}"}},
        {"headers": {"Cookie": f"theme=dark; sid={SECRET}"}},
        {"url": f"https://example.com/mcp?api_key={SECRET}"},
        {"headers": {"Authorization": f"Bearer {SECRET}"}},
    ],
)
def test_secret_is_found(fields):
    secrets = ServerSpec(name="server", **fields).secrets
    assert redact_secrets(f"echo {SECRET}", secrets) == "echo [secret]"


@pytest.mark.parametrize(
    "name",
    [
        "CASSANDRA_KEYSPACE",
        "GIT_AUTHOR_NAME",
        "PWD",
        "KEY_FILE",
        "SORT_KEY",
        "MAX_TOKENS",
        "BYPASS",
    ],
)
def test_ordinary_value_is_no_secret(name):
    assert ServerSpec(name="server", env={name: "orders"}).secrets == set()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("at postgres://app:p@ss@db/orders", "at postgres://app:[secret]@db/orders"),
        ("at redis://:abc@cache", "at redis://:[secret]@cache"),
        (f"password={SECRET} host=db", "password=[secret] host=db"),
        (f"Authorization: Bearer {SECRET}", "Authorization: [secret]"),
        ("invoice 13 is on hold", "invoice 13 is on hold"),
    ],
)
def test_credentials_are_redacted_by_form(text, expected):
    assert redact_credentials(text) == expected
