"""What there is to record of a change, whatever the file that it goes into."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Literal

from packaging.requirements import Requirement

from envdoctor.base.immutable import immutable
from envdoctor.base.urls import without_login
from envdoctor.collect.project.conda_specs import split_conda
from envdoctor.collect.project.declared import modernised, with_extras
from envdoctor.model.installed import Packages
from envdoctor.model.packages import canonical
from envdoctor.model.repair import Step
from envdoctor.model.requirements import parse_or_none, satisfies
from envdoctor.model.snapshot import Snapshot

_KEPT_FRESH = ("ca-certificates", "certifi", "openssl")  # conda updates them at every install
_GAP = r"(?:[\s\ufeff\u200b]|\\\n)"  # also what is pasted unseen, and the break of a long line
_REQUIREMENT = re.compile(
    rf"(?P<name>{_GAP}*[\w.-]+)(?P<extras>{_GAP}*\[[^]]*\])?(?:(?P<open>{_GAP}*(?:\({_GAP}*)?)"
    rf"(?:[<>=!~]=*{_GAP}*[\w.*+!-]+(?:{_GAP}*,{_GAP}*(?=[<>=!~])|,)?)+)?"
)


@immutable
class Pin:
    name: str  # canonical, or as conda spells it
    old: str | None  # versions; None for not installed
    new: str | None
    conda: bool = False
    build: str = ""  # conda's
    leads: bool = True  # False where it only follows from the requirements of another
    request: Requirement | None = None  # the user's own words
    editable: bool = False
    users: frozenset[str] = frozenset()  # the packages that need it, through any chain
    marker: str = ""  # where it is to hold for one Python alone
    group: str = ""  # for a new entry that the project needs only there

    @property
    def is_direct(self) -> bool:
        """The project must ask for it: a constraint installs nothing."""
        return self.old is None or self.request is not None

    @property
    def is_other_build(self) -> bool:
        return self.old == self.new and self.request is None

    @property
    def url(self) -> str | None:
        return without_login(self.request.url) if self.request and self.request.url else None

    @property
    def specifier(self) -> str:
        return str(self.request.specifier) if self.request else f"=={self.new}"

    @property
    def extras(self) -> set[str]:
        return set(self.request.extras) if self.request else set()

    @property
    def text(self) -> str:
        """As a requirement of its own."""
        line = with_extras(self.name, self.extras)
        line += f" @ {self.url}" if self.url else self.specifier
        marker = self.marker or (self.request and self.request.marker)
        return f"{line} ; {marker}" if marker else line

    def serves(self, requirements: Iterable[Requirement]) -> bool:
        """Whether one of these brings it in."""
        return any(canonical(each.name) in {self.name, *self.users} for each in requirements)

    def exact(self) -> "Pin":
        request = self.request and Requirement(str(self.request))
        if request and not request.url:
            request.specifier = Requirement(f"{self.name}=={self.new}").specifier
        return replace(self, leads=True, request=request)

    def specifier_for(self, written: str) -> str:
        """In the place of one that is written, which a request with no version leaves be."""
        if self.specifier or not self.new:
            return self.specifier
        return written if satisfies(self.new, written) else f"=={self.new}"

    def into(self, line: str) -> str:
        """A requirement with this version, and its own spelling, extras, marker and options."""
        found = _REQUIREMENT.match(line)
        if self.url or not found:
            return self.text
        was = Requirement(modernised(re.sub(_GAP, "", found[0])) + ")" * ("(" in found[0]))
        if line[found.end() :].lstrip().startswith("@"):  # its source says which version
            return line
        extras = found["extras"] or ""
        if self.extras - was.extras:
            extras = with_extras("", self.extras | was.extras)
        specifier = self.specifier_for(str(was.specifier))
        if specifier == str(was.specifier):
            return found["name"] + extras + line[max(found.end("name"), found.end("extras")) :]
        return found["name"] + extras + (found["open"] or "") + specifier + line[found.end() :]


# In the list that the project is installed from, in an optional part of that, or somewhere else.
Rank = Literal["main", "optional", "other"]


@immutable
class Mention:
    """A place in a file that names a package."""

    rank: Rank
    specifiers: tuple[str, ...]  # of which one must hold
    rewrite: Callable[[Pin], None]  # or delete it, for a package that goes

    def admits(self, version: str | None) -> bool:
        return version is not None and any(satisfies(version, each) for each in self.specifiers)


def record(pin: Pin, mentions: Sequence[Mention]) -> bool:
    """Rewrite those that must say so. False if the pin still needs an entry of its own.

    Extras and groups may contradict each other: those that were met are the ones in use.
    """
    in_use = [m for m in mentions if m.rank == "main" or m.admits(pin.old) or m.admits(pin.new)]
    main = [each for each in in_use if each.rank == "main"]
    home = main or [each for each in in_use if each.rank == "optional"]
    for each in reversed(in_use):  # so that the places of the earlier ones hold
        if not each.admits(pin.new) or (pin.leads and each in home):
            each.rewrite(pin)
    return bool(home) or not (pin.leads and pin.new)


def pins_of(steps: Iterable[Step], requested: Iterable[str], after: Snapshot) -> list[Pin]:
    """`after` is the environment with those steps. What has changed again since is left out."""
    packages = Packages(after)
    conda = {each.name: each for each in after.conda_packages}
    moves: dict[tuple[str, bool], Pin] = {}
    for change in (change for step in steps for change in step.changes if change.manager):
        key = change.name, change.manager not in ("pip", "uv")
        old = moves[key].old if key in moves else change.old
        moves[key] = Pin(change.name, old, change.new, key[1])
    pins = []
    for pin in moves.values():
        if pin.conda:
            now = conda.get(pin.name)
            is_current = pin.new == (f"{now.version}={now.build}" if now else None)
        else:
            own = packages.get(pin.name)
            own = None if own and own.conda_package else own
            is_current = pin.new == (own.version if own else None) and not (own and own.direct_url)
        if is_current and pin.old != pin.new and pin.new not in (pin.old or "").split(" and "):
            build = (pin.new or "").partition("=")[2]
            pins.append(replace(pin, old=_version(pin.old), new=_version(pin.new), build=build))
    pins = [replace(each, leads=_leads(each, pins, after)) for each in pins]
    pins = _with_requests(pins, requested, after)
    return [replace(each, users=_users(each.name, packages)) for each in pins]


def _users(name: str, packages: Packages) -> frozenset[str]:
    reached = [name]
    for each in reached:
        reached += {need.user.name for need in packages.users_of(each)}.difference(reached)
    return frozenset(reached[1:])


def _version(label: str | None) -> str | None:
    """Without conda's build, or the version of a second copy."""
    return re.split("[= ]", label)[0] if label else None


