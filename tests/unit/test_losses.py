import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from issnet_jax import losses
from issnet_jax.config import defaults
from issnet_jax.stages.objective import build_objective
from tests.support import formulas


def sample_normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def test_teacher_objective_sums_weighted_losses_over_selected_layers():
    content, style, stylized = (
        {"a": sample_normal(2, 4, 5, 3, seed=seed), "b": sample_normal(2, 2, 2, 6, seed=seed)}
        for seed in range(3)
    )

    def compute_gram_matrices(batch):
        columns = [image.reshape(-1, image.shape[-1]) for image in batch]
        return np.array([x.T @ x / x.size for x in columns])

    perceptual_term = sum(abs(content[name] - stylized[name]).mean() for name in "ab")
    style_term = abs(
        compute_gram_matrices(style["b"]) - compute_gram_matrices(stylized["b"])
    ).mean()
    metrics = losses.TeacherObjective(("a", "b"), ("b",), 2.0, 10.0)(0.5, content, style, stylized)
    assert_allclose(metrics["loss"], 0.5 + 2 * perceptual_term + 10 * style_term, rtol=1e-5)


@pytest.mark.parametrize("temperature", [1.0, 4.0])
def test_distillation_loss_both_directions_match_kl_divergence(temperature):
    student, teacher = sample_normal(6, 5), 3 * sample_normal(6, 5, seed=1)
    p_m, p_a = formulas.softmax(student / temperature), formulas.softmax(teacher / temperature)
    for reverse, expected in [
        (False, formulas.kl_divergence(p_a, p_m)),
        (True, formulas.kl_divergence(p_m, p_a)),
    ]:
        actual = losses.distillation_loss(student, teacher, temperature, reverse)
        assert_allclose(actual, temperature**2 * expected, rtol=1e-4)


def test_spectral_penalty_top_k_sums_largest_singular_values():
    features = sample_normal(8, 12)
    expected = (np.linalg.svd(features, compute_uv=False)[:2] ** 2).sum()
    assert_allclose(losses.spectral_penalty(features, top_k=2), expected, rtol=1e-5)


@pytest.mark.parametrize("rank", [0, 1, 8])
@pytest.mark.parametrize("closed_form", [False, True])
def test_spectral_penalty_any_rank_equals_sum_of_squares(rank, closed_form):
    features = sample_normal(8, rank) @ sample_normal(rank, 12, seed=1)
    value, gradient = jax.value_and_grad(losses.spectral_penalty)(features, 0, closed_form)
    assert_allclose(value, (features**2).sum(), rtol=1e-5)
    assert_allclose(gradient, 2 * features, atol=1e-4)


@pytest.mark.parametrize("part_count", [1, 2])
@pytest.mark.parametrize("name", ["ce", "bsr", "kl+ce", "kl+bsr"])
def test_student_objective_default_weights_match_table_1(name, part_count):
    features, logits, teacher = (
        sample_normal(part_count, 6, 9),
        sample_normal(part_count, 6, 4),
        sample_normal(6, 4, seed=1),
    )
    labels = np.arange(6) % 4
    ce = sum(formulas.cross_entropy(part, labels) for part in logits)
    bsr = ce + 0.001 * (np.linalg.svd(features, compute_uv=False) ** 2).sum()
    kl = formulas.kl_divergence(formulas.softmax(teacher), formulas.softmax(logits[0]))
    expected = {"ce": ce, "bsr": bsr, "kl+ce": kl + 0.05 * ce, "kl+bsr": kl + 0.05 * bsr}

    config = defaults()
    config.student.objective = name
    parts = [losses.StudentOutputs(*part, labels) for part in zip(features, logits, strict=True)]
    metrics = build_objective(config)(parts, teacher)
    assert_allclose(metrics["loss"], expected[name], rtol=1e-5)
