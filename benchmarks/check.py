"""`check` beside its yardsticks, in one run: `python benchmarks/check.py VENV...`.

Each venv needs pip, and compiled bytecode, which neither side may write. The two sides of each
ratio take turns, and the median of the rounds is given. With no venv, it measures start-up, and
growth on made-up packages that each require three others.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import venv
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
from uv import find_uv_bin

from envdoctor.collect.children import NO_METADATA
from envdoctor.collect.environments.patient import locate
from envdoctor.collect.host.machine import allowed_cpus
from envdoctor.examine.loop import examine

DOCTOR = str(Path(sys.executable).with_name("envdoctor"))
QUICK_ROUNDS, FULL_ROUNDS = 15, int(os.environ.get("ROUNDS", 3))
ENVIRON = os.environ | NO_METADATA | {"PYTHONDONTWRITEBYTECODE": "1"}
# VmHWM is this process's alone, where getrusage would count what it was started from.
PEAK = """
import atexit, re, sys
peak = lambda: re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]
atexit.register(lambda: print(peak(), file=sys.stderr))
from envdoctor.launch import main
main()
"""


def run(*command):
    return subprocess.run(command, env=ENVIRON, cwd="/", capture_output=True, text=True)


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def compare(label, ours, theirs, rounds):
    pairs = [(seconds(ours), seconds(theirs)) for _ in range(rounds)]
    ratio = statistics.median(a / b for a, b in pairs)
    mine, other = (statistics.median(side) for side in zip(*pairs, strict=True))
    print(f"  {label}: {ratio:.2f} ({mine:.2f} s against {other:.2f} s)", flush=True)


def measure(environment):
    if not any(Path(environment).glob("lib/*/site-packages/pip/__pycache__/*.pyc")):
        sys.exit(f"{environment}: its pip has no compiled bytecode; run compileall on it")
    python = locate(environment).executable
    snapshot, memory = examine_with_memory(environment)
    modules = [trial.module for trial in snapshot.trials if trial.step == "import"]
    print(f"{environment}: {len(snapshot.distributions)} packages, load {os.getloadavg()[0]:.1f}")

    def import_each():
        with ThreadPoolExecutor(allowed_cpus()) as pool:
            list(pool.map(lambda module: run(python, "-c", f"import {module}"), modules))

    def check(*flags):
        return lambda: run(DOCTOR, "check", "--python", python, *flags)

    pip_check = (python, "-m", "pip", "check")
    compare("check --quick / pip check", check("--quick"), lambda: run(*pip_check), QUICK_ROUNDS)
    uv_check = (find_uv_bin(), "pip", "check", "--python", python)
    compare("check --quick / uv pip check", check("--quick"), lambda: run(*uv_check), QUICK_ROUNDS)
    if FULL_ROUNDS:
        compare("check / importing each package", check(), import_each, FULL_ROUNDS)
        print("  memory while calls are resolved: {} MB, the largest process {} MB".format(*memory))


def examine_with_memory(environment):
    """From the moment that calls are read: the peak of all processes together, and of one."""
    is_reading, samples = threading.Event(), [[0]]

    def progress(text):
        if text.startswith("reading what the packages use"):
            is_reading.set()

    with ThreadPoolExecutor(1) as pool:
        calls = bool(FULL_ROUNDS)
        examining = pool.submit(examine, locate(environment), progress=progress, calls=calls)
        while wait([examining], 0.2).not_done:
            family = [psutil.Process(), *psutil.Process().children(recursive=True)]
            with suppress(psutil.Error):
                samples += (
                    [[each.memory_info().rss for each in family]] if is_reading.is_set() else []
                )
    peaks = max(map(sum, samples)) >> 20, max(map(max, samples)) >> 20
    return examining.result().snapshot, peaks


def peak_megabytes(python, *flags):
    done = run(sys.executable, "-c", PEAK, "check", "--python", python, *flags)
    return int(done.stderr.split()[-1]) / 1024


def measure_start():
    typer = (sys.executable, "-c", "import typer")
    compare("--version / import typer", lambda: run(DOCTOR, "--version"), lambda: run(*typer), 21)


def add_package(site, number):
    name, record = f"part{number}", f"part{number}-1.0.dist-info"
    needs = "".join(f"Requires-Dist: part{number // step}>=1\n" for step in (2, 3, 5) if number)
    files = {f"{name}/{module}.py": "x = 1\n" for module in ("__init__", *"abcdefghi")}
    files[f"{record}/METADATA"] = f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n{needs}"
    files[f"{record}/RECORD"] = "".join(f"{path},,{len(text)}\n" for path, text in files.items())
    for path, text in files.items():
        (site / path).parent.mkdir(exist_ok=True)
        (site / path).write_text(text)


def measure_growth():
    with tempfile.TemporaryDirectory() as folder:
        venv.create(folder, symlinks=True)
        site, made = next(Path(folder).glob("lib/*/site-packages")), 0
        for size in (250, 500, 1000, 2000):
            for number in range(made, size):
                add_package(site, number)
            made = size
            for flags in (["--quick"], []):
                command = (DOCTOR, "check", "--python", folder, *flags)
                assert run(*command).returncode == 0
                took = statistics.median(seconds(partial(run, *command)) for _ in range(3))
                memory = peak_megabytes(folder, *flags)
                print(f"  {size} packages, check {' '.join(flags)}: {took:.2f} s, {memory:.0f} MB")


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        measure(argument)
    if not sys.argv[1:]:
        measure_start()
        measure_growth()
