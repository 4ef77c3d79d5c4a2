"""The two PyTorch modes: all that differs between them, except for their input pipelines."""

import collections
import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
import torch._inductor.config
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from issnet_jax.base.machine import count_cores
from issnet_jax.runtime.allocator import keep_freed_memory

_WARM_UP_CALL_COUNT = 3  # that PyTorch requires before it captures a CUDA graph
_GPU_STREAM_COUNT = 16


def _call_on_side_stream(function: Callable, arguments: tuple) -> object:
    """Runs a warm-up call on a side stream, as PyTorch requires before a graph capture."""
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        result = function(*arguments)
    torch.cuda.synchronize()
    return result


class UsualMode:
    """Eager execution in float32 with every default, as in typical research code."""

    is_tuned = uses_bfloat16 = False
    worker_count = 1
    memory_format = torch.contiguous_format

    def __init__(self) -> None:
        self.is_gpu = torch.cuda.is_available()
        self.device = "cuda" if self.is_gpu else "cpu"
        self.optimizer_options: dict = {}
        self.flops = 0.0

    def to_tensor(self, array: np.ndarray) -> Tensor:
        """Returns `array` on the device, with int32 widened to int64."""
        tensor = torch.as_tensor(array, device=self.device)
        return tensor.long() if tensor.dtype == torch.int32 else tensor

    def convert_images(self, images: Tensor) -> Tensor:
        """Converts `images` from NHWC to NCHW, in [0, 1]."""
        x = images.permute(0, 3, 1, 2).contiguous(memory_format=self.memory_format)
        return x / 255 if x.dtype == torch.uint8 else x

    def move_to_device(self, module: nn.Module) -> nn.Module:
        """Returns `module` on the device, in this mode's memory format."""
        return module.to(self.device, memory_format=self.memory_format)

    def autocast(self) -> contextlib.AbstractContextManager:
        return torch.autocast(self.device, torch.bfloat16, self.uses_bfloat16, cache_enabled=False)

    @contextlib.contextmanager
    def count_flops(self, weight: float) -> Iterator[None]:
        """Adds the FLOPs of the block's matmuls and convolutions, times `weight`, to `flops`."""
        with FlopCounterMode(display=False) as counter:
            yield
        self.flops += weight * counter.get_total_flops()

    def map_items(self, function: Callable, items: Iterable) -> list:
        """Returns the result of `function` for each of `items`."""
        return list(map(function, items))

    def run_concurrently(self, jobs: list[Iterator]) -> None:
        """Exhausts `jobs`, which have equal lengths, and waits for the device."""
        self.map_items(list, jobs)
        if self.is_gpu:
            torch.cuda.synchronize()

    def compile_function(self, function: Callable) -> Callable:
        """Returns `function` unchanged."""
        return function

    def capture_graph(self, function: Callable) -> Callable:
        """Returns `function` unchanged."""
        return function

    def prepare_for_inference(self, module: nn.Module) -> Callable:
        """Returns `module` in evaluation mode, without gradients."""
        return module.eval().requires_grad_(False)


class TunedMode(UsualMode):
    """Channels-last, our allocator, fused updates, and bfloat16 if the device supports it.

    On a GPU also cuDNN's search, CUDA graphs or `torch.compile`, and a stream for each episode.
    """

    is_tuned = True
    memory_format = torch.channels_last

    def __init__(self) -> None:
        super().__init__()
        keep_freed_memory()
        self.worker_count = _GPU_STREAM_COUNT if self.is_gpu else count_cores()
        self._streams = (
            [torch.cuda.Stream() for _ in range(self.worker_count)] if self.is_gpu else []
        )
        self._pool = ThreadPoolExecutor(
            self.worker_count, initializer=torch.set_num_threads, initargs=[1]
        )
        self.uses_bfloat16 = self.is_gpu or torch.cpu._is_avx512_bf16_supported()
        self.optimizer_options = {"fused": True}
        torch.backends.cudnn.benchmark = True
        torch.set_float32_matmul_precision("high" if self.is_gpu else "highest")

    def count_flops(self, weight: float) -> contextlib.AbstractContextManager:
        """Counts nothing, and ignores `weight`: only the usual mode's count is reported."""
        return contextlib.nullcontext()

    def map_items(self, function: Callable, items: Iterable) -> list:
        """Maps `function` over `items`: on a CPU, one item per core, as on our side."""
        return list((map if self.is_gpu else self._pool.map)(function, items))

    def run_concurrently(self, jobs: list[Iterator]) -> None:
        """Exhausts `jobs`. On a GPU each has its own stream, and they launch steps round-robin."""
        if not self.is_gpu:
            return super().run_concurrently(jobs)
        torch.cuda.synchronize()
        for job, stream in itertools.cycle(zip(jobs, self._streams, strict=True)):
            with torch.cuda.stream(stream):
                if next(job, StopIteration) is StopIteration:
                    break
        torch.cuda.synchronize()

    def compile_function(self, function: Callable) -> Callable:
        """Returns `function`, compiled if the device is a GPU."""
        return torch.compile(function) if self.is_gpu else function

    def capture_graph(self, function: Callable) -> Callable:
        """Returns `function`, which on a GPU replays one CUDA graph per shape of its arguments.

        A replay overwrites the previous result.
        """
        call_counts, graphs = collections.Counter(), {}

        def call(*arguments: Tensor) -> object:
            shapes = tuple(argument.shape for argument in arguments)
            call_counts[shapes] += 1
            if call_counts[shapes] <= _WARM_UP_CALL_COUNT:
                return _call_on_side_stream(function, arguments)
            if shapes not in graphs:
                graph, static_inputs = torch.cuda.CUDAGraph(), [x.clone() for x in arguments]
                # Graphs that are captured on one stream share its cuBLAS workspace.
                stream = torch.cuda.current_stream()
                with torch.cuda.graph(graph, stream=stream if stream in self._streams else None):
                    graphs[shapes] = graph, static_inputs, function(*static_inputs)
            graph, static_inputs, result = graphs[shapes]
            for static_input, argument in zip(static_inputs, arguments, strict=True):
                static_input.copy_(argument)
            graph.replay()
            return result

        return call if self.is_gpu else function

    def prepare_for_inference(self, module: nn.Module) -> Callable:
        """Compiles `module`. Freezing folds BatchNorm into convolutions, and packs weights."""
        dtype = torch.bfloat16 if self.uses_bfloat16 else torch.float32
        module = super().prepare_for_inference(module).to(dtype)
        torch._inductor.config.freezing = True
        graphed = self.capture_graph(torch.compile(module, dynamic=False))
        return lambda images: graphed(images.to(dtype))
