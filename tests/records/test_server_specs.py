import pytest

from structured_router import ServerSpec


@pytest.mark.parametrize(
    ("spec", "expected_name"),
    [
        ("python tools/my_server.py", "my_server"),
        ("npx -y @scope/server-files@1.2 /data", "server-files"),
        ("uvx --token abcdef123 package", "package"),
        ("https://user:test-secret@mcp.invalid/x?key=abcdef123", "mcp.invalid"),
    ],
)
def test_server_name_contains_no_secret(spec, expected_name):
    assert ServerSpec.parse(spec).name == expected_name


def test_secrets_exclude_paths_and_similar_names():
    env = {"API_KEY": "abcdef1", "GIT_AUTHOR_NAME": "release bot", "KEY_FILE": "/etc/key.pem"}
    spec = ServerSpec(
        name="a", command=("x", "--no-auth", "/srv/data", "--token", "abcdef2"), env=env
    )
    assert spec.secrets == {"abcdef1", "abcdef2"}
