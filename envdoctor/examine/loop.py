"""The loop at the centre: collect, check, run the experiments that checks ask for, check again."""

import contextlib
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import TYPE_CHECKING

from envdoctor.base.immutable import immutable
from envdoctor.collect.children import Children
from envdoctor.collect.collector import Collector
from envdoctor.collect.environments.patient import Patient
from envdoctor.model.actions import Install, Realign, Rebuild
from envdoctor.model.finding import Finding, Severity, Skipped, Verdict
from envdoctor.model.interpreter import Interpreter
from envdoctor.model.project import Project
from envdoctor.model.snapshot import Snapshot

if TYPE_CHECKING:
    from envdoctor.collect.project.related import RelatedProject

DEFAULT_TIMEOUT = 120.0  # seconds for one import or first use
CALLS = "the calls between packages"
_MOST_ROUNDS = 4


@immutable
class Examination:
    snapshot: Snapshot
    verdict: Verdict


@immutable
class Scope:
    """The distributions that are tried, where a change cannot reach the others. All are read."""

    imports: frozenset[str] = frozenset()
    calls: frozenset[str] = frozenset()  # in place of the `calls` of `examine`
    failing: frozenset[str] = frozenset()  # known to, and so no reason to put off the calls


def examine(
    patient: Patient,
    *,
    quick: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
    progress: Callable[[str], None] = lambda text: None,
    project: Project | None = None,
    related: "Callable[[Snapshot], RelatedProject] | None" = None,
    calls: bool | Collection[str] = False,
    scope: Scope | None = None,
) -> Examination:
    """`related` is for a caller that keeps what it has read of the project's files.

    `calls` has what all distributions, or those named, use of others resolved too.
    """
    calls, failing = (scope.calls, scope.failing) if scope else (calls, frozenset())
    with Children(patient) as children:
        collector = Collector(children, quick, timeout, progress)
        snapshot = collector.collect(_prepare_checks, scope.imports if scope else None)
        # Only now, since the children and the reading are not to wait for these.
        from envdoctor.checks.engine.judge import judge
        from envdoctor.collect.redacted import redacted

        if project:
            from envdoctor.collect.code.lookups import with_project

            snapshot = with_project(snapshot, project, children, timeout, progress)
        snapshot = redacted(snapshot)
        verdict, wanted = judge(snapshot)
        for _ in range(_MOST_ROUNDS):
            if not wanted:
                break
            snapshot = redacted(collector.experiment(snapshot, wanted))
            verdict, wanted = judge(snapshot)
        if calls and snapshot.interpreter and not quick:
            if reason := _reason_to_skip_calls(snapshot.interpreter, verdict, failing):
                skipped = Skipped("calls", CALLS, reason)
                snapshot = replace(snapshot, skipped=(*snapshot.skipped, skipped))
            else:
                snapshot = collector.references(snapshot, None if calls is True else calls)
            verdict, _ = judge(snapshot)
    if any(map(_installs, verdict.findings)):
        snapshot = with_sources(snapshot, patient, related(snapshot) if related else None)
        verdict, _ = judge(snapshot)
    if not quick or _names_a_package(verdict, snapshot):
        snapshot = collector.arrivals(snapshot)
    return Examination(snapshot, _with_arrivals(verdict, snapshot))


def _prepare_checks(snapshot: Snapshot) -> None:
    """The slow part of a first judgement: loading the checks, and filling the parsers' caches."""
    from envdoctor.checks.engine.registry import checks_for
    from envdoctor.model.installed import Packages

    checks_for(snapshot)
    packages = Packages(snapshot)
    with contextlib.suppress(Exception):  # it comes again in a check, and is reported there
        for name in packages.by_name:
            packages.violations(name)


def _names_a_package(verdict: Verdict, snapshot: Snapshot) -> bool:
    grave = (each for each in verdict.findings if each.severity is not Severity.INFO)
    subjects = {name for each in grave for name in each.subjects}
    return any(each.name in subjects for each in snapshot.distributions)


def _with_arrivals(verdict: Verdict, snapshot: Snapshot) -> Verdict:
    if not snapshot.arrivals:
        return verdict
    from envdoctor.rules.arrivals import dated

    return replace(verdict, findings=tuple(dated(each, snapshot) for each in verdict.findings))


def _reason_to_skip_calls(
    python: Interpreter, verdict: Verdict, failing: frozenset[str]
) -> str | None:
    if python.release < (3, 6):
        return f"they are not analysed for Python {python.short_version}"
    if any(finding.is_error and set(finding.breaks) - failing for finding in verdict.findings):
        return "mend the failing imports first"
    return None


def with_sources(
    snapshot: Snapshot, patient: Patient, project: "RelatedProject | None" = None
) -> Snapshot:
    """With what commands that install must know. Reading a lock is slow, so it waits until then."""
    from envdoctor.collect.project.related import project_sources, related_project

    project = project or related_project(patient, snapshot)
    return replace(snapshot, sources=project_sources(project, patient, snapshot))


def _installs(finding: Finding) -> bool:
    return any(isinstance(action, Install | Realign | Rebuild) for action in finding.actions)


def review(snapshot: Snapshot) -> Verdict:
    """Judge a saved snapshot. An experiment that it holds no result for is listed as skipped."""
    from envdoctor.checks.engine.judge import judge
    from envdoctor.collect.redacted import redacted

    return _with_arrivals(judge(redacted(snapshot))[0], snapshot)
