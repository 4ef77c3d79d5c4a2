"""An ordered parallel map with bounded memory."""

import collections
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from issnet_jax.base.machine import count_cores

MAX_THREADS = 32


def map_parallel[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int = 0
) -> Iterator[Result]:
    """Yields `function(item)` for each of `items` in order, computed on `thread_count` threads.

    A `thread_count` of 0 means one per core. Threads suit Pillow and XLA, which release the GIL.
    Unlike `Executor.map`, it submits only a few items ahead, and so stops soon when interrupted.
    """
    thread_count = thread_count or min(count_cores(), MAX_THREADS)
    pending: collections.deque[Future[Result]] = collections.deque()
    pool = ThreadPoolExecutor(thread_count)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 4 * thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # a running item may take minutes
