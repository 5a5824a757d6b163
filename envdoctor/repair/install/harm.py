"""What counts against a request. Pure.

A new error does. A new warning does if it concerns a package that the request leaves as it is, or
the files of two packages. What was wrong before does not.
"""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from envdoctor.base.text import count, listing
from envdoctor.checks import calls, conflicts, import_order, leftovers, mixed, startup, symptoms
from envdoctor.checks.gpu.builds import CPU_ONLY
from envdoctor.checks.gpu.rivals import RIVALS
from envdoctor.checks.project import UNMET
from envdoctor.examine.loop import Examination
from envdoctor.model.actions import Install, Realign, Uninstall
from envdoctor.model.finding import Evidence, Finding, Severity
from envdoctor.model.installed import Packages
from envdoctor.model.requirements import Dependency, requirement_name, satisfies
from envdoctor.model.snapshot import Snapshot
from envdoctor.repair.install.variant import Moves
from envdoctor.repair.plan import proof
from envdoctor.repair.plan.candidates import own_actions
from envdoctor.repair.plan.limits import Limit
from envdoctor.rules import arrivals

OVERWRITING = (mixed.OVERLAP.id, mixed.DUPLICATE.id, RIVALS.id)


def is_forbidden(finding: Finding) -> bool:
    """Whether it is a harm that is not done even on request."""
    is_of_builds = finding.area == "gpu" and finding.is_error
    return is_of_builds or finding.id in (*OVERWRITING, mixed.PIP_OVER_CONDA.id)


def broken_promises(moves: Moves, before: Packages) -> list[Dependency]:
    """The requirements of what stays that hold now, and then would not."""
    return [
        need
        for need in before.dependencies
        if need.name in moves and need.user.name not in moves
        if (old := moves[need.name].old) and satisfies(old, need.specifier)
        if not satisfies(moves[need.name].new or "", need.specifier)
    ]


def foreseen(moves: Moves, before: Packages, limits: Iterable[Limit]) -> Iterator[Finding]:
    """What the versions alone show, before anything is downloaded."""
    for limit in limits:
        if limit.name in moves and not limit.admits(new := moves[limit.name].new or ""):
            yield UNMET.finding([limit.name], f"{limit}, and {new} would be installed")
    for need in broken_promises(moves, before):
        summary = f"{need.user} requires {need}, and {moves[need.name].new} would be installed"
        yield conflicts.VERSION.finding([need.name, need.user.name], summary)


def over_conda(names: Iterable[str], before: Packages) -> Iterator[Finding]:
    for old in filter(None, map(before.get, names)):
        if old.conda_package:
            summary = f"pip would replace {old}, which conda installed and counts on"
            yield mixed.PIP_OVER_CONDA.finding([old.name], summary)


def overwritten(winner: str, loser: str, files: Sequence[str]) -> Finding:
    evidence = Evidence(f"both list {count(len(files), 'file')}: {listing(files, 3)}", "records")
    summary = f"{winner} would overwrite files of {loser}"
    return mixed.OVERLAP.finding([winner, loser], summary, [evidence])


def over_unlisted(name: str, paths: Sequence[str]) -> Finding:
    """They may be the user's own."""
    files = listing(map(os.path.basename, paths), 3)
    evidence = [Evidence("no package lists it, and its contents differ", p) for p in paths[:3]]
    summary = f"{name} would overwrite {files}, which no installer put there"
    return leftovers.LEFTOVER.finding([name, paths[0]], summary, evidence)


def lost_gpu_builds(before: Snapshot, after: Snapshot) -> Iterator[Finding]:
    """Also where no card answers, as on a cluster's login node."""
    builds = after.gpu.builds if after.gpu else ()
    kept = {(each.framework or each.distribution, each.backend) for each in builds}
    for old in before.gpu.builds if before.gpu else ():
        if old.framework and old.backend != "cpu" and (old.framework, old.backend) not in kept:
            new = next((str(each) for each in builds if each.framework == old.framework), "nothing")
            summary = f"{old} is built for {old.backend.upper()}, and would give way to {new}"
            yield CPU_ONLY.finding([old.distribution], f"{summary}, which is not")


