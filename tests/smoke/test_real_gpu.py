"""On real NVIDIA hardware: pytest -m gpu tests/smoke

Frameworks are taken from the interpreter named in ENVDOCTOR_GPU_PYTHON, or else from this one.
"""

import json
import os
import shutil
import subprocess
import sys

import pytest
from support.patients import DOCTOR
from support.smoking import rows, smoke, statuses

from envdoctor.smoke.standalone import standalone_script


def nvidia_smi(field):
    if not shutil.which("nvidia-smi"):
        return []
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader,nounits"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    return done.stdout.splitlines() if done.returncode == 0 else []


CARDS = nvidia_smi("name")
PYTHON = os.environ.get("ENVDOCTOR_GPU_PYTHON", sys.executable)
pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not CARDS, reason="no NVIDIA GPU on this machine"),
]


def smoke_on_gpus(framework, *words, **variables):
    command = [DOCTOR, "smoke", "--json", "-p", PYTHON, "-f", framework, "-d", "cuda", *words]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
    if "not installed" in done.stderr or "no CUDA support" in done.stdout:
        pytest.skip(f"no CUDA build of {framework} in {PYTHON}")
    assert done.returncode == 0, done.stdout
    return json.loads(done.stdout)


def test_the_driver_alone_proves_every_card(lab):
    lab.variables["LD_LIBRARY_PATH"] = os.environ.get("LD_LIBRARY_PATH", "")
    report = smoke(lab)
    assert report["status"] == 0, report
    assert len({row["device"] for row in report["results"]}) == len(CARDS)
    assert len(rows(report, status="pass")) % 4 == 0
    assert all(row["gflops"] > 20 for row in rows(report, op="gemm", status="pass"))


@pytest.mark.parametrize(
    "framework", ["torch", "tensorflow", "jax", "cupy", "onnxruntime", "theano"]
)
def test_each_framework(framework):
    report = smoke_on_gpus(framework)
    passed = rows(report, status="pass")
    assert {"gemm", "conv", "conv-grouped"} <= {row["op"] for row in passed}
    # Close to the tolerance here, it would be a false alarm on some other card.
    assert [row for row in passed if row["max_error"] > 0.7 * row["tolerance"]] == []
    # Faster than any card: the timer did not wait for the work.
    assert all(100 < row["gflops"] < 3e6 for row in passed if row["op"] == "gemm")


def test_without_tf32_the_tolerance_is_that_of_float32():
    report = smoke_on_gpus("torch", "--dtype", "float32", NVIDIA_TF32_OVERRIDE="0")
    assert {row["precision"] for row in rows(report, status="pass")} == {"float32"}


@pytest.mark.parametrize("framework", ["cuda-driver", "torch", "jax", "cupy"])
def test_a_burn_in_covers_most_of_the_memory(framework):
    seconds = "40" if framework == "cuda-driver" else "12"  # its plain kernels fill memory slowly
    report = smoke_on_gpus(framework, "--dtype", "float32", "--duration", seconds)
    burned = rows(report, op="burn-in", status="pass")
    if statuses(report, op="burn-in") == {"skip"}:
        pytest.skip("no card is idle")
    smallest = min(map(float, nvidia_smi("memory.total"))) / 1024
    assert burned and all(float(row["detail"].split()[-2]) > 0.6 * smallest for row in burned)


def test_the_standalone_script():
    script = standalone_script(["cuda-driver"], require_gpu=True)
    done = subprocess.run([PYTHON, "-"], input=script, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
