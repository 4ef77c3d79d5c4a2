import functools
import os
import sys

from benchmarks.speed.peer.measure import prepare_case
from benchmarks.speed.timing import serve_requests

if __name__ == "__main__":
    os.environ["CUDA_DEVICE_MAX_CONNECTIONS"] = "32"  # by default, streams share 8 hardware queues
    serve_requests(prepare_case.__module__, functools.partial(prepare_case, side=sys.argv[1]))