def new_findings(
    after: Examination, before: Sequence[Examination], outward: Callable[[str], str]
) -> list[Finding]:
    """The errors and warnings that none of `before` has, or has with so many victims."""
    known: dict[proof.Key, int] = {}
    for finding in (each for seen in before for each in seen.verdict.findings):
        key = proof.key(finding, outward)
        known[key] = min(known.get(key, finding.severity.rank), finding.severity.rank)
    trials = [each for seen in before for each in seen.snapshot.trials if each.step != "part"]
    failing = {each.distribution for each in trials if each.outcome != "ok"}
    working = {each.distribution for each in trials} - failing
    references = {(r.user, r.wanted) for seen in before for r in seen.snapshot.references}
    callers = {r.user for r in after.snapshot.references if (r.user, r.wanted) not in references}

    def is_new(finding: Finding) -> bool:
        if finding.is_error and finding.breaks and finding.id != calls.BROKEN.id:
            if failing.issuperset(finding.breaks):  # they only fail in another way
                return False
            if working.intersection(finding.breaks):
                return True
        if finding.id == calls.BROKEN.id and callers & victims(finding):
            return True
        return finding.severity.rank < known.get(proof.key(finding, outward), Severity.INFO.rank)

    found = list(filter(is_new, after.verdict.findings))
    explained = {name for each in after.verdict.findings for name in each.breaks}
    for trial in after.snapshot.trials:
        is_lost = trial.step != "part" and trial.outcome != "ok" and not trial.optional
        if is_lost and trial.distribution in working - explained:
            summary = f"`{trial.statement}` works now, and would fail"
            found.append(symptoms.ERROR.finding([trial.distribution], summary))
    return found


def victims(finding: Finding) -> set[str]:
    """The packages that would not work."""
    if finding.id == import_order.ORDER.id:
        return set(finding.subjects)
    if finding.id in (conflicts.MISSING.id, leftovers.LEFTOVER.id):
        return set(finding.subjects[1:])
    users = {each.user for each in finding.actions if isinstance(each, Realign)}
    return {*finding.breaks, *users} or set(finding.subjects[:1])


def substitute(finding: Finding) -> tuple[str, str] | None:
    """A package that cannot work on this machine, and a requirement of another that can."""
    match finding.actions:
        case (Uninstall((name,)), Install((line,))) if requirement_name(line) != name:
            return name, line
    return None


def counts(finding: Finding, staying: Collection[str], moves: Moves) -> bool:
    """`staying` are the distributions that the request leaves as they are."""
    is_of_packages = own_actions(finding) or finding.breaks or moves.keys() & {*finding.subjects}
    if finding.area == "gpu" and not is_of_packages:  # the machine's, which a framework only shows
        return False
    always = (*OVERWRITING, mixed.PIP_OVER_CONDA.id, startup.START_HOOK.id)
    if finding.is_error or finding.id in always:
        return True
    return any(name in staying for name in victims(finding))


def forecast(finding: Finding) -> str:
    """Its summary, for a reader in whose environment nothing has been installed yet."""
    return finding.summary.replace(" is installed", " would be installed")


def as_foretold(finding: Finding, outward: Callable[[str], str]) -> Finding:
    """With the environment's paths, and no cure or dates of a state that never comes."""
    told = (each for each in finding.evidence if each.source != arrivals.SOURCE)
    evidence = (Evidence(outward(each.text), outward(each.source)) for each in told)
    subjects, summary = tuple(map(outward, finding.subjects)), outward(forecast(finding))
    return replace(finding, subjects=subjects, summary=summary, evidence=tuple(evidence), fix=None)
