"""Builds real environments to break, and runs the real command on them."""

import base64
import hashlib
import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support import warm_start
from uv import find_uv_bin

from envdoctor.collect.children import NO_METADATA

DOCTOR = str(Path(sys.executable).with_name("envdoctor"))
TIMEOUT = 600
UV_CACHE = os.environ.get("UV_CACHE_DIR", str(Path.home() / ".cache/uv"))


def find_python(version):
    """A working Python X.Y, or the test is skipped."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    candidates = [*pyenv.glob(f"versions/{version}.*/bin/python"), shutil.which(f"python{version}")]
    for python in filter(None, candidates):
        if subprocess.run([python, "-c", ""], capture_output=True).returncode == 0:
            return str(python)
    return pytest.skip(f"no Python {version} on this machine")


def build_wheel(folder, name, version, files, requires=(), tag="py3-none-any", metadata=""):
    """A real wheel of `files`, a mapping from paths to text or bytes."""
    stem = f"{name.replace('-', '_')}-{version}"
    headers = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{metadata}"
    contents = {
        **files,
        f"{stem}.dist-info/METADATA": headers + "".join(f"Requires-Dist: {r}\n" for r in requires),
        f"{stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    Path(folder).mkdir(parents=True, exist_ok=True)
    path = Path(folder) / f"{stem}-py2.py3-none-any.whl"
    record = [f"{stem}.dist-info/RECORD,,"]
    with zipfile.ZipFile(path, "w") as wheel:
        for member, content in contents.items():
            data = content.encode() if isinstance(content, str) else content
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
            record.append(f"{member},sha256={digest},{len(data)}")
            wheel.writestr(member, data)
        wheel.writestr(f"{stem}.dist-info/RECORD", "\n".join(record) + "\n")
    return path


def compile_c(output, source, *flags):
    """A shared library from C source; returns its bytes."""
    if not shutil.which("gcc"):
        pytest.skip("no gcc on this machine")
    Path(output).parent.mkdir(parents=True, exist_ok=True)
    command = ["gcc", "-shared", "-fPIC", "-o", output, "-x", "c", "-", "-x", "none", *flags]
    subprocess.run(command, input=source, text=True, check=True)
    return Path(output).read_bytes()


def write(path, text):
    """Replaces the file, which may be a hard link into a cache."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return path


class Lab:
    def __init__(self, root, python=None):
        self.root = Path(root)
        self.prefix, self.home, self.work = (self.root / name for name in ("env", "home", "work"))
        self.home.mkdir(parents=True)
        self.work.mkdir()
        self.python = str(self.prefix / "bin/python")
        self.variables = {}
        self.uv("venv", "--python", python or sys._base_executable, self.prefix)

    @property
    def site(self):
        return next(self.prefix.glob("lib/python*/site-packages"))

    def uv(self, *words):
        done = subprocess.run([find_uv_bin(), "-q", *words], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    def install(self, *requirements):
        self.uv("pip", "install", "--python", self.python, *requirements)

    def add(self, name, version, files, target=None, **details):
        """Build a wheel and install it, without its requirements."""
        wheel = build_wheel(self.root / "wheels", name, version, files, **details)
        where = ["--target", target] if target else []
        # With a cache uv asks the interpreter about itself only once, which is most of its work.
        cache = ["--cache-dir", self.root / "wheels/.cache", "--link-mode=copy"]
        self.install("--no-deps", "--no-index", *cache, *where, wheel)
        # As if it had come from an index.
        for origin in Path(target or self.site).glob(
            f"{wheel.name.split('-py2')[0]}.*/direct_url*"
        ):
            origin.unlink()

    def extension(self, name, body="", *flags):
        """The bytes of a real extension module that runs the C function `start` as it loads."""
        ask = "import sysconfig; print(sysconfig.get_path('include'))"
        include = self.run(self.python, "-c", ask).stdout.strip()
        source = f"""
            #include <Python.h>
            {body or "static void start(void) {}"}
            static struct PyModuleDef module = {{PyModuleDef_HEAD_INIT, "{name}"}};
            PyMODINIT_FUNC PyInit_{name}(void) {{ start(); return PyModule_Create(&module); }}
        """
        return compile_c(self.root / "built" / f"{name}.so", source, f"-I{include}", *flags)

    def environ(self):
        kept = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "LD_", "XDG_"))}
        kept.pop("CONDA_PREFIX", None)
        return {
            **kept,
            **NO_METADATA,
            "HOME": str(self.home),
            "PATH": f"{self.prefix}/bin:/usr/bin:/bin",
            "VIRTUAL_ENV": str(self.prefix),
            "UV_CACHE_DIR": UV_CACHE,
            "PYTHONDONTWRITEBYTECODE": "1",
            "ENVDOCTOR_TORCH_INDEX": "none",
            "ENVDOCTOR_NO_PROGRESS": "1",  # what is printed must not depend on the machine's load
            **{name: str(value) for name, value in self.variables.items()},
        }

    def run(self, *command, **options):
        """Run a command as the user of this environment would."""
        options.setdefault("stdin", None if "input" in options else subprocess.DEVNULL)
        return subprocess.run(
            [str(word) for word in command],
            env=self.environ(),
            cwd=self.work,
            capture_output=True,
            text=True,
            timeout=TIMEOUT,
            **options,
        )

    def doctor(self, *words, **options):
        words, environ = [str(word) for word in words], self.environ()
        if not options and warm_start.suits(words, environ):
            done = warm_start.run([DOCTOR, *words], environ, self.work, TIMEOUT)
        else:
            done = self.run(DOCTOR, *words, **options)
        assert "Traceback (most recent call last)" not in done.stderr, done.stderr
        return done

    def check(self, *words):
        """The JSON report of `check`, with its exit status as `status`."""
        done = self.doctor("check", "--json", *words)
        report = json.loads(done.stdout)
        assert not [skip for skip in report.get("skipped", ()) if skip["crashed"]], report
        return report | {"status": done.returncode}


def findings(report, severity="error"):
    return [finding for finding in report["findings"] if finding["severity"] == severity]


def the_error(report):
    """The one error of a report: one cause must give one finding."""
    (error,) = findings(report)
    assert report["status"] == 1
    return error


def ids(report, severity):
    """Without those that depend on the day, and on whether this machine has a pip of its own."""
    incidental = ("python.end-of-life", "python.foreign-pip")
    return [f["id"] for f in findings(report, severity) if f["id"] not in incidental]
