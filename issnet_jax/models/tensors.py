"""Named arrays from a file of PyTorch weights. Loading never runs the file's code."""

from pathlib import Path

import numpy as np
import safetensors

from issnet_jax.base.errors import UserError

Tensors = dict[str, np.ndarray]
_PICKLE_SUFFIXES = (".tar", ".pth", ".pt", ".pkl", ".bin")


def read_tensors(path: Path, prefix: str = "") -> Tensors:
    """Returns the tensors in `path` whose names start with `prefix`.

    The leading `module.` that DataParallel adds to names is removed.
    """
    try:
        if path.suffix.lower() in _PICKLE_SUFFIXES:
            stored = _read_pickle(path)
        else:
            with safetensors.safe_open(path, "numpy") as file:
                stored = {k: file.get_tensor(k) for k in list(file.keys()) if k.startswith(prefix)}
    except (OSError, safetensors.SafetensorError) as error:
        raise UserError(f"Cannot read {path} as a .safetensors file: {error}") from error
    tensors = {key.removeprefix("module."): tensor for key, tensor in stored.items()}
    return {key: tensor for key, tensor in tensors.items() if key.startswith(prefix)}


def _read_pickle(path: Path) -> Tensors:
    try:
        import torch
    except ImportError:
        raise UserError(
            f"Reading {path} needs PyTorch. Install the extra issnet-jax[torch], or convert it to "
            "a .safetensors file."
        ) from None
    try:
        stored = torch.load(path, map_location="cpu", weights_only=True)
        state_dicts = [stored[key] for key in ("state", "state_dict", "model") if key in stored]
        items = (state_dicts[0] if state_dicts else stored).items()
        return {
            key: value.detach().float().numpy() for key, value in items if torch.is_tensor(value)
        }
    except Exception as error:  # unpickling can raise any exception type
        raise UserError(
            f"Cannot read {path} as PyTorch weights ({type(error).__name__}): it is corrupt, or "
            "contains objects other than tensors and numbers."
        ) from error
