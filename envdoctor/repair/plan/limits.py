"""The limits in the user's own project files, which a cure must not contradict."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from envdoctor.base.immutable import immutable
from envdoctor.collect.project.conda_specs import split_conda
from envdoctor.collect.project.declared import Declared
from envdoctor.collect.project.related import RelatedProject
from envdoctor.model.installed import Packages
from envdoctor.model.packages import canonical
from envdoctor.model.repair import Change, FixReport
from envdoctor.model.requirements import holds, parse_or_none, satisfies
from envdoctor.model.snapshot import Snapshot
from envdoctor.rules.commands.context import CommandContext

Lift = Callable[[str, str], bool]  # of a limit's package and its specifier


@immutable
class Limit:
    requirement: Requirement
    file: str

    @property
    def name(self) -> str:
        return canonical(self.requirement.name)

    @property
    def text(self) -> str:
        return f"{self.name}{self.requirement.specifier}"

    def admits(self, version: str) -> bool:
        return satisfies(version, str(self.requirement.specifier))

    def __str__(self) -> str:
        return f"{self.file} asks for {self.text}"


def notes_on(
    project: RelatedProject, snapshot: Snapshot, changes: Iterable[Change]
) -> Iterator[str]:
    """Where these changes go against a file that did not bind them."""
    moved = [each for each in changes if each.manager and each.kind != "reinstall"]
    versions = {each.name: each.new.partition("=")[0] for each in moved if each.new}
    for limit in limits_of(project.likely, snapshot) if project.likely else ():
        if limit.name in versions and not limit.admits(versions[limit.name]):
            fixing = CommandContext.of(snapshot).suggest("fix", "--project", ".")
            yield (
                f"{limit}, but that project is not known to be this environment's."
                f" If it is, {fixing} keeps to its limits."
            )


def limits_of(declared: Declared, snapshot: Snapshot) -> list[Limit]:
    """Extras and groups may contradict each other. Those that are met now are the ones in use."""
    markers = snapshot.interpreter.markers if snapshot.interpreter else {}
    versions = Packages(snapshot).versions
    conda = (
        parse_or_none(name + specifier) for name, specifier in map(split_conda, declared.conda)
    )
    overridden = {canonical(each.name) for each in declared.overrides}
    main = [*declared.requirements, *declared.constraints, *filter(None, conda)]
    for each in declared.optional:
        version = versions.get(canonical(each.name))
        if version and satisfies(version, str(each.specifier)):
            main.append(each)
    return [
        Limit(each, declared.origin(canonical(each.name)))
        for each in (*(r for r in main if canonical(r.name) not in overridden), *declared.overrides)
        if each.specifier and holds(each.marker, markers)
    ]


def forbidding(limits: Iterable[Limit], wanted: Iterable[Requirement]) -> Limit | None:
    """One that plainly rules out a requirement: either names a version that the other excludes."""
    for each, limit in itertools.product(wanted, limits):
        if canonical(each.name) == limit.name:
            both = each.specifier & limit.requirement.specifier
            exact = [s.version for s in both if s.operator == "==" and "*" not in s.version]
            if exact and not any(satisfies(version, str(both)) for version in exact):
                return limit
    return None


def is_pin(name: str, specifier: str, snapshot: Snapshot) -> bool:
    """A range says what a project needs. A pin often says no more than what was installed."""
    versions = {canonical(each.name): each.version for each in snapshot.conda_packages}
    version = (versions | Packages(snapshot).versions).get(name)
    return bool(version and re.fullmatch("==[^,]+", specifier) and satisfies(version, specifier))


def leaves_no_room(declared: Declared, snapshot: Snapshot, blamed: Iterable[str]) -> bool:
    """Whether both sides of a conflict are pinned or, where they are not known, everything is."""
    installed = Packages(snapshot).versions.keys() - {"pip", "setuptools", "wheel"}
    sides = installed & set(map(canonical, blamed))
    limits = limits_of(declared, snapshot)
    pinned = {e.name for e in limits if is_pin(e.name, str(e.requirement.specifier), snapshot)}
    return (sides if len(sides) > 1 else installed) <= pinned


def blocking_pins(report: FixReport, declared: Declared, snapshot: Snapshot) -> list[Limit]:
    """Those that stood in the way, where nothing was cured."""
    reasons = [each.why for each in report.rejections] if report.outcome == "no-cure" else []
    return [
        limit
        for limit in (limits_of(declared, snapshot) if reasons else ())
        if any(f"asks for {limit.text}" in why for why in reasons)
        and is_pin(limit.name, str(limit.requirement.specifier), snapshot)
    ]


def lift(declared: Declared, applies: Lift) -> None:
    """Take those limits away. The packages stay asked for, from the same sources."""
    for files in (declared, *declared.side_files):
        for each in (*files.requirements, *files.constraints, *files.overrides, *files.optional):
            if applies(canonical(each.name), str(each.specifier)):
                each.specifier = SpecifierSet()
    for place, spec in enumerate(declared.conda):
        name, specifier = split_conda(spec)
        if applies(canonical(name), specifier):
            declared.conda[place] = "".join(spec.rpartition("::")[:2]) + name
