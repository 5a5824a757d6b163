"""What the user's own project files ask for, which a cure must not contradict."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from string import Template

from packaging.requirements import Requirement

from envdoctor.collect.files import read_text
from envdoctor.collect.patient import Patient
from envdoctor.collect.project.declared import Declared, project_files, read_declared, split_conda
from envdoctor.errors import DoctorError
from envdoctor.immutable import immutable
from envdoctor.installers.settings import IndexSettings
from envdoctor.model.packages import canonical
from envdoctor.model.project import Project
from envdoctor.model.repair import Change
from envdoctor.model.requirements import satisfies

# For each lock file: the command that would revert a cure, and those that add and drop a pin.
_LOCKS = {
    "uv.lock": ("uv sync", "uv add '{name}=={version}'", "uv remove {name}"),
    "poetry.lock": ("poetry install", "poetry add '{name}=={version}'", "poetry remove {name}"),
    "pixi.lock": ("pixi install", "pixi add {pypi}'{name}=={version}'", "pixi remove {pypi}{name}"),
}


@immutable
class Wish:
    requirement: Requirement
    file: str

    @property
    def name(self) -> str:
        return canonical(self.requirement.name)

    @property
    def limit(self) -> str:
        return f"{self.name}{self.requirement.specifier}"

    def admits(self, version: str) -> bool:
        return satisfies(version, str(self.requirement.specifier))

    def __str__(self) -> str:
        return f"{self.file} asks for {self.limit}"


@dataclass
class Wishes:
    folders: tuple[str, ...] = ()
    declared: Declared = field(default_factory=Declared)
    unreadable: str | None = None

    def limits(self, markers: Mapping[str, str]) -> list[Wish]:
        found = [*self.declared.requirements, *self.declared.constraints]
        for name, specifier in map(split_conda, self.declared.conda):
            if name and (each := parse(f"{name}{specifier}")):
                found.append(each)
        origins = self.declared.origins
        return [
            Wish(each, origins.get(canonical(each.name), "your project"))
            for each in found
            if each.specifier and _applies(each, markers)
        ]

    def extend(self, settings: IndexSettings) -> IndexSettings:
        """`settings` with the indexes that the project's files name."""

        def expanded(places: Iterable[str]) -> tuple[str, ...]:
            return tuple(Template(place).safe_substitute(settings.environ) for place in places)

        own = self.declared
        return replace(
            settings,
            index_url=expanded([own.index_url])[0] if own.index_url else settings.index_url,
            extra_index_urls=settings.extra_index_urls + expanded(own.extra_index_urls),
            find_links=settings.find_links + expanded(own.find_links),
            trusted_hosts=settings.trusted_hosts + tuple(own.trusted_hosts),
            no_index=settings.no_index or own.no_index,
        )

    def lock_notes(self, changes: Iterable[Change]) -> Iterator[str]:
        """What to change where a lock file would revert these changes."""
        moved = [each for each in changes if each.manager and each.kind != "reinstall"]
        for folder in self.folders:
            for name, (sync, add, drop) in _LOCKS.items():
                if not (text := read_text(path := os.path.join(folder, name))):
                    continue
                commands = [
                    (add if change.new else drop).format(
                        name=change.name,
                        version=(change.new or "").partition("=")[0],
                        pypi="--pypi " if change.manager in ("pip", "uv") else "",
                    )
                    for change in moved
                    if _is_locked(text, change.name, change.new) == (change.new is None)
                ]
                if commands:
                    yield f"`{sync}` would revert this from {path}. There, run: " + "; ".join(
                        commands
                    )


def read_wishes(patient: Patient, project: Project | None = None) -> Wishes:
    """From the project or else the working directory, and the folder that holds the environment."""
    beside = re.sub(r"/\.pixi/envs$", "", os.path.dirname(patient.prefix))
    folders = tuple(dict.fromkeys([project.folder if project else patient.cwd, beside]))
    try:
        files = [path for folder in folders for path in project_files(folder)]
        wishes = Wishes(folders, read_declared(files))
    except DoctorError as error:
        wishes = Wishes(folders, unreadable=str(error))
    for need in project.needs if project else ():  # also those of setup.py and setup.cfg
        if not need.optional and (wanted := parse(need.text)):
            wishes.declared.origins.setdefault(need.name, need.place)
            wishes.declared.constraints += [wanted] * (wanted not in wishes.declared.requirements)
    return wishes


def parse(requirement: str) -> Requirement | None:
    try:
        return Requirement(requirement)
    except (ValueError, RecursionError):
        return None


def _applies(requirement: Requirement, markers: Mapping[str, str]) -> bool:
    try:
        return not requirement.marker or requirement.marker.evaluate({**markers, "extra": ""})
    except ValueError:
        return False


def _is_locked(text: str, name: str, version: str | None) -> bool:
    spelled = re.sub(r"\\?[-_.]", "[-_.]", re.escape(name))
    number = re.escape(version.partition("=")[0]) + r"(?![\w.])" if version else r"\d"
    pattern = rf'(?:name ?[=:] "?{spelled}"?\s+version ?[=:] "?|/{spelled}-){number}'
    return bool(re.search(pattern, text, re.I))
