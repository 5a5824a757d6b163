"""What an environment's own files say about it, whether or not its interpreter starts."""

import glob
import os
import re
import shlex
from collections.abc import Iterator
from typing import Literal

from envdoctor.base.files import list_folder, read_text
from envdoctor.collect.environments.kernels import python_kernels
from envdoctor.collect.environments.kind import environment_kind, is_conda, venv_config
from envdoctor.collect.environments.patient import Patient
from envdoctor.collect.host.machine import script_interpreter
from envdoctor.model.interpreter import Environment, Interpreter, StaleScript

_ACTIVATED = re.compile(r"""^\s*(?:export )?VIRTUAL_ENV=(['"]?/.*)""", re.M)
_ACTIVATED_IN_CMD = re.compile(r'(?:set "?VIRTUAL_ENV=| in \(")([A-Za-z]:\\[^"\n]*)')


def collect_environment(patient: Patient, interpreter: Interpreter | None) -> Environment:
    prefix = interpreter.prefix if interpreter else patient.prefix
    executable = interpreter.executable if interpreter else patient.executable
    config = venv_config(prefix)
    kind: Literal["venv", "conda", "system"] = "system"
    if config or (interpreter and interpreter.prefix != interpreter.base_prefix):
        kind = "venv"
    elif is_conda(prefix):
        kind = "conda"
    sites = site_folders(prefix)
    return Environment(
        executable=executable,
        prefix=prefix,
        kind=kind,
        made_by_uv="uv" in config,
        config=config,
        site_versions=tuple(sites),
        site_builds=tuple(map(_build_of, sites.values())),
        stale_scripts=tuple(_stale_scripts(prefix)) if kind != "system" else (),
        kernels=tuple(python_kernels(prefix, executable, patient.environ)),
        activated_by=dict(patient.activated_by),
    )


def site_folders(prefix: str) -> dict[str, str]:
    """The site-packages folders that hold a package, by Python version."""
    folders = glob.glob(os.path.join(glob.escape(prefix), "lib", "python[0-9]*", "site-packages"))
    return {
        _build_of(folder).removesuffix("t"): folder
        for folder in sorted(folders)
        if any(name.endswith("-info") for name in list_folder(folder))
        and not os.path.islink(os.path.dirname(folder))
    }


def _build_of(site: str) -> str:
    return os.path.basename(os.path.dirname(site)).removeprefix("python")


def _stale_scripts(prefix: str) -> Iterator[StaleScript]:
    scripts = os.path.join(prefix, "Scripts" if os.name == "nt" else "bin")
    own = {scripts: True, prefix: True}  # conda's python.exe lies beside Scripts
    for name in list_folder(scripts):
        path = os.path.join(scripts, name)
        is_activate = name == ("activate.bat" if os.name == "nt" else "activate")
        target = _activated_python(path) if is_activate else script_interpreter(path)
        if not target or name in ("python.exe", "pythonw.exe"):  # those start the venv's base
            continue
        folder = os.path.dirname(target)
        if folder not in own:
            own[folder] = os.path.realpath(folder) == os.path.realpath(scripts)
        # A script may name a system Python on purpose; another environment's is a leftover.
        if not own[folder] and (environment_kind(f"{folder}/..") or not os.path.isdir(folder)):
            yield StaleScript(path, target, os.path.exists(target))


def _activated_python(activate: str) -> str | None:
    text = read_text(activate, 1 << 16)
    if activate.endswith(".bat"):
        found = _ACTIVATED_IN_CMD.search(text)
        # Its code page is not known, so a letter outside ASCII cannot be compared.
        is_plain = found and found[1].isascii()
        return os.path.join(found[1], "Scripts", "python.exe") if found and is_plain else None
    found = _ACTIVATED.search(text)
    try:
        return os.path.join(" ".join(shlex.split(found[1])), "bin", "python") if found else None
    except ValueError:
        return None
