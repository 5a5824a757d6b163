"""Runs envdoctor in the real Windows CPython, under Wine, on Windows environments made here."""

import json
import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest
from support.patients import build_wheel
from uv import find_uv_bin
from windows.portable_executables import dll

import envdoctor
from envdoctor.collect.children import NO_METADATA

# With `--dist loadgroup`, one worker gets them all, and only one Wine is set up.
UNDER_WINE = [pytest.mark.network, pytest.mark.xdist_group("wine")]
PROJECT = Path(envdoctor.__file__).parent.parent
# No installers of Mono and Gecko, no menu entries, and no debugger that a crash would wait for.
_OVERRIDES = "mscoree=;mshtml=;winemenubuilder.exe=;winedbg.exe="
_EMBEDDED = ("python.exe", "python3.dll", "python311.dll", "vcruntime140.dll", "vcruntime140_1.dll")


def dos(path):
    """Wine shows the whole file system as drive Z."""
    return "Z:" + str(path).replace("/", "\\")


def link_tree(source, destination):
    shutil.copytree(source, destination, copy_function=os.link, dirs_exist_ok=True)


def install(site, *requirements, platform="windows", version="3.11"):
    """Real wheels, unpacked from outside."""
    command = [find_uv_bin(), "pip", "install", "-q", "--target", site, "--link-mode=copy"]
    command += ["--python-platform", platform, "--python-version", version, *requirements]
    subprocess.run(command, check=True)
    (Path(site) / ".lock").unlink(missing_ok=True)


def conda_create(prefix, *specs, platform="win-64"):
    if not shutil.which("micromamba"):
        pytest.skip("no micromamba on this machine")
    command = ["micromamba", "create", "-qy", "-p", prefix, "--platform", platform]
    environ = os.environ | {"CONDA_OVERRIDE_WIN": "10", "CONDA_OVERRIDE_OSX": "14"}
    subprocess.run(
        [*command, "-c", "conda-forge", *specs], env=environ, check=True, capture_output=True
    )
    if platform == "win-64":
        _as_on_windows(Path(prefix))
    return Path(prefix)


def _as_on_windows(prefix):
    """micromamba on Linux puts pure packages where Linux would have them."""
    for site in prefix.glob("lib/python*/site-packages"):
        link_tree(site, prefix / "Lib/site-packages")
        for record in prefix.glob("conda-meta/*.json"):
            wrong = site.relative_to(prefix).as_posix()
            record.write_text(record.read_text().replace(wrong, "Lib/site-packages"))
    for folder in ("lib", "bin"):
        shutil.rmtree(prefix / folder, ignore_errors=True)


class Wine:
    """One Wine prefix, a conda Python, and envdoctor in a venv of that."""

    def __init__(self, root):
        self.root = Path(root)
        self.conda, self.doctor = self.root / "conda", self.root / "doctor"
        self.system = self.root / "prefix/drive_c/windows/system32"
        dropped = ("PYTHON", "LD_", "XDG_", "PIP_FIND", "UV_", "VIRTUAL_ENV", "CONDA_", "DISPLAY")
        self.environ = {k: v for k, v in os.environ.items() if not k.startswith(dropped)}
        self.environ |= NO_METADATA | {
            "WINEPREFIX": str(self.root / "prefix"),
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": _OVERRIDES,
            "ENVDOCTOR_TORCH_INDEX": "none",
            "LC_ALL": "C.UTF-8",
        }

    def start(self):
        """Wine's services must not inherit a test's pipes, which would then never close."""
        (self.root / "prefix").mkdir(parents=True, exist_ok=True)
        self._quietly("wineserver", "--persistent=600")
        self._quietly("wine", "wineboot")
        if not (self.root / "ready").exists():
            self._build()
        package = self.doctor / "Lib/site-packages/envdoctor"
        shutil.copytree(PROJECT / "envdoctor", package, dirs_exist_ok=True)

    def stop(self):
        self._quietly("wineserver", "--kill")

    def _build(self):
        conda_create(self.conda, "python=3.11", "pip")
        # uv needs this of Windows 10, and Wine 8 lacks it.
        if not (primitives := self.system / "bcryptprimitives.dll").exists():
            primitives.write_bytes(dll(exports=["ProcessPrng=advapi32.SystemFunction036"]))
        # As on a fresh Windows, only what a Python brings of the Visual C++ runtime is there.
        for pattern in ("msvcp140*", "vcruntime140*", "vcomp140*", "concrt140*"):
            for path in self.system.glob(pattern):
                path.unlink()
        self.run(self.conda / "python.exe", "-m", "venv", "--without-pip", dos(self.doctor))
        install(self.doctor / "Lib/site-packages", "-r", PROJECT / "pyproject.toml")
        (self.doctor / "Lib/site-packages/bin/uv.exe").rename(self.doctor / "Scripts/uv.exe")
        (self.root / "ready").touch()

    def _quietly(self, *command):
        nothing = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        subprocess.run(command, env=self.environ, timeout=600, **nothing)

    def run(self, *command, variables=None, cwd=None, input=b"", encoding="cp1252"):
        done = subprocess.run(
            ["wine", *map(str, command)],
            env=self.environ | (variables or {}),
            cwd=cwd or self.root,
            input=input,
            capture_output=True,
            timeout=900,
        )
        done.stdout, done.stderr = (
            data.decode(encoding, "replace").replace("\r\n", "\n")
            for data in (done.stdout, done.stderr)
        )
        return done


