import asyncio
import json
import os
import sqlite3
from contextlib import closing

import pytest

from structured_router.servers import memory
from tests.servers.clients import call_bundled_tool, call_over_stdio


def get_memory_ids(tool, **arguments):
    text = call_bundled_tool(memory, tool, **arguments)
    return (
        []
        if text == "No memories found."
        else [entry["id"] for entry in json.loads(text)["memories"]]
    )


def test_memory_processes_share_a_new_database_over_stdio(tmp_path, database_path):
    custom_path = tmp_path / "chosen.db"
    calls = [("remember", {"content": f"note {index}"}) for index in range(10)]

    async def run_two_servers():
        runs = (
            call_over_stdio(memory, tmp_path, calls, "--db", str(custom_path)) for _ in range(2)
        )
        return await asyncio.gather(*runs)

    first_results, second_results = asyncio.run(run_two_servers())
    assert set(first_results + second_results) == {
        f"Saved as memory {index}." for index in range(1, 21)
    }
    assert not database_path.parent.exists()
    database_path.parent.mkdir()
    custom_path.rename(database_path)
    assert len(get_memory_ids("search", query="note", limit=50)) == 20


def test_results_are_compact_json_without_empty_fields():
    call_bundled_tool(
        memory, "remember", content="Café", topic="", tags=["a", " a", ""], time="2025-03-14"
    )
    assert call_bundled_tool(memory, "recall", topic="", tag=None) == (
        '{"memories":[{"id":1,"content":"Café","tags":["a"],"time":"2025-03-14"}]}'
    )


def test_recall_matches_exact_labels_and_literal_substrings():
    call_bundled_tool(memory, "remember", content="100% DÉJÀ vu", topic="work", tags=["q1", "plan"])
    call_bundled_tool(
        memory, "remember", content="100 pushups", topic="workout", tags=["q10", "plan"]
    )
    assert get_memory_ids("recall", topic="work") == get_memory_ids("recall", tag="q1") == [1]
    assert (
        get_memory_ids("recall", contains="0%") == get_memory_ids("recall", contains="déjà") == [1]
    )
    assert (
        get_memory_ids("recall", topic="work", tag="q10")
        == get_memory_ids("recall", contains="_")
        == []
    )
    assert get_memory_ids("recall", tag="plan") == [2, 1]
    assert json.loads(call_bundled_tool(memory, "recall", limit=1))["more"] is True


def test_recall_searches_for_a_topic_that_no_memory_has():
    call_bundled_tool(memory, "remember", content="The gate code is 77")
    assert get_memory_ids("recall", topic="gate code") == [1]
    assert get_memory_ids("recall", topic="gate code", tag="home") == [1]
    assert get_memory_ids("recall", tag="gate") == []


def test_recall_compares_across_time_zones_and_includes_the_until_date():
    for time in ["2025-03-15T01:00+09:00", "2025-03-14T23:59:59.9", "2025-03-14T19:00-05:00"]:
        call_bundled_tool(memory, "remember", content="event", time=time)
    assert get_memory_ids("recall", since="2025-03-14", until="2025-03-14") == [2, 1]
    assert get_memory_ids("recall", until="2025-03-14T16:00Z") == [1]
    assert get_memory_ids("recall", since="2025-03-15", until="9999-12-31") == [3]


def test_search_stems_ranks_and_escapes_query_syntax():
    for content in ["Dogs need running", "What is my car? It is my pride", "A dog barked"]:
        call_bundled_tool(memory, "remember", content=content, topic="home")
    assert get_memory_ids("search", query="What is my dog's run?") == [1, 3]
    assert sorted(get_memory_ids("search", query="homes")) == [1, 2, 3]
    for query in ['"car', "NOT car", "text:car*", "NEAR(car, -x) AND ^", "car\0'; --"]:
        assert get_memory_ids("search", query=query) == [2]
    assert get_memory_ids("search", query="?! _") == []


def test_search_forgives_a_prefix_and_a_typo_and_puts_the_newest_first():
    for content in ["Passport in the desk", "The passport is now in the safe", "My car is red"]:
        call_bundled_tool(memory, "remember", content=content)
    for query in ["passport", "passp", "Where is my pasport?"]:
        assert get_memory_ids("search", query=query) == [2, 1]
    assert get_memory_ids("search", query="What is my blood type?") == []


