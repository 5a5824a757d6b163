"""Where each manager keeps a project's environment, worked out from files alone.

The managers are not asked: they load a project's plugins and start its interpreter to answer.
"""

import os
import platform
import re
import sys
from collections.abc import Mapping
from fnmatch import fnmatch

from envdoctor.base.files import list_folder, read_text
from envdoctor.base.folders import home_folder, parents, xdg_folder
from envdoctor.base.immutable import immutable
from envdoctor.base.text import as_seen
from envdoctor.collect.environments.kind import is_conda
from envdoctor.collect.environments.patient import conda_envs_folders, conda_folders_named, on_path
from envdoctor.collect.project.manifests import (
    path_from,
    strings,
    table,
    toml_or_empty,
    value,
    yaml_scalar,
)
from envdoctor.model.paths import is_within

_ENVIRONMENT_FILES = ("environment.yml", "environment.yaml")
_OTHER_CONDA_FILE = re.compile(r"(environment|env|conda)([-_.].*)?\.ya?ml", re.I)


@immutable
class Place:
    """The folder of a project's environment, which need not exist yet."""

    prefix: str
    source: str  # who says so, for a person
    is_exclusive: bool = False  # its manager would use no other venv of the project


def uv_workspace(folder: str) -> str | None:
    """The root of the workspace that `folder` is a member of. uv asks only the nearest project."""
    if not os.path.isfile(os.path.join(folder, "pyproject.toml")):
        return None
    for root in parents(folder):
        path = os.path.join(root, "pyproject.toml")
        workspace = value(toml_or_empty(path, "workspace"), "tool", "uv", "workspace")
        if workspace is not None:
            is_member = _matches(folder, root, strings(workspace, "members"))
            is_excluded = _matches(folder, root, strings(workspace, "exclude"))
            return root if is_member and not is_excluded and root != folder else None
        if root != folder and os.path.isfile(path):
            return None
    return None


def _matches(folder: str, root: str, patterns: list[str]) -> bool:
    parts = os.path.relpath(folder, root).split(os.sep)
    return any(_fits(parts, os.path.normpath(pattern).split(os.sep)) for pattern in patterns)


def _fits(parts: list[str], pattern: list[str]) -> bool:
    if not parts or not pattern:
        return not parts and not pattern
    if pattern[0] == "**":
        return (
            _fits(parts, pattern[1:])
            or len(parts) == 1 == len(pattern)
            or _fits(parts[1:], pattern)
        )
    return fnmatch(parts[0], pattern[0]) and _fits(parts[1:], pattern[1:])


def uv_place(folder: str, environ: Mapping[str, str]) -> Place | None:
    is_locked = os.path.isfile(os.path.join(folder, "uv.lock"))
    elsewhere = environ.get("UV_PROJECT_ENVIRONMENT")
    if elsewhere and (is_locked or os.path.isfile(os.path.join(folder, "pyproject.toml"))):
        return Place(path_from(folder, elsewhere), "UV_PROJECT_ENVIRONMENT", is_locked)
    return Place(os.path.join(folder, ".venv"), "uv", True) if is_locked else None


def pdm_place(folder: str) -> Place | None:
    python = read_text(os.path.join(folder, ".pdm-python"), 4096).strip()
    if not python:
        return None
    return Place(os.path.dirname(os.path.dirname(path_from(folder, python))), "PDM", True)


def pipenv_place(folder: str, environ: Mapping[str, str]) -> Place | None:
    if not os.path.isfile(pipfile := os.path.join(folder, "Pipfile")):
        return None
    parent = _workon_home(environ)
    outside = os.path.join(parent, _pipenv_name(os.path.realpath(folder), environ))
    prefix = inside = os.path.join(folder, ".venv")
    in_project = truth(environ.get("PIPENV_VENV_IN_PROJECT"))
    if in_project is None:
        in_project = value(toml_or_empty(pipfile), "pipenv", "venv_in_project")
    if os.path.isfile(inside):  # then it holds a path, or a name in that folder
        name = read_text(inside, 4096).strip()
        is_path = "/" in name or os.sep in name
        prefix = path_from(folder if is_path else parent, name) if name else outside
    elif not in_project and (in_project is False or os.path.isdir(outside)):
        prefix = outside
    return Place(prefix, "Pipenv", True)


def _workon_home(environ: Mapping[str, str]) -> str:
    home = home_folder(environ)
    if given := environ.get("WORKON_HOME"):
        return path_from(home, os.path.expandvars(given))
    if os.name == "nt":
        return os.path.join(home, ".virtualenvs")
    return os.path.join(xdg_folder("DATA", environ), "virtualenvs")


