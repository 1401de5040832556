import json

import pytest
from fastapi.testclient import TestClient

from examples.service.app import create_app
from structured_router.testing import ScriptedModel, call, say


def post_json(client, path, body, customer="customer-1"):
    response = client.post(f"/conversations/{path}", json=body, headers={"X-Customer": customer})
    lines = [line for line in response.text.splitlines() if line.startswith("data: ")]
    return response, [json.loads(line.removeprefix("data: ")) for line in lines]


@pytest.fixture
def paused_client():
    model = ScriptedModel([call("cancel_order", order_id=1041), say("It is cancelled.")])
    with TestClient(create_app(model)) as client:
        response, events = post_json(client, "a/messages", {"text": "Cancel order 1041"})
        assert "support desk" not in response.text
        client.approval = {"approved": True, "seal": events[-1]["answer"]["pending"]["seal"]}
        yield client


def test_owner_approves_once_in_a_second_request(paused_client):
    assert paused_client.app.state.orders[1041].status == "packed"
    _, events = post_json(paused_client, "a/approval", paused_client.approval)
    assert [event["type"] for event in events[:2]] == ["tool_started", "tool_finished"]
    assert events[-1]["answer"]["text"] == "It is cancelled."
    assert paused_client.app.state.orders[1041].status == "cancelled"
    assert post_json(paused_client, "a/approval", paused_client.approval)[0].status_code == 409


@pytest.mark.parametrize(("id", "expected_status"), [("a", 403), ("b", 404)])
def test_other_customer_cannot_approve(paused_client, id, expected_status):
    response, _ = post_json(paused_client, f"{id}/approval", paused_client.approval, "customer-2")
    assert response.status_code == expected_status
    assert paused_client.app.state.orders[1041].status == "packed"


def test_order_of_another_customer_aborts_the_turn():
    with TestClient(create_app(ScriptedModel([call("get_order_status", order_id=1042)]))) as client:
        response, events = post_json(client, "a/messages", {"text": "Where is order 1042?"})
        assert client.get("/ready").status_code == 200
    assert events[-1] == {"type": "error", "error": "ForeignOrder"}
    assert "sent" not in response.text
