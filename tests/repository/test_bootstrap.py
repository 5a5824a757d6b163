"""doctor.py sets itself up from the user's index, wherever their pip would install."""

import shutil
import sys
from pathlib import Path

import pytest
from support.patients import build_wheel, write

pytestmark = pytest.mark.slow

PROJECT = '[build-system]\nrequires = ["lab-backend"]\nbuild-backend = "lab_backend"\n'
BACKEND = """
import os, shutil
def build_wheel(folder, config_settings=None, metadata_directory=None):
    return os.path.basename(shutil.copy({wheel!r}, folder))
"""


@pytest.mark.parametrize("through", ["file", "variables"])
def test_only_the_settings_for_the_index_are_used(lab, through):
    """The project is a small one, whose backend and requirement only the user's folder has."""
    clone, links, elsewhere = (lab.root / name for name in ("clone", "links", "elsewhere"))
    files = {"envdoctor/__init__.py": "", "envdoctor/__main__.py": "import needed; print('ran')"}
    wheel = build_wheel(lab.root / "built", "envdoctor", "1.0", files, requires=["needed"])
    build_wheel(links, "needed", "1.0", {"needed.py": ""})
    build_wheel(links, "lab-backend", "1.0", {"lab_backend.py": BACKEND.format(wheel=str(wheel))})
    write(clone / "pyproject.toml", PROJECT)
    for name in ("README.md", "envdoctor/a", "checks/a", "install_scripts/a"):
        write(clone / name, "")
    shutil.copy(Path(__file__).parents[2] / "doctor.py", clone)
    settings = {"no-index": 1, "find-links": links, "constraint": write(lab.root / "c", "needed<1")}
    settings |= dict.fromkeys(("target", "prefix", "root"), elsewhere)
    switches = ("user", "quiet", "require-virtualenv", "require-hashes", "no-deps", "dry-run")
    settings |= dict.fromkeys(switches, 1) | {"python": lab.python}
    if through == "file":
        lab.variables["PIP_FIND_LINKS"] = ""  # one of this machine's would override the file
        lines = "".join(f"{key} = {value}\n" for key, value in settings.items())
        lab.variables["PIP_CONFIG_FILE"] = write(lab.root / "pip.conf", f"[global]\n{lines}")
    else:
        lab.variables |= {f"PIP_{k.upper().replace('-', '_')}": v for k, v in settings.items()}
    done = lab.run(sys.executable, "-I", clone / "doctor.py", "check")
    assert done.stdout == "ran\n", done.stderr
    assert all(line.startswith("envdoctor: ") for line in done.stderr.splitlines())
    assert not elsewhere.exists()
    assert not list(lab.site.glob("needed*"))


def test_pip_is_heard_when_it_fails(lab):
    clone = lab.root / "clone"
    write(clone / "pyproject.toml", PROJECT)
    for name in ("README.md", "envdoctor/a", "checks/a", "install_scripts/a"):
        write(clone / name, "")
    shutil.copy(Path(__file__).parents[2] / "doctor.py", clone)
    lab.variables |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": ""}
    done = lab.run(sys.executable, "-I", clone / "doctor.py", "check")
    assert done.returncode == 2
    assert "No matching distribution found for lab-backend" in done.stderr
