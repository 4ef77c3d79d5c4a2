"""The processes of one run. All run the same program, and call these functions in the same order.

Only the primary process reads and writes the workdir's records, and it broadcasts the results, so
the processes never race or take different branches. Until `join_processes` is called, the process
count is 1 and no function communicates.

JAX is imported where it is used, since reading stage records and reporting import this module.
"""

import contextlib
import dataclasses
import functools
import io
import itertools
import json
import signal
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from issnet_jax.base.errors import TransientError, UserError, get_first_line, is_transient
from issnet_jax.base.signals import StopRequested

_EXIT_DELAY_SECONDS = 2
_MIN_MESSAGE_BYTES = 4096
_MAX_CHUNK_BYTES = 2**24
_HEADER_BYTES = 8
_PERMANENT_XLA_CODES = ("RESOURCE_EXHAUSTED", "INVALID_ARGUMENT", "UNIMPLEMENTED")


@dataclasses.dataclass
class _ProcessGroup:
    count: int = 1
    index: int = 0


_group = _ProcessGroup()


def get_process_count() -> int:
    """Returns the number of processes in this run."""
    return _group.count


def is_primary() -> bool:
    """Returns whether this process has index 0."""
    return _group.index == 0


def join_processes(
    cluster: str | None, coordinator: str | None, count: int | None, index: int | None
) -> None:
    """Connects to the processes of `cluster`, or as `index` of `count` at `coordinator`."""
    import jax

    from issnet_jax.runtime.cluster import connect_processes

    connect_processes(cluster, coordinator, count, index)
    _group.count, _group.index = jax.process_count(), jax.process_index()


@contextlib.contextmanager
def synchronize_exit() -> Iterator[None]:
    """Waits at the end of the block for all processes, and translates a peer's failure."""
    try:
        yield
        all_gather(None)
    except (RuntimeError, ValueError) as error:
        if _group.count > 1 and "Gloo" in str(error):  # CPUs detect a lost peer immediately
            raise StopRequested(signal.SIGTERM, "another process of this run has ended") from error
        if _group.count > 1 and _is_possible_peer_failure(error):
            reason = get_first_line(error)
            raise TransientError(f"A device or another host has failed: {reason}.") from error
        raise


def _is_possible_peer_failure(error: Exception) -> bool:
    """An accelerator reports a lost host as a runtime error, with any of several status codes."""
    from jax.errors import JaxRuntimeError

    return isinstance(error, JaxRuntimeError) and not str(error).startswith(_PERMANENT_XLA_CODES)


def delay_coordinator_exit() -> None:
    """Lets the other processes report a failure: JAX aborts them when the coordinator exits."""
    if _group.count == 1:
        return
    from issnet_jax.runtime.cluster import is_coordinator

    if is_coordinator():
        time.sleep(_EXIT_DELAY_SECONDS)


def all_gather(value: Any) -> list[Any]:
    """Returns the `value` of every process, in order. It is JSON, and may contain arrays."""
    if _group.count == 1:
        return [value]
    from jax.experimental.multihost_utils import process_allgather

    payload = np.frombuffer(_serialize_value(value), np.uint8)
    lengths = process_allgather(np.array([len(payload)], np.int32), tiled=True).tolist()
    padded_length = _round_up_size(max(lengths))
    padded = np.pad(payload, (0, padded_length - len(payload)))
    rows = process_allgather(padded, tiled=True).reshape(-1, padded_length)
    return [
        _deserialize_value(row[:length].tobytes())
        for row, length in zip(rows, lengths, strict=True)
    ]


def broadcast_value(value: Any) -> Any:
    """Returns the primary process's `value`. It is JSON, and may contain arrays.

    It is sent in chunks, so device memory depends on neither its size nor the process count.
    """
    payload = _serialize_value(value) if is_primary() else b""
    message = memoryview(len(payload).to_bytes(_HEADER_BYTES) + payload)
    received = bytearray(_broadcast_chunk(message, _MIN_MESSAGE_BYTES))
    end = _HEADER_BYTES + int.from_bytes(received[:_HEADER_BYTES])
    while len(received) < end:
        chunk_size = min(_round_up_size(end - len(received)), _MAX_CHUNK_BYTES)
        received += _broadcast_chunk(message[len(received) :], chunk_size)
    return _deserialize_value(memoryview(received)[_HEADER_BYTES:end])


def _broadcast_chunk(message: memoryview, chunk_size: int) -> bytes:
    """Returns the first `chunk_size` bytes of the primary's `message`, padded with zeros."""
    from jax.experimental.multihost_utils import broadcast_one_to_all

    # JAX broadcasts by a sum, which every platform has for 32-bit integers.
    words = np.frombuffer(bytes(message[:chunk_size]).ljust(chunk_size, b"\0"), np.int32)
    return broadcast_one_to_all(words).tobytes()


def _round_up_size(byte_count: int) -> int:
    """Returns a power of two, so that there are few sizes to compile."""
    return max(1 << (byte_count - 1).bit_length(), _MIN_MESSAGE_BYTES)


def _serialize_value(value: Any) -> bytes:
    arrays: list[np.ndarray] = []

    def extract_array(array: Any) -> dict[str, str]:
        arrays.append(np.asarray(array))
        return {"__array__": f"arr_{len(arrays) - 1}"}

    text = np.frombuffer(json.dumps(value, default=extract_array).encode(), np.uint8)
    np.savez(buffer := io.BytesIO(), *arrays, text=text, allow_pickle=False)
    return buffer.getvalue()


def _deserialize_value(payload: bytes | memoryview) -> Any:
    with np.load(io.BytesIO(payload)) as parts:
        return json.loads(
            parts["text"].tobytes(),
            object_hook=lambda node: parts[node["__array__"]] if "__array__" in node else node,
        )


def run_on_primary[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Decorates `function` so that only the primary process runs it, with a process count of 1.

    Every process receives its result, or raises its `UserError` or `OSError` as a `UserError`.
    """

    @functools.wraps(function)
    def call_and_broadcast(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        if _group.count == 1:
            return function(*arguments, **keywords)
        response: dict[str, Any] = {}
        if is_primary():
            process_count, _group.count = _group.count, 1
            try:
                response = {"result": function(*arguments, **keywords)}
            except (UserError, OSError) as error:
                response = {"error": str(error), "is_transient": is_transient(error)}
            finally:
                _group.count = process_count
        response = broadcast_value(response)
        if "error" in response:
            raise (TransientError if response["is_transient"] else UserError)(response["error"])
        return response["result"]

    return call_and_broadcast


def validate_consistent(values: Mapping[str, Any]) -> None:
    """Raises a `UserError` unless every process has the same `values`, which are JSON."""
    first, *others = all_gather(dict(values))
    for index, other in enumerate(others, 1):
        for name in (name for name in first | other if first.get(name) != other.get(name)):
            raise UserError(
                f"All processes need the same command, data and libraries, but {name} is "
                f"{json.dumps(first.get(name))} in process 0 and {json.dumps(other.get(name))} in "
                f"process {index}."
            )


def select_shard(indices: np.ndarray) -> np.ndarray:
    """Returns this process's contiguous shard of `indices`, which may be empty."""
    return np.array_split(indices, _group.count)[_group.index]


def gather_results[Result](local_results: Iterator[Result], chunk_size: int) -> Iterator[Result]:
    """Yields the `local_results` of every process, which synchronize every `chunk_size` items."""
    chunk_size = chunk_size if _group.count > 1 else 1
    while any(chunks := all_gather(list(itertools.islice(local_results, chunk_size)))):
        yield from itertools.chain(*chunks)
