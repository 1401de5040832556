import pytest

from structured_router.config.files import read_document
from structured_router.errors import UsageError
from tests.config.config_files import write_config_file


@pytest.mark.parametrize(
    ("text", "expected_message"), [("", "is empty"), ('{\n"mcpServers": {\n"a" 1}}', "line 3")]
)
def test_invalid_json_raises_usage_error(text, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        read_document(write_config_file("mcp.json", text))
