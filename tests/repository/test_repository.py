"""The project as a whole: it installs in every way, and its docs are whole."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.patients import Lab, find_python, write

ROOT = Path(__file__).parents[2]
SOURCE_FOLDERS = ("envdoctor", "checks", "install_scripts")


@pytest.fixture
def clone(tmp_path):
    """As git checks it out where it makes no symlinks."""
    folder = tmp_path / "clone"
    for name in SOURCE_FOLDERS:
        shutil.copytree(
            ROOT / name,
            folder / name,
            ignore=shutil.ignore_patterns("__pycache__", *SOURCE_FOLDERS),
        )
    for name in ("pyproject.toml", "README.md", "doctor.py"):
        shutil.copy(ROOT / name, folder)
    for name in SOURCE_FOLDERS[1:]:
        write(folder / "envdoctor" / name, f"../{name}")
    return folder


def shipped(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(folder) for path in files}


@pytest.mark.network
def test_a_wheel_from_a_git_url_holds_every_file_and_runs_elsewhere(lab, clone):
    commit = "git init -q; git add .; git -c user.name=t -c user.email=t@t.invalid commit -qm t"
    subprocess.run(commit, shell=True, cwd=clone, check=True)
    doctor = Lab(lab.root / "doctor")
    doctor.install(f"git+file://{clone}")
    expected = shipped(clone / "envdoctor") - set(map(Path, SOURCE_FOLDERS))
    expected |= {
        name / path for name in map(Path, SOURCE_FOLDERS[1:]) for path in shipped(clone / name)
    }
    assert shipped(doctor.site / "envdoctor") == expected
    assert not (doctor.site / "checks").exists()
    shutil.rmtree(clone)
    assert (
        json.loads(lab.run(doctor.prefix / "bin/envdoctor", "check", "--json").stdout)["python"]
        == lab.python
    )


@pytest.mark.network
def test_the_readme_command_finds_a_newer_python_in_a_sick_shell(lab, clone):
    newer = lab.root / "bin/python3.10"
    newer.parent.mkdir()
    newer.symlink_to(sys._base_executable)
    lab.variables |= {
        "PYTHONHOME": lab.home,
        "PATH": f"{lab.prefix}/bin:{newer.parent}:/usr/bin:/bin",
    }
    lab.variables["PIP_CACHE_DIR"] = Path.home() / ".cache/pip"
    done = lab.run(find_python("3.8"), "-I", clone / "doctor.py", "check", "--json")
    assert json.loads(done.stdout)["findings"][0]["subjects"] == ["PYTHONHOME"], done.stderr
    assert done.returncode == 1


def test_the_readme_links_every_page():
    linked = re.findall(r"\((docs/[\w/-]+\.md)\)", (ROOT / "README.md").read_text())
    assert {ROOT / path for path in linked} == set(ROOT.glob("docs/**/*.md"))


def test_examining_needs_only_packaging(lab):
    script = """
import sys
for name in ("typer", "rich", "psutil", "requests", "jinja2", "yaml", "uv"):
    sys.modules[name] = None
from envdoctor.collect.environments.patient import locate
from envdoctor.examine.loop import examine
from envdoctor.report.screen import print_json
print_json(vars(examine(locate()).verdict))
"""
    lab.add("relic", "1.0", {"relic.py": "import urllib2"})
    report = json.loads(lab.run(sys.executable, "-c", script).stdout)
    assert (report["findings"][0]["subjects"], report["skipped"]) == (["relic", "python"], [])
