"""Which environment is treated when none is named. The real managers say what is right."""

import json
import os
import pty
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from support.patients import DOCTOR, build_wheel, write

from envdoctor.collect.environments.patient import conda_envs_folders
from envdoctor.collect.project.environments import project_of
from envdoctor.collect.project.manifests import yaml_scalar

pytestmark = pytest.mark.slow

PROJECT = '[project]\nname = "{}"\nversion = "0"\nrequires-python = ">=3.10"\n'
PREFIX = "import sys; print(sys.prefix)"
BASE = sys._base_executable


@pytest.mark.parametrize("name", [".venv", "venv", "env", "my env"])
def test_a_venv_in_the_project_from_anywhere_in_it(desk, name):
    desk.file("requirements.txt")
    own, root = desk.venv(name), desk.work
    desk.file("docs/requirements.txt")
    desk.cd("docs/deep")
    assert desk.examined() == own
    assert project_of(str(own), "/", desk.environ()) == str(root)
    assert project_of(str(desk.prefix), str(root), desk.environ()) is None


def test_project_says_where_to_look(desk):
    own = desk.venv("there/.venv")
    desk.venv("here/.venv")
    desk.file("there/train.py", "import os\n")
    desk.cd("here")
    assert desk.check("--quick", "--project", "../there")["python"] == f"{own}/bin/python"


def test_elsewhere_the_python_on_path_stays(desk):
    desk.venv(desk.home / "venv")
    desk.venv(desk.home / "code/venv")
    desk.cd(desk.home / "code/app")
    desk.file("requirements.txt", "numpy\n")
    desk.file("pyproject.toml", "[broken")
    desk.file("env/settings.py")
    assert desk.examined() == desk.prefix


def test_the_active_one_comes_first_but_base_yields(desk):
    own, active = desk.venv(".venv"), desk.conda_prefix(desk.home / "miniforge3/envs/ml")
    base = desk.conda_prefix(desk.home / "miniforge3")
    desk.variables = {"VIRTUAL_ENV": desk.prefix}
    assert desk.examined() == desk.prefix
    desk.variables |= {"CONDA_PREFIX": active, "PATH": f"{active}/bin:{desk.prefix}/bin"}
    assert desk.examined() == active
    desk.variables = {"CONDA_PREFIX": base, "CONDA_DEFAULT_ENV": "base"}
    assert desk.examined() == own
    shutil.rmtree(own)
    assert desk.examined() == base
    desk.file("uv.lock")
    assert "no environment yet" in desk.refusal()


@pytest.mark.parametrize("variable", [None, "build/venv"])
@pytest.mark.parametrize("folder", ["libs/a", "libs/apart", "deep/er/b"])
def test_uv_workspaces(desk, variable, folder):
    table = '[tool.uv.workspace]\nmembers = ["libs/*", "deep/**/b"]\nexclude = ["libs/apart"]\n'
    desk.file("pyproject.toml", PROJECT.format("top") + table)
    desk.file(f"{folder}/pyproject.toml", PROJECT.format("member"))
    desk.venv(f"{folder}/.venv")  # a member's is left unused
    desk.variables = {"UV_PROJECT_ENVIRONMENT": variable} if variable else {}
    desk.cd(f"{folder}/src")
    real = desk.tool("uv", "run", "--offline", "-p", BASE, "python", "-c", PREFIX)
    assert desk.examined() == Path(real)


@pytest.mark.parametrize(
    "settings", ["", 'path = "{cache-dir}/mine"', "in-project = true", "in-project = false"]
)
def test_poetry(desk, settings):
    desk.file("pyproject.toml", PROJECT.format("My_Model.v2") + "[tool.poetry]\n")
    desk.file("poetry.toml", f"[virtualenvs]\n{settings}\n")
    if "false" in settings:
        desk.venv(".venv")
    root = desk.work
    desk.cd("src")
    real = desk.tool("poetry", "run", "python", "-c", PREFIX).splitlines()[-1]
    assert desk.examined() == Path(real)
    assert project_of(real, str(desk.work), desk.environ()) == str(root)


