import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

from issnet_jax.steps.optimizers import adam, build_schedule, sgd, wrap_with_muon


@pytest.mark.parametrize("dampening", [0, 0.9])
def test_sgd_matches_pytorch(dampening):
    optimizer = sgd(0.1, momentum=0.9, weight_decay=0.01, dampening=dampening)
    params = expected = np.array([1.0, -2.0], np.float32)
    state, buffer = optimizer.init(params), None
    for gradient in np.random.default_rng(0).normal(size=(4, 2)).astype(np.float32):
        updates, state = optimizer.update(gradient, state, params)
        params = params + updates
        decayed = gradient + 0.01 * expected
        buffer = decayed if buffer is None else 0.9 * buffer + (1 - dampening) * decayed
        expected = expected - 0.1 * buffer
        assert_allclose(params, expected, rtol=1e-5)


def test_muon_update_follows_orthogonalized_momentum_and_preserves_norm():
    rng = np.random.default_rng(0)
    optimizer = wrap_with_muon(optax.sgd(0.5), learning_rate=0.1, momentum=0.9)
    shapes = {"kernel": (3, 3, 2, 4), "wide": (1, 1, 2, 257), "dense": (3, 4), "bias": (4,)}
    params, grads = (
        {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
        for _ in range(2)
    )
    updates, _ = jax.jit(optimizer.update)(grads, optimizer.init(params), params)
    for name in ("wide", "dense", "bias"):
        assert_allclose(updates[name], -0.5 * grads[name])

    left_vectors, singular_values, right_vectors = np.linalg.svd(
        grads["kernel"].reshape(18, 4), full_matrices=False
    )
    singular_values /= np.linalg.norm(singular_values)
    for _ in range(3):
        singular_values = (
            3.4445 * singular_values - 4.775 * singular_values**3 + 2.0315 * singular_values**5
        )
    direction = (left_vectors * singular_values @ right_vectors).reshape(
        3, 3, 2, 4
    ) / np.linalg.norm(singular_values)
    kernel_norm = np.linalg.norm(params["kernel"])
    updated_kernel = params["kernel"] - 0.1 * kernel_norm * direction
    expected = updated_kernel * kernel_norm / np.linalg.norm(updated_kernel)
    assert_allclose(params["kernel"] + updates["kernel"], expected, atol=1e-5)


def test_muon_zero_gradient_gives_zero_update():
    optimizer = wrap_with_muon(optax.sgd(0.5), learning_rate=0.1, momentum=0.9)
    params = [np.ones((1, 1, 2, 2), np.float32), np.zeros((1, 1, 2, 2), np.float32)]
    updates, _ = optimizer.update([0 * x for x in params], optimizer.init(params), params)
    assert_allclose(updates, 0, atol=1e-6)


def test_cosine_schedule_warms_up_and_decays_to_zero():
    schedule = build_schedule("cosine", 0.1, 200)
    assert_allclose(
        [schedule(step) for step in (0, 10, 105, 200)], [0.001, 0.1, 0.05, 0], atol=1e-6
    )


@pytest.mark.parametrize("step_count", [4, 100])
def test_cosine_schedule_short_run_keeps_minimum_warmup(step_count):
    learning_rates = build_schedule("cosine", 1.0, step_count, min_warmup_steps=40)(
        np.array([0, 2, 40])
    )
    assert_allclose(learning_rates, [0.01, 0.01 + 0.99 * 2 / 40, 1], rtol=1e-5)


def test_adam_with_weight_decay_matches_pytorch():
    optimizer, params = adam(0.1, 0.8, 0.01), np.array([1.0, -2.0], np.float32)
    state, expected, first_moment, second_moment = (
        optimizer.init(params),
        params.astype(float),
        0,
        0,
    )
    for step, grads in enumerate(
        np.random.default_rng(0).normal(size=(3, 2)).astype(np.float32), 1
    ):
        updates, state = optimizer.update(grads, state, params)
        params, decayed = optax.apply_updates(params, updates), grads + 0.01 * expected
        first_moment, second_moment = (
            0.8 * first_moment + 0.2 * decayed,
            0.999 * second_moment + 0.001 * decayed**2,
        )
        expected -= (
            0.1
            * first_moment
            / (1 - 0.8**step)
            / (np.sqrt(second_moment / (1 - 0.999**step)) + 1e-8)
        )
        assert_allclose(params, expected, rtol=1e-4)
