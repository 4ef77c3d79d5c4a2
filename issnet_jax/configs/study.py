"""The paper's whole study: Table 1's four objectives and its baselines, a control, and Fig. 4.

    issnet --config=study:small --config.data.root=DIR
    issnet --config=study --config.data.root=DIR
    issnet --config=study:demo

`study:small` takes the directories of `small`, and trains each variant for three epochs.
`study` has the sizes of `paper`; it is for accelerators, and we have never run it. `study:demo`
generates synthetic images, and only shows how the study works. See docs/study.md.
"""

from collections.abc import Callable
from typing import Any

from ml_collections import ConfigDict

from issnet_jax.base.errors import UserError
from issnet_jax.config import defaults, study_section
from issnet_jax.configs import demo, paper, small
from issnet_jax.registry import list_names, load_component

Variant = Callable[[ConfigDict], None]
_WEIGHTS = ("kl_weight", "supervised_weight", "spectral_weight")


def get_config(size: str = "") -> ConfigDict:
    """Returns the study at the sizes of the config `size`: "small", "demo", or "" for `paper`."""
    sizes = {"": paper, "small": small, "demo": demo}
    if size not in sizes:
        raise UserError(f"There is no config study:{size}. Use study, study:small or study:demo.")
    config = sizes[size].get_config()
    variants = {
        name: _set_student_fields(objective=name) for name in ("kl+bsr", "kl+ce", "bsr", "ce")
    }
    variants["no-stylization"] = _set_student_fields(stylized=False, plain_copies=True)
    name, other = ("printed-weights", defaults()) if size else ("small-weights", small.get_config())
    variants[name] = _set_student_fields(**{weight: other.student[weight] for weight in _WEIGHTS})
    added = {name: v for name in sorted(list_names()) if (v := load_component(name).variant)}
    config.study = study_section(variants | added)
    (_add_small_variants if size else _add_paper_variants)(config)
    if size == "small":
        config.student.epochs = 3
    return config


def _add_paper_variants(config: ConfigDict) -> None:
    variants = config.study.variants
    variants["finetune"] = _compose_variants(
        variants["finetune"], _set_student_fields(batch_size=16, epochs=400)
    )
    variants["without-da"] = lambda config: config.finetune.update(augment=False)


def _add_small_variants(config: ConfigDict) -> None:
    """Scores every variant of `config` frozen, and fine-tunes two students on a few episodes."""

    def build_finetune_variant(augment: bool) -> Variant:
        def apply_variant(config: ConfigDict) -> None:
            episode_count = min(config.finetune.n_episodes, 20)
            config.finetune.update(methods=("finetune",), n_shot=(1,), n_episodes=episode_count)
            config.finetune.augment = augment

        return apply_variant

    config.finetune.methods = ("prototypes", "linear")
    variants = config.study.variants
    variants["finetune-tuned"] = _compose_variants(
        variants["finetune"], build_finetune_variant(augment=False)
    )
    variants["without-da"], variants["with-da"] = (
        build_finetune_variant(augment=False),
        build_finetune_variant(augment=True),
    )


def _set_student_fields(**fields: Any) -> Variant:
    return lambda config: config.student.update(fields)


def _compose_variants(first: Variant, second: Variant) -> Variant:
    def apply_variant(config: ConfigDict) -> None:
        first(config)
        second(config)

    return apply_variant
