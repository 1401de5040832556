import csv
import json
import pickle
import stat
from pathlib import Path

import pytest

from structured_router import Router
from structured_router.batch import run_batch
from structured_router.errors import ModelUnavailable, UsageError
from structured_router.learning import learn_profile
from structured_router.storage.profiles import read_profile
from structured_router.testing import ScriptedModel, call, raw, say
from tests.cli.fork_server import run_forked_cli
from tests.routing.fake_probability_model import FakeProbabilityModel, define_tool, join_prompt

REFUND = define_tool(
    "refund", "Refund.", {"order": "integer"}, {"amount": "number", "note": "string"}
)
TOOLS = [REFUND, define_tool("track", "Track.", {"order": "integer"}, read_only=True)]
TABLE = (
    "\ufeffSupport export\r\n\r\nText;Right Tool;Order;amount;note\r\n"
    "money back for 71, 12,50, says Quill;Refund;71;12,50;Quill\r\n;;;;\r\n"
    "where is 72;track;72;;\r\nthanks;none;;;\r\n"
)


@pytest.fixture
def profile():
    Path("cases.csv").write_text(TABLE)
    with Router(FakeProbabilityModel([]), tools=TOOLS, embeddings=False) as router:
        learn_profile(router, "cases.csv", "profile.json", prompt_column="text")
    return Path("profile.json")


def test_spreadsheet_becomes_a_private_profile(profile):
    assert [example.calls for example in read_profile(profile).examples] == [
        (("refund", {"order": 71, "amount": 12.5, "note": "Quill"}),),
        (("track", {"order": 72}),),
        (),
    ]
    assert stat.S_IMODE(profile.stat().st_mode) == 0o600
    assert not Path("profile.json.progress").exists()


def test_value_of_an_example_never_reaches_another_call(profile):
    drafts = [("refund", {"order": 71}), ("refund", {"order": 90, "note": "Quill"})]
    model = FakeProbabilityModel(drafts)
    router = Router(model, tools=TOOLS, profile=profile, embeddings=False)
    with router:
        decision = router.route("money back for 90")
    assert [each.arguments for each in decision.calls] == [{"order": 90}]
    prompts = [join_prompt(each) for each in model.prompts if each.format]
    assert ["money back for 71" in each for each in prompts] == [True, False]


def test_pickled_router_carries_its_profile(profile):
    data = pickle.dumps(Router("fake", profile=profile))
    profile.unlink()
    assert len(pickle.loads(data).aio.profile.examples) == 3


@pytest.mark.parametrize(
    ("model", "tools", "expected"),
    [
        (ScriptedModel([]), TOOLS, "made for the model fake, not scripted"),
        (FakeProbabilityModel([]), TOOLS[:1], "missing: track"),
        (FakeProbabilityModel([]), [REFUND | {"description": "Pay."}, TOOLS[1]], "changed: refund"),
    ],
)
def test_profile_for_another_model_or_other_tools_is_refused(profile, model, tools, expected):
    with (
        pytest.raises(UsageError, match=f"{expected}.*`learn`"),
        Router(model, tools=tools, profile=profile) as router,
    ):
        router.route("where is 5")


def test_learn_resumes_and_hides_each_measured_row_from_its_examples():
    rows = [{"prompt": f"where is {n}", "tool": "track", "order": n} for n in (11, 12)]
    script = [say("No."), say("No."), ModelUnavailable("down")]
    with (
        Router(ScriptedModel(script), tools=TOOLS, embeddings=False) as router,
        pytest.raises(ModelUnavailable),
    ):
        learn_profile(router, rows, "profile.json")
    with Router(ScriptedModel([say("No.")] * 2), tools=TOOLS, embeddings=False) as router:
        assert learn_profile(router, rows, "profile.json").after.missed_calls == 2
    model = FakeProbabilityModel([])
    with Router(model, tools=TOOLS, embeddings=False) as router:
        learn_profile(router, rows, "profile.json")
    assert [join_prompt(each).count("where is 11") for each in model.prompts[-2:]] == [1, 1]


