"""A file that records an environment's packages: a snapshot, an installer's list, or a lock.

It is known by its contents, since an old one comes out of git under any name, or through a pipe.
"""

import json
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from envdoctor.base.errors import DoctorError
from envdoctor.base.redact import TERMINAL_ESCAPE
from envdoctor.base.text import shorten
from envdoctor.base.urls import as_url, without_login
from envdoctor.collect.packages.conda import channel_name
from envdoctor.collect.project import conda_specs, lock_choice, locks
from envdoctor.collect.project.declared import Declared, Manager
from envdoctor.collect.project.formats import LOCK_SIZE_LIMIT, as_text, parse_toml
from envdoctor.collect.project.lock_choice import Choice, Markers
from envdoctor.collect.project.places import pixi_targets
from envdoctor.collect.project.requirements_file import RequirementsReader
from envdoctor.examine import printed_lists
from envdoctor.examine.snapshot_file import load_snapshot
from envdoctor.model.installed import Packages
from envdoctor.model.packages import canonical
from envdoctor.model.requirements import holds, spec_parts
from envdoctor.model.saved_state import Pin, SavedState
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.sources import Source
from envdoctor.rules.drift import conda_platform
from envdoctor.rules.sources import sources_in_force

_TAKES = "a snapshot, the output of `pip freeze` or `conda list --export`, or a lock file"
_FORMATS = {  # by a line that only that format has; the first holds
    "pipenv": r'\A\s*\{(?=(?s:.*)"_meta"\s*:\s*\{)(?s:.*)"default"\s*:\s*\{',
    "snapshot": r"\A\s*(```\w*\s*)?\{",
    "pdm": r"^lock_version *=",
    "poetry": r"^content-hash *=",
    "pylock": r"^lock-version *=",  # Poetry's has that too
    "uv": r"^\[\[package\]\]",
    "pixi": r"^environments:",
    "conda-lock": r"^package:",
    "environment": r"^dependencies *:",
    "conda-list": printed_lists.CONDA_HEADING,
    "pip-list": printed_lists.PIP_HEADING,
}
_EXPORTS = {"pdm": "pdm export", "conda-lock": "conda-lock render --kind explicit"}
_CONDA_PIN = re.compile(r"(?:==?| +)?([\w.+!]*?)(?:\.\*)?(?:[= ]([\w.+]+))?")


@dataclass
class StateFile:
    path: str
    declared: Declared = field(default_factory=Declared)  # for its indexes, sources and hashes
    snapshot: Snapshot | None = None
    platform: str = ""
    locked: Callable[[Markers], Iterable[Choice]] | None = None
    kind: str = ""  # of `_FORMATS`, or "list" for pip's requirements format
    is_explicit: bool = False  # conda's list of addresses
    is_piped: bool = False

    def for_interpreter(self, markers: Markers, versions: Mapping[str, str]) -> SavedState:
        """`versions` are those installed, which tell between the sources of a lock's extras."""
        if self.snapshot:
            return _of_snapshot(self.path, self.snapshot)
        declared = self.declared
        sources = sources_in_force(declared.sources, markers, versions)
        try:
            choices = list(self.locked(markers) if self.locked else _listed(declared, markers))
            conda = list(map(_conda_pin, declared.conda))
        except ValueError as error:
            raise DoctorError(f"{self.path}: {error}") from None
        pins = [_pin(name, version, sources.get(name), wanted) for name, version, wanted in choices]
        if not (pins or conda):
            raise DoctorError(f"{self.path} lists no package; it should be {_TAKES}")
        if not any(pin.version or pin.url for pin in (*pins, *conda)):
            raise DoctorError(f"{self.path} gives no package's version; it should be {_TAKES}")
        python = re.fullmatch(r"==([\d.]*\d)(\.\*)?", declared.python)
        return SavedState(
            self.path,
            (*conda, *pins),
            python[1] if python else "",
            self.platform,
            knows_sources=bool(self.locked) or self.kind == "pylock",
            hides_sources=self.kind in ("conda-list", "pip-list", "environment"),
            covers_pip=bool(pins) or not self.is_explicit,
        )


def read_state(path: str, environ: Mapping[str, str]) -> StateFile:
    try:
        with open(path, "rb") as file:
            data = file.read(LOCK_SIZE_LIMIT + 1)
    except OSError as error:
        raise DoctorError(f"cannot read {path}: {error.strerror}") from None
    if os.path.isfile(path):
        return _read(path, data, environ)
    with tempfile.TemporaryDirectory(prefix="envdoctor-") as root:  # a pipe is read only once
        # Below a likeness of the working directory, from which its relative paths are meant.
        os.makedirs(folder := root + os.path.splitdrive(os.getcwd())[1], exist_ok=True)
        with open(copy := os.path.join(folder, "piped"), "wb") as file:
            file.write(data)
        try:
            state = _read(copy, data, environ)
        except DoctorError as error:
            raise DoctorError(str(error).replace(copy, path)) from None
        _move_places(state.declared, root)
    return replace(state, path=path, is_piped=True)


