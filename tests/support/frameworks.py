"""Real CPU builds of the frameworks. Each is installed once, and a test gets hard links to it.

They are installed with the network up, and run without it.
"""

import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.patients import Lab, find_python

PYTHON = "3.11"
AS_OF = "2026-12-31"  # so that a new release of something that they require changes no test
# Only a CPU build has this label. Plain `torch` is gigabytes of CUDA on Linux.
TORCH = "torch==2.13.0+cpu"
# The requirements, and what to import for the sake of its bytecode.
STACKS = {
    "torch": ([TORCH, "numpy==2.4.6", "setuptools", "ninja"], "torch, torch._inductor.compile_fx"),
    "tensorflow": (["tensorflow-cpu==2.22.1", "keras==3.16.0"], "tensorflow, keras"),
    "jax": (["jax==0.10.2", "keras==3.16.0"], "jax, keras"),
    "onnxruntime": (["onnxruntime==1.32.0"], "onnxruntime"),
}
NO_NETWORK = ["unshare", "-n", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]


@functools.cache
def has_namespaces():
    probe = [*NO_NETWORK, "true"]
    return shutil.which("unshare") and not subprocess.run(probe, capture_output=True).returncode


def offline(lab, *command):
    if not has_namespaces():
        pytest.skip("cannot make a network namespace")
    return lab.run(*NO_NETWORK, *command)


def framework_lab(folders, name):
    """A lab that is the caller's to break. `folders` is pytest's tmp_path_factory."""
    shared = folders.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        shared = shared.parent
    installed = _installed_once(shared / f"installed-{name}", name)
    lab = Lab(folders.mktemp(name), find_python(PYTHON))
    shutil.copytree(installed, lab.prefix, copy_function=_link_new, dirs_exist_ok=True)
    lab.variables["CUDA_VISIBLE_DEVICES"] = ""
    return lab


def _installed_once(folder, name):
    import fcntl

    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "ready").exists():
            shutil.rmtree(folder, ignore_errors=True)
            _install(Lab(folder, find_python(PYTHON)), name)
            (folder / "ready").touch()
    return folder / "env"


def _install(lab, name):
    requirements, modules = STACKS[name]
    wheels = lab.root / "wheels"
    wheels.mkdir()
    if TORCH in requirements:
        _download_torch(wheels)
    lab.install("--find-links", wheels, "--exclude-newer", AS_OF, *requirements)
    shutil.rmtree(wheels)
    # Probes write no bytecode, and compiling only what is imported saves a minute.
    lab.variables["KERAS_BACKEND"] = name
    done = offline(lab, "env", "-u", "PYTHONDONTWRITEBYTECODE", "python", "-c", f"import {modules}")
    assert done.returncode == 0, done.stderr
    # Scripts name the place where they were installed, and a lab has its own Python.
    for path in list((lab.prefix / "bin").iterdir()):
        if path.name != "ninja":
            path.unlink()
    (lab.prefix / "lib64").unlink(missing_ok=True)


def _download_torch(folder):
    """With pip, whose settings say where such a build is to be had."""
    words = ["download", "-q", "--no-deps", "--python-version", PYTHON, "-d", folder, TORCH]
    if subprocess.run([sys.executable, "-m", "pip", *words]).returncode:
        pytest.skip(f"pip finds no {TORCH}: add PyTorch's CPU index to PIP_EXTRA_INDEX_URL")


def _link_new(source, destination):
    if not Path(destination).exists():
        os.link(source, destination)
