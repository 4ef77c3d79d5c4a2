"""Device-dependent settings: the compute dtype, batch sizes and worker counts.

The CPU's values are measured. The accelerators' are not tuned on this code.
"""

import math
import os
from typing import NamedTuple

import jax

from issnet_jax.base.machine import count_cores, get_memory_bytes
from issnet_jax.base.parallel import MAX_THREADS

# By default XLA compiles and checks dozens of Triton kernels for each matmul, which takes minutes.
# With these it only times the libraries' kernels. Other platforms ignore them.
COMPILER_OPTIONS = {"xla_gpu_autotune_level": 2, "xla_gpu_enable_triton_gemm": False}

# A larger stack of episodes is no faster, and an interruption loses more work.
_MAX_STACK_SIZE, _MAX_STACK_PIXELS = 128, 64 * 4 * 224**2
# Signals are handled between dispatches.
MAX_DISPATCH_STEPS, _MAX_DISPATCH_BYTES = 25, 2**28
_SMALL_TABLE_BYTES = 2**30
_USABLE_MEMORY_FRACTION = 0.85  # the rest is for fragmentation, and evaluation at checkpoints
_MAX_GROUPED_FEATURES = 4096  # one episode of wider features already fills a CPU's cache
_MAX_EPISODE_GROUPS = 30  # per call, for episodes on features
_BYTES_PER_PIXEL = 3000  # of a batch: a high estimate of any network's temporaries


def is_accelerator_path_forced() -> bool:
    """Returns whether $ISSNET_FORCE_ACCELERATOR_PATH makes a CPU run an accelerator's programs."""
    return os.environ.get("ISSNET_FORCE_ACCELERATOR_PATH") == "1"


def is_cpu_backend() -> bool:
    """Returns whether to size and schedule work for a CPU. `ops` selects the layers by itself."""
    return jax.default_backend() == "cpu" and not is_accelerator_path_forced()


def has_bfloat16_gpu() -> bool:
    """Returns whether the device is an NVIDIA GPU of compute capability 8.0 or later."""
    # For other vendors' GPUs, `compute_capability` is a name such as gfx942.
    major = str(getattr(jax.local_devices()[0], "compute_capability", "")).partition(".")[0]
    return major.isdigit() and int(major) >= 8


def resolve_precision(name: str) -> str:
    """Returns the dtype name for `name`, a value of the config field `precision`.

    The `auto` names give bfloat16 if the device has matrix units for it, and otherwise float32.
    """
    if not name.startswith("auto"):
        return name
    has_bfloat16_units = jax.local_devices()[0].platform == "tpu" or has_bfloat16_gpu()
    return "bfloat16" if has_bfloat16_units else "float32"


def select_image_batch_size(image_size: int) -> int:
    """Returns the smallest inference batch size that saturates a worker at `image_size`."""
    batch_pixels = 2**18 if is_cpu_backend() else 2**22
    return 2 ** max(round(math.log2(batch_pixels / image_size**2)), 0)


class Workers(NamedTuple):
    """A plan for processing items in parallel.

    Attributes:
        devices: One entry per worker thread. A device may repeat.
        batch_size: The number of items that a worker processes per call.
    """

    devices: list[jax.Device]
    batch_size: int


def plan_image_workers(image_size: int) -> Workers:
    """Returns the workers for inference on images of `image_size`.

    An accelerator gets four workers, since the host takes longer per batch than the device does.
    """
    batch_size = select_image_batch_size(image_size)
    devices = _assign_worker_devices(batch_size * image_size**2 * _BYTES_PER_PIXEL)
    return Workers(devices * (1 if is_cpu_backend() else 4), batch_size)


