"""Equations 2 to 7 of the paper. Equation 1, CrossNorm, is a layer: see models/teacher.py."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jaxtyping import Float

from issnet_jax.shapes import FeatureMaps, Features, Labels, Logits, Scalar

Metrics = dict[str, Scalar]  # the total under "loss", with its terms and other measurements
Activations = Mapping[str, FeatureMaps]


def cross_entropy(logits: Logits, labels: Labels) -> Scalar:
    """Returns the mean softmax cross-entropy of `logits` for the integer `labels`."""
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


def compute_accuracy(scores: Logits | np.ndarray, labels: Labels | np.ndarray) -> Scalar:
    """Returns the percentage of rows of `scores` whose argmax equals their entry in `labels`."""
    return 100 * (scores.argmax(-1) == labels).mean()


def perceptual_loss(content: Activations, stylized: Activations, layers: tuple[str, ...]) -> Scalar:
    """Returns eq. 2, the mean absolute difference of the `content` and `stylized` activations.

    The differences are summed over the names in `layers`.
    """
    differences = [content[name] - stylized[name] for name in layers]
    return jnp.stack(
        [jnp.abs(difference).mean(dtype="float32") for difference in differences]
    ).sum()


def gram_matrix(activations: FeatureMaps) -> Float[Array, "n channels channels"]:
    """Returns the float32 Gram matrix of each image's `activations`, divided by C * H * W."""
    n, height, width, channels = activations.shape
    pixels = activations.reshape(n, height * width, channels)
    products = jnp.einsum("npc,npd->ncd", pixels, pixels, preferred_element_type="float32")
    return products / (height * width * channels)


def style_loss(style: Activations, stylized: Activations, layers: tuple[str, ...]) -> Scalar:
    """Returns eq. 3, the mean absolute difference of the `style` and `stylized` Gram matrices.

    The differences are summed over the names in `layers`.
    """
    differences = [gram_matrix(style[name]) - gram_matrix(stylized[name]) for name in layers]
    return jnp.stack([jnp.abs(difference).mean() for difference in differences]).sum()


@dataclasses.dataclass(frozen=True)
class TeacherObjective:
    """The teacher's loss (eq. 4): cross-entropy plus the weighted perceptual and style losses."""

    perceptual_layers: tuple[str, ...]
    style_layers: tuple[str, ...]
    perceptual_weight: float
    style_weight: float

    def __call__(
        self, ce: Scalar, content: Activations, style: Activations, stylized: Activations
    ) -> Metrics:
        """Returns the loss and its terms.

        `ce` is the classifier's cross-entropy. `content`, `style` and `stylized` are the VGG
        activations of those images, by layer name.
        """
        perceptual_term = perceptual_loss(content, stylized, self.perceptual_layers)
        style_term = style_loss(style, stylized, self.style_layers)
        loss = ce + self.perceptual_weight * perceptual_term + self.style_weight * style_term
        return {"ce": ce, "perceptual": perceptual_term, "style": style_term, "loss": loss}


def distillation_loss(
    student_logits: Logits, teacher_logits: Logits, temperature: float = 1.0, reverse: bool = False
) -> Scalar:
    """Returns eq. 6, the mean KL divergence between the teacher's and student's predictions.

    Args:
        student_logits: The logits of P_M.
        teacher_logits: The logits of P_A.
        temperature: The softmax temperature T. The loss is multiplied by T^2, which keeps the
            gradient's magnitude independent of T (Hinton et al., 2015).
        reverse: Whether to compute KL(P_M || P_A) instead of KL(P_A || P_M).
    """
    student, teacher = (
        jax.nn.log_softmax(x / temperature) for x in (student_logits, teacher_logits)
    )
    log_p, log_q = (student, teacher) if reverse else (teacher, student)
    return temperature**2 * (jnp.exp(log_p) * (log_p - log_q)).sum(-1).mean()


def spectral_penalty(features: Features, top_k: int = 0, closed_form: bool = False) -> Scalar:
    """Returns the sum in eq. 7: the squared singular values of the uncentered `features`.

    Args:
        features: The features of one batch.
        top_k: How many of the largest singular values to sum, or 0 for all.
        closed_form: With `top_k` 0, whether to sum the squared features, which is equal and needs
            no SVD. Accelerators always do, since there the SVD is slower than the whole network.
    """

    def sum_squared_features(features: Features) -> Scalar:
        return jnp.square(features.astype(jnp.float32)).sum()

    @jax.default_matmul_precision("highest")
    def sum_squared_singular_values(features: Features) -> Scalar:
        values = jnp.linalg.svd(features.astype(jnp.float32), compute_uv=False)
        return jnp.square(values[: top_k or None]).sum()

    if top_k:
        return sum_squared_singular_values(features)
    if closed_form:
        return sum_squared_features(features)
    return jax.lax.platform_dependent(
        features, cpu=sum_squared_singular_values, default=sum_squared_features
    )


class StudentOutputs(NamedTuple):
    """The student's outputs on one dataset's part of a batch, with that part's labels."""

    features: Features
    logits: Logits
    labels: Labels
    maps: tuple[FeatureMaps, ...] = ()  # after each of the backbone's four stages


@dataclasses.dataclass(frozen=True)
class StudentObjective:
    """The student's loss (eq. 5 and 7). `kl`, `ce` and `bsr` select an objective of Table 1."""

    kl: bool
    ce: bool
    bsr: bool
    kl_weight: float
    supervised_weight: float  # lambda_bsr of eq. 5
    spectral_weight: float  # lambda of eq. 7
    temperature: float
    reverse_kl: bool
    bsr_top_k: int
    bsr_closed_form: bool

    def __call__(self, parts: Sequence[StudentOutputs], teacher_logits: Logits | None) -> Metrics:
        """Returns the loss and its terms. Every image has the same weight in the cross-entropy.

        Args:
            parts: The outputs on D_sl and, if it is used, on D_al.
            teacher_logits: The teacher's logits for the D_sl images. Required if `kl` is set.
        """
        source = parts[0]
        loss, metrics = jnp.zeros(()), {}
        if self.ce or self.bsr:
            part_weights = [len(part.labels) / len(source.labels) for part in parts]
            cross_entropies = jnp.stack([cross_entropy(part.logits, part.labels) for part in parts])
            loss = (jnp.array(part_weights) * cross_entropies).sum()
            metrics = {"ce": loss, "accuracy": compute_accuracy(source.logits, source.labels)}
        if self.bsr:
            penalties = [
                spectral_penalty(part.features, self.bsr_top_k, self.bsr_closed_form)
                for part in parts
            ]
            metrics["spectral"] = jnp.stack(penalties).sum()
            loss += self.spectral_weight * metrics["spectral"]
        if self.kl:
            assert teacher_logits is not None
            metrics["kl"] = distillation_loss(
                source.logits, teacher_logits, self.temperature, self.reverse_kl
            )
            loss = self.kl_weight * metrics["kl"] + self.supervised_weight * loss
        return {**metrics, "loss": loss}
