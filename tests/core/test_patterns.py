import pytest
from mcp.server import MCPServer

from structured_router import Policy, Router, ServerSpec
from structured_router.errors import UsageError
from structured_router.testing import ScriptedModel, call, say

UNAVAILABLE_SERVER = ServerSpec(name="dev", command=("no-such-program",))


def refund_order(order_id: int) -> str:
    return "refunded"


def build_database_server(name):
    server = MCPServer(name, log_level=None)
    server.add_tool(lambda: "dropped", name="drop_table")
    return server


@pytest.mark.parametrize(
    ("pattern", "suggestion"),
    [
        ("refund_ordr", "refund_order"),
        ("Refund_Order", "refund_order"),
        ("pay_back", "refund_order"),
        ("refnd_*", "refund_*"),
        ("*_ORDER", "*_order"),
    ],
)
@pytest.mark.parametrize("setting", ["allow", "ask", "deny", "only", "exclude"])
def test_misspelt_name_is_an_error_with_a_suggestion(setting, pattern, suggestion):
    options = {setting: [pattern]}
    options = options if setting in ("only", "exclude") else {"policy": Policy(**options)}
    with pytest.raises(UsageError) as error, Router(tools=[refund_order], **options):
        pass
    assert f"Did you mean {suggestion!r}?" in str(error.value)


def test_misspelt_name_is_an_error_in_a_later_policy():
    with Router(tools=[refund_order]) as router:
        router.policy = Policy(deny=["refund_ordr"])
        with pytest.raises(UsageError, match="refund_order"):
            router.ask("Refund 1")


def test_misspelt_name_is_an_error_while_another_server_is_down():
    router = Router(
        None, [UNAVAILABLE_SERVER], tools=[refund_order], policy=Policy(ask=["refund_ordr"])
    )
    with pytest.raises(UsageError, match="refund_order"), router:
        pass


def test_comma_list_in_one_entry_is_an_error():
    router = Router(tools=[refund_order], policy=Policy(deny=["refund*,pay*"]))
    with pytest.raises(UsageError, match="its own entry"), router:
        pass


@pytest.mark.parametrize(
    "options",
    [
        {"policy": Policy(deny=["delete_*"])},
        {"policy": Policy(deny=["forget"]), "optional_patterns": ["forget"]},
        {"policy": Policy(deny=["dev/refund_order", "purge"]), "servers": [UNAVAILABLE_SERVER]},
    ],
    ids=["wildcard", "standing-rule", "unavailable-server"],
)
def test_pattern_that_may_match_nothing_is_accepted(options):
    with Router(tools=[refund_order], **options) as router:
        assert router.toolset.names == ("refund_order",)


@pytest.mark.parametrize("is_dev_available", [True, False])
def test_prefixed_ban_holds_whichever_servers_are_up(is_dev_available):
    dev_server = build_database_server("dev") if is_dev_available else UNAVAILABLE_SERVER
    name = "prod_drop_table" if is_dev_available else "drop_table"
    policy = Policy(allow=["*"], deny=["prod_*"])
    model = ScriptedModel([call(name), say("No.")])
    with Router(model, [build_database_server("prod"), dev_server], policy=policy) as router:
        assert router.ask("Drop the table").calls[0].state == "blocked"
