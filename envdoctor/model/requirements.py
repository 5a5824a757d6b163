"""What distributions ask of each other, evaluated for the patient's interpreter."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from envdoctor.base.immutable import immutable
from envdoctor.model.interpreter import Interpreter
from envdoctor.model.packages import Distribution, canonical

_NAME = re.compile(r"\s*([A-Za-z0-9][\w.-]*)")
_CONDA_SPEC = re.compile(r"\s*([\w.-]*)\s*(.*)")
_EXTRA = re.compile(r"\bextra\s*==")


@immutable
class Dependency:
    user: Distribution
    name: str
    specifier: str
    extra: str = ""  # the extra of `user` that asks for it
    asked_by: str = ""  # the distribution that asks for that extra

    def __str__(self) -> str:
        return self.name + self.specifier


def dependencies(
    distributions: Sequence[Distribution], markers: Mapping[str, str]
) -> list[Dependency]:
    """Every requirement in force: plain ones, and those of extras that something asks for."""
    by_name = {distribution.name: distribution for distribution in distributions}
    queue = [(distribution, "", "") for distribution in distributions]
    seen, found, settings = set(), [], tuple(markers.items())
    for user, extra, asked_by in queue:
        for name, specifier, extras in _in_force(user.requires, extra, settings):
            if name != user.name:
                found.append(Dependency(user, name, specifier, extra, asked_by))
            for wanted in map(canonical, extras if name in by_name else ()):
                if (name, wanted) not in seen:
                    seen.add((name, wanted))
                    queue.append((by_name[name], wanted, asked_by or user.name))
    return found


def optional_requirement(user: Distribution, name: str) -> Requirement | None:
    """What any extra of `user` asks of `name`."""
    texts = (
        text for text in user.requires if _EXTRA.search(text) and requirement_name(text) == name
    )
    return next(filter(None, map(_parse, texts)), None)


def holds(marker: Marker | str | None, markers: Mapping[str, str]) -> bool:
    """Whether a marker is true of an interpreter. One that cannot be evaluated is taken to be."""
    try:
        return not marker or Marker(str(marker)).evaluate({"extra": "", **markers})
    except (ValueError, KeyError):
        return True


@lru_cache(maxsize=8192)
def requirement_name(text: str) -> str:
    """The canonical name that a requirement starts with, whether or not the rest is valid."""
    found = _NAME.match(text)
    return canonical(found[1]) if found else ""


def spec_parts(spec: str) -> tuple[str, str]:
    """The name in one of conda's specifications, and what follows it."""
    name, rest = _CONDA_SPEC.findall(spec.rpartition("::")[2])[0]
    return name.lower(), rest


def spec_name(spec: str) -> str:
    return spec_parts(spec)[0]


def parse_or_none(requirement: str) -> Requirement | None:
    try:
        return Requirement(requirement)
    except (ValueError, RecursionError):
        return None


@lru_cache(maxsize=8192)
def satisfies(version: str, specifier: str) -> bool:
    """True also where either cannot be parsed: what is not known is not broken."""
    parsed = parse_version(version)
    try:
        return not (parsed and specifier) or SpecifierSet(specifier).contains(version, True)
    except InvalidSpecifier:
        return True


@lru_cache(maxsize=4096)
def parse_version(version: str) -> Version | None:
    try:
        return Version(version)
    except (InvalidVersion, ValueError):
        return None


@lru_cache(maxsize=8192)  # every round of checks asks again
def _in_force(
    requires: tuple[str, ...], extra: str, markers: tuple[tuple[str, str], ...]
) -> list[tuple[str, str, set[str]]]:
    """The name, specifier and extras of each requirement that applies."""
    environment, found = dict(markers, extra=extra), []
    for text in requires:
        # Most lines belong to extras, and parsing them all would be most of a quick check's time.
        is_for_an_extra = ";" in text and bool(_EXTRA.search(text))
        if is_for_an_extra != bool(extra) or not (need := _parse(text)):
            continue
        with contextlib.suppress(ValueError, KeyError):
            if not need.marker or need.marker.evaluate(environment):
                found.append((canonical(need.name), str(need.specifier), need.extras))
    return found


@lru_cache(maxsize=8192)
def _parse(text: str) -> Requirement | None:
    # Old metadata has specifiers that are no longer legal, such as `>=1.0.*`.
    return parse_or_none(text) or (None if ";" in text else parse_or_none(requirement_name(text)))


def applies(requirement: Requirement, python: Interpreter) -> bool:
    return holds(requirement.marker, python.markers)
