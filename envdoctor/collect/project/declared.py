"""What a project's own files ask for: requirements.txt, pyproject.toml or environment.yml."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement

from envdoctor.base import toml
from envdoctor.collect.files import read_bytes
from envdoctor.collect.project import poetry
from envdoctor.errors import DoctorError
from envdoctor.model.packages import canonical
from envdoctor.text import decode, shorten

SIZE_LIMIT = 4 << 20
FILE_LIMIT = 100  # files that one file may bring in with -r and -c
LINE_LIMIT = 4096  # characters of one requirement, without its hashes

_OPTION = re.compile(r"(--[a-z-]+|-[a-zA-Z])[\s=]*(.*)")
_PER_REQUIREMENT_OPTION = re.compile(r"\s--?(?:hash|config-settings|global-option|install-opt|C\b)")
_CONDA_EXPORT = re.compile(r"[\w.-]+=[\w.*+!]+(=[\w.*+]+)?")
_ARCHIVES = (".whl", ".tar.gz", ".zip", ".tar.bz2", ".tgz")
_LIST_OPTIONS = {
    "--extra-index-url": "extra_index_urls",
    "--trusted-host": "trusted_hosts",
    "--only-binary": "only_binary",
    "--no-binary": "no_binary",
}
_WITHOUT_EFFECT = ("--prefer-binary", "--require-hashes", "--use-feature", "--no-deps", "-U")


@dataclass
class Declared:
    requirements: list[Requirement] = field(default_factory=list)
    constraints: list[Requirement] = field(default_factory=list)
    unnamed: list[str] = field(default_factory=list)  # URLs, and absolute paths to install from
    editable: list[str] = field(default_factory=list)  # the same, given with -e
    conda: list[str] = field(default_factory=list)  # conda specifications other than Python's
    channels: list[str] = field(default_factory=list)
    python: str = ""  # a specifier
    name: str = ""
    index_url: str | None = None  # these may hold ${VARIABLE}, which pip and uv expand
    extra_index_urls: list[str] = field(default_factory=list)
    find_links: list[str] = field(default_factory=list)
    trusted_hosts: list[str] = field(default_factory=list)
    only_binary: list[str] = field(default_factory=list)
    no_binary: list[str] = field(default_factory=list)
    no_index: bool = False
    pre: bool = False
    hashed: bool = False  # it carried --hash options, which are not kept
    origins: dict[str, str] = field(default_factory=dict)  # the file that first names each project


def read_declared(paths: Iterable[str], typed: Iterable[str] = ()) -> Declared:
    """All that the files, and the requirements in `typed`, ask for.

    A DoctorError names the file and line that cannot be read.
    """
    reader = _Reader()
    for line in typed:
        reader.line(line.strip(), "the command line")
    for path in paths:
        reader.read(path)
    return reader.declared


def project_files(folder: str) -> list[str]:
    """The files in `folder` that declare what its project needs."""
    names = ("requirements.txt", "pyproject.toml", "environment.yml", "environment.yaml")
    return [path for name in names if os.path.isfile(path := os.path.join(folder, name))]


def parse_requirement(text: str) -> Requirement:
    if len(text) > LINE_LIMIT:
        raise DoctorError(f"a requirement is longer than {LINE_LIMIT} characters, the limit")
    try:
        return Requirement(text.strip())
    except (InvalidRequirement, RecursionError):
        hint = "; a version follows ==" if re.match(r"[\w.-]+\s*[= ]\s*\d", text.strip()) else ""
        raise DoctorError(f"`{shorten(text, 80)}` is not a requirement{hint}") from None


def split_conda(spec: str) -> tuple[str, str]:
    """A conda specification's name, and its version as a PEP 440 specifier ("" if it has none)."""
    name, rest = re.findall(r"\s*([\w.-]*)\s*(.*)", spec.rpartition("::")[2])[0]
    rest = re.sub(r"(?<=[<>=!~,])\s+|\s+(?=,)", "", rest)
    found = re.match(r"((?:[<>!~=]=|[<>=])?[\d][\w.*+!]*,?)+(?=$|[\s=\[])", rest)
    clauses = []
    for clause in filter(None, re.split(r",|(?<=[\w*])=.*", found[0] if found else "")):
        version = clause.lstrip("=").rstrip(".*")
        if clause[0] in "<>!~":
            clauses.append(clause if clause[0] == "!" else clause.rstrip(".*"))
        else:
            exact = clause.startswith("==") and "*" not in clause
            is_plain = re.fullmatch(r"[\d.]+", version)
            clauses.append(f"=={version}.*" if is_plain and not exact else f"=={version}")
    return name.lower(), ",".join(clauses)


