"""Two installs in one place."""

import re
from collections import defaultdict
from collections.abc import Iterator

from envdoctor.base.text import count, listing
from envdoctor.base.versions import numbers
from envdoctor.checks.engine.case import Case
from envdoctor.checks.engine.cures import remove
from envdoctor.checks.engine.registry import Outcome, check
from envdoctor.checks.engine.suspects import Kind, Layer
from envdoctor.knowledge.modules import known_distribution
from envdoctor.model.actions import Action, Install, Uninstall
from envdoctor.model.experiments import ImportThoroughly
from envdoctor.model.finding import Evidence, Fix, Severity
from envdoctor.model.packages import Distribution, Leftover, Overlap, canonical
from envdoctor.model.paths import basename, is_within, relative

OVERLAP = Kind(
    "mixed.overlap",
    Layer.OVERLAP,
    "Two distributions install the same files, and one has overwritten the other.",
)
DUPLICATE = Kind(
    "mixed.duplicate", Layer.OVERLAP, "One project is recorded twice in the same folder."
)
INTERRUPTED = Kind(
    "mixed.interrupted",
    Layer.OVERLAP,
    "pip was stopped in the middle of an upgrade and left a `~` folder, or half a package.",
)
UNMANAGED = Kind(
    "mixed.unmanaged",
    Layer.FILES,
    "An import fails inside a package folder that no installer has a record of.",
)
PIP_OVER_CONDA = Kind(
    "mixed.pip-over-conda",
    Layer.FILES,
    "pip has replaced or removed a package that conda installed and still counts on.",
)

_MANY_ORPHANS = 0.2


@check
def overlaps(case: Case) -> Iterator[Outcome]:
    for overlap in case.snapshot.overlaps:
        from envdoctor.checks.gpu.rivals import rivalry

        winner, loser = case.packages.at(overlap.winner), case.packages.at(overlap.loser)
        if (winner.conda_package and loser.conda_package) or rivalry(case, overlap):
            continue
        folder = relative(overlap.files[0], winner.location).split("/")[0]
        near = case.failures_in(winner.name, loser.name)
        kept = _worth_keeping(case, winner, loser)
        removal = Uninstall(tuple(dict.fromkeys((winner.name, loser.name))))
        again = Install((kept.pin,), reinstall=True)
        differing = f"{count(overlap.file_count, 'file')} that both list differ, such as this"
        evidence = [Evidence(differing, overlap.files[0])]
        if overlap.orphans:
            left = f"left over from {loser.name}: {listing(overlap.orphans, 3)}"
            evidence.append(Evidence(left, loser.metadata_path))
        yield ImportThoroughly(loser.metadata_path, overlap.orphans)
        yield OVERLAP.suspect(
            [winner.name, loser.name],
            f"{winner} has overwritten {loser}: both install {folder}",
            evidence,
            Fix(f"Remove every copy, then install only {kept}.", (removal, again)),
            severity=_read_severity(case, overlap, winner, loser),
            explains=[
                f
                for f in near
                if f.provider in (winner, loser) or not (f.provider or f.missing_module)
            ],
            may_explain=near,
            parts_prove=winner.version != loser.version,
        )


def _read_severity(
    case: Case, overlap: Overlap, winner: Distribution, loser: Distribution
) -> Severity:
    """Flavours of one release work together. Different code under one name does not."""
    depends_on = case.packages.depends_on
    if depends_on(winner.name, loser.name) or depends_on(loser.name, winner.name):
        return Severity.INFO  # every install of it looks like this
    related = winner.name.split("-")[0] == loser.name.split("-")[0]
    forked = overlap.orphan_share >= _MANY_ORPHANS or (not related and overlap.orphan_share > 0)
    lost = overlap.entry_differs and winner.version != loser.version and forked
    return Severity.ERROR if lost else Severity.WARNING


def _worth_keeping(case: Case, *rivals: Distribution) -> Distribution:
    """The one that others need, else the one that the module is known by, else the newer."""
    related = len({rival.name.split("-")[0] for rival in rivals}) == 1

    def merit(rival: Distribution) -> tuple[int, bool, tuple[int, ...]]:
        usual = any(known_distribution(module) == rival.name for module in rival.modules)
        return (
            len(case.packages.users_of(rival.name)),
            usual and not related,
            numbers(rival.version),
        )

    return max(rivals, key=merit)


@check
def duplicates(case: Case) -> Iterator[Outcome]:
    copies = defaultdict(list)
    for distribution in case.snapshot.distributions if case.interpreter else ():
        if not distribution.unreadable:
            copies[distribution.name, distribution.location].append(distribution)
    for (name, _), found in copies.items():
        kept = case.packages.get(name)
        if not kept or kept not in found or len({each.version for each in found}) < 2:
            continue
        overriding = kept.damage.overriding
        stale = tuple(other.metadata_path for other in found if other is not kept)
        evidence = [Evidence(f"version {other.version}", other.metadata_path) for other in found]
        if overriding:
            evidence.append(Evidence(f"this is imported in place of {kept}'s own", overriding[0]))
        removal = remove(case, *stale, *_folders_of(kept, overriding))
        actions = (Uninstall((name,)), removal, Install((kept.pin,), reinstall=True))
        near = case.failures_in(name)
        yield ImportThoroughly(kept.metadata_path)
        yield DUPLICATE.suspect(
            [name],
            f"{name} is installed as {listing(other.version for other in found)} in the same"
            " folder",
            evidence,
            Fix(f"Remove both, then install {kept}.", actions),
            severity=Severity.ERROR if overriding else Severity.WARNING,
            explains=[f for f in near if overriding or f.involved == {name} or f.provider is kept],
            may_explain=near,
        )