def _pipenv_name(folder: str, environ: Mapping[str, str]) -> str:
    if custom := environ.get("PIPENV_CUSTOM_VENV_NAME"):
        return custom
    name = re.sub(r'[ &$`!*@"()\[\]\\\r\n\t]', "_", os.path.basename(folder))[:42]
    name += f"-{short_hash(os.path.join(folder, 'Pipfile'))}"
    python = environ.get("PIPENV_PYTHON")
    return f"{name}-{os.path.basename(python)}" if python else name


def short_hash(path: str) -> str:
    """How Poetry and Pipenv tell apart projects of one name."""
    import base64
    import hashlib

    return base64.urlsafe_b64encode(hashlib.sha256(os.fsencode(path)).digest()).decode()[:8]


def truth(setting: object) -> bool | None:
    """A switch from a variable or a file; None where it is not set."""
    if setting is None or setting == "":
        return None
    return str(setting).lower() in ("1", "true", "yes", "on")


def pixi_manifest(folder: str) -> str | None:
    if os.path.isfile(path := os.path.join(folder, "pixi.toml")):
        return path
    path = os.path.join(folder, "pyproject.toml")
    pixi = table(toml_or_empty(path, "pixi"), "tool", "pixi")
    return path if "workspace" in pixi or "project" in pixi else None


def pixi_targets() -> list[str]:
    """Those of this machine, the widest first. The last is conda's name for its platform."""
    system = {"win32": "win", "darwin": "osx"}.get(sys.platform, "linux")
    machine = platform.machine().lower()
    machine = "64" if machine in ("x86_64", "amd64") else machine
    families = [system] if system == "win" else ["unix", system]
    return [*families, f"{system}-{machine}"]


def pixi_places(folder: str) -> list[Place]:
    """`default` comes first. Detached environments are reached through a link at .pixi/envs."""
    if not pixi_manifest(folder):
        return []
    parent = os.path.join(folder, ".pixi", "envs")
    names = dict.fromkeys(["default", *list_folder(parent)])
    return [Place(os.path.join(parent, name), f"pixi's {name}") for name in names]


def is_synced(prefix: str, manager: str, folder: str, environ: Mapping[str, str]) -> bool:
    """uv and pixi install into an environment of their own, and the others into the active."""
    uvs = [uv_place(folder, environ)] if manager == "uv" else []
    own = [os.path.realpath(each.prefix) for each in uvs or pixi_places(folder) if each]
    return not own or os.path.realpath(prefix) in own


def conda_files(folder: str) -> list[str]:
    """environment.yml, or without one its likes, such as environment-gpu.yml."""
    names = list_folder(folder)
    usual = [name for name in names if name.lower() in _ENVIRONMENT_FILES]
    return [os.path.join(folder, n) for n in usual or filter(_OTHER_CONDA_FILE.fullmatch, names)]


def conda_places(path: str, environ: Mapping[str, str]) -> list[Place]:
    """Those that the file names and that exist; else the one to make, if it names any."""
    text = as_seen(read_text(path, 1 << 20))
    folder, source = os.path.split(path)
    name, prefix = yaml_scalar(text, "name"), yaml_scalar(text, "prefix")
    if name and ("/" in name or os.sep in name):
        name, prefix = None, name
    is_condas = source.lower() in _ENVIRONMENT_FILES or re.search(r"^dependencies *:", text, re.M)
    if not is_condas or not (name or prefix):
        return []
    # As for conda, the name comes first: an exported file has its author's prefix too.
    found = conda_folders_named(name, environ) if name else []
    prefix = path_from(folder, os.path.expandvars(prefix)) if prefix else None
    if not found and prefix and is_conda(prefix):
        found = [prefix]
    if found:
        return [Place(each, source) for each in found]
    if name and name not in ("base", "root", ".", ".."):
        return [Place(os.path.join(_writable_envs_folder(environ), name), source)]
    if prefix and is_within(prefix, folder):
        return [Place(prefix, source)]
    return [Place(os.path.join(folder, ".conda"), source)]


def _writable_envs_folder(environ: Mapping[str, str]) -> str:
    """Where conda would put a new environment, so that `conda activate NAME` finds it."""
    for parent in conda_envs_folders(environ):
        if os.access(parent if os.path.isdir(parent) else os.path.dirname(parent), os.W_OK):
            return parent
    home = home_folder(environ)
    if any(on_path("micromamba", environ)) and not any(on_path("conda", environ)):
        root = environ.get("MAMBA_ROOT_PREFIX") or os.path.join(home, ".local", "share", "mamba")
        return os.path.join(root, "envs")
    return os.path.join(home, ".conda", "envs")
