"""The share of `check --quick` that goes to the GPU stack: `python benchmarks/gpu.py PYTHON...`."""

import os
import statistics
import sys
import time

from envdoctor.collect import gpu
from envdoctor.collect.environments.patient import locate
from envdoctor.examine.loop import examine

ROUNDS = 7


def measure(python):
    collect_gpu, parts, wholes = gpu.collect_gpu, [], []

    def timed(*arguments):
        started = time.perf_counter()
        facts = collect_gpu(*arguments)
        parts.append(time.perf_counter() - started)
        return facts

    gpu.collect_gpu = timed
    try:
        for _ in range(ROUNDS):
            started = time.perf_counter()
            snapshot = examine(locate(python), quick=True).snapshot
            wholes.append(time.perf_counter() - started)
    finally:
        gpu.collect_gpu = collect_gpu
    share = statistics.median(part / whole for part, whole in zip(parts, wholes, strict=True))
    print(
        f"{python}: {len(snapshot.distributions)} packages, {len(snapshot.gpu.cards)} GPUs,"
        f" {statistics.median(parts) * 1000:.0f} ms, {share:.1%} of the run,"
        f" load {os.getloadavg()[0]:.1f}"
    )


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        measure(argument)
