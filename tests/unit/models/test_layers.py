import flax.linen as nn
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from issnet_jax.models import layers
from issnet_jax.ops.window import Window
from tests.support import inputs
from tests.support.gradients import evaluate_with_gradients

pytestmark = pytest.mark.usefixtures("cpu_forms")


def test_batch_norm_training_matches_flax_with_unbiased_running_variance():
    x = np.random.default_rng(0).normal(3, 2, (2, 2, 2, 4)).astype(np.float32)
    params = {"scale": np.linspace(0.5, 2, 4), "bias": np.linspace(-1, 1, 4)}
    stats = {"mean": np.zeros(4), "var": np.ones(4)}

    def bind_module(module, **mode):
        return lambda x, params: module.apply(
            {"params": params, "batch_stats": stats}, x, mutable=["batch_stats"], **mode
        )

    apply_layer, apply_flax_layer = (
        bind_module(layers.BatchNorm(), train=True),
        bind_module(nn.BatchNorm(False)),
    )
    actual, expected = (
        evaluate_with_gradients(lambda *a, f=f: f(*a)[0], x, params)
        for f in (apply_layer, apply_flax_layer)
    )
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-4), actual, expected)

    updated = apply_layer(x, params)[1]["batch_stats"]
    assert_allclose(updated["mean"], 0.1 * x.mean((0, 1, 2)), rtol=1e-5)
    assert_allclose(updated["var"], 0.9 + 0.1 * x.var((0, 1, 2), ddof=1), rtol=1e-5)


def test_up_conv_matches_transposed_convolution():
    x = np.random.default_rng(0).normal(size=(1, 3, 4, 2)).astype(np.float32)
    module = layers.UpConv(5)
    variables = inputs.create_variables(module, x)
    phases = variables["params"]["kernel"].reshape(2, 2, 2, 2, 2, 5)  # y, x, in, y phase, x phase
    kernel = phases[::-1, ::-1].transpose(0, 3, 1, 4, 2, 5).reshape(4, 4, 2, 5)

    full_output = np.zeros((8, 10, 5))
    for row, column in np.ndindex(3, 4):
        patch = np.einsum("c,ijco->ijo", x[0, row, column], kernel)
        full_output[2 * row : 2 * row + 4, 2 * column : 2 * column + 4] += patch

    expected = full_output[1:-1, 1:-1] + variables["params"]["bias"]
    assert_allclose(module.apply(variables, x)[0], expected, atol=1e-5)


@pytest.mark.parametrize("train", [False, True])
def test_batch_norm_pool_any_scale_sign_matches_pooling_afterwards(train):
    x = np.random.default_rng(0).normal(1, 2, (2, 7, 8, 4)).astype(np.float32)
    params = {
        "scale": np.array([-2, -0.1, 0.1, 2], "f4"),
        "bias": np.linspace(-1, 1, 4, dtype="f4"),
    }
    stats = {"mean": np.ones(4, "f4"), "var": np.full(4, 3, "f4")}

    def normalize(x, params, pool=None):
        variables = {"params": params, "batch_stats": stats}
        return layers.BatchNorm(pool=pool).apply(variables, x, train=train, mutable=True)[0]

    def pool_afterwards(x, params):
        return nn.max_pool(normalize(x, params), (3, 3), (2, 2), [(1, 1)] * 2)

    actual = evaluate_with_gradients(lambda *a: normalize(*a, Window(3, 2, 1)), x, params)
    expected = evaluate_with_gradients(pool_afterwards, x, params)
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-4), actual, expected)
