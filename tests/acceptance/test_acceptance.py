"""The acceptance, on the simulated driver. Its steps must pass there, and be able to fail."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys

import pytest
from support.emulated_gpu import build_driver
from support.gpu_machines import A10, HANG, Machine
from support.patients import compile_c, write
from support.profiles import ROOT

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="the acceptance is for Linux"),
]
IDLE = A10 | {"busy": 0}
# In front of the simulated driver: an allocation leaves a file, and NVML then calls the card full.
MEMORY = """
#include <fcntl.h>
#include <unistd.h>
typedef unsigned long long wide;
static const wide TOTAL = 24ULL << 30;
int cuDevicePrimaryCtxRetain() { return 0; }
int cuCtxSetCurrent() { return 0; }
int cuMemGetInfo_v2(wide *left, wide *total) { return *left = *total = TOTAL, 0; }
int cuMemAlloc_v2(wide *address, wide size) {
    static wide held;
    if ((held += size) > TOTAL / 100 * 97) close(creat(MARK, 0600));
    return held > TOTAL ? 2 : 0;
}
int nvmlDeviceGetHandleByIndex_v2(unsigned, void **);
int nvmlDeviceGetHandleByUUID(char *id, void **to) { return nvmlDeviceGetHandleByIndex_v2(0, to); }
int nvmlDeviceGetMemoryInfo_v2(void *card, wide *out) { return out[4] = HIDDEN, 0; }
int nvmlDeviceGetMemoryInfo(void *card, wide *out) {
    return out[0] = TOTAL, out[1] = access(MARK, F_OK) ? TOTAL : TOTAL / 50, 0;
}
"""
# The runtime's verdict on a launch, which takes a card to get.
VERDICT = """
int __wrap_cudaGetLastError() { return CODE; }
int __wrap_cudaDeviceSynchronize() { return 0; }
"""


@pytest.fixture
def machine(lab, monkeypatch):
    return Machine(lab, monkeypatch)


def accept(machine, only, seconds=400):
    """The steps by name, and the exit status."""
    folder = machine.lab.root / "out"
    words = ["-m", "acceptance.sequence", folder, machine.lab.python, str(seconds), only]
    done = subprocess.run(
        [sys.executable, *words], env=machine.environ(), cwd=ROOT, capture_output=True, text=True
    )
    assert not done.stderr
    assert all(line in (folder / "report.txt").read_text() for line in only.split(","))
    return json.loads((folder / "report.json").read_text()), done.returncode


def statuses(steps):
    return {name: step["status"] for name, step in steps.items()}


def in_front(machine, name, build):
    """A library that answers what it can, and leaves the rest to the simulated driver's."""
    (behind,) = machine.driver_folder.glob(f"{name}.so.5*")
    folder = machine.lab.root / "front"
    build(folder / f"{name}.so.1", "-Wl,--no-as-needed", str(behind))
    machine.path[:] = [folder, machine.driver_folder]


def with_memory(machine, card, hidden=0):
    machine.driver(card)
    mark = machine.lab.root / "filled"
    for name in ("libcuda", "libnvidia-ml"):
        flags = (f'-DMARK="{mark}"', f"-DHIDDEN={hidden}")
        source = MEMORY if "ml" in name else MEMORY.partition("int nvml")[0]
        in_front(machine, name, lambda path, *link: compile_c(path, source, *flags, *link))  # noqa: B023
    return mark


@pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="this machine has a driver")
def test_without_a_card_nothing_passes_that_needs_one(machine):
    steps, status = accept(machine, "check,hidden-device,full-memory,smoke-torch")
    assert steps.pop("check")["status"] == "CPU only"
    assert (set(statuses(steps).values()), status) == ({"not run"}, 0)
    assert not (machine.lab.root / "out/profile.json").exists()


def test_staged_faults_are_named_and_nothing_tells_whose_machine_it_is(machine):
    uuid, host = "5ec2e7ed-1111-2222-3333-444444444444", socket.gethostname()
    mark = with_memory(machine, IDLE | {"uuid": f"GPU-{uuid}"})
    machine.lab.variables["NVIDIA_VISIBLE_DEVICES"] = f"GPU-{uuid},{host}"
    steps, status = accept(machine, "hidden-device,stub-library,full-memory")
    assert (set(statuses(steps).values()), status) == ({"pass"}, 0), steps
    assert mark.exists()
    profile = json.loads((machine.lab.root / "out/profile.json").read_text())
    card = profile["nvml"]["DeviceGetHandleByIndex 0"]
    assert profile["variables"]["NVIDIA_VISIBLE_DEVICES"] == f"{card['DeviceGetUUID']},HOST"
    assert card["DeviceGetUUID"] == f"GPU-{profile['cuda']['DeviceGet 0']['DeviceGetUuid']}"
    assert not any(uuid[:8] in path.read_text() for path in (machine.lab.root / "out").iterdir())


