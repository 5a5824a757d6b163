"""`history` on what real installers leave behind."""

import json
import os
import shutil
import subprocess
import time
from importlib.util import find_spec

import pytest
from support.conda_channel import CondaLab
from support.local_index import LocalIndex
from support.patients import the_error, write
from support.trees import fingerprint
from uv import find_uv_bin

from envdoctor import api
from envdoctor.collect.environments.patient import locate
from envdoctor.history.command import read_history
from envdoctor.model.codec import encode

pytestmark = pytest.mark.slow

PACKAGES = {"oak": ["root", "leaf"], "root": [], "leaf": [], "elm": ["bark"], "bark": [], "ash": []}


@pytest.fixture
def index(lab):
    made = LocalIndex(lab)
    for name, requires in PACKAGES.items():
        for version in ("1.0", "2.0"):
            made.publish(name, version, {f"{name}/__init__.py": ""}, requires=requires)
    yield made
    made.close()


def pip(lab, *words):
    done = lab.run(lab.python, os.path.dirname(find_spec("pip").origin), "install", *words)
    assert done.returncode == 0, done.stderr


def uv(lab, *words):
    time.sleep(0.4)  # as a person would; uv starts within the pause that may fall in one run
    done = lab.run(find_uv_bin(), "pip", "install", *words)
    assert done.returncode == 0, done.stderr


def history(lab, python=None):
    return encode(read_history(locate(str(python or lab.python), lab.environ())))


def told(report):
    """Each event in a line; * is what was asked for."""

    def package(each):
        was = f"{each['previous'] or '?'}>" if each["change"] != "install" else ""
        return f"{'*' * each['requested']}{each['name']}={was}{each['version']}"

    events = (each for each in report["events"] if each["kind"] != "create" or not each["inferred"])
    return [" ".join([e["installer"] or e["kind"], *map(package, e["packages"])]) for e in events]


@pytest.mark.parametrize("tool", ["micromamba", pytest.param("conda", marks=pytest.mark.heavy)])
def test_a_series_of_pip_uv_and_conda_installs(lab, index, tool):
    conda = CondaLab(lab, tool)
    for version in ("1.0", "2.0"):
        conda.publish("clay", version)
    conda.publish("brick", "1.0", depends=["clay"])
    conda.publish("sand", "1.0")
    index.publish("clay", "3.0", {"clay.py": ""})
    # uv's cache has these first, so that their files are older than all the rest.
    uv(lab, "--target", lab.root / "elsewhere", "elm==1.0", "leaf==2.0")

    pip(lab, "oak==1.0", "leaf==1.0")
    conda.run("install", "brick", "clay=1.0", "sand")
    uv(lab, "elm==1.0")
    pip(lab, "ash==1.0")
    conda.run("install", "clay=2.0")
    conda.run("remove", "sand")
    pip(lab, "clay==3.0")
    uv(lab, "leaf==2.0")
    uv(lab, "--target", lab.root / "later", "elm==1.0")  # new links to the same files

    before = fingerprint(lab.root)
    report = json.loads(lab.doctor("history", "--json").stdout)
    assert fingerprint(lab.root) == before
    assert told(report) == [
        "uv *leaf=?>2.0",
        "pip *clay=2.0>3.0",
        f"{tool} *sand=1.0>None",
        f"{tool} *clay=1.0>2.0",
        "pip *ash=1.0",
        "uv bark=2.0 *elm=1.0",
        f"{tool} *brick=1.0 *clay=1.0 *sand=1.0",
        "pip *oak=1.0 root=2.0",
    ]
    assert [each["inferred"] for each in report["events"][:3]] == [True, True, False]
    assert report["events"][-1]["kind"] == "create"
    assert "leaf ? → 2.0" in lab.doctor("history").stdout
    assert api.history(lab.prefix)["events"] == report["events"]