class WindowsLab:
    """An environment to break: a `venv`, a `conda` environment, or an `embedded` Python."""

    def __init__(self, wine, root, layout="venv", name="env"):
        self.wine, self.root = wine, Path(root)
        self.prefix, self.work, self.wheels = (self.root / n for n in (name, "work", "wheels"))
        for folder in (self.work, self.wheels):
            folder.mkdir(parents=True)
        self.site = self.prefix / "Lib/site-packages"
        self.python = self.prefix / ("Scripts/python.exe" if layout == "venv" else "python.exe")
        self.variables = {
            "XDG_STATE_HOME": dos(self.root / "state"),
            "UV_CACHE_DIR": dos(self.root / "cache"),
        }
        getattr(self, f"_make_{layout}")()
        self.site.mkdir(parents=True, exist_ok=True)

    def _make_venv(self):
        link_tree(self.wine.doctor / "Scripts", self.prefix / "Scripts")
        for path in self.prefix.glob("Scripts/*"):
            if path.name != "python.exe":
                path.unlink()
        self.rebase(self.wine.conda)

    def _make_conda(self):
        shutil.copytree(self.wine.conda, self.prefix, ignore=shutil.ignore_patterns("*.pdb"))

    def _make_embedded(self):
        """As python.org packs it: a flat folder, a zipped library, and a ._pth."""
        conda = self.wine.conda
        files = [conda / name for name in (*_EMBEDDED, "zlib.dll")] + list(conda.glob("DLLs/*.pyd"))
        files += [
            p for name in ("ffi*", "lib*", "sqlite3") for p in conda.glob(f"Library/bin/{name}.dll")
        ]
        self.prefix.mkdir()
        for path in files:
            shutil.copy(path, self.prefix)
        with zipfile.ZipFile(self.prefix / "python311.zip", "w") as library:
            for path in (conda / "Lib").rglob("*.py"):
                inner = path.relative_to(conda / "Lib")
                if inner.parts[0] not in ("site-packages", "test", "idlelib", "lib2to3"):
                    library.write(path, inner)
        (self.prefix / "python311._pth").write_bytes(b"python311.zip\r\n.\r\nimport site\r\n")

    def rebase(self, home):
        config = f"home = {dos(home)}\ninclude-system-site-packages = false\nversion = 3.11.0\n"
        (self.prefix / "pyvenv.cfg").write_text(config)

    def publish(self, name, version, files, **details):
        """Put a wheel where this lab's installers find it, and nothing else."""
        place = dos(self.wheels)
        self.variables |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": place, "UV_FIND_LINKS": place}
        self.variables["UV_NO_INDEX"] = "1"
        return build_wheel(self.wheels, name, version, files, **details)

    def add(self, name, version, files, **details):
        with zipfile.ZipFile(self.publish(name, version, files, **details)) as wheel:
            wheel.extractall(self.site)

    def run(self, *command, **options):
        return self.wine.run(*command, variables=self.variables, cwd=self.work, **options)

    def doctor(self, *words, python=True, **options):
        patient = ["--python", dos(self.prefix)] if python else []
        command = [self.wine.doctor / "Scripts/python.exe", "-m", "envdoctor", *words, *patient]
        done = self.run(*command, **options)
        assert "Traceback (most recent" not in done.stderr, done.stderr
        return done

    def report(self, *words, **options):
        done = self.doctor(*words, "--json", **options)
        report = json.loads(done.stdout)
        assert not [skip for skip in report.get("skipped", ()) if skip["crashed"]], report
        return report | {"status": done.returncode}
