"""ISSNet in JAX: cross-domain few-shot image classification by inter-source stylization."""

import importlib
from typing import TYPE_CHECKING, Any

from issnet_jax import extensions as extensions

if TYPE_CHECKING:
    from issnet_jax.adaptation.method import Method
    from issnet_jax.api import EvaluationResult, evaluate_episodes, load_config, run_config
    from issnet_jax.base.errors import UserError
    from issnet_jax.classification.classifier import FewShotClassifier
    from issnet_jax.classification.embedder import load_backbone
    from issnet_jax.data.images.decoding import read_image
    from issnet_jax.runtime.process_settings import tune_process

__version__ = "0.1.0"
__all__ = [
    "EvaluationResult",
    "FewShotClassifier",
    "Method",
    "UserError",
    "evaluate_episodes",
    "load_backbone",
    "load_config",
    "read_image",
    "run_config",
    "tune_process",
]

# Imported on first use, so that `--help` does not wait for JAX.
_DEFINING_MODULES = {
    "EvaluationResult": "api",
    "FewShotClassifier": "classification.classifier",
    "Method": "adaptation.method",
    "UserError": "base.errors",
    "evaluate_episodes": "api",
    "load_backbone": "classification.embedder",
    "load_config": "api",
    "read_image": "data.images.decoding",
    "run_config": "api",
    "tune_process": "runtime.process_settings",
}


def __getattr__(name: str) -> Any:
    if name not in _DEFINING_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_DEFINING_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
