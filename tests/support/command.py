"""The entry point of the tests' subprocesses: python -m tests.support.command ARGUMENT ...

With $SWAP_PROCESS_IDS, `jax.process_index()` is the reverse of the distributed process id. The two
can differ on a TPU slice, where the index follows the chips' topology.
"""

import os
import types

import jax
from jax._src import compiler
from jax._src.distributed import global_state

from issnet_jax.main import command
from tests.support.small_programs import shrink_programs

initialize = jax.distributed.initialize


def initialize_with_swapped_index(*arguments, **keywords):
    initialize(*arguments, **keywords)
    process_id = global_state.process_id
    global_state.process_id = global_state.num_processes - 1 - process_id
    jax.devices()  # the CPU backend takes its index from the id
    global_state.process_id = process_id
    assert jax.process_index() != process_id


class _CacheWriterState:
    """JAX lets only process 0 fill the compilation cache, so the other would always compile."""

    process_id = 0

    def __getattr__(self, name):
        return getattr(global_state, name)


if __name__ == "__main__":
    shrink_programs()
    compiler.distributed = types.SimpleNamespace(global_state=_CacheWriterState())
    if os.environ.get("SWAP_PROCESS_IDS"):
        jax.distributed.initialize = initialize_with_swapped_index
    command()
