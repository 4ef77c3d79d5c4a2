"""Prepares one case in usual or in tuned PyTorch."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import torch._dynamo  # imported once for all cases; the first optimizer would import it

from benchmarks.speed.cases import Case
from benchmarks.speed.peer import adaptation, training
from benchmarks.speed.peer.modes import TunedMode, UsualMode
from benchmarks.speed.timing import measure_case


def prepare_case(case: Case, directory: Path, side: str) -> Callable[[], dict]:
    """Prepares `case` in `directory`, and returns a function that times it and returns its metrics.

    `side` is "usual" or "tuned".
    """
    mode = TunedMode() if side == "tuned" else UsualMode()
    name = f"prepare_{case.kind}"
    prepare = getattr(training, name, None) or getattr(adaptation, name)
    prepared = prepare(case, mode, np.load(directory / "inputs.npz"), directory)
    prepared.outputs = {
        k: torch.as_tensor(v).detach().float().cpu().numpy() for k, v in prepared.outputs.items()
    }

    def measure() -> dict:
        metrics = measure_case(prepared, directory, side)
        return metrics | {
            "bytes": torch.cuda.max_memory_allocated() if mode.is_gpu else metrics["bytes"],
            "flops": mode.flops,
            "exact": not mode.is_gpu and not mode.uses_bfloat16,
            "library": f"{side} PyTorch {torch.__version__} on {mode.device}"
            + ", bfloat16" * mode.uses_bfloat16,
        }

    return measure