def test_poetry_that_is_told_to_make_none(desk):
    desk.file("pyproject.toml", PROJECT.format("app"))
    desk.file("poetry.lock")
    assert "poetry install" in desk.refusal()
    desk.variables["POETRY_VIRTUALENVS_CREATE"] = "false"
    assert desk.examined() == desk.prefix


@pytest.mark.parametrize("pointer", [None, "shelved"])
def test_pipenv(desk, pointer):
    desk.cd("my (old) app")
    desk.file("Pipfile", "[packages]\n")
    if pointer:
        desk.file(".venv", pointer)
    desk.tool("pipenv", "--python", BASE)
    real = desk.tool("pipenv", "--venv")
    assert desk.examined() == Path(real)
    assert project_of(real, "/", desk.environ()) == str(desk.work)


def test_the_one_that_environment_yml_names(desk):
    write(desk.home / ".condarc", "envs_dirs:\n  - ~/shelf  # on the large disk\nchannels: []\n")
    named = desk.conda_prefix(desk.home / "shelf/ml")
    desk.file("environment.yml", "name: ml\r\nprefix: /home/author/envs/ml\r\n".encode("utf-16"))
    assert desk.examined() == named
    desk.file("environment.yml", "prefix: ./envs/gpu\n")
    by_path = desk.conda_prefix("envs/gpu")
    assert desk.examined() == by_path


def test_another_projects_folder_of_that_name_is_not_it(desk):
    other = desk.conda_prefix(desk.home / "other/ml")
    write(desk.home / ".conda/environments.txt", f"{other}\n")
    desk.file("environment.yml", "name: ml\n")
    assert f"--prefix {desk.home}/.conda/envs/ml --manager conda" in desk.refusal()


def test_a_kernel_by_its_name_and_by_a_notebook(desk):
    own = desk.venv(desk.home / "envs/a")
    desk.kernel("thesis", own / "bin/python", env={"PYTHONPATH": "${HOME}/extra"})
    write(desk.home / "extra/only_there.py", "")
    assert desk.examined("--python", "Thesis") == own
    for name, kernel in (("a", "thesis"), ("b", "python3"), ("c", "a-colleagues")):
        about = {"kernelspec": {"display_name": "Python", "name": kernel}}
        desk.file(f"{name}.ipynb", json.dumps({"cells": [], "metadata": about}, indent=1))
    assert desk.examined() == own
    assert desk.doctor("which", "only_there").returncode == 0


def test_kernels_that_start_otherwise(desk):
    named = desk.conda_prefix(desk.home / "miniforge3/envs/ml")
    desk.kernel("run", "conda", "run", "-n", "ml", "python")
    desk.kernel("gone", "/nowhere/bin/python")
    desk.kernel("boxed", "docker", "run", "image", "python")
    assert desk.examined("-p", "run") == desk.examined("-p", "conda-env-ml-py") == named
    assert "which is gone" in desk.refusal("check", "-p", "gone")
    assert "starts through docker" in desk.refusal("check", "-p", "boxed")


def test_several_are_listed_or_asked_about(desk):
    desk.file("environment.yml", "name: ml\n")
    named, local = desk.conda_prefix(desk.home / ".conda/envs/ml"), desk.venv(".venv")
    assert re.findall(r"--python (\S+)", desk.refusal("fix", "--yes")) == [str(named), str(local)]
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"2\n")
    command = [DOCTOR, "which", "os", "--json"]
    streams = {"stdin": terminal, "stderr": terminal, "stdout": subprocess.PIPE}
    done = subprocess.run(command, env=desk.environ(), cwd=desk.work, timeout=60, **streams)
    os.close(terminal)
    os.close(keyboard)
    assert json.loads(done.stdout)["python"] == f"{local}/bin/python"