def test_a_repair_is_told_once_with_its_earlier_version_and_findings_say_when(lab, index):
    index.publish("app", "1.0", {"app/__init__.py": "import root"}, requires=["root<2"])
    uv(lab, "app")
    uv(lab, "root==2.0")
    lab.doctor("snapshot", "--quick", "-o", lab.root / "a.json")
    (finding,) = (f for f in lab.check("--quick")["findings"] if "root" in f["subjects"])
    when = history(lab)["events"][0]["time"][:16].replace("T", " ")
    assert f"root 2.0 arrived {when} by uv" in finding["evidence"][-1]["text"]
    assert finding in lab.check("--from", lab.root / "a.json")["findings"]

    uv(lab, "--reinstall", "--no-deps", "root==2.0")
    same = json.loads(
        lab.doctor("diff", "--quick", "--json", lab.root / "a.json", lab.prefix).stdout
    )
    assert same["differences"] == []

    assert lab.doctor("fix", "--quick", "--warnings", "--yes").returncode == 0
    assert told(history(lab)) == ["envdoctor root=2.0>1.0", "uv *app=1.0"]
    uv(lab, "root==2.0")
    assert told(history(lab))[:2] == ["uv *root=1.0>2.0", "envdoctor root=2.0>1.0"]


@pytest.mark.parametrize("install", [pip, uv])
def test_a_copy_has_no_order_and_what_came_after_it_has(lab, index, install):
    install(lab, "oak")
    uv(lab, "elm")
    original, copy = told(history(lab)), lab.root / "copy"
    time.sleep(1)  # bytecode has its source's time in whole seconds
    subprocess.run(["cp", "-r", lab.prefix, copy], check=True)
    uv(lab, "--python", copy, "ash")
    report = history(lab, copy)
    assert told(report) == ["uv *ash=2.0", "copy bark=2.0 elm=2.0 leaf=2.0 oak=2.0 root=2.0"]
    assert "5 packages mean nothing" in report["notes"][0]

    moved = shutil.move(lab.prefix, lab.root / "moved")
    assert told(history(lab, moved)) == original


def test_an_image_with_one_time_for_all_dates_no_finding(lab):
    lab.add("stone", "1.0", {"stone/__init__.py": "import gone"})
    for path in lab.prefix.rglob("*"):
        os.utime(path, (1, 1), follow_symlinks=False)
    assert told(history(lab))[-1] == "copy stone=1.0"
    assert "arrived" not in str(the_error(lab.check())["evidence"])


def test_times_that_came_along_are_said_to_be_the_originals(lab):
    lab.add("stone", "1.0", {"stone/__init__.py": ""})
    for path in lab.prefix.rglob("*"):
        os.utime(path, (int(path.lstat().st_mtime) - 100,) * 2, follow_symlinks=False)
    report = history(lab)
    assert told(report) == ["uv *stone=1.0"]
    assert "those of the original" in report["notes"][0]


def test_an_environment_whose_python_is_gone_still_has_a_history(lab):
    lab.add("stone", "1.0", {"stone/__init__.py": ""})
    os.unlink(lab.python)
    os.symlink("/nowhere/python3", lab.python)
    report = history(lab)
    assert told(report) == ["uv *stone=1.0"]
    assert "does not start" in report["notes"][0]


def test_a_repair_is_told_behind_a_shim_too(lab, index):
    index.publish("app", "1.0", {"app/__init__.py": "import root"}, requires=["root<2"])
    uv(lab, "--no-deps", "app", "root==2.0")
    shim = write(lab.root / "shims" / "python", f'#!/bin/sh\nexec "{lab.python}" "$@"\n')
    shim.chmod(0o755)
    assert lab.doctor("fix", "--quick", "--warnings", "-y", "--python", shim).returncode == 0
    said = lab.doctor("history", "--python", shim).stdout
    assert "root 2.0 → 1.0" in said and "envdoctor undo" in said and "shims" not in said
