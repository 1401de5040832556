import os
import subprocess
import sys

import httpx
import pytest

from structured_router.bootstrap import ensure_smollm, run_private_ollama
from tests.bootstrap.fake_binary import find_process_ids, posix_only


def test_package_import_does_not_load_download_dependencies():
    code = "import sys, structured_router.bootstrap; print(*sys.modules)"
    module_names = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"rattler", "huggingface_hub", "gguf"} & set(module_names)


@posix_only
@pytest.mark.live
@pytest.mark.timeout(900)
def test_real_ollama_generates_and_all_its_processes_exit():
    existing_child_ids = find_process_ids("ppid", os.getpid())
    with (
        run_private_ollama(notify=print) as url,
        httpx.Client(base_url=url, trust_env=False, timeout=300) as client,
    ):
        # The live tests import the same size into this cache, so it is downloaded only once.
        model = ensure_smollm(url, "360M", "135M", "1.7B", notify=print)
        model_details = client.post("/api/show", json={"model": model}).json()
        request = {"model": model, "prompt": "Hi", "stream": False, "options": {"num_predict": 1}}
        assert client.post("/api/generate", json=request).json()["done"]
        group_ids = find_process_ids("ppid", os.getpid()) - existing_child_ids
        runner_ids = {pid for group_id in group_ids for pid in find_process_ids("ppid", group_id)}
        assert runner_ids
        assert runner_ids < {
            pid for group_id in group_ids for pid in find_process_ids("pgid", group_id)
        }
    assert not any(find_process_ids("pgid", group_id) for group_id in group_ids)
    assert model_details["model_info"]["tokenizer.ggml.pre"] == "smollm"
    assert model_details["details"]["quantization_level"] == "Q8_0"