def test_replaced_memory_is_kept_and_no_longer_found():
    for content in ["The gate code is 77", "The boiler is old"]:
        call_bundled_tool(memory, "remember", content=content)
    arguments = {"content": "The gate code is 88"}
    assert "replaces=2" in call_bundled_tool(
        memory, "remember", **arguments, replaces=2, expect_error=True
    )
    call_bundled_tool(memory, "remember", **arguments, replaces=1)
    assert get_memory_ids("search", query="gate") == [3]
    assert get_memory_ids("recall", contains="gate") == [3]
    entries = json.loads(call_bundled_tool(memory, "browse"))["memories"]
    assert [(x["id"], "replaced" in x) for x in entries] == [(3, False), (2, False), (1, True)]


def test_browse_cursor_is_stable_across_inserts_and_deletes():
    for index in range(4):
        call_bundled_tool(memory, "remember", content=f"note {index}")
    first_page = json.loads(call_bundled_tool(memory, "browse", limit=2))
    assert [entry["id"] for entry in first_page["memories"]] == [4, 3]
    call_bundled_tool(memory, "forget", id=3)
    call_bundled_tool(memory, "remember", content="late")
    assert get_memory_ids("browse", cursor=first_page["next_cursor"], limit=2) == [2, 1]
    assert "next_cursor" not in call_bundled_tool(
        memory, "browse", cursor=first_page["next_cursor"], limit=2
    )


def test_forget_erases_content_and_never_reuses_the_id(database_path):
    call_bundled_tool(memory, "remember", content="zanzibar")
    assert call_bundled_tool(memory, "forget", id=1) == "Deleted memory 1."
    assert b"zanzibar" not in database_path.read_bytes()
    assert call_bundled_tool(memory, "remember", content="other") == "Saved as memory 2."
    assert "No memory has id 1" in call_bundled_tool(memory, "forget", id=1, expect_error=True)
    assert get_memory_ids("search", query="zanzibar") == []


@pytest.mark.parametrize(
    ("tool", "arguments", "expected_error"),
    [
        ("remember", {"content": " "}, "empty"),
        ("remember", {"content": "x" * 4001}, "limit is 4000"),
        ("remember", {"content": "x", "topic": "x" * 101}, "limit is 100"),
        ("remember", {"content": "x", "tags": ["x"] * 21}, "limit is 20"),
        ("remember", {"content": "x", "time": "yesterday"}, "Cannot parse the time"),
        ("remember", {"content": "x", "time": "2025-02-30"}, "Cannot parse the time"),
        ("recall", {"since": "2025-03-02", "until": "2025-03-01"}, "Swap"),
        ("browse", {"limit": 51}, "50"),
        ("forget", {"id": 2**63}, "out of range"),
    ],
)
def test_invalid_arguments_are_rejected(tool, arguments, expected_error):
    assert expected_error in call_bundled_tool(memory, tool, expect_error=True, **arguments)
    assert get_memory_ids("browse") == []


@pytest.mark.parametrize(
    ("statement", "expected_error"),
    [("PRAGMA user_version = 2", "Upgrade"), ("CREATE TABLE t (x)", "not a memory database")],
)
def test_newer_or_unrelated_database_is_not_modified(database_path, statement, expected_error):
    database_path.parent.mkdir()
    with closing(sqlite3.connect(database_path)) as connection:
        connection.execute(statement)
    original_bytes = database_path.read_bytes()
    assert expected_error in call_bundled_tool(memory, "remember", content="x", expect_error=True)
    assert database_path.read_bytes() == original_bytes


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_default_database_has_owner_only_permissions(tmp_path, monkeypatch):
    monkeypatch.delenv("STRUCTURED_ROUTER_HOME")
    monkeypatch.setattr("platformdirs.user_data_path", lambda name: tmp_path / name)
    path = tmp_path / "structured-router" / "memory.db"
    call_bundled_tool(memory, "remember", content="x")
    assert path.stat().st_mode & 0o777 == 0o600
    path.chmod(0o644)
    call_bundled_tool(memory, "browse")
    assert path.stat().st_mode & 0o777 == 0o600
