import pytest

from structured_router import InvalidCall, Toolset
from tests.schema.assertions import assert_safe_format
from tests.schema.sample_schemas import EDGE_CASE_SCHEMAS, build_tool_definition


@pytest.mark.parametrize("name", EDGE_CASE_SCHEMAS)
def test_edge_case_schemas_lower_to_safe_formats(name):
    toolset = Toolset([build_tool_definition(EDGE_CASE_SCHEMAS[name])])
    assert toolset.names == ("t",)
    assert_safe_format(toolset.format)


def test_unenforced_constraint_is_listed_and_validated():
    toolset = Toolset([build_tool_definition(EDGE_CASE_SCHEMAS["pattern"])])
    assert toolset.unenforced("t") == ("v: pattern",)
    with pytest.raises(InvalidCall, match=r"v: .*does not match"):
        toolset.validate("t", {"v": "1234"})
