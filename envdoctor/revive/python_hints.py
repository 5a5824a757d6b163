"""What a project says of the Python that it was written for."""

import ast
import os
import re
import warnings
from collections.abc import Iterator
from datetime import date

from envdoctor.base.files import read_text
from envdoctor.base.immutable import immutable
from envdoctor.base.versions import numbers
from envdoctor.collect.code.notebook import Notebook, read_notebook
from envdoctor.collect.code.reading import SIZE_LIMITS
from envdoctor.collect.project.formats import pinned_python
from envdoctor.knowledge import table
from envdoctor.revive.survey import Survey
from envdoctor.rules.project_names import known
from envdoctor.setup.machine import PythonRelease

_PYTHON_2_SYNTAX = re.compile(
    r"Missing parentheses in call|exception types must be parenthesized|inconsistent use of tabs"
    r"|leading zeros in decimal"
)
_PYTHON_2_NAME = re.compile(r"(?m)^[^#\n]*(?<![\w.])(xrange|raw_input)\(")
_STATED = {
    "runtime.txt": r"^python-([23]\.\d+)",
    "Dockerfile": r"(?mi)^[ \t]*FROM[ \t]+(?:--\S+[ \t]+)*(?:\S*/)?python:([23]\.\d+)",
}
_MOST_NOTEBOOKS = 20
_MOST_PARSED = 200
_LATE_ANNOTATIONS = re.compile(r"(?m)^from __future__ import .*\bannotations\b")


@immutable
class Hints:
    needs_2: str = ""  # why its code runs on Python 2 alone
    stated: PythonRelease | None = None
    stated_in: str = ""
    of_notebook: PythonRelease | None = None
    kernels: tuple[str, ...] = ()
    oldest: PythonRelease = (2, 7)  # that can load its code


def born(release: PythonRelease) -> date:
    """For one that `setup` does not offer, the day of the nearest that it does."""
    days = {numbers(version): day for version, day in known("pythons").items()}
    nearest = min(days, key=lambda each: (each[0] != release[0], abs(each[1] - release[1])))
    return date.fromisoformat(days[nearest])


def hints_of(survey: Survey) -> Hints:
    notebooks = list(_notebooks(survey))
    versions = (numbers(each.python)[:2] for each in notebooks)
    saved_with = max(((v[0], v[1]) for v in versions if len(v) == 2), default=None)
    stated, where = next(_stated(survey), (saved_with, "its notebook"))
    names = {each.kernel.lower() for each in notebooks} - {"python3", "python"}
    kernels = sorted(name for name in names if re.fullmatch(r"\w[\w.-]*", name, re.ASCII))
    oldest = max(_floors(survey), default=(2, 7))
    needs_2 = next(_signs_of_2(survey), "") if oldest < (3,) else ""
    return Hints(needs_2, stated, where, saved_with, tuple(kernels), oldest)


def _notebooks(survey: Survey) -> Iterator[Notebook]:
    for file in [f for f in survey.files if f.lower().endswith(".ipynb")][:_MOST_NOTEBOOKS]:
        path = os.path.join(survey.project.folder, file)
        yield read_notebook(read_text(path, SIZE_LIMITS[".ipynb"]))


def _stated(survey: Survey) -> Iterator[tuple[PythonRelease | None, str]]:
    texts = [(r"==([23]\.\d+)", survey.declared.python, "its requirements")]
    texts.append((r"(.+)", pinned_python(survey.folders[0]), ".python-version"))
    for name, pattern in _STATED.items():
        texts.append((pattern, read_text(os.path.join(survey.folders[0], name)), name))
    for pattern, text, where in texts:
        if found := re.search(pattern, text):
            major, minor = numbers(found[1])
            yield (major, minor), where


def _floors(survey: Survey) -> Iterator[PythonRelease]:
    """Its authors may have been ahead of their day. Only what the command loads can tell."""
    if not survey.starts:
        return
    added, backports = table("python")["added_modules"], table("modules")["backports"]
    for use in survey.uses:
        since = numbers(added.get(use.module) or added.get(use.top) or "")
        if use.timing == "load" and use.top not in backports and since > (3, 6):
            yield since[0], since[1]
    for file in [file for file in survey.files if file.endswith(".py")][:_MOST_PARSED]:
        text = read_text(os.path.join(survey.project.folder, file))
        if _LATE_ANNOTATIONS.search(text):
            yield 3, 7
        if (minor := next((m for m in (5, 6, 8, 9, 10, 11) if _parses(text, m)), 5)) > 5:
            yield 3, minor


def _parses(text: str, minor: int) -> bool:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of escapes in its strings
            ast.parse(text, feature_version=(3, minor))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True


def _signs_of_2(survey: Survey) -> Iterator[str]:
    """Without a command, one forgotten script among many files does not decide."""
    folder, removed = survey.project.folder, table("python")["removed_modules"]
    signs = {
        use.file: f"{use.file} imports {use.top}"
        for use in survey.uses
        if use.timing == "load" and removed.get(use.top, {}).get("in") == "3.0"
    }
    for file in survey.files:
        path = os.path.join(folder, file)
        text = read_text(path) if file.endswith(".py") else ""
        found = _PYTHON_2_NAME.search(text)
        if found and not re.search(rf"import.*(\*|\b{found[1]}\b)|\b{found[1]} *=", text):
            signs[file] = f"{file} calls {found[1]}"
        if any(e.source == path and _PYTHON_2_SYNTAX.search(e.text) for e in survey.project.unread):
            signs[file] = f"{file} is written in Python 2"
    if survey.starts or 4 * len(signs) >= len(survey.files):
        yield from sorted(signs.values(), key=lambda sign: "written in" not in sign)
