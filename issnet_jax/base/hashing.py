"""Digests and seeds that are the same in every process."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np


def compute_digest(*parts: Any) -> str:
    """Returns 16 hex digits that identify `parts`, which are arrays and JSON values."""
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            hasher.update(f"{part.dtype}{part.shape}".encode())
            hasher.update(part.tobytes())
        else:
            hasher.update(json.dumps([part], sort_keys=True).encode())
    return hasher.hexdigest()[:16]


def compute_file_digest(path: Path) -> str:
    """Returns the SHA-256 of the file `path`, in hex."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def derive_seed(seed: int, *purpose: Any) -> int:
    """Returns a 31-bit seed derived from `seed`, independent for each `purpose`.

    It is a hash and not a sum, because Grain's shuffle of seed 0 in epoch 1 is that of seed 1 in
    epoch 0.
    """
    return int(compute_digest(seed, *purpose), 16) >> 33


def derive_rng(seed: int, *purpose: Any) -> np.random.Generator:
    """Returns a generator derived from `seed`, independent for each `purpose`."""
    return np.random.default_rng(int(compute_digest(seed, *purpose), 16))
