"""Which source holds for a package, and which installer an environment is kept with."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Literal

from envdoctor.base.versions import local_label
from envdoctor.model.installed import Packages
from envdoctor.model.packages import Distribution, canonical
from envdoctor.model.requirements import holds, parse_or_none, spec_name
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.sources import Source

Installer = Literal["pip", "uv"]

_PUBLIC = ("conda-forge", "defaults", "main", "anaconda", "pytorch", "nvidia")
_EXTRA = re.compile(r"""\bextra\s*==\s*["']([^"']*)""")
SEEDS = ("pip", "setuptools", "wheel")  # put there by whatever made the environment


def usual_installer(snapshot: Snapshot) -> Installer:
    """The one that installed most of what is there."""
    chosen = (d for d in snapshot.distributions if d.name not in SEEDS and not d.conda_package)
    votes = Counter(each.installer for each in chosen)
    if votes["uv"] == votes["pip"]:
        return "uv" if snapshot.environment.made_by_uv else "pip"
    return "uv" if votes["uv"] > votes["pip"] else "pip"


def conda_package_for(name: str, snapshot: Snapshot) -> str | None:
    """The conda package that gives this project: as installed, or as another one depends on it."""
    if installed := Packages(snapshot).get(name):
        return installed.conda_package
    needed = (spec_name(need) for each in snapshot.conda_packages for need in each.depends)
    return next((each for each in needed if canonical(each) == name), None)


def is_public_channel(channel: str) -> bool:
    """One of the large channels, or a mirror of it, between which packages commonly move."""
    mirror = re.match(r"https?://.*/(conda-forge|pkgs/\w+|cloud/\w+)/?$", channel)
    return bool(mirror) or channel in _PUBLIC


def channel_sources(snapshot: Snapshot) -> Iterator[Source]:
    """What came from a private conda channel has no place on any index, and is not asked for."""
    for package in snapshot.conda_packages:
        if "://" in package.channel and not is_public_channel(package.channel):
            yield from (Source(name, "conda's record") for name in package.distributions)


def recorded_source(distribution: Distribution) -> Source | None:
    """The file, folder or repository that it was installed from."""
    url = distribution.origin or (distribution.location if distribution.editable else None)
    return Source(distribution.name, "its record", url, distribution.editable) if url else None


def required_sources(distributions: Iterable[Distribution]) -> Iterator[Source]:
    """Those that installed packages name for their own dependencies, as in `dep @ git+...`."""
    for each in distributions:
        for line in each.requires:
            if "@" in line and (wanted := parse_or_none(line)) and wanted.url:
                marker = str(wanted.marker or "")
                marker = "" if "extra" in marker else marker
                yield Source(canonical(wanted.name), str(each), wanted.url, marker=marker)


def sources_in_force(
    sources: Iterable[Source], markers: Mapping[str, str], versions: Mapping[str, str]
) -> dict[str, Source]:
    """The first for each name. `versions` are those installed, which tell between extras.

    Where extras name different sources and nothing tells which was chosen, the one that is
    returned names no place.
    """
    candidates: dict[str, list[Source]] = {}
    for source in sources:
        if named := _EXTRA.search(source.marker):
            source = replace(source, extra=named[1])
        if holds(source.marker, {**markers, "extra": source.extra}):
            candidates.setdefault(source.name, []).append(source)
    return {name: _one_of(each, versions.get(name, "")) for name, each in candidates.items()}


def _one_of(sources: list[Source], version: str) -> Source:
    first = sources[0]
    rivals = [each for each in sources if each.why == first.why]
    if not any(each.extra for each in rivals) or len({each.place for each in rivals}) == 1:
        return first
    # torch 2.5.1+cu121 is from the index that ends in /cu121.
    label = local_label(version)
    labelled = (each for each in rivals if label and label in each.place.split("/"))
    return next(labelled, Source(first.name, first.why))
