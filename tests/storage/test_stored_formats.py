"""Opens the files that commit e0dc3c1 wrote. `stored/write_format_1.py` says how each arose."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from structured_router import Router, SqliteStore
from structured_router.batch import run_batch
from structured_router.errors import ConversationError
from structured_router.servers.memory import build_server
from structured_router.testing import ScriptedModel, call, say
from tests.cli.fork_server import run_forked_cli
from tests.conftest import ROOT


@pytest.fixture(autouse=True)
def format_1_files(isolate_environment):
    shutil.copytree(ROOT / "tests" / "stored" / "format_1", ".", dirs_exist_ok=True)


def read_rows(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def test_finished_conversation_opens_whole():
    conversation = SqliteStore("conversations.db").get("finished")
    assert (conversation.system, conversation.servers) == ("Be brief.", ("notes",))
    assert [turn.prompt for turn in conversation.turns] == [
        *("Read café and pay 2", "Pay 13", "Read slow", "Forget a", "Count")
    ]
    read_run, pay_run = conversation.turns[0].runs
    assert (read_run.call, read_run.result.text) == (call("read", key="café"), "note café")
    assert pay_run.result.structured == {"paid": 2}
    assert [conversation.turns[index].response for index in (0, 3, 4)] == [
        *("Read and paid.", "Kept.", '{"count": 2}')
    ]


def test_migration_gives_each_call_an_id_and_its_outcome():
    store = SqliteStore("conversations.db")
    turns = [*store.get("finished").turns, store.get("blocked").turn]
    runs = [run for turn in turns for run in turn.runs]
    assert [run.result.outcome for run in runs] == [
        *("succeeded", "succeeded", "failed", "unknown", "not_run", "not_run")
    ]
    assert [run.result.call_id for run in runs] == [run.id for run in runs]
    assert len({run.id for run in runs}) == len(runs)
    assert SqliteStore("conversations.db").get("finished") == store.get("finished")


def test_corrupt_turn_fails_only_its_own_conversation():
    with closing(sqlite3.connect("conversations.db")) as database, database:
        database.execute("UPDATE turns SET turn = '{' WHERE conversation = 'blocked'")
    store = SqliteStore("conversations.db")
    assert len(store.get("finished").turns) == 5
    with pytest.raises(ConversationError):
        store.get("blocked")
    store.delete("blocked")
    assert store.get("blocked") is None


def test_finished_conversation_continues(notes):
    store = SqliteStore("conversations.db")
    earlier_turns = store.get("finished").turns
    with Router(ScriptedModel([say("Hello.")]), [notes], store=store) as router:
        router.ask("Hi", "finished")
    *turns, last_turn = SqliteStore("conversations.db").get("finished").turns
    assert (tuple(turns), last_turn.response) == (earlier_turns, "Hello.")


def test_paused_calls_resume_with_their_seals(notes):
    store = SqliteStore("conversations.db")
    with Router(ScriptedModel([say("Gone.")]), [notes], store=store) as router:
        paused = router.resume("paused", approved=True, seal="94887f8defaec0af")
        assert (paused.pending.call, notes.calls) == (call("forget", key="b"), ["a"])
        assert router.resume("paused", approved=True).text == "Gone."
    assert notes.calls == ["a", "b"]


def test_paused_call_resumes_on_its_bundled_server(ollama, monkeypatch):
    monkeypatch.setenv("STRUCTURED_ROUTER_HOME", str(Path.cwd()))
    process = run_forked_cli(
        "resume", "paused-memory", "--approve", "--json", "-m", ollama.models[0]
    )
    assert json.loads(process.stdout)["calls"][0]["result"] == "Saved as memory 4."


def test_interrupted_call_is_reported_and_not_repeated(notes):
    store = SqliteStore("conversations.db")
    with Router(ScriptedModel([say("Check it.")]), [notes], store=store) as router:
        assert "unknown" in router.resume("killed", approved=True).text
    assert notes.calls == []


def test_half_finished_route_batch_continues(notes):
    earlier_output = Path("route.out.jsonl").read_text()
    with Router(ScriptedModel([call("read", key="g"), call("read", key="h")]), [notes]) as router:
        summary = run_batch(router, "route.jsonl", "route.out.jsonl")
    assert (summary.rows, summary.resumed, summary.ok, summary.failed) == (8, 6, 4, 4)
    assert Path("route.out.jsonl").read_text().startswith(earlier_output)
    assert [row["id"] for row in read_rows("route.out.jsonl")[6:]] == ["g", "h"]


def test_half_finished_execute_batch_repeats_no_call():
    paid_invoices = []

    def pay(invoice: int) -> str:
        paid_invoices.append(invoice)
        return "paid"

    model = ScriptedModel([say("Check 4."), call("pay", invoice=5), say("Paid.")])
    with Router(model, tools=[pay]) as router:
        summary = run_batch(router, "execute.csv", "execute.out.jsonl", execute=True)
    interrupted_row = read_rows("execute.out.jsonl")[2]
    assert (summary.rows, summary.resumed, paid_invoices) == (4, 2, [5])
    assert interrupted_row["calls"][0]["result"] == '{"paid": 3}'
    assert "unknown" in interrupted_row["calls"][1]["result"]


def test_memory_database_opens_whole():
    with Router(servers=[build_server(Path("memory.db"))]) as router:
        assert json.loads(router.call("browse").text)["memories"] == [
            {"id": 2, "content": "Le café est fermé", "time": "2025-04-01T09:30+01:00"},
            {
                "id": 1,
                "content": "The dog is Rex",
                "topic": "pets",
                "tags": ["dog", "name"],
                "time": "2025-03-14",
            },
        ]
        assert "Rex" in router.call("search", {"query": "dogs"}).text
        assert router.call("remember", {"content": "A new note"}).text == "Saved as memory 4."


def test_format_2_opens_and_resumes(notes):
    shutil.copy(ROOT / "tests" / "stored" / "format_2" / "conversations.db", "second.db")
    store = SqliteStore("second.db")
    assert store.get("finished").turns[0].response == "Read and paid."
    with Router(ScriptedModel([]), [notes], store=store) as router:
        assert router.resume("paused", approved=True).pending.call == call("forget", key="b")
