"""Linear systems, for methods that run under `vmap` and on several threads at once."""

import functools

import jax
from jax import Array, lax


@jax.default_matmul_precision("highest")
def solve(matrix: Array, rhs: Array, *, positive_definite: bool = False) -> Array:
    """Solves `matrix @ x = rhs` for x, by Cholesky factorization if `positive_definite`.

    `matrix` is [n, n], and `rhs` is [n] or [n, k].

    On a CPU, a batch of systems is solved sequentially, even where the accelerator path is forced.
    There jaxlib distributes a batch over XLA's threads, and blocks one of them to wait for it: with
    a batch on every thread, that is a deadlock.
    """
    matrix_type = "pos" if positive_definite else "gen"
    solve_one = functools.partial(jax.scipy.linalg.solve, assume_a=matrix_type)
    solve_sequentially = jax.custom_batching.sequential_vmap(solve_one)
    return lax.platform_dependent(matrix, rhs, cpu=solve_sequentially, default=solve_one)
