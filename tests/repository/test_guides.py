"""Pastes each guide's commands into a shell, in the situation that the guide describes.

The packages are small stand-ins from an index on loopback. Every question is answered with yes.
"""

import json
import os
import pty
import re
import shutil
import sys
from pathlib import Path

import pytest
from support.cluster import Cluster
from support.emulated_gpu import build_driver
from support.gpu_machines import Machine, fatbin
from support.local_index import LocalIndex
from support.patients import DOCTOR, write
from support.trees import fingerprint
from uv import find_uv_bin

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the guides are for bash on Linux")
GUIDES = Path(__file__).parents[2] / "docs/guides"


class Reader(LocalIndex):
    """Has a project whose tensorboard needs a name that werkzeug 3 has dropped."""

    def __init__(self, lab):
        super().__init__(lab)
        self.work, self.tools = lab.work, lab.root / "tools"
        self.tools.mkdir()
        (self.tools / "envdoctor").symlink_to(DOCTOR)
        (self.tools / "uv").symlink_to(find_uv_bin())
        lab.variables["PATH"] = f"{lab.prefix}/bin:{self.tools}:/usr/bin:/bin"
        lab.variables["PYENV_ROOT"] = lab.home / ".pyenv"
        (self.work / ".venv").symlink_to(lab.prefix)
        write(self.work / "train.py", "import tensorboard\n")
        write(self.work / "requirements.txt", "tensorboard\n")
        self.publish("werkzeug", "2.0", {"werkzeug/__init__.py": "old = 1\n"}, "2023-01-01")
        self.publish("werkzeug", "3.0", {"werkzeug/__init__.py": ""}, "2025-01-01")
        files = {"tensorboard/__init__.py": "from werkzeug import old\n"}
        self.publish("tensorboard", "2.15", files, "2023-06-01", requires=["werkzeug"])
        self.commands = []

    def opens(self, guide, werkzeug):
        self.install("tensorboard", f"werkzeug=={werkzeug}")
        blocks = re.findall(r"(?s)```sh\n(.*?)```", (GUIDES / f"{guide}.md").read_text("utf-8"))
        self.commands = "".join(blocks).splitlines()

    def pastes_next(self, status):
        line = self.commands.pop(0)
        keyboard, terminal = pty.openpty()
        os.write(keyboard, b"y\n" * 5)
        done = self.lab.run("bash", "-c", line, stdin=terminal)
        os.close(keyboard), os.close(terminal)
        assert done.returncode == status, f"{line}\n{done.stdout}{done.stderr}"
        self.stdout = done.stdout
        return done.stdout + done.stderr

    def has_tool(self, name, script):
        write(self.tools / name, f"#!/bin/sh\n{script}\n").chmod(0o755)

    def can_train(self):
        return self.lab.run("python", "train.py").returncode == 0


@pytest.fixture
def reader(lab):
    made = Reader(lab)
    yield made
    made.close()
    assert made.commands == [], "the guide has commands that were not run"


def test_every_guide_has_its_test():
    guides = {f"test_{page.stem.replace('-', '_')}" for page in GUIDES.glob("*.md")}
    assert guides and guides <= set(globals())


@pytest.mark.sample
def test_import_fails(reader):
    reader.opens("import-fails", werkzeug="3.0")
    write(reader.work / "train.log", reader.lab.run("python", "train.py").stderr)
    before = fingerprint(reader.lab.prefix)
    assert "envdoctor fix" in reader.pastes_next(1)
    assert "werkzeug 3.0" in reader.pastes_next(0)
    assert "conflict.dropped-name" in reader.pastes_next(1)
    assert "2.15" in reader.pastes_next(0)
    reader.pastes_next(0)
    assert reader.can_train()
    assert "werkzeug==2.0" in (reader.work / "requirements.txt").read_text()
    reader.pastes_next(0)
    assert fingerprint(reader.lab.prefix) == before
    assert (reader.work / "requirements.txt").read_text() == "tensorboard\n"
    assert "`conflict.dropped-name`" in reader.pastes_next(1)