def _folders_of(distribution: Distribution, files: tuple[str, ...]) -> tuple[str, ...]:
    """Its own package folders that hold any of these files."""
    roots = (f"{distribution.location}/{root.replace('.', '/')}" for root in distribution.modules)
    return tuple(root for root in roots if any(is_within(file, root) for file in files))


@check
def interrupted(case: Case) -> Iterator[Outcome]:
    stashes = defaultdict(list)
    for leftover in case.snapshot.leftovers:
        if leftover.kind == "stash":
            stashes[leftover.project or _stashed_project(case, leftover)].append(leftover)
    for name, stashed in stashes.items():
        paths, tails = [each.path for each in stashed], {_tail(each.path) for each in stashed}
        gone = name is not None and not case.packages.get(name)
        halves = [
            each
            for each in case.snapshot.leftovers
            if gone and each.kind in ("package", "empty") and _tail(each.path) in tails
        ]
        actions: list[Action] = [remove(case, *paths, *(half.path for half in halves))]
        if gone:  # the version that it was on its way to, or else the one that it came from
            versions = [f"=={each.version}" for each in halves + stashed if each.version]
            actions.append(Install((f"{name}{''.join(versions[:1])}",), reinstall=True))
        again = f", and install {name} again" if gone else ""
        yield INTERRUPTED.suspect(
            [name, *paths[:2]],
            f"an upgrade{f' of {name}' if name else ''} was interrupted, and "
            + ("no whole version is left" if gone else "left its old files behind"),
            [Evidence("pip sets a package aside like this while it replaces it", paths[0])],
            Fix(f"Delete what it left{again}.", tuple(actions)),
            severity=Severity.ERROR if gone else Severity.WARNING,
            explains=[
                failure
                for failure in case.failures
                if any(failure.touches(half.path) for half in halves)
                or (gone and _tail(failure.wanted_from or failure.missing_module or "") in tails)
            ],
        )


def _tail(path: str) -> str:
    """What a stash keeps of a name: all but its first letter."""
    return canonical(re.split(r"[-.]", basename(path)[1:].lstrip("~-"))[0])


def _stashed_project(case: Case, stash: Leftover) -> str | None:
    """Without its metadata, the installed, required or half-unpacked project whose name fits."""
    packages, tail = case.packages, _tail(stash.path)
    names = [(module, d.name) for d in packages.active for module in (d.name, *d.modules)]
    names += [(need.name, need.name) for need in packages.dependencies]
    unowned = (basename(each.path) for each in case.snapshot.leftovers if each.kind == "package")
    names += [(module, project) for module in unowned if (project := known_distribution(module))]
    return next((project for name, project in names if canonical(name[1:]) == tail), None)


@check
def unmanaged(case: Case) -> Iterator[Outcome]:
    for leftover in case.snapshot.leftovers:
        if leftover.kind != "package":
            continue
        module = basename(leftover.path)
        required = canonical(module) if case.packages.users_of(canonical(module)) else None
        project = known_distribution(module) or required
        actions: tuple[Action, ...] = ()
        if project:
            again = Install((case.packages.requirement_for(project),), reinstall=True)
            actions = (remove(case, leftover.path), again)
        yield UNMANAGED.suspect(
            [project or module, leftover.path],
            f"{module} in site-packages is a remnant or a copy: no installer has a record of it",
            [Evidence("no installed distribution lists it", leftover.path)],
            Fix("Replace it with an installed release.", actions),
            explains=[
                failure
                for failure in case.failures
                if (failure.place and is_within(failure.place.file, leftover.path))
                or (failure.wanted_from or "").partition(".")[0] == module
            ],
        )


@check
def pip_over_conda(case: Case) -> Iterator[Outcome]:
    records = f"{case.snapshot.environment.prefix}/conda-meta"
    for package in case.snapshot.conda_packages:
        if package.metadata_present or not package.distributions:
            continue
        name = package.distributions[0]
        now = case.packages.get(name)
        if now and now.version == package.version:
            continue
        near = [
            f
            for f in case.failures
            if name in f.involved or canonical(f.missing_module or "") == name
        ]
        removal = (Uninstall((name,)),) if now else ()
        yield PIP_OVER_CONDA.suspect(
            [name],
            f"conda installed {package.name} {package.version} and still counts on it, but pip has "
            + (f"replaced it with {now.version}" if now else "removed it"),
            [Evidence(f"conda's record says {package.pin}", records)],
            Fix(
                f"Go back to conda's {package.name} {package.version}.",
                (*removal, Install((package.pin,), reinstall=True, conda=True)),
            ),
            # Upgrading these with pip is what pip itself tells people to do.
            severity=Severity.INFO if name in ("pip", "setuptools", "wheel") else Severity.WARNING,
            explains=[failure for failure in near if not now or failure.provider in (None, now)],
            may_explain=near,
        )
