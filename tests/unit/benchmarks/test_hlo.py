"""The parser behind `make gpu-kernels`."""

import jax
import numpy as np
import pytest

from benchmarks.speed.kernels.hlo import GROUPED_CONVOLUTION, count_bytes, parse_kernels
from issnet_jax.ops.window import Window, convolve_with_xla


def compile_text(function, *arguments):
    return jax.jit(function).lower(*arguments).compile().as_text()


def test_count_bytes_tuple_sums_elements():
    assert count_bytes("(f32[2,3]{1,0}, bf16[5]{0}, pred[7]{0}, s32[])") == 24 + 10 + 7 + 4


def test_parse_kernels_counts_operands_and_results():
    x = np.ones(100, np.float32)
    (kernel,) = parse_kernels(compile_text(lambda a, b: a * b + a, x, x))
    assert (kernel.category, kernel.byte_count) == ("elementwise", 3 * 400)


def test_parse_kernels_finds_a_grouped_convolution():
    convolve = jax.vmap(lambda x, kernel: convolve_with_xla(x, kernel, Window(3)))
    hlo = compile_text(convolve, np.ones((2, 1, 8, 8, 4), "f4"), np.ones((2, 3, 3, 4, 4), "f4"))
    assert [kernel.category for kernel in parse_kernels(hlo)].count(GROUPED_CONVOLUTION) == 1


def test_parse_kernels_loop_raises():
    hlo = compile_text(lambda x, n: jax.lax.fori_loop(0, n, lambda _, x: x @ x, x), np.eye(99), 3)
    with pytest.raises(ValueError, match="inside the loop"):
        parse_kernels(hlo)
