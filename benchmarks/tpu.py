"""What TPU support costs a `check` on a machine with no TPU: `python benchmarks/tpu.py`."""

import compileall
import os
import statistics
import subprocess
import sys

import envdoctor

RUNS = 15
# Everything else is loaded first, so that only the TPU's own modules are timed.
CHILD = """
import time, types
import envdoctor.model.gpu
marks = [time.process_time()]
import envdoctor.model.tpu
marks.append(time.process_time())
import envdoctor.checks.engine.judge, envdoctor.collect.children
import envdoctor.collect.packages.inventory
children = types.SimpleNamespace(patient=types.SimpleNamespace(environ={}))
marks.append(time.process_time())
from envdoctor.collect.tpu import collect_tpu
assert collect_tpu(children) is None, "this machine has a TPU"
marks.append(time.process_time())
print(marks[3] - marks[2], marks[1] - marks[0], marks[3])
"""


def main() -> None:
    compileall.compile_dir(envdoctor.__path__[0], quiet=1)
    compileall.compile_dir(os.path.join(envdoctor.__path__[0], "checks"), quiet=1)
    outputs = (subprocess.check_output([sys.executable, "-c", CHILD]) for _ in range(RUNS))
    columns = zip(*(map(float, output.split()) for output in outputs), strict=True)
    *parts, whole = map(statistics.median, columns)
    names = ("collector, with its imports", "snapshot classes")
    for name, seconds in zip(names, parts, strict=True):
        print(f"{name}: {seconds * 1000:.2f} ms of CPU, {seconds / whole:.1%} of the start-up")
    print(f"load {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")


if __name__ == "__main__":
    main()
