import pytest

from structured_router import AsyncRouter, Policy
from structured_router.proxy import step_cache
from tests.proxy.conftest import OLLAMA_CHAT_PATH, build_chat_body, serve_proxy

EARLIER_TURN_WITHOUT_IDS = [
    {"role": "user", "content": "Call u."},
    {"role": "assistant", "tool_calls": [{"function": {"name": "u", "arguments": {"v": 0}}}]},
    {"role": "tool", "content": "zero"},
    {"role": "assistant", "content": "Done."},
]


@pytest.fixture
def client(ollama, notes):
    with serve_proxy(AsyncRouter(servers=[notes], policy=Policy(allow=["forget"]))) as client:
        yield client


def fetch_message(client, body):
    return client.post(OLLAMA_CHAT_PATH, json=body).json()["message"]


@pytest.mark.parametrize("history", [[], EARLIER_TURN_WITHOUT_IDS], ids=["first", "second_turn"])
@pytest.mark.parametrize("drop_ids", [False, True])
def test_hidden_call_runs_once_and_is_restored(client, ollama, notes, history, drop_ids):
    body = build_chat_body('forget {"key": "a"}\nt {"v": 1}')
    body["messages"][:0] = history
    message = fetch_message(client, body)
    (call,) = message["tool_calls"]
    assert call["function"]["name"] == "t"
    result_message = {"role": "tool", "content": "one"}
    if drop_ids:
        del call["id"]
    else:
        result_message["tool_call_id"] = call["id"]
    body["messages"] += [message, result_message]
    fetch_message(client, body)
    assert notes.calls == ["a"]
    assert ollama.decision_prompts[-1].count("forgot a") == 1


def test_hidden_steps_keep_order_across_requests(client, ollama, notes):
    body = build_chat_body('forget {"key": "a"}\nt {"v": 1}')
    # The fake model makes the calls that the last tool result lists.
    for result_text in ('first result\nforget {"key": "b"}\nu {"v": 2}', "second result"):
        message = fetch_message(client, body)
        body["messages"] += [message, {"role": "tool", "content": result_text}]
    fetch_message(client, body)
    prompt = ollama.decision_prompts[-1]
    expected_order = ["forgot a", "first result", "forgot b", "second result"]
    assert notes.calls == ["a", "b"]
    assert [prompt.count(text) for text in expected_order] == [1, 1, 1, 1]
    assert sorted(expected_order, key=prompt.index) == expected_order


def test_hidden_steps_are_not_restored_into_another_conversation(client, ollama):
    message = fetch_message(client, build_chat_body('forget {"key": "a"}\nt {"v": 1}'))
    del message["tool_calls"][0]["id"]
    other_body = build_chat_body('t {"v": 1}')
    other_body["messages"] += [message, {"role": "tool", "content": "one"}]
    assert fetch_message(client, other_body)["content"] == "Result of t: one"
    assert "forgot a" not in ollama.decision_prompts[-1]


def start_turn(client, prompt, *, drop_ids=False, **fields):
    """Return the body that continues the turn with the result of the client's call."""
    body = build_chat_body(f'{prompt}\nt {{"v": 1}}', **fields)
    message = fetch_message(client, body)
    if drop_ids:
        del message["tool_calls"][0]["id"]
    body["messages"] += [message, {"role": "tool", "content": "one"}]
    return body


def test_call_id_restores_steps_although_system_prompt_changed(client, ollama):
    body = start_turn(client, 'forget {"key": "a"}')
    body["messages"].insert(0, {"role": "system", "content": "It is 14:05."})
    fetch_message(client, body)
    assert "forgot a" in ollama.decision_prompts[-1]


@pytest.mark.parametrize("drop_ids", [False, True])
def test_equal_turns_of_two_users_keep_their_own_results(billing, billing_client, drop_ids):
    billing.failing_invoices.add(13)
    first_body = start_turn(billing_client, 'pay {"invoice": 13}', drop_ids=drop_ids, user="a")
    billing.failing_invoices.clear()
    second_body = start_turn(billing_client, 'pay {"invoice": 13}', drop_ids=drop_ids, user="b")
    assert "The call to pay failed" in fetch_message(billing_client, first_body)["content"]
    assert fetch_message(billing_client, second_body)["content"] == "Result of t: one"


@pytest.mark.parametrize("drop_ids", [False, True])
@pytest.mark.parametrize(
    "last_message", [None, {"role": "user", "content": "Go on."}], ids=["result", "user_message"]
)
def test_failure_reaches_final_answer_after_client_calls(
    billing, billing_client, drop_ids, last_message
):
    billing.failing_invoices.add(13)
    body = start_turn(billing_client, 'pay {"invoice": 13}', drop_ids=drop_ids)
    body["messages"][-1]["content"] = 'one\npay {"invoice": 14}\nu {"v": 2}'
    message = fetch_message(billing_client, body)
    if drop_ids:
        del message["tool_calls"][0]["id"]
    body["messages"] += [message, {"role": "tool", "content": "two"}, *filter(None, [last_message])]
    assert fetch_message(billing_client, body)["content"].startswith("The call to pay failed")
    assert billing.payments == [14]


@pytest.mark.parametrize("drop_ids", [False, True])
def test_evicted_write_returns_409_until_next_user_message(ollama, billing, monkeypatch, drop_ids):
    monkeypatch.setattr(step_cache, "MAX_STEP_BYTES", 1)
    with serve_proxy(billing.build_router()) as client:
        body = start_turn(client, 'pay {"invoice": 13}', drop_ids=drop_ids)
        response = client.post(OLLAMA_CHAT_PATH, json=body)
        assert response.status_code == 409
        assert "pay (succeeded)" in response.json()["error"]
        body["messages"].append({"role": "user", "content": "Thanks."})
        assert fetch_message(client, body)["content"] == "Thanks."
    assert billing.payments == [13]


def test_write_before_restart_is_detected_from_call_id(ollama, billing, billing_client):
    body = start_turn(billing_client, 'pay {"invoice": 13}')
    with serve_proxy(billing.build_router()) as restarted_client:
        assert restarted_client.post(OLLAMA_CHAT_PATH, json=body).status_code == 409
