import shutil
import stat
from pathlib import Path, PurePath

import pytest

from structured_router import Policy, Router, ServerSpec
from structured_router.batch import run_batch
from structured_router.errors import ModelUnavailable, UsageError
from structured_router.testing import ScriptedModel, call, say
from tests.batch.helpers import OUTPUT_PATH, PROMPTS, TOOLS, read_output_rows, run_route_batch
from tests.conftest import FAULTY_SERVER, ROOT, read_call_log

FORMAT_1_DIRECTORY = ROOT / "tests" / "stored" / "format_1"


@pytest.mark.parametrize("removed_byte_count", [1, 2, 40, 400])
def test_run_resumes_after_truncated_line(ollama, removed_byte_count):
    run_route_batch(PROMPTS[:5], concurrency=4)
    OUTPUT_PATH.write_bytes(OUTPUT_PATH.read_bytes()[:-removed_byte_count])
    summary = run_route_batch(PROMPTS[:8], concurrency=4)
    assert [row["calls"][0]["arguments"]["v"] for row in read_output_rows()] == list(range(8))
    assert (summary.ok, len(ollama.decision_prompts)) == (8, 5 + 8 - summary.resumed)


def test_output_of_another_input_or_mode_is_rejected_and_unchanged(ollama):
    run_route_batch(PROMPTS[:3])
    batch_output = OUTPUT_PATH.read_text()
    for content, source, execute in (
        (batch_output, PROMPTS[1:], False),
        (batch_output, PROMPTS[:2], False),
        (batch_output, PROMPTS[:3], True),
        ("my notes", PROMPTS, False),
        ('{"id": 1}', PROMPTS, False),
    ):
        OUTPUT_PATH.write_text(content)
        with pytest.raises(UsageError, match="another input"):
            run_route_batch(source, execute=execute)
        assert OUTPUT_PATH.read_text() == content


def test_invalid_row_resumes_after_its_error_is_reworded(ollama):
    source = [{"id": "no-prompt"}, PROMPTS[0]]
    run_route_batch(source[:1])
    OUTPUT_PATH.write_text(OUTPUT_PATH.read_text().replace("Line 1: ", "Line 1: Reworded. "))
    summary = run_route_batch(source)
    assert (summary.resumed, summary.failed, summary.ok) == (1, 1, 1)


@pytest.mark.parametrize("replacement", ['"another-id"', '"no-prompt", "prompt": "Now valid"'])
def test_format_1_output_is_rejected_if_invalid_row_changed(ollama, tmp_path, replacement):
    shutil.copy(FORMAT_1_DIRECTORY / "route.out.jsonl", OUTPUT_PATH)
    original_input = (FORMAT_1_DIRECTORY / "route.jsonl").read_text()
    input_path = tmp_path / "in.jsonl"
    input_path.write_text(original_input.replace('"no-prompt"', replacement))
    with pytest.raises(UsageError, match=r"another input.*line 3"):
        run_route_batch(input_path)


@pytest.mark.parametrize(
    ("changed_name", "router_options", "batch_options"),
    [
        ("system", {"system": "Be brief."}, {}),
        ("model", {"model": "other-model"}, {}),
        ("strategy", {"strategy": "union"}, {}),
        ("tools", {"tools": [TOOLS[0] | {"description": "Changed."}]}, {}),
        ("min_confidence", {"policy": Policy(min_confidence=0.5)}, {}),
        ("min_write_confidence", {"policy": Policy(min_write_confidence=1)}, {}),
        ("max_calls", {"max_calls": 20}, {}),
        ("output schema", {}, {"output": {"type": "object"}}),
    ],
)
def test_changed_setting_is_rejected_by_name(ollama, changed_name, router_options, batch_options):
    ollama.models.append("other-model")
    run_route_batch(PROMPTS[:1])
    earlier_output = OUTPUT_PATH.read_text()
    with (
        Router(**{"model": "fake-model", "tools": TOOLS} | router_options) as router,
        pytest.raises(UsageError, match=f"Changed: {changed_name}\\."),
    ):
        run_batch(router, PROMPTS[:2], OUTPUT_PATH, **batch_options)
    assert OUTPUT_PATH.read_text() == earlier_output


def test_changed_host_concurrency_and_timeout_resume(ollama):
    run_route_batch(PROMPTS[:1])
    with Router("fake-model", tools=TOOLS, host=ollama.url, model_timeout=99) as router:
        summary = run_batch(router, PROMPTS[:2], OUTPUT_PATH, hosts=[ollama.url], concurrency=2)
    assert (summary.resumed, summary.ok) == (1, 2)


def test_journal_without_output_rejects_changed_setting():
    with (
        Router(ScriptedModel([ModelUnavailable("Down.")]), tools=TOOLS) as router,
        pytest.raises(ModelUnavailable),
    ):
        run_batch(router, ["Hi"], OUTPUT_PATH, execute=True)
    OUTPUT_PATH.unlink()
    with (
        Router(ScriptedModel([]), tools=TOOLS, system="Be brief.") as router,
        pytest.raises(UsageError, match=r"journal .* Changed: system"),
    ):
        run_batch(router, ["Hi"], OUTPUT_PATH, execute=True)


def test_files_are_private_and_redacted_and_batch_resumes():
    secret = "s3cret-value"
    server = ServerSpec.parse(FAULTY_SERVER).model_copy(update={"env": {"API_TOKEN": secret}})
    source = [{"id": secret, "prompt": f"Write {secret}", "note": [PurePath(secret)]}]
    model = ScriptedModel(
        [call("write", text=secret), ModelUnavailable(f"Down: {secret}"), say(f"Wrote {secret}.")]
    )
    OUTPUT_PATH.touch(mode=0o644)
    checked_names = set()

    def check_files(output_row, is_new):
        for path in Path().glob("out*"):
            assert stat.S_IMODE(path.stat().st_mode) == 0o600
            assert secret.encode() not in path.read_bytes()
            checked_names.add(path.name)

    with Router(model, [server], policy=Policy(allow=["write"])) as router:
        with pytest.raises(ModelUnavailable):
            run_batch(router, source, OUTPUT_PATH, execute=True, on_row=check_files)
        assert run_batch(router, source, OUTPUT_PATH, execute=True, on_row=check_files).ok == 1
        assert run_batch(router, source, OUTPUT_PATH, execute=True, on_row=check_files).resumed == 1
    assert checked_names == {"out.jsonl", "out.jsonl.journal", "out.jsonl.lock"}
    assert read_call_log() == [secret]
    assert all(f"Write {secret}" in str(prompt.messages) for prompt in model.prompts)