@pytest.mark.parametrize(
    ("card", "hidden", "why"),
    [
        (IDLE | {"pid": 4_000_000, "used": 300}, 0, "others use"),
        (IDLE, 500 << 20, "others use"),  # from another container
        (IDLE | {"pid": "!4"}, 0, "cannot be read"),
        (IDLE | {"integrated": 1}, 0, "shares its memory"),
    ],
)
def test_a_card_that_is_not_its_own_is_not_filled(machine, card, hidden, why):
    mark = with_memory(machine, card, hidden)
    done = subprocess.run(
        [sys.executable, "-m", "acceptance.fill"],
        env=machine.environ(),
        cwd=ROOT,
        input="",
        capture_output=True,
        text=True,
    )
    assert done.stdout.startswith("refused") and why in done.stdout
    assert not mark.exists()


def test_a_fault_that_is_not_named_fails_its_step_and_the_rest_go_on(machine):
    with_memory(machine, IDLE)
    (machine.lab.root / "front/libnvidia-ml.so.1").unlink()
    blind = MEMORY.replace("TOTAL / 50", "TOTAL")
    flags = ('-DMARK=""', "-DHIDDEN=0")
    in_front(machine, "libnvidia-ml", lambda path, *link: compile_c(path, blind, *flags, *link))
    steps, status = accept(machine, "full-memory,smoke-jax,gemm-timing")
    assert "wanted gpu.memory-full" in steps["full-memory"]["detail"]
    assert (steps["full-memory"]["status"], status) == ("FAIL", 1)
    assert "has passed smoke" in steps["gemm-timing"]["detail"]


@pytest.mark.heavy
def test_a_step_that_hangs_is_stopped(machine):
    machine.driver(IDLE, nvml=HANG)
    steps, status = accept(machine, "check", seconds=11)
    assert "time limit" in steps["profile"]["detail"] and status == 1
    assert steps["check"]["detail"] == "the time of the whole run was used up"


@pytest.mark.heavy
@pytest.mark.parametrize(("card", "wanted"), [(".", "pass"), ("w", "FAIL")])
def test_kernels_run_on_the_emulated_card(machine, card, wanted):
    machine.driver(IDLE).lab.variables["EMULATED_GPUS"] = card
    in_front(machine, "libcuda", lambda path, *link: build_driver(path.parent, None, *link))
    steps, _ = accept(machine, "smoke-cuda-driver,burn-in")
    assert steps["smoke-cuda-driver"]["status"] == steps["burn-in"]["status"] == wanted, steps


@pytest.mark.heavy
@pytest.mark.skipif(not shutil.which("nvcc"), reason="no CUDA toolkit")
def test_a_real_kernel_for_another_architecture_is_named(machine):
    home = machine.driver(IDLE).lab.root / "toolkit"
    wrap = "-Xlinker=--wrap=cudaGetLastError,--wrap=cudaDeviceSynchronize"
    script = f"""#!/bin/sh
        case $1 in --list*) exec {shutil.which("nvcc")} $1;; *sm_86) code=0;; *) code=209;; esac
        exec {shutil.which("nvcc")} "$@" -DCODE=$code {write(home / "verdict.c", VERDICT)} {wrap}
    """
    write(home / "bin/nvcc", script).chmod(0o755)
    machine.lab.variables["CUDA_HOME"] = home
    step = accept(machine, "foreign-kernel")[0]["foreign-kernel"]
    assert step["status"] == "pass", step


@pytest.mark.heavy
@pytest.mark.network
def test_it_installs_itself_from_the_fetched_wheels(lab):
    clone = lab.root / "clone"
    shutil.copytree(ROOT, clone, symlinks=True, ignore=shutil.ignore_patterns(".*", "tests"))
    subprocess.run([sys.executable, "-m", "acceptance", "--fetch"], cwd=clone, check=True)
    command = [lab.python, "-m", "acceptance", lab.root / "out", "--only", "check"]
    subprocess.run(command, cwd=clone, env=lab.environ(), check=True)  # a Python without pip
    assert json.loads((lab.root / "out/report.json").read_text())["check"]["log"][0]["exit"] == 0


def test_the_report_names_no_process_user_or_host(tmp_path):
    planted = [
        "GPU 0: 9 of 900 MiB free; process 71 (train (a).py, carol) holds 800 MiB",
        "NVRM: Xid (PCI:0000:3b:00): 31, pid=71, name=train.py, Ch 00000008",
        "NVRM version: NVIDIA UNIX Open Kernel Module 580.95.05 Release Build (carol@lab-7)",
        f"{tmp_path}/env on {socket.gethostname()}, started by mallory",
    ]
    script = "import sys; from acceptance.anonymous import *; print(Anonymiser().data(sys.argv))"
    environ = {**os.environ, "HOME": str(tmp_path), "LOGNAME": "mallory"}
    text = subprocess.check_output([sys.executable, "-c", script, *planted], env=environ, cwd=ROOT)
    assert not re.search(b"train|carol|lab-7|mallory", text), text
    assert b"holds 800 MiB" in text and b"~/env on HOST" in text
