"""Every config field, with its type, range, description and default, which is the paper's value.

A `ConfigDict` cannot override None, so "" and 0 stand for "not set". A new field needs only its
declaration here, with a default that keeps the previous behavior: stored workdirs that lack it then
count as having that value.
"""

import dataclasses
import re
from typing import Annotated, Literal

import pydantic

from issnet_jax import registry
from issnet_jax.adaptation.options import BestOptions, FineTuneOptions
from issnet_jax.base.fields import (
    Fraction,
    Momentum,
    NonEmpty,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    declare_field,
)
from issnet_jax.data.sources.arguments import get_default_root

_MIN_IMAGE_SIZE = 16


def _validate_location(text: str) -> str:
    if "://" in text and not re.match(r"([^/=]+=)?gs://", text):
        raise ValueError("expected a local path, or gs://BUCKET/PATH.")
    return text


def _validate_vgg_layer(name: str) -> str:
    if not re.fullmatch(r"relu([12]_[12]|[345]_[1-4])", name):
        raise ValueError("expected a VGG layer from relu1_1 to relu5_4.")
    return name


def _validate_optional_size(size: int) -> int:
    if size and size < _MIN_IMAGE_SIZE:
        raise ValueError(f"expected 0, or >= {_MIN_IMAGE_SIZE}.")
    return size


def _validate_method_name(name: str) -> str:
    registry.get_method_class(name)
    return name


def _validate_objective(objective: str) -> str:
    registry.get_loss_classes(objective)
    return objective


type Location = Annotated[str, pydantic.AfterValidator(_validate_location)]
type VggLayer = Annotated[str, pydantic.AfterValidator(_validate_vgg_layer)]
type MethodName = Annotated[str, pydantic.AfterValidator(_validate_method_name)]
type Objective = Annotated[str, pydantic.AfterValidator(_validate_objective)]
type Schedule = Literal["constant", "cosine"]
type UnitInterval = Annotated[float, pydantic.Field(ge=0, le=1)]
type AtLeastTwo = Annotated[int, pydantic.Field(ge=2)]


@dataclasses.dataclass(frozen=True)
class DataConfig:
    """The section `data`. A stage's fingerprint has the images themselves, and not these names."""

    root: Location = dataclasses.field(
        default_factory=get_default_root,
        metadata={
            "description": "the directory in which datasets are "
            "[looked for](data.md#naming-a-dataset). `$ISSNET_DATA` replaces the default"
        },
    )
    source: Location = declare_field("miniimagenet", "the labeled source")
    styles: NonEmpty[Location] = declare_field(
        ("diaretdb1", "swedishleaf", "flir", "suim", "cctsdb", "ucmerced"), "the style domains"
    )
    targets: NonEmpty[Location] = declare_field(
        ("cropdisease", "eurosat", "isic", "chestx", "facenir", "fish", "colorectal", "avv"),
        "the target domains",
        fingerprinted=False,
    )
    validation: Location = declare_field(
        "",
        "classes for few-shot accuracy while the student trains. If empty, `validation` under the "
        "root, where that exists",
        fingerprinted=False,
    )
    image_size: Annotated[int, pydantic.Field(ge=_MIN_IMAGE_SIZE)] = declare_field(
        224,
        "the networks' input, in pixels: a multiple of 4 for the teacher, and 33 or more for the "
        "fine-tune. A pretrained backbone takes a size that you set, here or in `stored_size`, and "
        "otherwise 224. A workdir or a saved classifier refuses any but its own",
    )
    stored_size: NonNegativeInt = declare_field(
        0,
        "the size that images are resized to before cropping. 0 is 1.15 times `image_size` from "
        "224 px up, and `image_size` below that",
    )
    max_per_class: NonNegativeInt = declare_field(
        0, "use only this many images of each source class. 0 is all"
    )
    drawn: bool = declare_field(
        False, "generate the demo's synthetic images in the workdir, and use those"
    )


