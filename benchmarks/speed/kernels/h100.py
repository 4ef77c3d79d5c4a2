"""Ahead-of-time compilation for an H100. Needs `jax[cuda13]`, but no GPU or driver."""

import functools
import importlib.resources
import mmap
import re
from collections.abc import Callable
from typing import Any

import jax
from jax.experimental import topologies

# XLA's plugin embeds the target configs of common GPUs, as NUL-terminated text protos.
_DEVICE_FIELD = re.compile(rb'device_description_str: "NVIDIA H100 80GB HBM3"')
# Autotuning needs the device, and Triton's fusions need autotuning.
_OFFLINE_OPTIONS = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}


@functools.cache
def _create_h100_sharding() -> jax.sharding.Sharding:
    plugin = importlib.resources.files("jax_plugins.xla_cuda13") / "xla_cuda_plugin.so"
    with plugin.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as binary:
        offset = _DEVICE_FIELD.search(binary).start()
        config = binary[binary.rfind(b"\0", 0, offset) + 1 : binary.find(b"\0", offset)].decode()
    topology = topologies.get_topology_desc("h100", "cuda", target_config=config, topology="1x1x1")
    return jax.sharding.make_single_device_sharding(topology.devices[0])


def compile_step(step: Callable, state: Any, *inputs: Any) -> str:
    """Returns the optimized HLO of `step` on `state` and `inputs`. It donates `state`."""
    sharding = _create_h100_sharding()
    arguments = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), (state, *inputs)
    )
    lowered = jax.jit(step, donate_argnums=0).lower(*arguments)
    return lowered.compile(_OFFLINE_OPTIONS).as_text()
