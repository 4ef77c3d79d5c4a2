import functools
import sys

from benchmarks.speed.ours.measure import prepare_case
from benchmarks.speed.timing import serve_requests

if __name__ == "__main__":
    serve_requests(prepare_case.__module__, functools.partial(prepare_case, overrides=sys.argv[1:]))
