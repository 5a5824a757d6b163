"""A file that was written in place is damaged in the cache that it is a link into, too."""

import hashlib
import json
import os
import shutil
import tarfile
from pathlib import Path

import pytest
from support.patients import build_wheel, the_error, write
from uv import find_uv_bin

SOURCE = "def chisel():\n    return 1\n"


def cure(lab, way):
    error = the_error(lab.check("--python", lab.prefix))
    if way == "fix":
        done = lab.doctor("fix", "--yes", "--python", lab.prefix)
    else:
        done = lab.run("sh", "-ec", "\n".join(error["fix"]["commands"]))
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("way", ["printed", "fix"])
@pytest.mark.parametrize("damage", ["", SOURCE.replace(":", ";")], ids=["emptied", "same-size"])
@pytest.mark.parametrize("link_mode", ["hardlink", "symlink"])
def test_uv(lab, link_mode, damage, way):
    build_wheel(lab.root / "wheels", "stone", "1.0", {"stone/__init__.py": SOURCE})
    lab.variables |= {
        "PATH": f"{Path(find_uv_bin()).parent}:/usr/bin:/bin",
        "UV_CACHE_DIR": lab.root / "cache",
        "UV_LINK_MODE": link_mode,
        "UV_FIND_LINKS": lab.root / "wheels",
    }
    write(lab.home / ".config/uv/uv.toml", "no-index = true\n")
    assert lab.run("uv", "pip", "install", "stone").returncode == 0
    file = lab.site / "stone/__init__.py"
    assert file.is_symlink() or file.stat().st_nlink > 1
    file.write_text(damage)
    cure(lab, way)
    assert file.read_text() == SOURCE


def make_channel(folder, file, data):
    """A channel with one package, `stone`, of one file."""
    about = {"name": "stone", "version": "1.0", "build": "0", "build_number": 0, "depends": []}
    about["subdir"] = "noarch"
    path = {"_path": file, "path_type": "hardlink", "size_in_bytes": len(data)}
    path["sha256"] = hashlib.sha256(data).hexdigest()
    write(folder / "work" / file, data)
    write(folder / "work/info/index.json", json.dumps(about))
    write(folder / "work/info/files", file)
    write(folder / "work/info/paths.json", json.dumps({"paths": [path], "paths_version": 1}))
    archive = write(folder / "noarch/stone-1.0-0.tar.bz2", "")
    with tarfile.open(archive, "w:bz2") as tar:
        for name in ("info", file):
            tar.add(folder / "work" / name, name)
    packed = archive.read_bytes()
    about |= {"size": len(packed), "sha256": hashlib.sha256(packed).hexdigest()}
    about["md5"] = hashlib.md5(packed).hexdigest()
    write(folder / "noarch/repodata.json", json.dumps({"packages": {archive.name: about}}))
    return folder.as_uri()


@pytest.mark.parametrize("way", ["printed", "fix"])
@pytest.mark.parametrize("tool", ["conda", "mamba", "micromamba"])
@pytest.mark.slow
def test_conda(lab, tool, way):
    if not (program := shutil.which(tool)):
        pytest.skip(f"no {tool} on this machine")
    library = Path(os.path.realpath("/bin/true")).read_bytes()
    channel = make_channel(lab.root / "channel", "lib/libstone.so.1", library)
    write(lab.home / ".condarc", f"channels: [{channel}]\nalways_yes: true\n")
    (lab.root / "bin").mkdir()
    (lab.root / "bin" / tool).symlink_to(program)
    lab.variables |= {
        "PATH": f"{lab.root}/bin:/usr/bin:/bin",
        "CONDA_PKGS_DIRS": lab.root / "cache",
        "MAMBA_ROOT_PREFIX": lab.root / "root",
    }
    write(lab.prefix / "conda-meta/history", "")  # the venv lends its Python
    done = lab.run(tool, "install", "-p", lab.prefix, "stone")
    assert done.returncode == 0, done.stderr
    file = lab.prefix / "lib/libstone.so.1"
    assert file.stat().st_nlink > 1
    file.write_bytes(library[:2000])
    cure(lab, way)
    assert file.read_bytes() == library
