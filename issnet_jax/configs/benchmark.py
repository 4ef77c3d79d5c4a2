"""Table 1's miniImageNet, EuroSAT, Fish4Knowledge and Colorectal Histology, at 64 px.

    issnet --config=benchmark --config.data.root=DIR
    issnet --config=benchmark:issnet --config.data.root=DIR
    issnet --config=benchmark:study --config.data.root=DIR

DIR holds those four downloads. `benchmark` is `best:small` without stylization, for two CPU cores.
The other two also need styles/DOMAIN/, and are sized for an accelerator: `benchmark:issnet` is the
paper's own method, and `benchmark:study` tests stylization, the KL and BSR on three seeds.
docs/benchmark.md has the downloads, the times and the results.
"""

from collections.abc import Callable
from typing import Any

from ml_collections import ConfigDict

from issnet_jax.base.errors import UserError
from issnet_jax.config import study_section
from issnet_jax.configs import best

_STUDY_VARIANTS: dict[str, dict[str, Any]] = {
    "plain": {"student.stylized": False, "student.plain_copies": True},
    "ce": {},
    "color": {"stylized.method": "color"},
    "mixstyle": {"student.stylized": False, "student.plain_copies": True, "student.mix_style": 0.5},
    "kl+ce": {"student.objective": "kl+ce"},
    "bsr": {"student.objective": "bsr"},
}


def get_config(variant: str = "") -> ConfigDict:
    """Returns the benchmark's `variant`: "issnet", "study", or "" for the recipe `best`."""
    if variant not in ("", "issnet", "study"):
        raise UserError(
            f"There is no config benchmark:{variant}. Use benchmark, benchmark:issnet or "
            "benchmark:study."
        )
    config = best.get_config("small")
    config.data.update(
        source="miniimagenet",
        validation="miniimagenet-validation",
        targets=("eurosat", "fish", "colorectal"),
    )
    config.student.update(
        kl_weight=0.5, spectral_weight=1e-4, bsr_closed_form=True, checkpoint_every=1500
    )
    if variant:
        config.teacher.update(classifier_steps=4000, checkpoint_every=4000)  # C_A is distilled
    if variant == "issnet":
        config.student.update(objective="kl+bsr", stylized_every=1, epochs=30, muon_rate=0.0)
        config.finetune.update(methods=("finetune",), n_episodes=100)
    elif variant == "study":
        config.student.update(stylized_every=2, epochs=10, checkpoint_every=3000)
        config.finetune.update(methods=("best",), views=4)
        variants = {name: _set_fields(fields) for name, fields in _STUDY_VARIANTS.items()}
        config.study = study_section(variants)
        config.study.seeds = (0, 1, 2)
    else:
        config.student.stylized = False
        config.finetune.update(image_size=96, views=4)
    return config


def _set_fields(fields: dict[str, Any]) -> Callable[[ConfigDict], None]:
    return lambda config: config.update_from_flattened_dict(fields)