@dataclasses.dataclass(frozen=True)
class TeacherConfig:
    """The section `teacher`."""

    steps: PositiveInt = declare_field(100_000, "training steps")
    batch_size: PositiveInt = declare_field(8, "source images in each step")
    learning_rate: PositiveFloat = declare_field(1e-4, "of Adam")
    schedule: Schedule = declare_field(
        "constant", "or `cosine`, which warms up for a twentieth of the steps, and at least 40"
    )
    width: PositiveInt = declare_field(64, "channels of the first layer")
    blocks: NonNegativeInt = declare_field(8, "residual blocks")
    residual: bool = declare_field(
        False,
        "[keep the content](method.md#the-residual-teacher): apply CrossNorm to the pixels too, "
        "and decode only a residual, with skip connections",
    )
    min_contrast: UnitInterval = declare_field(
        0.0,
        "with `residual`, the least fraction of its standard deviation that CrossNorm leaves to "
        "an image's luma",
    )
    vgg: Location = declare_field(
        "vgg19", "or `vgg16`, or a `.safetensors` file of either. `random` needs `data.drawn`"
    )
    perceptual_layers: NonEmpty[VggLayer] = declare_field(
        ("relu1_1", "relu2_1", "relu3_1", "relu4_1", "relu5_1"), "the VGG layers of eq. 2"
    )
    style_layers: NonEmpty[VggLayer] = declare_field(
        ("relu2_2", "relu3_4", "relu4_4", "relu5_2"), "the VGG layers of eq. 3"
    )
    perceptual_weight: NonNegativeFloat = declare_field(1.0, "the weight of eq. 2 in the loss")
    style_weight: NonNegativeFloat = declare_field(10.0, "the weight of eq. 3 in the loss")
    classifier_width: PositiveInt = declare_field(256, "channels of C_A's first layer")
    classifier_steps: NonNegativeInt = declare_field(
        0, "further steps for C_A alone, on unstylized images, with a cosine schedule"
    )
    classifier_batch_size: AtLeastTwo = declare_field(64, "of those steps")
    classifier_learning_rate: PositiveFloat = declare_field(3e-3, "of those steps")
    held_out: Fraction = declare_field(
        0.03, "the fraction of the source that measures C_A, and does not train the teacher"
    )
    checkpoint_every: PositiveInt = declare_field(
        2000, "steps between checkpoints, grids and measurements", fingerprinted=False
    )


@dataclasses.dataclass(frozen=True)
class StylizedConfig:
    """The section `stylized`."""

    copies: NonNegativeInt = declare_field(
        0, "stylized copies of each source image in D_al. 0 is one for each style domain"
    )
    method: Literal["teacher", "color"] = declare_field(
        "teacher",
        "or `color`: [a control](method.md#controls-for-stylization) that transfers only the mean "
        "and the standard deviation of luma and chroma, from the same style images",
    )


@dataclasses.dataclass(frozen=True)
class StudentConfig:
    """The section `student`. The fingerprint has the weights of its inputs, and not their paths."""

    teacher: Location = declare_field(
        "",
        "another workdir to take the teacher from, and D_al if it matches",
        fingerprinted=False,
    )
    init: Location = declare_field(
        "",
        "a ResNet to start from: any such [model](models.md). `width` is then unused",
        fingerprinted=False,
    )
    objective: Objective = declare_field(
        "kl+bsr",
        "or `ce`, `bsr`, `kl+ce`: the rows of Table 1. "
        "[Added losses](extending.md#a-student-loss) follow a `+`, or stand alone",
    )
    stylized: bool = declare_field(True, "train on D_al too")
    stylized_every: PositiveInt = declare_field(
        1, "one in this many source images of a batch brings a stylized copy"
    )
    plain_copies: bool = declare_field(
        False,
        "with `stylized` off, source images replace their copies: a control with as many images",
    )
    mix_style: UnitInterval = declare_field(
        0.0,
        "the probability of [MixStyle](method.md#controls-for-stylization) after each of the first "
        "two blocks. Its authors use 0.5",
    )
    n_way: AtLeastTwo = declare_field(5, "classes in a batch, for a loss that trains on episodes")
    n_shot: PositiveInt = declare_field(
        5, "support images of each class there. The rest of the batch are queries"
    )
    augment: bool = declare_field(True, "DA: a random resized crop, color jitter and a flip")
    min_crop_area: Fraction = declare_field(0.08, "the smallest crop, as a fraction of the image")
    width: PositiveInt = declare_field(
        64, "channels of the first layer. There are 8 times as many features"
    )
    epochs: PositiveFloat = declare_field(1000.0, "passes over the source; may be fractional")
    batch_size: AtLeastTwo = declare_field(
        128, "source images in each step. Those of D_al are additional"
    )
    optimizer: Literal["sgd", "adam"] = declare_field("sgd", "or `adam`")
    learning_rate: PositiveFloat = declare_field(1e-3, "of the optimizer")
    schedule: Schedule = declare_field("constant", "or `cosine`")
    momentum: Momentum = declare_field(0.9, "of the optimizer")
    weight_decay: NonNegativeFloat = declare_field(5e-4, "of the optimizer")
    muon_rate: NonNegativeFloat = declare_field(
        0.0,
        "above 0, [Muon](method.md#the-recipe-best) trains the convolutions of up to 256 outputs, "
        "with the same `schedule` and `momentum`. A step moves a kernel by this fraction of its "
        "norm, so the weights of `init` need a far lower rate than that of `best`",
    )
    kl_weight: NonNegativeFloat = declare_field(1.0, "of the KL term of eq. 5")
    supervised_weight: NonNegativeFloat = declare_field(
        0.05, "of the supervised term of eq. 5; unused without the KL"
    )
    spectral_weight: NonNegativeFloat = declare_field(
        1e-3, "λ of eq. 7. The penalty is a sum, so it grows with the batch"
    )
    temperature: PositiveFloat = declare_field(1.0, "of eq. 6")
    reverse_kl: bool = declare_field(False, "use KL(P_M ‖ P_A), as eq. 6 prints it")
    teacher_on_crop: bool = declare_field(
        False, "compute P_A on the student's own crop at each step"
    )
    bsr_top_k: NonNegativeInt = declare_field(
        0, "penalize only this many of the largest singular values. 0 is all"
    )
    bsr_closed_form: bool = declare_field(
        False,
        "use the sum of squared features, which equals the penalty of the SVD. Accelerators always "
        "do, unless `bsr_top_k` is set",
    )
    checkpoint_every: PositiveInt = declare_field(
        1500, "steps between checkpoints", fingerprinted=False
    )
    validation_episodes: PositiveInt = declare_field(
        200, "episodes measured at each checkpoint", fingerprinted=False
    )


