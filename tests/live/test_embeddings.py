"""Downloads the real embedding model. Requires the hub, but no Ollama server."""

import importlib.util
import os
import subprocess
import sys

import pytest

pytestmark = [
    pytest.mark.live,
    pytest.mark.skipif(sys.platform != "linux", reason="relies on XDG_CACHE_HOME"),
    pytest.mark.skipif(not importlib.util.find_spec("onnxruntime"), reason="requires onnxruntime"),
]

EMBED_SOURCE = """
from structured_router.adapters.embeddings import MiniLM
embedder = MiniLM()
assert embedder.available()
print(embedder.embed(["text"]).shape)
"""


def test_first_use_downloads_the_model_without_progress_bars_or_telemetry(tmp_path, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    process = subprocess.run(
        [sys.executable, "-c", EMBED_SOURCE],
        env=os.environ | {"XDG_CACHE_HOME": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert process.stdout == "(1, 384)\n", process.stderr
    assert "%|" not in process.stderr
    # ONNX Runtime's telemetry stores its device id and event queue in this directory.
    assert not (tmp_path / "Microsoft").exists()
