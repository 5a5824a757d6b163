"""Find the interpreter that `--python`, or the user's shell, means."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import field, replace
from typing import TYPE_CHECKING

from envdoctor.base.errors import DoctorError
from envdoctor.base.files import list_folder, read_text
from envdoctor.base.folders import home_folder
from envdoctor.base.immutable import immutable
from envdoctor.base.shell_variables import shell_environ
from envdoctor.collect.environments.kind import is_conda, is_venv
from envdoctor.model.finding import Skipped
from envdoctor.model.interpreter import Environment

if TYPE_CHECKING:  # it loads `packaging`, for which the interpreter's start is not to wait
    from envdoctor.rules.commands.context import CommandContext

_ON_WINDOWS = sys.platform == "win32"
_POSIX_LAYOUTS = ("bin/python", "bin/python3")
# A venv, an installation or conda environment, and the folder of a portable app such as ComfyUI.
_WINDOWS_LAYOUTS = ("Scripts/python.exe", "python.exe", "python_embeded/python.exe")
_IN_A_PREFIX = (
    _WINDOWS_LAYOUTS + _POSIX_LAYOUTS if _ON_WINDOWS else _POSIX_LAYOUTS + _WINDOWS_LAYOUTS
)
_IN_A_FOLDER = ("python.exe", "python.bat") if _ON_WINDOWS else ("python", "python3", "python.exe")
_PROGRAM_ENDINGS = (".exe", ".bat", ".cmd")
_CONDA_ROOTS = ("miniconda3", "anaconda3", "miniforge3", "mambaforge", "micromamba", ".conda")


@immutable
class Patient:
    """An interpreter, with the variables and working directory that its user has."""

    executable: str  # absolute; links are not followed, since a venv is known by the link's place
    environ: Mapping[str, str]
    cwd: str
    # Where the user's shell had not activated it: the file that set each variable, and the rest.
    activated_by: Mapping[str, str] = field(default_factory=dict)
    skipped: tuple[Skipped, ...] = ()

    @property
    def prefix(self) -> str:
        folder = os.path.dirname(self.executable)
        is_scripts = os.path.basename(folder).lower() in ("bin", "scripts")
        return os.path.dirname(folder) if is_scripts else folder

    @property
    def context(self) -> "CommandContext":
        """For commands that need only its path and the user's shell."""
        from envdoctor.rules.commands.context import CommandContext

        environment = Environment(
            self.executable, self.prefix, activated_by=dict(self.activated_by)
        )
        return CommandContext(shell_name(self.environ), environment)


def shell_name(environ: Mapping[str, str]) -> str:
    if sys.platform == "win32":
        from envdoctor.base import windows

        return windows.shell_name(environ)
    return os.path.basename(environ.get("SHELL", "sh"))


def locate(
    python: str | None = None, environ: Mapping[str, str] | None = None, cwd: str | None = None
) -> Patient:
    """What `python` names, as activated; without it, what `python` means in the user's shell.

    It is an interpreter, an environment's folder, a command, or a conda or kernel name.
    """
    patient = unactivated(python, environ, cwd)
    if conda_prefix(patient) is None:
        return patient
    from envdoctor.collect.environments.activation import activated

    return activated(patient)


def unactivated(
    python: str | None = None, environ: Mapping[str, str] | None = None, cwd: str | None = None
) -> Patient:
    """As `locate`, with the shell's own variables. Nothing is run."""
    environ = shell_environ() if environ is None else environ
    cwd = cwd or working_directory()
    found = _default(environ) if python is None else _named(python, environ, cwd)
    if found is None:
        return _of_kernel(python or "", environ, cwd)
    return Patient(os.path.normpath(os.path.join(cwd, found)), environ, cwd)


def working_directory() -> str:
    try:
        return os.getcwd()
    except OSError:
        raise DoctorError("the working directory no longer exists; `cd` to one that does") from None


