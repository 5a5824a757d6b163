"""Real frameworks on the CPU. They are installed with the network up, and run without it."""

import json
import subprocess

import pytest
from support.frameworks import STACKS, framework_lab, offline
from support.patients import DOCTOR, Lab, find_python
from support.smoking import hide_real_gpus, rows, statuses

pytestmark = pytest.mark.network
LACKS = {"onnxruntime": {"conv-backward"}}


def smoke_offline(lab, *words):
    hide_real_gpus(lab)
    done = offline(lab, DOCTOR, "smoke", "--json", "--device", "cpu", *words)
    assert done.returncode == 0, done.stdout
    return json.loads(done.stdout)


def assert_it_passes(lab, framework):
    halves = ["fp16", "bf16"] if framework in ("torch", "tensorflow", "jax") else []
    report = smoke_offline(lab, "-f", framework, "--dtype", ",".join(["fp32", "fp64", *halves]))
    assert statuses(report, op="gemm", dtype="float64") == {"pass"}
    lacks = {row["op"] for row in rows(report, dtype="float32", status="skip")}
    assert lacks == LACKS.get(framework, set())
    if halves:
        assert statuses(report, dtype="float16") == statuses(report, dtype="bfloat16") == {"pass"}


@pytest.mark.parametrize("framework", STACKS)
def test_it_passes(tmp_path_factory, framework):
    assert_it_passes(framework_lab(tmp_path_factory, framework), framework)


@pytest.mark.heavy
@pytest.mark.parametrize(
    "requirement",
    [
        "torch==2.5.1",  # and no NumPy
        "tensorflow==2.18.0",
        "jax==0.4.34",
        "onnxruntime==1.20.1",
        "pytensor==2.31.7",
    ],
)
def test_an_older_release_passes(tmp_path, requirement):
    lab = Lab(tmp_path, find_python("3.11"))
    lab.install(requirement)
    assert_it_passes(lab, requirement.partition("==")[0])


def test_several_jax_host_devices(tmp_path_factory):
    lab = framework_lab(tmp_path_factory, "jax")
    lab.variables["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"
    report = smoke_offline(lab, "-f", "jax", "--dtype", "fp32", "--duration", "1")
    assert statuses(report) == {"pass"}
    assert {row["device"] for row in rows(report, op="burn-in")} == {"cpu:0", "cpu:1"}


@pytest.mark.heavy
def test_tensorflow_1_and_theano(lab):
    old = lab.root / "old"
    subprocess.run([find_python("3.7"), "-m", "venv", old], check=True)
    pins = ["tensorflow-cpu==1.15.0", "protobuf<3.21", "numpy<1.19", "theano==1.0.5"]
    for words in (["-U", "pip"], pins):
        subprocess.run([old / "bin/python", "-m", "pip", "install", "-q", *words], check=True)
    report = smoke_offline(lab, "--python", old)
    assert statuses(report, framework="theano") == {"pass"}
    skipped = {(row["framework"], row["op"]) for row in rows(report, status="skip")}
    assert skipped == {("tensorflow", "conv-grouped")}
