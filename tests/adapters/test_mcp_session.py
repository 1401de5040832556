import pytest

from structured_router import Router, ServerSpec
from structured_router.errors import ServerError
from tests.conftest import FAULTY_SERVER


def test_tool_list_change_notification_refreshes_tools(faulty_router):
    faulty_router.call("add_tool")
    assert faulty_router.call("added_tool").text == "new"


def test_elicitation_calls_the_callback():
    async def elicit(question):
        assert (question.message, list(question.form["properties"])) == (
            "Which colour?",
            ["colour"],
        )
        return {"colour": "teal"}

    with Router(servers=[FAULTY_SERVER], elicit=elicit) as router:
        assert router.call("ask_colour").text == "teal"


def test_startup_failure_is_logged_and_other_servers_start(notes, caplog):
    failing_spec = ServerSpec(
        name="broken",
        command=("sh", "-c", "echo no $API_KEY here >&2"),
        env={"API_KEY": "test-secret"},
    )
    with Router(servers=[failing_spec, notes]) as router:
        assert router.toolset.names == ("read", "forget")
    assert "broken did not start" in caplog.text and "no [secret] here" in caplog.text


@pytest.mark.parametrize(
    ("spec", "expected_message"),
    [
        ("no-such-program", "no program no-such-program"),
        ("sleep 60", "did not respond in 1 s"),
        ("{}/mcp", "Check its URL"),
    ],
)
def test_startup_error_names_the_cause(spec, expected_message, unreachable_url):
    with (
        pytest.raises(ServerError, match=expected_message),
        Router(servers=[spec.format(unreachable_url)], startup_timeout=1),
    ):
        pass