def active_environments(environ: Mapping[str, str]) -> list[str]:
    """The venv and the conda environment that are activated, the later one first."""
    folders = [os.path.normpath(folder) for folder in _path_folders(environ)]

    def place_on_path(prefix: str) -> int:
        scripts = os.path.dirname(os.path.normpath(interpreter_of(prefix) or ""))
        return folders.index(scripts) if scripts in folders else -1

    prefixes = (environ.get(variable) for variable in ("VIRTUAL_ENV", "CONDA_PREFIX"))
    active = [prefix for prefix in prefixes if prefix and interpreter_of(prefix)]
    return active if -1 in map(place_on_path, active) else sorted(active, key=place_on_path)


def on_path(name: str, environ: Mapping[str, str]) -> Iterator[str]:
    """Every program of that name on PATH, in order."""
    endings: tuple[str, ...] = ("",)
    if _ON_WINDOWS and not name.lower().endswith(_PROGRAM_ENDINGS):
        endings = _PROGRAM_ENDINGS
    for folder in _path_folders(environ):
        for path in (os.path.join(folder, name + ending) for ending in endings):
            if os.path.isfile(path) and os.access(path, os.X_OK):
                yield path


def conda_prefix(patient: Patient) -> str | None:
    """The conda environment that holds the interpreter, also behind a link from elsewhere."""
    if is_venv(patient.prefix):
        return None
    behind_link = replace(patient, executable=os.path.realpath(patient.executable))
    return next(filter(is_conda, (patient.prefix, behind_link.prefix)), None)


def interpreter_of(prefix: str) -> str | None:
    return _interpreter_in(prefix, _IN_A_PREFIX)