def test_gpu_not_found(reader, lab, monkeypatch):
    code = Machine(lab, monkeypatch).shared("libtorch_cuda.so", code=fatbin("sm_86"))
    module = "from unittest.mock import MagicMock\ndef __getattr__(name): return MagicMock()\n"
    for version, cuda in (("2.7.1+cpu", None), ("2.7.1", "12.6")):
        files = {"torch/__init__.py": module, "torch/version.py": f"cuda = {cuda!r}\nhip = None\n"}
        files |= {"torch/lib/libtorch_cuda.so": code} if cuda else {}
        reader.publish("torch", version, files)
    reader.install("torch==2.7.1+cpu")
    driver = lab.variables["LD_LIBRARY_PATH"] = build_driver(lab.root / "driver")
    reader.opens("gpu-not-found", werkzeug="2.0")
    said = reader.pastes_next(0)
    assert "gpu.cpu-only-build" in said and "shell.other-environment" not in said
    # This torch computes nothing, so the closing test must fail it, and clear the card.
    reader.pastes_next(1)
    assert (lab.site / "torch-2.7.1.dist-info").exists()
    assert re.search(r"cuda-driver +cuda:0 +float32 +✓", reader.pastes_next(1))

    reader.install("torch==2.7.1+cpu")
    del lab.variables["LD_LIBRARY_PATH"]
    reader.has_tool("srun", f'shift 2; LD_LIBRARY_PATH={driver} exec "$@"')
    reader.pastes_next(0)
    assert "envdoctor smoke" in reader.pastes_next(0)
    assert (lab.site / "torch-2.7.1.dist-info").exists()


@pytest.mark.sample
def test_worked_yesterday(reader):
    reader.opens("worked-yesterday", werkzeug="2.0")
    write(reader.work / "freeze.txt", reader.lab.run("uv", "pip", "freeze").stdout)
    reader.install("werkzeug==3.0")
    assert "3.0" in reader.pastes_next(0)
    assert "werkzeug" in reader.pastes_next(1)
    reader.pastes_next(0)
    assert reader.can_train()
    reader.pastes_next(0)
    assert json.loads((reader.work / "good.json").read_text())["format"] == 1


@pytest.mark.sample
def test_old_repository(reader):
    reader.opens("old-repository", werkzeug="3.0")
    reader.publish("setuptools", "70.0", {"setuptools.py": ""})
    repository = reader.work / "old-repo"
    write(repository / "demo.py", "from werkzeug import old\n")
    write(repository / "requirements.txt", "werkzeug\n")
    write(repository / ".python-version", "{}.{}\n".format(*sys.version_info))
    write(repository / "LICENSE", "Copyright (c) 2024 Someone\n")
    before = fingerprint(repository)
    reader.pastes_next(0)
    assert list(reader.work.glob("*/lib/python*/site-packages/werkzeug-2.0.dist-info"))
    assert fingerprint(repository) == before
    assert "demo.py:1" in reader.pastes_next(1)


@pytest.mark.sample
def test_install_safely(reader):
    reader.opens("install-safely", werkzeug="2.0")
    reader.publish("librosa", "1.0", {"librosa.py": ""}, "2023-02-01", requires=["werkzeug"])
    reader.publish("librosa", "2.0", {"librosa.py": ""}, "2025-02-01", requires=["werkzeug>=3"])
    before = fingerprint(reader.lab.prefix)
    assert "tensorboard" in reader.pastes_next(1)
    assert fingerprint(reader.lab.prefix) == before
    reader.pastes_next(0)
    assert reader.can_train() and (reader.lab.site / "librosa-1.0.dist-info").exists()
    assert "librosa" in (reader.work / "requirements.txt").read_text()
    reader.pastes_next(0)
    assert fingerprint(reader.lab.prefix) == before


@pytest.mark.sample
def test_new_server(reader, lab):
    reader.opens("new-server", werkzeug="2.0")
    reader.pastes_next(0)
    assert list(lab.home.glob("onboarding/*/handover.md"))
    reader.pastes_next(0)
    policy = reader.work / "lab.toml"
    edited = policy.read_text().replace("packages = [", 'manager = "uv"\npackages = ["werkzeug<3",')
    policy.write_text(re.sub(r"min_disk.*", "", edited))
    reader.pastes_next(0)
    assert list(lab.home.glob("envs/lab/lib/*/site-packages/tensorboard"))
    with Cluster(lab.root / "cluster") as cluster:
        cluster.add("gpu01", home=lab.home)
        cluster.add("gpu02")
        cluster.start()
        reader.has_tool("ssh", f'exec {shutil.which("ssh")} -F {cluster.config} "$@"')
        said = reader.pastes_next(1)
    assert "gpu01: ok" in said and "policy.environment-missing" in said


def test_automation(reader):
    reader.opens("automation", werkzeug="3.0")
    assert "conflict.dropped-name" in reader.pastes_next(1)
    assert "imports" in reader.pastes_next(0)
    reader.pastes_next(1)
    (cause, *_) = json.loads((reader.work / "failure.json").read_text())["causes"]
    assert "werkzeug" in cause["subjects"]
    reader.pastes_next(0)
    assert json.loads(reader.stdout)["outcome"] == "applied" and reader.can_train()
