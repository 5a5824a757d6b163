"""Runs every check, and turns their suspects into one finding for each cause.

The rules, which `weigh` applies in this order:

1. Suspects are put in order of precedence: the lower layer first, and within a layer as they were
   named. The checks run by the name of their module, and within a module from top to bottom.
2. Suspects with the same id and subjects are one, in the words of the first.
3. Each failure goes to the first suspect that `explains` it, or else to the first that
   `may_explain` it. A symptom takes only what no cause claims.
4. A suspect that won a failure is proved, unless that is of a part that may be optional.
5. An unproved suspect is dropped if it follows from an error of a lower layer. So is one that won
   nothing and does not stand alone.
6. The rest are reported, the gravest first.
"""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace

from envdoctor.base.text import count
from envdoctor.checks.engine.case import Case, NoInterpreter
from envdoctor.checks.engine.failure import Failure
from envdoctor.checks.engine.registry import Check, Outcome, checks_for
from envdoctor.checks.engine.suspects import Layer, Suspect
from envdoctor.model.experiments import Experiment, runs_code
from envdoctor.model.finding import Finding, Severity, Skipped, Verdict
from envdoctor.model.snapshot import Snapshot
from envdoctor.rules.commands.advice import with_commands

_FAILURES_QUOTED = 2


def judge(snapshot: Snapshot) -> tuple[Verdict, list[Experiment]]:
    """The verdict so far, and the experiments that would improve it."""
    case = Case(snapshot)
    suspects, skipped, wanted = [], list(snapshot.skipped), []
    for check in sorted(checks_for(snapshot), key=lambda check: check.__module__):
        for outcome in _run(check, case):
            if isinstance(outcome, Suspect):
                suspects.append(outcome)
            elif isinstance(outcome, Skipped):
                skipped.append(outcome)
            elif not case.result(outcome) and not (snapshot.quick and runs_code(outcome)):
                wanted.append(outcome)
    wanted = list(dict.fromkeys(wanted))
    if wanted:
        skipped.append(Skipped("imports", count(len(wanted), "experiment"), "no result is at hand"))
    findings = tuple(with_commands(finding, case.context) for finding in weigh(suspects))
    return Verdict(findings, tuple(dict.fromkeys(skipped))), wanted


def _run(check: Check, case: Case) -> Iterator[Outcome]:
    """A check that crashes is listed as skipped, and the others go on."""
    try:
        yield from check(case)
    except NoInterpreter:
        return
    except Exception as error:
        if os.environ.get("ENVDOCTOR_DEBUG"):
            raise
        area = check.__module__.split(".")[2]
        yield Skipped(area, f"the check {check.__name__}", repr(error), crashed=True)


def weigh(named: Iterable[Suspect]) -> list[Finding]:
    suspects = _merged(sorted(named, key=lambda suspect: suspect.layer))
    winners = _winners(suspects)
    reported: list[tuple[Finding, Layer]] = []
    for suspect in suspects:
        won = [failure for failure, winner in winners.items() if winner is suspect]
        if _is_proved(suspect, won):
            severity = suspect.severity_if_proved
        elif _is_consequence(suspect, reported):
            continue
        elif won:
            severity = _severity_for_optional_parts(suspect)
        elif suspect.stands_alone:
            severity = suspect.finding.severity
        else:
            continue
        reported.append((_finding(suspect, severity, won), suspect.layer))
    return [finding for finding, _ in sorted(reported, key=lambda each: _place_in_report(*each))]


def _merged(suspects: list[Suspect]) -> list[Suspect]:
    merged: dict[tuple[str, tuple[str, ...]], Suspect] = {}
    for suspect in suspects:
        key = (suspect.finding.id, suspect.finding.subjects)
        if first := merged.get(key):
            suspect = replace(
                first,
                explains=first.explains + suspect.explains,
                may_explain=first.may_explain + suspect.may_explain,
            )
        merged[key] = suspect
    return list(merged.values())


def _winners(suspects: list[Suspect]) -> dict[Failure, Suspect]:
    winners: dict[Failure, Suspect] = {}
    for suspect in suspects:
        if suspect.layer is not Layer.SYMPTOM:
            for failure in suspect.explains:
                winners.setdefault(failure, suspect)
    for suspect in suspects:
        for failure in suspect.may_explain + suspect.explains:
            winners.setdefault(failure, suspect)
    return winners


def _is_proved(suspect: Suspect, won: list[Failure]) -> bool:
    return any(
        failure.vital or (suspect.parts_prove and failure in suspect.explains) for failure in won
    )


def _is_consequence(suspect: Suspect, reported: list[tuple[Finding, Layer]]) -> bool:
    return any(
        layer < suspect.layer and finding.is_error and name in finding.subjects
        for name in suspect.follows_from
        for finding, layer in reported
    )


def _severity_for_optional_parts(suspect: Suspect) -> Severity:
    """A warning, or the error that reading shows; but never graver than a proof would make it."""
    is_error = suspect.stands_alone and suspect.finding.is_error
    severity = Severity.ERROR if is_error else Severity.WARNING
    return max(severity, suspect.severity_if_proved, key=lambda each: each.rank)


def _finding(suspect: Suspect, severity: Severity, won: list[Failure]) -> Finding:
    quoted = tuple(failure.evidence() for failure in won[:_FAILURES_QUOTED])
    broken = (each.target.name for failure in won for each in (failure, *failure.consequences))
    return replace(
        suspect.finding,
        severity=severity,
        evidence=quoted + suspect.finding.evidence,
        breaks=tuple(dict.fromkeys(broken)),
    )


def _place_in_report(finding: Finding, layer: Layer) -> tuple[int, ...]:
    """By severity; causes before symptoms; what was seen to break something before what was only
    read, unless that is of the machine itself; then by layer, and by how much it breaks."""
    was_only_read = not finding.breaks and layer > Layer.DRIVER
    is_symptom = layer is Layer.SYMPTOM
    return finding.severity.rank, is_symptom, was_only_read, layer, -len(finding.breaks)