def conda_environments(environ: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """The names and folders of the conda environments that this user's tools know."""
    home = home_folder(environ)
    named = [("base", root) for root in _conda_roots(environ)]
    for parent in conda_envs_folders(environ):
        named += [(name, os.path.join(parent, name)) for name in list_folder(parent)]
    for line in read_text(os.path.join(home, ".conda", "environments.txt")).splitlines():
        named.append((os.path.basename(line.strip()), line.strip()))
    for name, folder in dict.fromkeys(named):
        if folder and is_conda(folder):
            yield name, folder


def conda_folders_named(name: str, environ: Mapping[str, str]) -> list[str]:
    """What `conda activate NAME` may mean: one for each installation that has such a name."""
    parents = conda_envs_folders(environ)
    found: dict[str, str] = {}
    for known, folder in conda_environments(environ):
        # An environment that was made by its path, such as another project's ./env, has no name.
        parent = os.path.dirname(folder)
        is_named = parent in parents or (
            os.path.basename(parent) == "envs" and ".pixi" not in parent
        )
        if known == name and (is_named or name == "base"):
            found.setdefault(os.path.realpath(folder), folder)
    return list(found.values())


def conda_envs_folders(environ: Mapping[str, str]) -> list[str]:
    """The folders that hold named environments, in the order in which conda takes them."""
    home, roots = home_folder(environ), _conda_roots(environ)
    parents: list[str] = []
    for variable in ("CONDA_ENVS_DIRS", "CONDA_ENVS_PATH"):
        parents += filter(None, environ.get(variable, "").split(os.pathsep))
    files = [environ.get("CONDARC", ""), *(f"{folder}/.condarc" for folder in (home, *roots))]
    files += [f"{home}/{name}" for name in (".mambarc", ".conda/condarc", ".config/conda/.condarc")]
    for path in files:
        parents += _envs_dirs(read_text(path, 1 << 20))
    return [*map(os.path.normpath, parents), *(os.path.join(root, "envs") for root in roots)]


def _envs_dirs(condarc: str) -> list[str]:
    found = re.search(r"^envs_(?:dirs|path) *:(.*(?:\n(?:[ \t#-].*|$))*)", condarc, re.M)
    items = re.split(r"^\s*- |[][,]", re.sub(r"#.*", "", found[1]), flags=re.M) if found else []
    paths = (item.strip().strip("'\"") for item in items if "\0" not in item)
    return [os.path.expanduser(os.path.expandvars(path)) for path in paths if path]


def _conda_roots(environ: Mapping[str, str]) -> list[str]:
    home = home_folder(environ)
    roots = [environ.get("MAMBA_ROOT_PREFIX", ""), environ.get("CONDA_ROOT", "")]
    for tool in (environ.get("CONDA_EXE"), *on_path("conda", environ), *on_path("mamba", environ)):
        root = os.path.dirname(os.path.dirname(os.path.realpath(tool))) if tool else ""
        if root and (is_conda(root) or os.path.isdir(os.path.join(root, "envs"))):
            roots.append(root)
    roots += [os.path.join(home, name) for name in (*_CONDA_ROOTS, ".local/share/mamba")]
    for variable in ("LOCALAPPDATA", "PROGRAMDATA") if _ON_WINDOWS else ():
        roots += [os.path.join(environ.get(variable, home), name) for name in _CONDA_ROOTS]
    return [root for root in dict.fromkeys((*roots, "/opt/conda")) if root]


def _named(python: str, environ: Mapping[str, str], cwd: str) -> str | None:
    """None for a word that can only be a kernel's name."""
    if not python.strip() or "\0" in python:
        raise DoctorError("--python is empty; give an interpreter or an environment's folder")
    path = os.path.join(cwd, os.path.expanduser(python))
    bare = os.path.basename(python) == python
    if _ON_WINDOWS and not os.path.lexists(path) and os.path.isfile(f"{path}.exe"):
        return f"{path}.exe"
    if os.path.isdir(path):
        if found := _interpreter_in(path, (*_IN_A_PREFIX, *_IN_A_FOLDER)):
            return found
        if is_venv(path):
            return os.path.join(path, _IN_A_PREFIX[0])
    elif os.path.lexists(path) or _is_venv_python(path):
        return path
    if bare:
        by_path = (folder for name, folder in conda_environments(environ) if name == python)
        for folder in (*conda_folders_named(python, environ), *by_path):
            if found := interpreter_of(folder):
                return found
        return next(on_path(python, environ), None)
    raise _not_found(python, cwd)


def _of_kernel(name: str, environ: Mapping[str, str], cwd: str) -> Patient:
    from envdoctor.collect.environments.kernels import find_kernel

    if kernel := find_kernel(name, environ):
        return Patient(os.path.normpath(kernel.python), {**environ, **kernel.variables}, cwd)
    raise _not_found(name, cwd)


def _not_found(python: str, cwd: str) -> DoctorError:
    if os.path.isdir(os.path.join(cwd, os.path.expanduser(python))):
        usual = "python.exe" if _ON_WINDOWS else "bin/python"
        return DoctorError(f"{python} is a folder with no Python in it: there is no {usual}")
    if os.path.basename(python) != python:
        return DoctorError(f"--python {python}: no such file or folder")
    return DoctorError(
        f"--python {python}: no such file, folder, command or conda environment,"
        " and no Jupyter kernel of that name"
    )


def _default(environ: Mapping[str, str]) -> str:
    own = os.path.dirname(sys.executable) if sys.prefix != sys.base_prefix else None
    for prefix in active_environments(environ):
        if found := interpreter_of(prefix):
            return found
    for folder in _path_folders(environ):
        if own and os.path.normcase(os.path.abspath(folder)) == os.path.normcase(own):
            continue
        if (found := _interpreter_in(folder, _IN_A_FOLDER)) and not _is_store_advert(folder):
            return found
    return sys.executable


def _path_folders(environ: Mapping[str, str]) -> Iterator[str]:
    entries = environ.get("PATH", "").split(os.pathsep)
    return filter(None, (entry.strip('"') for entry in entries) if _ON_WINDOWS else entries)


def _is_store_advert(folder: str) -> bool:
    """Windows comes with a python.exe that only opens its store, until Python is had from there."""
    is_aliases = os.path.basename(os.path.normpath(folder)).lower() == "windowsapps"
    return is_aliases and not any(n.startswith("PythonSoftware") for n in list_folder(folder))


def _interpreter_in(folder: str, names: tuple[str, ...]) -> str | None:
    paths = (os.path.join(folder, name) for name in names)
    return next((path for path in paths if os.path.lexists(path) and not os.path.isdir(path)), None)


def _is_venv_python(path: str) -> bool:
    """The usual name of a venv's interpreter, whether or not the file is still there."""
    prefix = os.path.normpath(os.path.join(path, "..", ".."))
    return os.path.basename(path) in _IN_A_FOLDER and is_venv(prefix)