def test_bad_rows_and_too_few_rows_are_refused_before_any_decision():
    rows = [{"prompt": "where is it", "tool": "track", "order": "seven"}]
    Path("notes.json").write_text("{}")
    with Router(ScriptedModel([]), tools=TOOLS, embeddings=False) as router:
        with pytest.raises(UsageError, match=r"Line 1: The `order` cell"):
            learn_profile(router, rows, "profile.json")
        with pytest.raises(UsageError, match="needs at least 59"):
            learn_profile(router, rows, "profile.json", max_error=0.05)
        with pytest.raises(UsageError, match="not a profile"):
            learn_profile(router, rows, "notes.json")


def test_unproven_error_rate_flags_every_row():
    rows = [{"prompt": f"where is {n}", "tool": "track", "order": n} for n in range(5)]
    options = {"tools": TOOLS, "embeddings": False}
    with Router(FakeProbabilityModel([]), **options) as router:
        assert learn_profile(router, rows, "profile.json", max_error=0.5).error_bound.threshold == 1
    with Router(
        FakeProbabilityModel([("track", {"order": 9})]), profile="profile.json", **options
    ) as router:
        assert run_batch(router, ["where is 9"], "out.jsonl").review == 1


def test_typed_output_is_learned():
    schema = {"properties": {"mood": {"enum": ["glad", "cross"]}}, "required": ["mood"]}
    with Router(ScriptedModel([raw('{"mood": "glad"}')] * 2), embeddings=False) as router:
        report = learn_profile(
            router, [{"prompt": "Hooray", "Mood": "Glad"}], "p.json", output=schema
        )
    assert (report.after.correct, read_profile("p.json").examples[0].label) == (1, "output")


@pytest.mark.parametrize(("threshold", "expected"), [(0.01, "fake"), (1, "scripted")])
def test_unsure_decision_goes_to_the_second_model(threshold, expected):
    options = {"escalate_to": ScriptedModel([call("track", order=5)]), "escalate_below": threshold}
    with Router(FakeProbabilityModel([("track", {"order": 5})]), tools=TOOLS, **options) as router:
        run_batch(router, ["track 5"], "out.jsonl")
    assert json.loads(Path("out.jsonl").read_text())["model"] == expected


@pytest.mark.parametrize("cases_name", ["cases.jsonl", "cases.csv"])
def test_table_goes_through_batch_and_review_to_the_cases(ollama, cases_name):
    Path("tools.json").write_text(json.dumps(TOOLS))
    Path("in.csv").write_text('Key,Text\n=1+1,"track {""order"": 1}"\nb,@SUM(A1)\nc,later\n')
    Path("cases.csv").write_text("Key;Text;Tool;order\nz;old;;")
    options = ["--tools", "tools.json", "--prompt-column", "text", "--id-column", "key"]
    batch = ["batch", "in.csv", "--min-confidence", "0.5", *options, "--out"]
    assert run_forked_cli(*batch, "in.csv").returncode == 2
    assert run_forked_cli(*batch, "out.csv").returncode == 3
    first, second, _ = csv.DictReader(Path("out.csv").read_text("utf-8-sig").splitlines())
    assert (first["id"], first["tool"], first["order"]) == ("'=1+1", "track", "1")
    assert second["prompt"] == "'@SUM(A1)"
    review = ["review", "out.csv", "--cases", cases_name, *options]
    answers = 'a\nc\ntrack {"order": "x"}\nc\ntrack {"order": 2}\ns\n'
    assert "Added 2 of 3" in run_forked_cli(*review, stdin=answers).stdout
    assert "Added 0 of 1" in run_forked_cli(*review).stdout
    run_forked_cli("learn", cases_name, "--out", "p.json", *options)
    assert [x.calls for x in read_profile("p.json").examples[-2:]] == [
        (("track", {"order": n}),) for n in (1, 2)
    ]


def test_report_compares_models_and_keeps_text_as_text(ollama):
    ollama.models.append("other")
    Path("tools.json").write_text(json.dumps(TOOLS))
    Path("cases.csv").write_text("prompt,tool,order\n<script>alert(1)</script>,track,1\n")
    options = ["--tools", "tools.json", "-m", "fake-model", "--compare", "other", "--json"]
    report = json.loads(run_forked_cli("eval", "cases.csv", *options, "--report", "r.html").stdout)
    assert report["comparisons"]["other"]["confusion"] == {"track": {"(no call)": 1}}
    assert report["coverage"] == [{"threshold": 0, "rows": 1, "coverage": 1, "error": 1}]
    html = Path("r.html").read_text()
    assert "&lt;script&gt;" in html and "<script" not in html and "<svg" in html