def _leads(pin: Pin, pins: Sequence[Pin], after: Snapshot) -> bool:
    """Whether a resolver would have to be told, once it knows of the others."""
    moved = {each.name for each in pins if each.new} - {pin.name}
    if not pin.new:
        return not moved
    needs = list(_needs(pin, moved, after))
    if needs and (pin.old is None or not all(satisfies(pin.old, each) for each in needs)):
        return False
    if not pin.conda:
        return True
    # conda moves libraries and builds along with what it was asked for.
    pythons = {each.name for each in after.conda_packages if each.distributions}

    def weight(each: Pin) -> tuple[bool, bool, bool]:
        return each.name not in _KEPT_FRESH, each.name in pythons, not each.is_other_build

    return weight(pin) == max(weight(each) for each in pins if each.conda and each.new)


def _needs(pin: Pin, users: set[str], after: Snapshot) -> Iterator[str]:
    if pin.conda:
        specs = (s for each in after.conda_packages if each.name in users for s in each.depends)
        yield from (specifier for name, specifier in map(split_conda, specs) if name == pin.name)
    else:
        needs = Packages(after).users_of(pin.name)
        yield from (need.specifier for need in needs if need.user.name in users)


def _with_requests(pins: list[Pin], requested: Iterable[str], after: Snapshot) -> list[Pin]:
    packages = Packages(after)
    conda = {canonical(each.name): each for each in after.conda_packages}
    by_name = {(each.name, each.conda): each for each in pins}
    for request in filter(None, map(parse_or_none, requested)):
        name = canonical(request.name)
        own = packages.get(name)
        theirs = conda.get(canonical(own.conda_package or "") if own else name)
        if not (installed := theirs or own):  # its marker leaves it out here
            continue
        key = installed.name, bool(theirs)
        pin = by_name.get(key) or Pin(key[0], installed.version, installed.version, key[1])
        if pin.request:
            request.specifier &= pin.request.specifier
            request.extras |= pin.request.extras
        editable = bool(own and own.editable)
        by_name[key] = replace(pin, leads=True, request=request, editable=editable)
    return list(by_name.values())
