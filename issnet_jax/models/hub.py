"""Pretrained weights from the Hugging Face hub. The only importer of its client."""

import dataclasses
from http import HTTPStatus
from pathlib import Path

from issnet_jax.base.errors import TransientError, UserError
from issnet_jax.base.hashing import compute_file_digest

_WEIGHTS_FILE = "model.safetensors"
_TRANSIENT_CLIENT_STATUSES = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


@dataclasses.dataclass(frozen=True)
class HubWeights:
    """A hub `repository`, a pinned commit, and the SHA-256 of `model.safetensors` there."""

    repository: str
    revision: str
    sha256: str


def download_weights(weights: HubWeights, field: str) -> Path:
    """Returns the local path of `weights`, downloading them unless they are cached.

    Args:
        weights: The repository and its pinned commit.
        field: The config field or option that named the model, for error messages.

    Raises:
        TransientError: The download failed by a connection error, a timeout, or HTTP 429 or 5xx.
        UserError: The download failed by any other cause, including `HF_HUB_OFFLINE`.
    """
    import huggingface_hub  # slow to import, and most runs never need it

    repository, revision = weights.repository, weights.revision
    if cached_path := _find_cached_weights(weights):
        return cached_path
    try:
        return Path(huggingface_hub.hf_hub_download(repository, _WEIGHTS_FILE, revision=revision))
    except Exception as error:  # its failures include those of its HTTP and Xet clients
        reason, is_transient = _classify_error(error)
        url = huggingface_hub.hf_hub_url(repository, _WEIGHTS_FILE, revision=revision)
        raise (TransientError if is_transient else UserError)(
            f"{field}: cannot download {repository} ({reason}). "
            f"{'Retry later, or fetch' if is_transient else 'Fetch'} {url} on another machine "
            f"and give its path as {field}."
        ) from error


def _find_cached_weights(weights: HubWeights) -> Path | None:
    """Returns the cached file of `weights.revision`, or that of `main` if it has `weights.sha256`.

    Commits that change only the model card have the same weights, so a cache that was filled from
    `main` at such a commit needs no network.
    """
    from huggingface_hub import try_to_load_from_cache

    path = try_to_load_from_cache(weights.repository, _WEIGHTS_FILE, revision=weights.revision)
    if isinstance(path, str):
        return Path(path)
    path = try_to_load_from_cache(weights.repository, _WEIGHTS_FILE, revision="main")
    if isinstance(path, str) and compute_file_digest(Path(path)) == weights.sha256:
        return Path(path)
    return None


def _classify_error(error: BaseException) -> tuple[str, bool]:
    """Returns the reason for an `error` of `hf_hub_download`, and whether a retry may succeed."""
    from huggingface_hub import errors
    from huggingface_hub.utils import httpx

    # The client reports most failed metadata requests as a cache miss, with the failure as cause.
    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    if isinstance(error, errors.OfflineModeIsEnabled):  # a subclass of ConnectionError
        return "HF_HUB_OFFLINE is set", False
    if isinstance(error, errors.HfHubHTTPError):
        status = error.response.status_code
        is_server_error = status >= HTTPStatus.INTERNAL_SERVER_ERROR
        return f"HTTP {status}", is_server_error or status in _TRANSIENT_CLIENT_STATUSES
    http_errors = (httpx.NetworkError, httpx.TimeoutException, httpx.RemoteProtocolError)
    xet_errors = (ConnectionError, TimeoutError)
    reason = error.strerror if isinstance(error, OSError) else None
    return reason or type(error).__name__, isinstance(error, http_errors + xet_errors)
