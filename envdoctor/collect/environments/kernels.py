"""Jupyter's kernels, and the interpreter behind each."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from itertools import chain, pairwise
from string import Template

from envdoctor.base.errors import DoctorError
from envdoctor.base.files import list_folder
from envdoctor.base.folders import home_folder, xdg_folder
from envdoctor.base.immutable import immutable
from envdoctor.collect.environments.patient import conda_folders_named, interpreter_of, on_path
from envdoctor.collect.project.manifests import read_json, strings, table
from envdoctor.model.interpreter import Kernel
from envdoctor.rules.conda_tools import CONDA_TOOLS

_PYTHON = re.compile(r"(python|pypy)[\d.]*[a-z]?(\.exe)?", re.I)


@immutable
class KernelLaunch:
    name: str
    python: str
    variables: Mapping[str, str]  # that its kernel.json adds


def find_kernel(name: str, environ: Mapping[str, str]) -> KernelLaunch | None:
    for data, prefix in _data_folders(environ):
        for entry, path in _specifications(data):
            if entry.lower() == name.lower():
                return _read(entry, path, prefix, environ)
    # nb_conda_kernels and VS Code make up a kernel for each conda environment, with no file.
    if made_up := re.fullmatch(r"conda-env-(?:\.conda-)?(.+)-py", name):
        for folder in conda_folders_named(made_up[1], environ):
            if python := interpreter_of(folder):
                return KernelLaunch(name, python, {})
    return None


def python_kernels(prefix: str, executable: str, environ: Mapping[str, str]) -> Iterator[Kernel]:
    """The user's and the environment's, as a Jupyter that `executable` runs would start them."""
    named = filter(None, environ.get("JUPYTER_PATH", "").split(os.pathsep))
    folders = (*named, os.path.join(prefix, "share", "jupyter"), _user_data_folder(environ))
    for name, path in chain.from_iterable(map(_specifications, folders)):
        argv = strings(read_json(path), "argv")
        if not any("ipykernel" in word for word in argv) or "\0" in (program := argv[0]):
            continue
        if re.fullmatch(r"python[\d.]*", program):  # Jupyter puts its own Python in its place
            program = executable
        program = program if os.sep in program else next(on_path(program, environ), program)
        here, there = (os.path.realpath(os.path.dirname(p)) for p in (executable, program))
        yield Kernel(name, path, program, os.path.exists(program), here == there)


def _specifications(data_folder: str) -> Iterator[tuple[str, str]]:
    """Each kernel's name and file."""
    parent = os.path.join(data_folder, "kernels")
    for name in list_folder(parent):
        if os.path.isfile(path := os.path.join(parent, name, "kernel.json")):
            yield name, path


def _user_data_folder(environ: Mapping[str, str]) -> str:
    home = home_folder(environ)
    if given := environ.get("JUPYTER_DATA_DIR"):
        return given
    if sys.platform == "win32":
        return os.path.join(environ.get("APPDATA", home), "jupyter")
    if sys.platform == "darwin":
        return os.path.join(home, "Library", "Jupyter")
    return os.path.join(xdg_folder("DATA", environ), "jupyter")


def _data_folders(environ: Mapping[str, str]) -> Iterator[tuple[str, str | None]]:
    """In Jupyter's order, each with the prefix of the Python that runs Jupyter, if known."""
    jupyter = next(on_path("jupyter", environ), None)
    prefix = os.path.dirname(os.path.dirname(os.path.realpath(jupyter))) if jupyter else None
    for folder in filter(None, environ.get("JUPYTER_PATH", "").split(os.pathsep)):
        yield folder, prefix
    for each in filter(None, [prefix, environ.get("VIRTUAL_ENV"), environ.get("CONDA_PREFIX")]):
        yield os.path.join(each, "share", "jupyter"), each
    yield _user_data_folder(environ), prefix
    if sys.platform == "win32":
        yield os.path.join(environ.get("PROGRAMDATA", ""), "jupyter"), prefix
    else:
        yield "/usr/local/share/jupyter", prefix
        yield "/usr/share/jupyter", prefix


def _read(name: str, path: str, prefix: str | None, environ: Mapping[str, str]) -> KernelLaunch:
    spec = read_json(path)
    argv = strings(spec, "argv")
    if not argv or "\0" in argv[0]:
        raise DoctorError(f"the Jupyter kernel {name} has no command: {path} is damaged")
    python = python_started_by(argv, environ, prefix)
    if python is None:
        raise DoctorError(
            f"the Jupyter kernel {name} starts through {argv[0]}, so its Python is not known;"
            " give --python the environment's folder"
        )
    if not os.path.lexists(python):
        raise DoctorError(f"the Jupyter kernel {name} runs {python}, which is gone ({path})")
    variables = {
        variable: Template(text).safe_substitute(environ)
        for variable, text in table(spec, "env").items()
        if isinstance(text, str)
    }
    return KernelLaunch(name, python, variables)


def python_started_by(
    argv: list[str], environ: Mapping[str, str], prefix: str | None = None
) -> str | None:
    """Directly or through `conda run`. A bare `python` is that of `prefix`."""
    program = os.path.basename(argv[0])
    if _PYTHON.fullmatch(program):
        if os.path.isabs(argv[0]):
            return argv[0]
        return interpreter_of(prefix) if prefix else None  # Jupyter puts its own Python there
    if program.removesuffix(".exe") in CONDA_TOOLS and "run" in argv:
        for option, word in pairwise(argv):
            if option in ("-p", "--prefix"):
                return interpreter_of(word)
            if option in ("-n", "--name"):
                return next(map(interpreter_of, conda_folders_named(word, environ)), None)
    return None
