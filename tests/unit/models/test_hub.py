"""Pinned downloads by the real hub client, from a loopback server."""

import errno
import hashlib
import http.server
import re
import socket
import threading
import types
from pathlib import Path

import huggingface_hub
import pytest
from huggingface_hub import constants, file_download
from huggingface_hub.utils import _http

from issnet_jax.base.errors import TransientError, UserError
from issnet_jax.models.architecture import find_pretrained
from issnet_jax.models.hub import HubWeights, download_weights
from issnet_jax.storage.model_loading import HUB_VGGS
from tests.support.paths import DOCS_DIRECTORY

REPOSITORY, WEIGHTS_FILE = "owner/model", "model.safetensors"
PINNED_REVISION, MAIN_REVISION = "a" * 40, "b" * 40
PINNED_CONTENT = b"pinned weights"
WEIGHTS = HubWeights(REPOSITORY, PINNED_REVISION, hashlib.sha256(PINNED_CONTENT).hexdigest())


class HubHandler(http.server.BaseHTTPRequestHandler):
    """Serves `/REPOSITORY/resolve/REVISION/FILE`, or the failure in the server's attributes."""

    def send_file_headers(self):
        """Sends the status and headers, and returns the body."""
        server = self.server
        server.request_paths.append(self.path)
        is_pinned = PINNED_REVISION in self.path
        content = PINNED_CONTENT if is_pinned else server.main_content
        self.send_response(server.statuses.get(self.command, 200))
        if server.error_code:
            self.send_header("X-Error-Code", server.error_code)
        self.send_header("X-Repo-Commit", PINNED_REVISION if is_pinned else MAIN_REVISION)
        self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def do_HEAD(self):
        self.send_file_headers()

    def do_GET(self):
        content = self.send_file_headers()
        self.wfile.write(content[:3] if self.server.truncates_body else content)

    def log_message(self, *arguments):
        pass


def set_endpoint(monkeypatch, port):
    endpoint = f"http://127.0.0.1:{port}"
    template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """A hub whose `main` has other weights than the pinned revision, and an empty cache."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", constants.DEFAULT_ETAG_TIMEOUT)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    for module in (_http, file_download):  # removes the delay between the client's retries
        clock = types.SimpleNamespace(**{**vars(module.time), "sleep": lambda seconds: None})
        monkeypatch.setattr(module, "time", clock)
    with http.server.HTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.request_paths, server.statuses, server.error_code = [], {}, None
        server.main_content, server.truncates_body = b"newer weights", False
        set_endpoint(monkeypatch, server.server_port)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
    huggingface_hub.close_session()


def assert_download_fails(expected_type, reason):
    with pytest.raises(UserError, match=rf"\({reason}\).*{PINNED_REVISION}.*as model") as raised:
        download_weights(WEIGHTS, "model")
    assert raised.type is expected_type


def test_hub_weights_built_in_revisions_are_documented():
    manual = (DOCS_DIRECTORY / "models.md").read_text()
    for weights in (*find_pretrained().values(), *HUB_VGGS.values()):
        assert re.fullmatch("[0-9a-f]{40}", weights.revision)
        assert re.fullmatch("[0-9a-f]{64}", weights.sha256)
        assert f"`{weights.repository}` | `{weights.revision}`" in manual


def test_download_weights_second_call_uses_cache(server):
    assert download_weights(WEIGHTS, "model").read_bytes() == PINNED_CONTENT
    assert set(server.request_paths) == {f"/{REPOSITORY}/resolve/{PINNED_REVISION}/{WEIGHTS_FILE}"}
    server.request_paths.clear()
    assert download_weights(WEIGHTS, "model").read_bytes() == PINNED_CONTENT
    assert not server.request_paths


def test_download_weights_cached_main_with_same_digest_is_used_offline(server, monkeypatch):
    server.main_content = PINNED_CONTENT
    cached_path = huggingface_hub.hf_hub_download(REPOSITORY, WEIGHTS_FILE)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert download_weights(WEIGHTS, "model") == Path(cached_path)


def test_download_weights_cached_main_with_other_digest_is_ignored(monkeypatch):
    huggingface_hub.hf_hub_download(REPOSITORY, WEIGHTS_FILE)
    with monkeypatch.context() as offline:
        offline.setattr(constants, "HF_HUB_OFFLINE", True)
        assert_download_fails(UserError, "HF_HUB_OFFLINE is set")
    assert download_weights(WEIGHTS, "model").read_bytes() == PINNED_CONTENT


@pytest.mark.parametrize("method", ["HEAD", "GET"])
@pytest.mark.parametrize(
    ("status", "error_code", "expected_type"),
    [
        (401, None, UserError),
        (403, None, UserError),
        (403, "GatedRepo", UserError),
        (404, "RepoNotFound", UserError),
        (404, "RevisionNotFound", UserError),
        (404, "EntryNotFound", UserError),
        (408, None, TransientError),
        (429, None, TransientError),
        (500, None, TransientError),
        (503, None, TransientError),
    ],
)
def test_download_weights_http_status_selects_error_type(
    server, method, status, error_code, expected_type
):
    server.statuses[method], server.error_code = status, error_code
    assert_download_fails(expected_type, f"HTTP {status}")


def test_download_weights_truncated_body_is_transient_and_not_cached(server):
    server.truncates_body = True
    assert_download_fails(TransientError, "RemoteProtocolError")
    server.truncates_body = False
    assert download_weights(WEIGHTS, "model").read_bytes() == PINNED_CONTENT


def test_download_weights_connection_error_is_transient(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as closed_socket:
        set_endpoint(monkeypatch, closed_socket.getsockname()[1])
    assert_download_fails(TransientError, "ConnectError")


def test_download_weights_timeout_is_transient(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.02)
    monkeypatch.setattr(file_download, "_ETAG_RETRY_TIMEOUT", 0.02)
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_socket:
        set_endpoint(monkeypatch, unresponsive_socket.getsockname()[1])
        assert_download_fails(TransientError, r"\w+Timeout")


@pytest.mark.parametrize(
    ("error", "expected_type", "reason"),
    [
        # hf_xet raises built-in exceptions, which the client does not wrap.
        (ConnectionError("Server error"), TransientError, "ConnectionError"),
        (TimeoutError("Timeout"), TransientError, "TimeoutError"),
        (OSError(errno.ENOSPC, "No space left on device"), UserError, "No space left on device"),
    ],
)
def test_download_weights_built_in_exception_selects_error_type(
    monkeypatch, error, expected_type, reason
):
    def raise_error(*arguments, **keywords):
        raise error

    monkeypatch.setattr(file_download, "http_get", raise_error)
    assert_download_fails(expected_type, reason)
