"""What pip, uv, conda and mamba print of an environment, as saved or copied from a terminal."""

import re

from envdoctor.base.text import shorten
from envdoctor.collect.project import conda_specs
from envdoctor.collect.project.conda_file import read_conda_file
from envdoctor.collect.project.declared import Declared
from envdoctor.collect.project.formats import SIZE_LIMIT
from envdoctor.collect.project.requirements_file import RequirementsReader, logical_lines
from envdoctor.model.requirements import parse_version

CONDA_HEADING = (
    r"^[ \t]*(?:# .*conda create --name <env>|# packages in environment|List of packages in env"
    r"|(?:# )?Name\s+Version\s+Build\s+Channel)"
)
PIP_HEADING = r"^[ \t]*Package[ \t]+Version\b"
_AROUND_A_LIST = re.compile(
    r"""
      (?:[^#].*)?\b(?:pip[\d.]*|\w*conda|\w*mamba)(?:\.exe)?\ (?:freeze|list|(?:env\ )?export)\b.*
    | (?:[^#<]*[$%>❯]|[^#]*@[^#]*\#)  # a prompt with no command
    | ```\w*
    | (?:WARNING:|DEPRECATION:|[Ww]arning:|Note:|\[notice|You\ are\ using\ |You\ should\ ).*
    | Using\ Python\ .*
    | [-~][\w.~-]*==\d\S*  # what an interrupted pip left, such as -umpy
    """,
    re.VERBOSE,
)
_NO_PACKAGE = re.compile(r"List of packages in env.*|(Name|Package)\s+Version\b.*|[-~].*|\W+")
_ONLY_A_PIN = re.compile(r"(?m)^([ \t]*[\w.-]+)==(\d[\w.+-]*)[ \t]*$")
_LONGEST_CHATTER = 500


def read_printed(
    kind: str, declared: Declared, path: str, text: str, pip: RequirementsReader
) -> None:
    """`kind` is environment, conda-list, pip-list, or list for pip's requirements format."""
    if len(text) > SIZE_LIMIT:
        raise ValueError(f"it is larger than {SIZE_LIMIT >> 20} MB, the limit")
    text = "\n".join("" if _is_chatter(line) else line for line in text.split("\n"))
    if kind == "environment":
        read_conda_file(declared, text, path, pip)
    elif kind == "conda-list":
        _read_conda_list(declared, path, text)
    elif kind == "pip-list":
        _read_pip_list(declared, path, text)
    else:
        pip.read_lines(_ONLY_A_PIN.sub(lambda found: _pin(found[1], found[2]), text), path)


def _is_chatter(line: str) -> bool:
    command = re.split(r"(?<=\S)\s+#\s", line[:_LONGEST_CHATTER].strip())[0]
    return bool(_AROUND_A_LIST.fullmatch(command))


def _read_conda_list(declared: Declared, path: str, text: str) -> None:
    """As a table, with --export or with --explicit."""
    for number, words in _rows(text):
        with declared.reading(path, number):
            words = ["pypi_0" if word == "<pip>" else word for word in words]  # before conda 4.6
            line = "=".join(words[:3]) if len(words) in (3, 4) else " ".join(words)
            if line.endswith("=dev_0"):  # a checkout
                continue
            if len(words) == 4 and words[2] != "pypi_0":
                conda_specs.add_conda(declared, f"{words[3]}::{line}", path)
            elif not conda_specs.read_exported(declared, line, path, from_conda=True):
                conda_specs.add_conda(declared, line, path)


def _read_pip_list(declared: Declared, path: str, text: str) -> None:
    for number, words in _rows(text):
        with declared.reading(path, number):
            if len(words) < 2:
                raise ValueError(f"`{shorten(words[0], 80)}` has no version")
            # With -v every package has a location, and a checkout has its own before that.
            place = re.split(r" (?=/|\w:\\)", " ".join(words[1:]))[1:2]
            if not place or "-packages" in place[0]:
                declared.add(_pin(words[0], words[1]), path)


def _pin(name: str, version: str) -> str:
    """A system's packages may have versions of their own kind, such as 0.23ubuntu1."""
    is_own_kind = version[0].isdigit() and not parse_version(version)
    return f"{name}{'===' if is_own_kind else '=='}{version}"


def _rows(text: str) -> list[tuple[int, list[str]]]:
    return [(n, line.split()) for n, line in logical_lines(text) if not _NO_PACKAGE.fullmatch(line)]