@dataclasses.dataclass(frozen=True)
class EvaluationConfig:
    """The fields of the section `finetune` that apply to every method.

    Only the fingerprinted ones must be equal for all the results of a workdir.
    """

    model: Location = declare_field(
        "", "any [model](models.md). If empty, this workdir's student", fingerprinted=False
    )
    image_size: Annotated[int, pydantic.AfterValidator(_validate_optional_size)] = declare_field(
        0,
        "resize the targets' images straight to this size, whatever size the model was trained at. "
        "0 keeps the model's own sizes",
        fingerprinted=False,
    )
    methods: NonEmpty[MethodName] = declare_field(
        ("finetune",),
        "any of `finetune`, `prototypes`, `linear`, `best` and `best-transductive`: see "
        "[Method](method.md#methods-that-are-not-in-the-paper). Also the "
        "[baselines](method.md#the-baselines), and [your own](extending.md#a-method)",
        fingerprinted=False,
    )
    n_way: AtLeastTwo = declare_field(5, "classes in each episode", fingerprinted=False)
    n_shot: NonEmpty[PositiveInt] = declare_field(
        (1, 5), "support images of each class; each value is evaluated", fingerprinted=False
    )
    n_query: PositiveInt = declare_field(15, "queries of each class")
    n_episodes: PositiveInt = declare_field(
        600, "episodes for each target and `n_shot`", fingerprinted=False
    )
    query_concentration: NonNegativeFloat = declare_field(
        0.0,
        "above 0, an episode's queries are divided among its classes by a Dirichlet distribution "
        "of this concentration, such as 2, as far as each class has images. Use a separate workdir",
    )
    episode_seed: Annotated[int, pydantic.Field(ge=-1)] = declare_field(
        -1,
        "of the episodes. -1 is `seed`. A study gives all its seeds the same episodes",
        fingerprinted=False,
    )
    episodes_file: Location = declare_field(
        "", "[replay](running.md#episodesjson) the episodes of this file", fingerprinted=False
    )
    episodes_at_once: NonNegativeInt = declare_field(
        0,
        "fine-tunes that each device runs concurrently. 0 is one for each core of a CPU, within "
        "half of the memory, and on an accelerator [a stack that fits](accelerators.md#fine-tunes)."
        " Lower it if memory runs out",
        fingerprinted=False,
    )


@dataclasses.dataclass(frozen=True)
class FinetuneConfig(FineTuneOptions, BestOptions, EvaluationConfig):
    """The section `finetune`, with the options of the built-in methods."""


@dataclasses.dataclass(frozen=True)
class StudyConfig:
    """The section `study`, which only a study has. Its `variants` are functions, and no field."""

    seeds: NonEmpty[NonNegativeInt] = declare_field((0,), "each variant trains once with each")


@dataclasses.dataclass(frozen=True)
class Config:
    """A whole config, except for the sections `extensions` and `study`."""

    name: Location = declare_field(
        "",
        "the default workdir is `runs/NAME`. If empty, the file's name and any `-VARIANT`",
        fingerprinted=False,
    )
    stages: NonEmpty[Literal["teacher", "student", "finetune"]] = declare_field(
        ("teacher", "student", "finetune"),
        "the last one runs, and earlier ones where it needs them",
        fingerprinted=False,
    )
    seed: NonNegativeInt = declare_field(0, "of weights, batches, augmentation and episodes")
    precision: Literal["auto", "auto-evaluation", "float32", "bfloat16"] = declare_field(
        "auto-evaluation",
        "the type that networks [compute in](performance.md#precision): `float32`, `bfloat16`, "
        "`auto` or `auto-evaluation`. `auto` is `bfloat16` on TPUs and on NVIDIA GPUs from Ampere "
        "on, and otherwise `float32`. `auto-evaluation` does so for evaluation, and trains in "
        "`float32`. Both keep the type that the workdir has used",
    )
    data: DataConfig = dataclasses.field(default_factory=DataConfig)
    teacher: TeacherConfig = dataclasses.field(default_factory=TeacherConfig)
    stylized: StylizedConfig = dataclasses.field(default_factory=StylizedConfig)
    student: StudentConfig = dataclasses.field(default_factory=StudentConfig)
    finetune: FinetuneConfig = dataclasses.field(default_factory=FinetuneConfig)
