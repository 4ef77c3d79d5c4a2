"""Times issnet_jax beside usual and tuned PyTorch, on whatever device there is.

    python -m benchmarks.speed.compare [--torch-python=PATH] [--only=TEXT ...] [--together=N]
        [--config.a.b=VALUE ...]

Each side runs each case in a new process, on the weights and inputs that our side sampled, and is
timed while nothing else runs. A time is shown only if the results agree. docs/performance.md says
what each case includes.
"""

import argparse
import contextlib
import json
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.speed.cases import CASES, Case

PEERS = ("usual", "tuned")
# Relative errors, if both sides are exact and if either rounds its products, as bfloat16 and a
# GPU's float32 do. Those of gradients are larger: one ReLU that flips near zero changes them.
TOLERANCES = {"values": (0.005, 0.05), "gradient": (0.1, 0.7)}
COLUMNS = (
    *("work", "ours, a second", "usual", "tuned", "x usual", "x tuned", "spreads, %"),
    *("compile, s", "GB", "of matrix rate", "differ by"),
)


class SideProcess(contextlib.AbstractContextManager):
    """The subprocess `command`, which runs `timing.serve_requests` for one side."""

    def __init__(self, *command: str) -> None:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = subprocess.Popen(command, **pipes, text=True)

    def send_request(self, *request: object) -> None:
        """Writes `request` as a line of JSON."""
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps(request), file=self._process.stdin, flush=True)

    def read_response(self) -> Any:
        """Returns the next response, or exits if the subprocess has terminated."""
        if not (line := self._process.stdout.readline()):
            sys.exit(f"{' '.join(self._process.args)} has terminated.")
        return json.loads(line)

    def __exit__(self, *exception: object) -> None:
        self._process.communicate()


def compare_outputs(directory: Path, peer: str, is_exact: bool) -> float | None:
    """Returns the largest relative error between our outputs in `directory` and those of `peer`.

    Returns None if one exceeds its tolerance, which is stricter if `is_exact`.
    """
    actual, expected = (np.load(directory / f"outputs-{side}.npz") for side in ("ours", peer))
    errors = {
        k: np.linalg.norm(actual[k] - expected[k]) / np.linalg.norm(expected[k]) for k in actual
    }
    for name, error in errors.items():
        tolerance = TOLERANCES["gradient" if name in ("stem", "head") else "values"][not is_exact]
        if not error < tolerance:
            print(f"{peer} PyTorch's {name} differs from ours by {error:.1e}.", file=sys.stderr)
            return None
    return float(max(errors.values()))


def measure_cases(
    directories: dict[Case, Path], sides: list[SideProcess]
) -> Iterator[tuple[Case, dict]]:
    """Yields the metrics of each case in `directories`, run by one of `sides`.

    The cases are prepared concurrently, and timed sequentially. One that fails prints its
    traceback.
    """
    pairs = list(zip(directories, sides, strict=False))
    for case, side in pairs:
        side.send_request(CASES.index(case), str(directories[case]))
    for case, side in [(case, side) for case, side in pairs if side.read_response()]:
        side.send_request()
        if metrics := side.read_response():
            yield case, metrics


def run_cases(
    cases: list[Case], sides: dict[str, list[SideProcess]]
) -> dict[Case, dict[str, dict]]:
    """Returns, for each of `cases`, the metrics of the `sides` that ran and agree with ours."""
    results = {case: {} for case in cases}
    with tempfile.TemporaryDirectory() as root:
        directories = {case: Path(tempfile.mkdtemp(dir=root)) for case in cases}
        ours = dict(measure_cases(directories, sides["ours"]))
        for case, metrics in ours.items():
            results[case]["ours"] = metrics
        for peer in PEERS:
            for case, peer_result in measure_cases(
                {case: directories[case] for case in ours}, sides[peer]
            ):
                error = compare_outputs(
                    directories[case], peer, ours[case]["exact"] and peer_result["exact"]
                )
                if error is not None:
                    results[case][peer] = peer_result | {"error": error}
    return results


def format_spread(seconds: list[float]) -> str:
    """Returns the range of `seconds`, in percent of the median."""
    return f"{100 * np.ptp(seconds) / np.median(seconds):.0f}" if len(seconds) > 1 else "-"


def format_row(case: Case, metrics: dict[str, dict]) -> list[str]:
    """Returns the table cells of `case`, from the `metrics` of each side."""
    if len(metrics) < 1 + len(PEERS):
        return [str(case), "a side failed or disagreed"]
    ours, sides = metrics["ours"], metrics.values()
    rates = [1 / np.median(side["seconds"]) for side in sides]
    return [
        f"{case}: {case.unit}",
        *(f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}" for rate in rates),
        *(f"{rates[0] / rate:.2f}" for rate in rates[1:]),
        ", ".join(format_spread(side["seconds"]) for side in sides),
        f"{ours['compile']:.1f}",
        ", ".join(f"{side['bytes'] / 1e9:.1f}" for side in sides),
        f"{metrics['usual']['flops'] * rates[0] / ours['matrix_rate']:.0%}",
        f"{max(metrics[peer]['error'] for peer in PEERS):.0e}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0], allow_abbrev=False)
    parser.add_argument("--torch-python", default=sys.executable, help="a Python with PyTorch")
    parser.add_argument("--only", action="append", help="the cases whose names contain this text")
    parser.add_argument("--together", type=int, default=1, help="cases that compile concurrently")
    arguments, overrides = parser.parse_known_args()
    cases = [case for case in CASES if any(text in str(case) for text in arguments.only or [""])]
    if not cases:
        parser.error(f"the cases are: {'; '.join(map(str, CASES))}")

    start, results = time.perf_counter(), {}
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|", flush=True)
    with contextlib.ExitStack() as stack:
        commands = {"ours": [sys.executable, "-m", "benchmarks.speed.ours", *overrides]}
        commands |= {
            peer: [arguments.torch_python, "-m", "benchmarks.speed.peer", peer] for peer in PEERS
        }
        sides = {
            name: [stack.enter_context(SideProcess(*command)) for _ in cases[: arguments.together]]
            for name, command in commands.items()
        }
        round_count = math.ceil(len(cases) / arguments.together)
        for round_index in range(
            round_count
        ):  # separates similar cases, so that a round fits in memory
            for case, metrics in run_cases(cases[round_index::round_count], sides).items():
                results[case] = metrics
                print(f"| {' | '.join(format_row(case, metrics))} |", flush=True)

    print()
    ours = {case: metrics["ours"] for case, metrics in results.items() if metrics}
    for case, metrics in ours.items():
        if (fraction := metrics.get("input_wait_fraction")) is not None:
            print(f"{case}: the device waits for input {fraction:.0%} of the time.")
    if ours:
        rate = np.median([metrics["matrix_rate"] for metrics in ours.values()])
        print(f"The device multiplies matrices at {rate / 1e9:,.0f} GFLOP/s.")
    libraries = {side["library"]: None for sides in results.values() for side in sides.values()}
    print(f"{'; '.join(libraries)}. {time.perf_counter() - start:.0f} s in all.")
    if any(len(metrics) < 1 + len(PEERS) for metrics in results.values()):
        sys.exit("Some sides failed or disagreed.")


if __name__ == "__main__":
    main()
