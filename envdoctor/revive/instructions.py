"""What a project's README tells its readers to install."""

import os
import re
from collections.abc import Collection, Iterator

from packaging.requirements import Requirement

from envdoctor.base.files import list_folder, read_text
from envdoctor.base.text import as_seen
from envdoctor.knowledge.modules import projects_by_import_name
from envdoctor.model.packages import canonical
from envdoctor.model.requirements import parse_or_none
from envdoctor.rules.project_names import known

_FILE = re.compile(r"(?i)(readme|install)(\.(md|rst|txt))?|dockerfile")
_PIP_INSTALL = re.compile(r"\bpip[\d.]*(?: +--[\w-]+){0,9} +install +([^#;&|`\n]*)")
# A Dockerfile may have comments among the lines of one command.
_CONTINUED = re.compile(r"\\ *\n(?: *#.*\n)*")
_OTHER_SOURCE = re.compile(r"(^| )(-[if]|--[\w-]*(url|links))")
# `gym (0.10.5)`, `[PyTorch](link) v1.4` or `torch==1.4`, and not `numpy 1.14 or later`.
_VERSION = re.compile(
    r"(?i)(?<![\w./-])([a-z][\w-]{1,40})(?:\]\([^)\s]{0,200}\))?[ *`:(=]{1,6}(?:version |v)?"
    r"(\d+(?:\.\d+){1,2})(?:\.x)?"
    r"(?![\w+%]|\.\d|[ *`)]{0,4}(?:\+|(?:or|and) +(?:later|newer|higher|greater|above|up)\b))"
)


def read_instructions(folders: Collection[str]) -> str:
    paths = (
        os.path.join(folder, name)
        for folder in dict.fromkeys(folders)
        for name in sorted(list_folder(folder))
        if _FILE.fullmatch(name)
    )
    return _CONTINUED.sub(" ", as_seen("\n".join(map(read_text, paths))).replace("\t", " "))


def installs_in(text: str) -> Iterator[Requirement]:
    """What its `pip install` lines take from the usual index."""
    for words in _PIP_INSTALL.findall(text):
        if not _OTHER_SOURCE.search(words):
            yield from filter(None, (parse_or_none(word.strip("\"'")) for word in words.split()))


def versions_in(text: str) -> dict[str, str]:
    """By project, for any word with a version after it. One that is given two has none."""
    meant = projects_by_import_name() | known("placeholders")
    found: dict[str, set[str]] = {}
    for word, version in _VERSION.findall(text):
        found.setdefault(meant.get(canonical(word), canonical(word)), set()).add(version)
    return {
        name: longest
        for name, versions in found.items()
        if (longest := max(versions, key=len))
        and all(f"{longest}.".startswith(f"{each}.") for each in versions)
    }