def plan_feature_workers(episode_count: int, feature_count: int) -> tuple[Workers, int]:
    """Returns the workers and group size for `episode_count` episodes of `feature_count` features.

    A worker vectorizes over one group of episodes at a time. On a CPU the groups are small, to fit
    in its cache. On an accelerator both sizes are constant, so that validation and the targets
    share a compiled program.
    """
    devices = _assign_worker_devices()
    if not is_cpu_backend():
        return Workers(devices, 600), 100
    group_count = min(math.ceil(episode_count / (len(devices) * 10)), _MAX_EPISODE_GROUPS)
    return Workers(devices, group_count * 10), 1 if feature_count > _MAX_GROUPED_FEATURES else 10


def plan_finetune_workers(
    episode_count: int, episode_bytes: int, batch_pixels: int, requested_stack_size: int = 0
) -> Workers:
    """Returns the workers for fine-tuning, whose batches of 4 images leave a device mostly idle.

    On a CPU each core runs its own episode. An accelerator runs a stack of episodes, whose size
    here is an upper bound: it excludes the compiled program's temporaries.

    Args:
        episode_count: The number of episodes to fine-tune.
        episode_bytes: The device memory that one episode keeps allocated.
        batch_pixels: The number of pixels in one episode's training batch.
        requested_stack_size: The number of concurrent episodes per device, or 0 to select it.
    """
    devices = jax.local_devices()
    if is_cpu_backend():
        if requested_stack_size:
            return Workers(devices * requested_stack_size, 1)
        return Workers(_assign_worker_devices(episode_bytes + batch_pixels * _BYTES_PER_PIXEL), 1)
    max_stack_size = requested_stack_size or min(
        compute_max_stack_size(batch_pixels), get_free_bytes() // episode_bytes
    )
    return balance_stacks(episode_count, max_stack_size)


def compute_max_stack_size(batch_pixels: int) -> int:
    """Returns the largest useful stack of episodes whose batches each have `batch_pixels`."""
    return min(_MAX_STACK_PIXELS // batch_pixels, _MAX_STACK_SIZE)


def balance_stacks(episode_count: int, max_stack_size: int) -> Workers:
    """Splits `episode_count` into equal stacks within `max_stack_size`, which minimizes padding."""
    devices = jax.local_devices()
    round_count = math.ceil(episode_count / (max(max_stack_size, 1) * len(devices)))
    return Workers(devices, math.ceil(episode_count / (round_count * len(devices))))


def select_steps_per_dispatch(batch_bytes: int) -> int:
    """Returns how many training steps one call runs, for batches of `batch_bytes` on a device."""
    if jax.default_backend() == "cpu":  # even if forced: there XLA's layers are slow in a loop
        return 1
    return max(min(_MAX_DISPATCH_BYTES // batch_bytes, MAX_DISPATCH_STEPS), 1)


def is_worth_uploading(table_bytes: int, streamed_bytes: int) -> bool:
    """Returns whether uploading `table_bytes` once is better than streaming `streamed_bytes`."""
    return table_bytes <= max(streamed_bytes, _SMALL_TABLE_BYTES)


def get_free_bytes() -> int:
    """Returns the memory that can still be allocated on each local device, less a margin."""

    def get_device_bytes(device: jax.Device) -> int:
        stats = device.memory_stats() or {}  # a CPU has none
        limit = stats.get("bytes_limit", get_memory_bytes() // 2)
        return int(_USABLE_MEMORY_FRACTION * limit) - stats.get("bytes_in_use", 0)

    return min(map(get_device_bytes, jax.local_devices()))


def _assign_worker_devices(bytes_per_worker: int = 1) -> list[jax.Device]:
    """Returns one device per worker thread.

    On a CPU there is one worker per core, so that cores never synchronize, limited so that
    `bytes_per_worker` times the worker count fits in half of host memory. On accelerators there is
    one worker per device.
    """
    devices = jax.local_devices()
    worker_count = min(count_cores(), MAX_THREADS, get_memory_bytes() // 2 // bytes_per_worker)
    return devices * max(worker_count // len(devices), 1) if is_cpu_backend() else devices
