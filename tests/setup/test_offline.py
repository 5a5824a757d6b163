"""`setup --download`, login nodes and quotas."""

import json
import shutil

import pytest
from setup.test_scripts import AWKWARD, POWERSHELL, assert_passes
from support.frameworks import offline
from support.index_server import add_archive
from support.patients import build_wheel, write
from support.setup_machines import WINDOWS, snapshot

BACKEND = """import glob, shutil
def build_wheel(folder, *_, **__):
    return shutil.copy(glob.glob("*.whl")[0], folder).rpartition("/")[2]
"""


def add_source_only(server, scratch):
    """A project that is published as an archive, whose build needs a tool from the index."""
    server.add("tool", "1.0")
    wheel = build_wheel(scratch, "plain", "1.0", {"plain.py": ""})
    pyproject = "[build-system]\nrequires=['tool']\nbuild-backend='backend'\nbackend-path=['.']"
    files = {"pyproject.toml": pyproject, "backend.py": BACKEND, wheel.name: wheel.read_bytes()}
    add_archive(server, "plain", "1.0", files)


@pytest.mark.parametrize(
    ("manager", "name"), [("uv", "s.sh"), pytest.param("venv", "s.ps1", marks=pytest.mark.heavy)]
)
def test_the_folder_is_carried_away_and_installs_with_no_network(user, server, manager, name):
    local = build_wheel(user.work / "dist", "local", "1.0", {"local.py": ""})
    server.login = "ann:right-horse"
    for variable in ("PIP_INDEX_URL", "UV_DEFAULT_INDEX"):
        user.variables[variable] = server.url.replace("//", f"//{server.login}@")
    words = ("--manager", manager, "--prefix", "env", "--download", "files")
    report = user.setup("demo", local, *words, "-o", f"files/{name}")
    assert "horse" not in json.dumps(report)
    local.unlink()
    moved = (user.work / "files").rename(user.work / f"{AWKWARD}, too")
    command = ["bash", moved / name]
    if name.endswith(".ps1"):
        user.has("pwsh")
        user.variables |= POWERSHELL
        command = ["pwsh", "-NoProfile", "-File", moved / name]
    done = offline(user.lab, *command)
    assert done.returncode == 0, done.stderr
    assert user.run("env/bin/python", "-c", "import demo, local").returncode == 0

    shutil.copy(next(moved.glob("wheels/local*")), next(moved.glob("wheels/demo*")))
    assert offline(user.lab, *command, "damaged").returncode == 1
    shutil.rmtree(moved / "wheels")
    assert "DOWNLOADS" in offline(user.lab, *command, "other").stderr
    assert not (user.work / "other").exists() and not list(user.lab.root.rglob("pwned"))


def test_a_source_archive_is_made_into_a_wheel_while_there_is_a_network(user, server):
    add_source_only(server, user.work / "scratch")
    report = user.setup("plain", "--manager", "uv", "--prefix", "env", "--download", "files")
    assert offline(user.lab, "bash", *report["files"]).returncode == 0
    assert user.run("env/bin/python", "-c", "import plain").returncode == 0


def test_the_files_are_the_other_machines_and_are_verified(user, server):
    for tag in ("manylinux_2_17_x86_64", "win_amd64"):
        server.add("fast", "1.0", tag=f"cp311-cp311-{tag}")
    laptop = snapshot(user.work / "laptop.json", host=WINDOWS)
    user.setup("fast", "--from", laptop, "--download", "files")
    names = [path.name for path in (user.work / "files/wheels").iterdir()]
    assert names == ["fast-1.0-cp311-cp311-win_amd64.whl"]
    server.entries[-1][1]["hashes"] = {"sha256": "0" * 64}
    assert "SHA-256 differs" in user.refused("fast", "--from", laptop, "--download", "files")
    assert "image" in user.refused("fast", "--shell", "docker", "--download", "files")


def test_a_quota_counts_and_caches_leave_a_full_home(user):
    del user.variables["UV_NO_CACHE"]
    user.setup("demo", "--manager", "uv", "-o", "s.sh")
    lines = (
        "Disk quotas for user ann:\n Filesystem blocks quota limit grace\n nfs:/home 9000 20000 0"
    )
    says = f'#!/bin/sh\ncase "$3" in "$HOME"*) echo "{lines}";; esac\n'
    write(user.tools / "quota", says).chmod(0o755)
    assert "10 MB left of your quota" in user.run("./s.sh", user.lab.home / "env").stderr
    shutil.rmtree(user.lab.home)
    user.lab.home.mkdir()
    done = user.run("env", "-u", "UV_CACHE_DIR", "./s.sh", "scratch")
    assert done.returncode == 0 and "caches stay in" in done.stdout, done.stderr
    assert not list(user.lab.home.iterdir())
    assert user.run("scratch/bin/python", "-c", "import demo").returncode == 0


def test_a_login_node_leaves_a_test_that_runs_elsewhere(user, server):
    server.add("numpy", "2.2.0", files={"numpy.py": "raise ImportError('the test has run')"})
    server.add("torch", "2.16.0")
    node = snapshot(user.work / "node.json", 580, "A100")
    user.variables["NO_GPU_HERE"] = "1" if shutil.which("nvidia-smi") else ""
    report = user.setup("torch", "--from", node, "--manager", "uv", "--prefix", "an env", "--run")
    assert report["status"] == 0 and "the test has run" not in report["log"]
    left = report["log"].partition("Where the GPU is, run: ")[2].splitlines()[0]
    for command in (left, report["why"]["test"]["choice"]):
        done = user.run("bash", "-c", command)
        assert done.returncode == 1 and "the test has run" in done.stdout


@pytest.mark.network
@pytest.mark.parametrize(
    "words",
    [
        "numpy",
        *(
            pytest.param(words, marks=pytest.mark.heavy)
            for words in (
                "numpy scipy --manager conda",
                "numpy --python-version 2.7",
                "numpy --python-version 3.6",
                "theano==1.0.5",
                "torch",
            )
        ),
    ],
)
def test_real_packages_with_no_network(online, words):
    online.has_pyenv()
    if "conda" in words:
        online.has("micromamba")
    report = online.setup(*words.split(), "--cpu", "--prefix", "env", "--download", "my files")
    online.variables["CONDA_PKGS_DIRS"] = online.work / "empty"
    done = offline(online.lab, "bash", *report["files"])
    assert done.returncode == 0, done.stderr
    shutil.rmtree(online.work)
    assert_passes({"status": 0, "log": done.stdout}, words.split()[0].partition("=")[0])