class _Reader:
    def __init__(self) -> None:
        self.declared = Declared()
        self._seen: set[tuple[str, bool]] = set()

    def read(self, path: str, constraining: bool = False) -> None:
        if (key := (os.path.realpath(path), constraining)) in self._seen:
            return
        self._seen.add(key)
        if len(self._seen) > FILE_LIMIT:
            raise DoctorError(f"more than {FILE_LIMIT} files include one another, the limit")
        text, suffix = _text_of(path), Path(path).suffix.lower()
        try:
            if suffix == ".toml":
                self._pyproject(toml.loads(text), path)
            elif suffix in (".yml", ".yaml") or re.search(r"^dependencies:", text, re.M):
                self._environment(_parse_yaml(text), path)
            else:
                self._requirements(text, path, constraining)
        except RecursionError:
            raise DoctorError(f"{path} is nested too deeply") from None
        except ValueError as error:
            raise DoctorError(f"{path}: {shorten(str(error))}") from None

    def _requirements(self, text: str, path: str, constraining: bool) -> None:
        from_conda = "conda create --name <env> --file" in text[:500]
        for number, line in _logical_lines(text):
            try:
                if from_conda and line.endswith("=pypi_0"):
                    self.line("==".join(line.split("=")[:2]), path)
                elif from_conda and _CONDA_EXPORT.fullmatch(line):
                    self._conda(line, path)
                else:
                    self.line(line, path, constraining)
            except DoctorError as error:
                raise DoctorError(f"{path}, line {number}: {error}") from None

    def line(self, line: str, path: str, constraining: bool = False) -> None:
        if not line.replace("\t", " ").isprintable():
            raise DoctorError(f"{shorten(line, 80)!r} holds a control character")
        folder = os.path.dirname(os.path.abspath(path))
        if option := _OPTION.fullmatch(line):
            self._option(option[1], _unquoted(option[2]), folder)
            return
        self.declared.hashed |= "--hash" in line
        line = _PER_REQUIREMENT_OPTION.split(line, maxsplit=1)[0].strip()
        if egg := re.fullmatch(r"\S+://\S+[#&]egg=([\w.-]+(?:\[[\w,-]+\])?)\S*", line):
            line = f"{egg[1]} @ {line}"
        named = re.match(r"[\w.-]+\s*(\[[^]]*\])?\s*@", line)
        if not named and (re.match(r"[.~]|[^;]*[/\\]", line) or line.endswith(_ARCHIVES)):
            self.declared.unnamed.append(_place(line, folder))
            return
        requirement = parse_requirement(line)
        self.declared.origins.setdefault(canonical(requirement.name), path)
        kept = self.declared.constraints if constraining else self.declared.requirements
        kept.append(requirement)

    def _option(self, option: str, value: str, folder: str) -> None:
        declared = self.declared
        if option in ("--pre", "--no-index"):
            setattr(declared, option[2:].replace("-", "_"), True)
        elif option in _WITHOUT_EFFECT:
            return
        elif not value:
            raise DoctorError(f"{option} needs a value")
        elif option in ("-r", "--requirement", "-c", "--constraint"):
            value = value.removeprefix("file:")  # as old environment.yml files write it
            if "://" in value:
                raise DoctorError(f"{value} is a URL; download it and name the file")
            self.read(_place(value, folder), option in ("-c", "--constraint"))
        elif option in ("-e", "--editable"):
            declared.editable.append(_place(value, folder))
        elif option in ("-i", "--index-url"):
            declared.index_url = value
        elif option in ("-f", "--find-links"):
            declared.find_links.append(_place(value, folder))
        elif option in _LIST_OPTIONS:
            getattr(declared, _LIST_OPTIONS[option]).append(value)
        else:
            raise DoctorError(f"{option} is not an option of a requirements file")

    def _pyproject(self, data: dict[str, Any], path: str) -> None:
        project = _of_type(data.get("project", {}), dict, "[project]")
        tool = _of_type(data.get("tool", {}), dict, "[tool]")
        by_poetry = _of_type(tool.get("poetry", {}), dict, "[tool.poetry]")
        table = _of_type(by_poetry.get("dependencies", {}), dict, "Poetry's dependencies")
        lines = list(_of_type(project.get("dependencies", []), list, "`dependencies`"))
        folder = os.path.dirname(os.path.abspath(path))
        python = poetry.specifier(str(table.get("python", "")))
        self._python(str(project.get("requires-python", python)))
        self.declared.name = str(project.get("name") or by_poetry.get("name") or "")
        try:
            for line in lines or poetry.requirements(table, folder):
                self.line(_of_type(line, str, "each dependency").strip(), path)
        except DoctorError as error:
            raise DoctorError(f"{path}: {error}") from None
        if "dependencies" in _of_type(project.get("dynamic", []), list, "`dynamic`"):
            source = tool
            for key in ("setuptools", "dynamic", "dependencies"):
                source = _of_type(source.get(key, {}), dict, f"`{key}`")
            files = source.get("file", [])
            for file in files if isinstance(files, list) else [files]:
                self.read(os.path.join(folder, str(file)))

    def _environment(self, data: Any, path: str) -> None:
        data = _of_type(data or {}, dict, "an environment file")
        if data and "dependencies" not in data:
            raise ValueError("it has no `dependencies`")
        self.declared.name = _of_type(data.get("name", ""), str, "`name`")
        for channel in _of_type(data.get("channels") or [], list, "`channels`"):
            self.declared.channels.append(_of_type(channel, str, "each channel"))
        for entry in _of_type(data.get("dependencies") or [], list, "`dependencies`"):
            if isinstance(entry, dict) and list(entry) == ["pip"]:
                lines = _of_type(entry["pip"] or [], list, "`pip`")
                try:
                    for line in lines:
                        self.line(_of_type(line, str, "each pip requirement").strip(), path)
                except DoctorError as error:
                    raise DoctorError(f"{path}: {error}") from None
            elif spec := _of_type(entry, str, "each dependency").strip():
                self._conda(spec, path)

    def _conda(self, spec: str, path: str) -> None:
        name, specifier = split_conda(spec[:LINE_LIMIT])
        if not name or name.startswith("-") or len(spec) > LINE_LIMIT or not spec.isprintable():
            raise ValueError(f"`{shorten(spec, 80)}` is not a conda package")
        if name == "python":
            self._python(specifier)
        else:
            self.declared.origins.setdefault(canonical(name), path)
            self.declared.conda.append(spec)

    def _python(self, specifier: str) -> None:
        from packaging.specifiers import SpecifierSet

        self.declared.python = str(SpecifierSet(self.declared.python) & specifier)