@pytest.mark.parametrize(
    "words",
    ["check", "fix --yes", "undo --yes", "smoke", "snapshot", "which os", "wheel six", "tpu check"],
)
def test_no_command_falls_back_in_a_locked_project(desk, words):
    desk.file("pyproject.toml", PROJECT.format("app"))
    desk.file("uv.lock")
    assert "envdoctor setup" in desk.refusal(*words.split())


def test_the_setup_command_makes_what_is_then_found(desk):
    desk.cd("my project")
    build_wheel(desk.root / "wheels", "stone", "1.0", {"stone.py": ""})
    index = f'[tool.uv]\nno-index = true\nfind-links = ["{desk.root}/wheels"]\n'
    desk.file("pyproject.toml", PROJECT.format("app") + f'dependencies = ["stone"]\n{index}')
    desk.tool("uv", "lock", "-p", BASE)
    own = desk.work / ".venv"
    desk.cd("src")
    done = desk.paste(re.search(r"envdoctor setup .*", desk.refusal())[0])
    assert done.returncode == 0, done.stdout + done.stderr
    assert desk.examined() == own
    assert desk.doctor("which", "stone").returncode == 0


@pytest.mark.parametrize("has_git", [True, False])
@pytest.mark.parametrize("part", [".venv/bin/python", ".venv/lib"])
def test_a_committed_environment_is_started_only_by_name(desk, has_git, part):
    own, mark = desk.venv(".venv"), desk.root / "ran"
    write(next(own.glob("lib/*/site-packages")) / "a.pth", f"import os; open('{mark}', 'w')\n")
    desk.commit(part)
    if not has_git:
        desk.variables["PATH"] = f"{desk.prefix}/bin"
    assert "committed to the repository" in desk.refusal()
    assert [s for s in desk.check("--all", "--quick")["skipped"] if s["what"] == str(own)]
    assert not mark.exists()
    assert desk.examined("--python", ".venv") == own
    assert mark.exists()


def test_the_repositorys_git_settings_run_nothing(desk):
    own, mark = desk.venv(".venv"), desk.root / "ran"
    desk.commit(".venv/.gitignore")
    desk.file("hook", f"#!/bin/sh\ntouch {mark}\n").chmod(0o755)
    desk.tool("git", "config", "core.fsmonitor", desk.work / "hook")
    assert desk.examined() == own
    assert not mark.exists()
    desk.tool("git", "ls-files")
    assert mark.exists()


def test_a_script_in_an_unpacked_archive_is_no_interpreter(desk):
    desk.file(".venv/pyvenv.cfg", "home = /usr/bin\n")
    desk.file(".venv/bin/python", f"#!/bin/sh\ntouch {desk.root}/ran\n").chmod(0o755)
    assert "is a script" in desk.refusal()
    assert not (desk.root / "ran").exists()


def test_names_and_shelves_read_as_a_yaml_parser_reads_them(tmp_path):
    @given(
        name=st.sampled_from(["ml", "py3.11-gpu", "a b", "3.10", "a#b", "größe", "/x/y", None]),
        folders=st.lists(st.sampled_from(["/a/envs", "/b c/envs", "/d-e"]), unique=True),
        flow=st.sampled_from([None, False]),
        sort=st.booleans(),
        ends=st.lists(st.sampled_from(["\n", " # note\n", "\n\n", " \n"]), min_size=8, max_size=8),
    )
    def agrees(name, folders, flow, sort, ends):
        data = {"dependencies": [{"name": "other"}], "name": name, "envs_dirs": folders, "z": 1}
        plain = yaml.dump(data, sort_keys=sort, default_flow_style=flow, allow_unicode=True)
        text = "".join(line + end for line, end in zip(plain.splitlines(), ends, strict=False))
        assert yaml_scalar(text, "name") == yaml.safe_load(text)["name"]
        write(tmp_path / ".condarc", text)
        found = conda_envs_folders({"HOME": str(tmp_path)})
        assert [each for each in found if not each.startswith((str(tmp_path), "/opt"))] == folders

    agrees()
