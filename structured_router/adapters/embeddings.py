"""all-MiniLM-L6-v2 on ONNX Runtime: downloaded once, with tool vectors cached on disk."""

import hashlib
import logging
import os
import sqlite3
import threading
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import platformdirs

from structured_router.adapters.hub import download_hub_file
from structured_router.defaults import APP_NAME

if TYPE_CHECKING:
    from structured_router.records.model import Vectors

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
_MODEL_FILENAMES = ("onnx/model_quantized.onnx", "tokenizer.json")
_DOWNLOAD_TIMEOUT_SECONDS = 120
_RETRY_DELAY_SECONDS = 600
_VECTOR_CACHE_SIZE = 4096
_MAX_TEXT_CHARACTERS = 2000
_FALLBACK_NOTICE = "Tools and examples are shortlisted by words alone"

logger = logging.getLogger(__name__)


class MiniLM:
    """A blocking, thread-safe embedder. With `offline=True`, the model is never downloaded."""

    def __init__(self, *, offline: bool = False) -> None:
        self._offline = offline
        self._model_directory = platformdirs.user_cache_path(APP_NAME) / "all-MiniLM-L6-v2"
        self._lock = threading.Lock()
        self._session_and_tokenizer: tuple[Any, Any] | None = None
        self._load_attempted = False
        self._get_vector = lru_cache(maxsize=_VECTOR_CACHE_SIZE)(self._compute_vector)

    def available(self) -> bool:
        with self._lock:
            if not self._load_attempted:
                self._load_attempted = True
                try:
                    self._session_and_tokenizer = self._load_model()
                except Exception as exc:  # Hub and runtime errors have no common base class.
                    reason = (
                        str(exc).strip().splitlines()[0][:160] if str(exc) else type(exc).__name__
                    )
                    logger.warning(
                        "%s: %s is unavailable (%s).",
                        _FALLBACK_NOTICE,
                        REPOSITORY,
                        reason.rstrip("."),
                    )
        return self._session_and_tokenizer is not None

    def _load_model(self) -> tuple[Any, Any]:
        # ONNX Runtime uploads telemetry to Microsoft unless this is set before it initializes.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime
        from tokenizers import Tokenizer

        weights_path, tokenizer_path = (
            self._model_directory / filename for filename in _MODEL_FILENAMES
        )
        if not (weights_path.exists() and tokenizer_path.exists()):
            self._download_model()
        options = onnxruntime.SessionOptions()
        # More threads would contend with Ollama's for the same cores.
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        session = onnxruntime.InferenceSession(
            weights_path, options, providers=["CPUExecutionProvider"]
        )
        return session, Tokenizer.from_file(str(tokenizer_path)).compile()

    def _download_model(self) -> None:
        if self._offline:
            raise OSError("local_only disables downloads")
        # An offline machine must not wait for a failing download on every command.
        failure_marker = self._model_directory / "fetch-failed"
        if (
            failure_marker.exists()
            and time.time() - failure_marker.stat().st_mtime < _RETRY_DELAY_SECONDS
        ):
            raise OSError(f"a recent download failed; delete {failure_marker} to retry now")
        logger.warning(
            "Downloading %s (24 MB) from huggingface.co, once, to rank tools and examples.",
            REPOSITORY,
        )
        self._model_directory.mkdir(parents=True, exist_ok=True)
        errors: list[Exception] = []

        def download_files() -> None:
            try:
                for filename in _MODEL_FILENAMES:
                    download_hub_file(
                        REPOSITORY,
                        filename,
                        revision=REVISION,
                        output_directory=self._model_directory,
                    )
            except Exception as exc:
                errors.append(exc)

        thread = threading.Thread(target=download_files, daemon=True)
        thread.start()
        thread.join(_DOWNLOAD_TIMEOUT_SECONDS)
        if errors or thread.is_alive():
            failure_marker.touch()
            timeout_message = f"the download timed out after {_DOWNLOAD_TIMEOUT_SECONDS} seconds"
            raise errors[0] if errors else TimeoutError(timeout_message)

    def embed(self, texts: Sequence[str], *, keep: bool = False) -> Vectors:
        """Return a unit vector for each text.

        `keep=True` caches the vectors on disk. Use it for tool descriptions, never for prompts.
        """
        import numpy as np

        if not keep:
            return np.array([self._get_vector(text[:_MAX_TEXT_CHARACTERS]) for text in texts])
        keys = [hashlib.sha256(text.encode(errors="replace")).digest()[:16] for text in texts]
        path = self._model_directory / "tool-vectors.db"
        cached_vectors = _read_cache(path, keys)
        uncached_texts = {
            key: text for key, text in zip(keys, texts, strict=True) if key not in cached_vectors
        }
        computed_vectors = {
            key: self._compute_vector(text).tobytes() for key, text in uncached_texts.items()
        }
        _write_cache(path, computed_vectors)
        cached_vectors |= computed_vectors
        return np.frombuffer(b"".join(cached_vectors[key] for key in keys), np.float32).reshape(
            len(keys), -1
        )

    def _compute_vector(self, text: str) -> Vectors:
        import numpy as np

        assert self._session_and_tokenizer is not None
        session, tokenizer = self._session_and_tokenizer
        # One text at a time: a quantized model's output depends on the rest of its batch.
        token_ids = np.array(
            [tokenizer.encode(text[:_MAX_TEXT_CHARACTERS], padding=None).ids], dtype=np.int64
        )
        inputs = {
            "input_ids": token_ids,
            "attention_mask": np.ones_like(token_ids),
            "token_type_ids": np.zeros_like(token_ids),
        }
        vector: Vectors = session.run(None, inputs)[0][0].mean(axis=0)
        return (vector / np.linalg.norm(vector)).astype(np.float32)


def _open_cache(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(os.fspath(path), timeout=2)
    connection.execute("PRAGMA synchronous = OFF")
    connection.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)")
    return connection


def _read_cache(path: Path, keys: Sequence[bytes]) -> dict[bytes, bytes]:
    # The cache is only an optimization, so read and write errors are ignored.
    with suppress(sqlite3.Error), closing(_open_cache(path)) as connection:
        query = "SELECT key, vector FROM vectors WHERE key = ?"
        return dict(row for key in keys for row in connection.execute(query, (key,)))
    return {}


def _write_cache(path: Path, vectors: dict[bytes, bytes]) -> None:
    if vectors:
        with suppress(sqlite3.Error), closing(_open_cache(path)) as connection, connection:
            connection.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", vectors.items())