def _text_of(path: str) -> str:
    try:
        data = read_bytes(path, SIZE_LIMIT + 1)
    except (OSError, ValueError) as error:
        raise DoctorError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    if len(data) > SIZE_LIMIT:
        raise DoctorError(f"{path} is larger than {SIZE_LIMIT >> 20} MB, the limit")
    text = decode(data)
    if "\0" in text:
        raise DoctorError(f"{path} is not text; save it as UTF-8")
    # Copied from a web page, or joined from several files that each began with a mark.
    return text.replace("\xa0", " ").replace("\ufeff", "").replace("\u200b", "")


def _parse_yaml(text: str) -> Any:
    import yaml

    try:
        return yaml.load(text.replace("\t", "  "), yaml.BaseLoader)  # all text: 3.10 is not 3.1
    except yaml.YAMLError as error:
        raise ValueError(f"it is not YAML: {error}") from None


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Lines without comments, with continued ones joined, and the number where each starts."""
    parts: list[str] = []
    for number, line in enumerate([*text.split("\n"), ""], 1):
        line = re.split(r"(?:^|\s)#", line, maxsplit=1)[0].rstrip()
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if whole := "".join(parts).strip():
                yield number - len(parts) + 1, whole
            parts = []


def _unquoted(value: str) -> str:
    return " ".join(shlex.split(value)) if value[:1] in ("'", '"') else value.strip()


def _place(text: str, folder: str) -> str:
    if re.match(r"[\w+]{2,}:|\$\{", text):
        return text
    return os.path.normpath(os.path.join(folder, os.path.expanduser(text)))


def _of_type(value: Any, kind: type, what: str) -> Any:
    if not isinstance(value, kind):
        names: dict[type, str] = {dict: "a table of keys and values", list: "a list", str: "text"}
        raise ValueError(f"{what} must be {names[kind]}")
    return value
