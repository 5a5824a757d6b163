"""The one reader of what a project needs, for `check`, `fix` and `setup`. It runs nothing."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

from envdoctor.base.errors import DoctorError
from envdoctor.base.files import list_folder, read_text
from envdoctor.collect.project import locks, pixi, setuptools_files, uv
from envdoctor.collect.project.conda_file import read_conda_file
from envdoctor.collect.project.declared import Declared
from envdoctor.collect.project.formats import SIZE_LIMIT, file_text, folder_of, read_toml
from envdoctor.collect.project.pipfile import read_pipfile
from envdoctor.collect.project.pyproject import inline_metadata, read_pyproject, read_script
from envdoctor.collect.project.requirements_file import Fetch, RequirementsReader

LOCKS = {"uv": "uv.lock", "poetry": "poetry.lock", "pipenv": "Pipfile.lock", "pixi": "pixi.lock"}
_MANIFESTS = {
    "uv.lock": ("pyproject.toml",),
    "poetry.lock": ("pyproject.toml",),
    "pipfile.lock": ("Pipfile",),
    "pixi.lock": ("pixi.toml", "pyproject.toml"),
}
_SETUPTOOLS = {
    "setup.py": setuptools_files.read_setup_py,
    "setup.cfg": setuptools_files.read_setup_cfg,
    "pkg-info": setuptools_files.read_pkg_info,
}
_MOST_SCRIPTS, _SCRIPT_HEAD = 200, 1 << 16
_MANIFEST = re.compile(r"pyproject\.toml|pixi\.toml|pipfile|environment\.ya?ml")
_MAIN_LIST = re.compile(r"requirements(/base|/main|/default)?\.txt|pylock\.toml")
_SIDE_LIST = re.compile(r"[\w.-]*requirements[\w./-]*\.(txt|in)|pylock\.[\w-]+\.toml")


def read_declared(
    paths: Iterable[str],
    typed: Iterable[str] = (),
    environ: Mapping[str, str] = os.environ,
    fetch: Fetch | None = None,
) -> Declared:
    """All that the files, and the requirements in `typed`, ask for.

    A DoctorError names the first file and line that cannot be understood.
    """
    reader = _Reader(environ, fetch)
    for line in typed:
        with reader.declared.reading("the command line"):
            reader.pip.line(line.strip(), "the command line")
    for path in paths:
        if os.path.isdir(path):
            reader.read_main_files(path)
        else:
            reader.read(_manifest_of(path))
    declared = reader.finish()
    if declared.problems:
        raise DoctorError(declared.problems[0].text)
    return declared


def read_folder(folder: str, environ: Mapping[str, str], fetch: Fetch | None = None) -> Declared:
    """What the project in `folder` declares. What cannot be understood is among its `problems`."""
    reader = _Reader(environ, fetch)
    main = reader.read_main_files(folder)
    declared = reader.finish()
    for path, name in _files_in(folder):
        is_list = _SIDE_LIST.fullmatch(name) or _MAIN_LIST.fullmatch(name)
        if is_list and path not in main:
            side = _Reader(environ, fetch)
            side.pip.is_side_file = True
            side.read(path)
            declared.side_files.append(side.declared)
            known = {each.text for each in declared.problems}
            own = (each for each in side.declared.problems if each.text not in known)
            declared.problems += (replace(each, blocks=False) for each in own)
    for path in [path for path, name in _files_in(folder) if name.endswith(".py")][:_MOST_SCRIPTS]:
        if inline_metadata(read_text(path, _SCRIPT_HEAD)) is not None:
            script = _Reader(environ, fetch)
            script.read(path)
            declared.scripts.append(script.declared)
    return declared


def has_project_files(folder: str) -> bool:
    return any(
        _MANIFEST.fullmatch(name) or _MAIN_LIST.fullmatch(name) or name in ("setup.py", "uv.toml")
        for _, name in _files_in(folder)
    )


def is_project_file(path: str) -> bool:
    """Whether a word on the command line names a file of requirements, and not a package."""
    name = os.path.basename(path).lower()
    suffixes = (".txt", ".in", ".toml", ".yml", ".yaml", ".lock", ".py")
    return (name.endswith(suffixes) or name == "pipfile") and os.path.isfile(path)


class _Reader:
    def __init__(self, environ: Mapping[str, str], fetch: Fetch | None) -> None:
        self.declared = Declared()
        self.pip = RequirementsReader(self.declared, environ, fetch)

    def read_main_files(self, folder: str) -> list[str]:
        files = _files_in(folder)
        manifests = [path for path, name in files if _MANIFEST.fullmatch(name)]
        for path in manifests:
            self.read(path)
        # Beside another manager's lock or sources, a list for pip is an export, often an old one.
        declared = self.declared
        has_index = declared.options.places or any(source.index for source in declared.sources)
        is_managed = declared.manager != "pip" and not declared.is_empty
        is_managed = is_managed and bool(has_index or self._lock())
        lists = [path for path, name in files if _MAIN_LIST.fullmatch(name) and not is_managed]
        others = [path for path, name in files if name in _SETUPTOOLS or name == "uv.toml"]
        for path in lists:
            self.read(path)
        if declared.options.places and not has_index:
            declared.manager = "pip"
        for path in others:
            self.read(path)
        return [*manifests, *lists]

    def read(self, path: str) -> None:
        declared, name = self.declared, os.path.basename(path).lower()
        if re.fullmatch(r"pyproject\.toml|pixi\.toml|pipfile", name):
            declared.files[path] = "toml"
        with declared.reading(path, blocks=name not in _SETUPTOOLS):
            if name in _SETUPTOOLS:
                _SETUPTOOLS[name](declared, path)
            elif name == "pipfile":
                read_pipfile(declared, path)
            elif name == "pixi.toml":
                pixi.read_manifest(declared, read_toml(path), path)
            elif name == "uv.toml":
                uv.read_settings_file(declared, path)
            elif re.fullmatch(r"pylock(\.[\w-]+)?\.toml", name):
                locks.read_pylock(declared, path)
            elif name.endswith(".toml"):
                read_pyproject(declared, path, self.pip)
            elif name.endswith(".py"):
                declared.files[path] = "script"
                read_script(declared, path)
            elif name.endswith((".yml", ".yaml")) or _looks_like_conda_file(path):
                declared.files[path] = "conda"
                read_conda_file(declared, file_text(path), path, self.pip)
            else:
                self.pip.read(path)

    def _lock(self) -> str | None:
        name, folder = LOCKS.get(self.declared.manager), self.declared.manager_folder
        path = os.path.join(folder, name) if name and folder else ""
        return path if os.path.isfile(path) else None

    def finish(self) -> Declared:
        declared = self.declared
        if path := self._lock():
            with declared.reading(path):
                locks.read_lock(declared, path)
        declared.problems = list({each.text: each for each in declared.problems}.values())
        return declared


def _files_in(folder: str) -> list[tuple[str, str]]:
    """Each path, with its name in lower case."""
    names = list_folder(folder)
    names += [f"requirements/{name}" for name in list_folder(os.path.join(folder, "requirements"))]
    return [(os.path.join(folder, name), name.lower()) for name in names]


def _manifest_of(path: str) -> str:
    """A lock is read along with the file that it was made from."""
    names = _MANIFESTS.get(os.path.basename(path).lower())
    if not names:
        return path
    for name in names:
        if os.path.isfile(beside := os.path.join(folder_of(path), name)):
            return beside
    raise DoctorError(f"{path} is read with its {names[0]}, which is not beside it")


def _looks_like_conda_file(path: str) -> bool:
    return bool(re.search(r"^dependencies:", read_text(path, SIZE_LIMIT), re.M))
