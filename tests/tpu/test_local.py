"""A machine's own TPU: stand-ins for its files, with real locks, processes and packages."""

import contextlib
import json
import os
import subprocess
import sys

import pytest
from support.frameworks import offline
from support.patients import DOCTOR, write

from envdoctor.collect.children import Children
from envdoctor.collect.tpu import collect_tpu

JAX = {"requires": ['libtpu==0.0.42.*; extra == "tpu"']}


def add(host, name, version, **details):
    host.lab.add(name, version, {f"{name.replace('-', '_')}/__init__.py": ""}, **details)


@contextlib.contextmanager
def holding(path, lock):
    """An orphan, since the doctor's own children are not counted as holders."""
    script = f"""
import fcntl, os, sys
if os.fork():
    os._exit(0)
file = open({str(path)!r}, "w")
{"fcntl.lockf(file, fcntl.LOCK_EX)" * lock}
print(os.getpid(), flush=True)
sys.stdin.read()
file.close()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as parent:
        parent.wait()
        yield int(parent.stdout.readline())
        parent.stdin.close()
        parent.stdout.read()


def test_with_no_sign_of_a_tpu_nothing_more_is_loaded_or_said(host):
    host.plug("0x0042", kind="0x020000")  # Google's network adapter, handed to a program
    host.plug("0x0fff", node=None)  # nothing says that this is a TPU
    with Children(host.patient()) as children:
        assert collect_tpu(children, str(host.root)) is None
    script = "import sys, envdoctor.collect.tpu; print(*sys.modules)"
    loaded = host.lab.run(sys.executable, "-c", script).stdout.split()
    assert not {"socket", "requests", "envdoctor.collect.tpu.survey"} & set(loaded)
    done = offline(host.lab, DOCTOR, "tpu", "check")
    assert (done.returncode, done.stdout.startswith("No TPU")) == (0, True)


def test_a_healthy_machine_and_its_generations(host):
    for device, subsystem in [("0x0027", "0x004e"), ("0x0027", "0x004f"), ("0x006f", "0x0")]:
        host.plug(device, subsystem)
    host.plug(node=None)  # as in a container that was given some of the chips
    add(host, "jax", "0.10.2", **JAX)
    add(host, "libtpu", "0.0.42.1")
    assert host.check() == {}
    assert host.facts.chips == ("v2", "v3", "v6e", "v5e")


def test_chips_without_device_files(host):
    host.plug(node=None)
    assert host.check() == {"tpu.no-device-file": "error"}


def test_files_that_the_user_may_not_open(host, monkeypatch):
    closed = [host.plug(), write(host.lock, "")]
    for path in closed:
        path.chmod(0)
    if os.geteuid() == 0:  # whom no mode keeps out
        monkeypatch.setattr(os, "access", lambda path, _: os.stat(path).st_mode & 0o777)
    assert host.check() == {"tpu.permission": "error", "tpu.foreign-lock": "error"}
    assert host.findings["tpu.permission"].fix.commands[0].endswith(f"chmod a+rw {closed[0]}")


@pytest.mark.parametrize("lock", [True, False])
def test_the_holder_is_named_and_a_leftover_lock_is_no_fault(host, lock):
    node = host.plug()
    with holding(host.lock if lock else node, lock) as pid:
        assert host.check() == {"tpu.busy": "error"}
        assert host.findings["tpu.busy"].fix.commands == (f"kill {pid}",)
    assert host.check() == {}


def test_a_notebook_that_holds_its_own_tpu_is_no_fault(host):
    with host.plug().open():
        assert host.check() == {"tpu.busy": "info"}


def test_libtpu_missing_unfit_and_misplaced(host):
    host.plug()
    add(host, "jax", "0.10.2", **JAX)
    assert host.check() == {"tpu.no-libtpu": "error"}
    assert host.findings["tpu.no-libtpu"].fix.commands[0].endswith("'libtpu==0.0.42.*'")
    add(host, "libtpu", "0.0.21")
    assert host.check() == {"tpu.libtpu-version": "warning"}
    add(host, "torch-xla", "2.9.0", requires=['libtpu==0.0.21; extra == "tpu"'])
    host.check()
    assert "its own environment" in host.findings["tpu.libtpu-version"].fix.summary
    host.lab.variables["TPU_LIBRARY_PATH"] = library = host.root / "own/libtpu.so"
    assert host.check() == {"tpu.library-path": "error"}
    write(library, "")
    assert host.check() == {}


@pytest.mark.parametrize(
    ("name", "cure"), [("tensorflow", "tensorflow-tpu"), ("torch", "'torch-xla[tpu]==2.8.1'")]
)
def test_a_build_without_tpu_support_matters_only_when_it_is_alone(host, name, cure):
    add(host, name, "2.8.0")
    assert host.check() == {}
    host.plug()
    assert host.check() == {"tpu.unsupported-build": "error"}
    assert host.findings["tpu.unsupported-build"].fix.commands[-1].endswith(cure)
    add(host, "jax", "0.10.2", **JAX)
    add(host, "libtpu", "0.0.42")
    assert host.check() == {"tpu.unsupported-build": "info"}


@pytest.mark.parametrize(("device", "generation"), [("0x0083", "8i"), ("0x007c", "8t")])
def test_the_eighth_generation_is_a_tpu(host, device, generation):
    host.lab.variables["JAX_PLATFORMS"] = "tpu"
    host.plug(device)
    assert (host.check(), host.facts.chips) == ({}, (generation,))


@pytest.mark.parametrize("node", ["vfio/{}", None])
def test_a_chip_newer_than_the_table_is_unknown_and_not_absent(host, node):
    add(host, "jax", "0.10.2", **JAX)
    add(host, "libtpu", "0.0.42")
    host.lab.variables["JAX_PLATFORMS"] = "tpu"
    host.plug("0x0fff", node=node)
    undriven = {} if node else {"tpu.no-device-file": "error"}
    assert host.check() == {"tpu.unknown-chip": "info"} | undriven
    assert "0x0fff" in host.findings["tpu.unknown-chip"].summary


def test_only_a_backend_that_exists_is_advised_for_torch(host):
    host.plug()
    add(host, "torch", "2.99.0")
    assert host.check() == {"tpu.unsupported-build": "error"}
    fix = host.findings["tpu.unsupported-build"].fix
    assert fix.commands == ("envdoctor setup torch --tpu --run",)
    assert "None is known for torch 2.99.0" in fix.summary


def test_torch_tpu_drives_a_tpu_as_torch_xla_does(host):
    host.plug()
    add(host, "torch", "2.13.0+cpu")
    host.check()
    assert host.findings["tpu.unsupported-build"].fix.commands[0].endswith("torch-tpu==0.2.0")
    add(host, "torch-tpu", "0.2.0", requires=["libtpu>=0.0.50"])
    add(host, "libtpu", "0.0.55")
    assert host.check() == {}


def test_variables_that_ask_for_a_tpu_or_hide_it(host):
    add(host, "jax", "0.10.2", **JAX)
    add(host, "libtpu", "0.0.42")
    host.lab.variables |= {"JAX_PLATFORMS": "tpu,cpu", "COLAB_TPU_1VM": ""}
    assert host.check() == {"tpu.absent": "error"}
    assert "Change runtime type" in host.findings["tpu.absent"].fix.summary
    host.plug()
    assert host.check() == {}
    host.lab.variables["JAX_PLATFORMS"] = "cpu"
    assert host.check() == {"tpu.hidden": "warning"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_old_colab_code(host, encoding):
    host.plug()
    old = "import os\r\n# COLAB_TPU_ADDR\r\nworker = os.environ['COLAB_TPU_ADDR']\r\n"
    cells = [
        {"cell_type": "markdown", "source": ["COLAB_TPU_ADDR"]},
        {"cell_type": "code", "source": ["x = 1\n", "TPUClusterResolver(tpu='')"]},
        {"cell_type": "code", "source": "TPUClusterResolver(tpu='local')"},
    ]
    write(host.lab.work / "train.py", old.encode(encoding))
    write(host.lab.work / "old.ipynb", json.dumps({"cells": cells}).encode(encoding))
    write(host.lab.work / "cut.ipynb", '{"cells": [{"TPU')
    assert host.check() == {"tpu.old-code": "warning"}
    assert [place for place, _ in host.facts.old_code] == ["old.ipynb, cell 2", "train.py:3"]
