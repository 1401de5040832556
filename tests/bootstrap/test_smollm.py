import json
import socket
import threading
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer

import gguf
import huggingface_hub
import pytest

from structured_router.bootstrap import ModelNotServed, ensure_smollm
from structured_router.bootstrap.smollm import CHECKPOINTS, MODEL_FILENAMES
from structured_router.errors import SetupError, UsageError


@contextmanager
def serve_handler(handler_class):
    with HTTPServer(("127.0.0.1", 0), handler_class) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()


class SilentHandler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        """Suppress the access log, because tests assert that stderr is empty."""


class OllamaHandler(SilentHandler):
    """Accepts every request, and tracks created and deleted models in `server.model_names`."""

    def handle_request(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path == "/api/create":
            self.server.model_names.add(json.loads(body)["model"])
        if self.path == "/api/delete":
            self.server.model_names.discard(json.loads(body)["model"])
        response_body = {
            "models": [{"model": name} for name in self.server.model_names],
            "modelfile": f"FROM {self.server.model_path}",
            "model_info": {},
        }
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(response_body).encode())

    do_GET = do_POST = do_DELETE = handle_request


class HubHandler(SilentHandler):
    """Serves `{}` for every file, unless `server.status_by_size` has an error for the model."""

    def handle_request(self):
        self.server.request_paths.append(self.path)
        size = self.path.split("-")[1]
        self.send_response(self.server.status_by_size.get(size, 200))
        self.send_header("X-Repo-Commit", CHECKPOINTS[size].revision)
        self.send_header("ETag", '"placeholder"')
        self.send_header("Content-Length", "2")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(b"{}")

    do_GET = do_HEAD = handle_request


@pytest.fixture
def ollama_server(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "blob.gguf", "llama")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    with serve_handler(OllamaHandler) as server:
        server.model_names, server.model_path = set(), tmp_path / "blob.gguf"
        yield server


@pytest.fixture(autouse=True)
def hub_server(monkeypatch):
    with serve_handler(HubHandler) as server:
        server.status_by_size, server.request_paths = {}, []
        download = partial(huggingface_hub.hf_hub_download, endpoint=server.url, token=False)
        monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
        yield server


@pytest.fixture
def messages():
    return []


@pytest.fixture
def ensure_model(ollama_server, messages, tmp_path):
    return partial(
        ensure_smollm, ollama_server.url, notify=messages.append, cache_directory=tmp_path
    )


def test_imported_model_takes_precedence_over_download(ensure_model, ollama_server, hub_server):
    ollama_server.model_names |= {"smol:135m", "smol:1.7b"}
    assert ensure_model("360M", "1.7B", "135M") == "smol:1.7b"
    assert hub_server.request_paths == []


def test_only_the_first_size_is_downloaded_at_its_pinned_revision(ensure_model, hub_server):
    assert ensure_model("360M", "135M") == "smol:360m"
    prefix = f"/HuggingFaceTB/SmolLM2-360M-Instruct/resolve/{CHECKPOINTS['360M'].revision}"
    assert set(hub_server.request_paths) == {f"{prefix}/{name}" for name in MODEL_FILENAMES}


def test_redirected_stderr_gets_no_progress_bars(ensure_model, capfd):
    assert ensure_model("135M") == "smol:135m"
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("status_code", [401, 403, 404])
def test_hub_error_falls_back_to_the_next_size(
    ensure_model, ollama_server, hub_server, messages, status_code
):
    hub_server.status_by_size["360M"] = status_code
    assert ensure_model("360M", "1.7B", "135M") == "smol:1.7b"
    assert ollama_server.model_names == {"smol:1.7b"}
    assert f"SmolLM2-360M-Instruct (HTTP {status_code})" in messages[1]
    assert "SmolLM2-1.7B-Instruct (about 3400 MB)" in messages[2]


def test_error_lists_every_size_when_none_is_served(ensure_model, hub_server):
    hub_server.status_by_size = {"360M": 403, "135M": 404}
    with pytest.raises(ModelNotServed, match=r"360M.*135M.*ollama pull"):
        ensure_model("360M", "135M")


def test_network_error_does_not_fall_back(ensure_model, messages, monkeypatch):
    def raise_network_error(*args, **kwargs):
        raise ConnectionError("no route")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", raise_network_error)
    with pytest.raises(SetupError, match=r"no route\nCheck the network"):
        ensure_model("360M", "1.7B")
    assert len(messages) == 1


def test_failed_import_deletes_temporary_models_and_files(ensure_model, ollama_server, tmp_path):
    ollama_server.model_path.unlink()
    with pytest.raises(SetupError, match="another user"):
        ensure_model("135M")
    assert not ollama_server.model_names
    assert not (tmp_path / "scratch").exists()


def test_unreachable_host_raises_setup_error(tmp_path):
    with socket.socket() as bound_socket, pytest.raises(SetupError, match="ollama serve"):
        bound_socket.bind(("127.0.0.1", 0))
        host = f"http://127.0.0.1:{bound_socket.getsockname()[1]}"
        ensure_smollm(host, "135M", notify=pytest.fail, cache_directory=tmp_path)


@pytest.mark.parametrize("sizes", [(), ("7B",), ("360M", "7B")])
def test_invalid_sizes_raise_usage_error(ensure_model, sizes):
    with pytest.raises(UsageError, match=r"135M, 360M, 1\.7B, got"):
        ensure_model(*sizes)