def _move_places(declared: Declared, root: str) -> None:
    real, top = os.path.realpath(root), os.path.abspath(os.sep)

    def moved(place: str) -> str:
        for folder in (real, root):
            place = place.replace(f"{as_url(folder)}/", as_url(top)).replace(folder + os.sep, top)
        return place

    declared.options.find_links[:] = map(moved, declared.options.find_links)
    for number, source in enumerate(declared.sources):
        index = source.index and replace(source.index, url=moved(source.index.url))
        declared.sources[number] = replace(
            source, url=source.url and moved(source.url), index=index
        )


def _read(path: str, data: bytes, environ: Mapping[str, str]) -> StateFile:
    if len(data) > LOCK_SIZE_LIMIT:
        raise DoctorError(f"{path} is larger than {LOCK_SIZE_LIMIT >> 20} MB, the limit")
    state = StateFile(path)
    declared = state.declared
    with declared.reading(path):
        text = TERMINAL_ESCAPE.sub("", as_text(data, LOCK_SIZE_LIMIT))
        usual = "snapshot" if path.endswith(".json") else "list"
        kind = next((k for k, line in _FORMATS.items() if re.search(line, text, re.M)), usual)
        if kind in _EXPORTS:
            raise ValueError(
                f"this kind of lock is not read; give the output of `{_EXPORTS[kind]}`"
            )
        if kind != "snapshot":
            _read_as(kind, state, text, RequirementsReader(declared, environ, None))
    if declared.problems:
        raise DoctorError(f"{declared.problems[0].text}. The file should be {_TAKES}")
    if kind == "snapshot":
        state.snapshot = load_snapshot(path)
    state.for_interpreter({}, {})  # what it cannot give is told before any work is done
    return state


def _read_as(kind: str, state: StateFile, text: str, pip: RequirementsReader) -> None:
    declared, path = state.declared, state.path
    state.kind, state.is_explicit = kind, "@EXPLICIT" in text
    state.platform = "".join(re.findall(r"(?m)^# platform: *(\S+)", text)[:1])
    managers: dict[str, Manager] = {"uv": "uv", "poetry": "poetry", "pipenv": "pipenv"}
    if kind in managers:
        declared.manager = managers[kind]
        locks.read_lock(declared, path)
        choose = {"uv": lock_choice.of_uv, "poetry": lock_choice.of_poetry}.get(kind)
        lock = parse_toml(text) if choose else json.loads(text)
        state.locked = partial(choose or lock_choice.of_pipenv, lock)
    elif kind == "pixi":
        declared.manager = "pixi"
        locks.read_lock(declared, path)
        for url in lock_choice.of_pixi(text, pixi_targets()[-1]):
            conda_specs.read_exported(declared, url, path, from_conda=True)
        choices = [(n, v, False) for n, versions in declared.locked.items() for v in versions]
        choices += [(source.name, "", False) for source in declared.sources]
        state.locked = lambda markers: choices
    elif kind == "pylock":
        locks.read_pylock(declared, path)
    else:
        printed_lists.read_printed(kind, declared, path, text, pip)


def _listed(declared: Declared, markers: Markers) -> Iterator[Choice]:
    groups = (each for name in declared.default_groups for each in declared.groups.get(name, ()))
    wanted = [*declared.requirements, *groups]
    for each in (*wanted, *declared.optional, *declared.constraints):
        clauses = [(clause.operator, clause.version) for clause in each.specifier]
        exact = [v for operator, v in clauses if operator in ("==", "===") and "*" not in v]
        if clauses and not exact:
            raise _not_exact(f"{each.name}{each.specifier}")
        if holds(each.marker, markers):
            yield canonical(each.name), "".join(exact[:1]), each in wanted
    for place in (*declared.editable, *declared.unnamed):
        if name := declared.place_names.get(place):
            yield name, "", True
        elif "://" in place and place in declared.unnamed:  # or its package would count as new
            raise ValueError(f"write `NAME @` before {shorten(without_login(place), 80)}")


def _not_exact(wanted: str) -> ValueError:
    return ValueError(f"`{shorten(wanted, 80)}` is not one version; the file should be {_TAKES}")


def _pin(name: str, version: str, source: Source | None, is_wanted: bool) -> Pin:
    url, editable = (source.url, source.editable) if source else (None, False)
    return Pin(name, version, url=url, editable=editable, optional=not is_wanted)


def _conda_pin(spec: str) -> Pin:
    name, rest = spec_parts(spec)
    if not (found := _CONDA_PIN.fullmatch(rest)):
        raise _not_exact(spec)
    return Pin(name, found[1], True, found[2] or "", channel_name(spec.rpartition("::")[0]))


def _of_snapshot(path: str, snapshot: Snapshot) -> SavedState:
    pins = [Pin(p.name, p.version, True, p.build, p.channel) for p in snapshot.conda_packages]
    for each in Packages(snapshot).active:
        url = without_login(each.origin) if each.origin else None
        # What conda or the system gave it may have another name, or a namesake, on an index.
        pins.append(
            Pin(
                each.name,
                each.version,
                url=url,
                editable=each.editable,
                optional=each.is_repackaged,
            )
        )
    python = snapshot.interpreter.version if snapshot.interpreter else ""
    return SavedState(path, tuple(pins), python, conda_platform(snapshot), knows_sources=True)
