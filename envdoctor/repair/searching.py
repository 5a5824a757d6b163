"""Runs the search for a cure, and says what came of it."""

from collections.abc import Iterator
from dataclasses import replace

from envdoctor.base.text import count, listing, shorten
from envdoctor.explain.failed_command import for_any_environment
from envdoctor.model.actions import Action, NewEnvironment, SetVariable
from envdoctor.model.repair import FixReport, Step, Stop
from envdoctor.model.requirements import parse_version
from envdoctor.repair.conclusion import command_to_save, conclude
from envdoctor.repair.plan.limits import blocking_pins
from envdoctor.repair.plan.releases import crosses_major
from envdoctor.repair.rehearse.narrowing import last_scope, may_narrow
from envdoctor.repair.rehearse.rehearsal import Rehearsal
from envdoctor.repair.rehearse.search import CureSearch
from envdoctor.repair.rehearse.trail import Allowance
from envdoctor.repair.rehearse.verification import Verification, command_fails
from envdoctor.repair.treatment import Treatment, noting, report_on
from envdoctor.rules.commands.context import CommandContext
from envdoctor.rules.commands.render import render

_MOST_UNTRIED = 5


def search(treatment: Treatment, rehearsal: Rehearsal) -> FixReport:
    request, command, tell = treatment.request, treatment.command, treatment.dialogue.tell
    narrows = may_narrow(request, treatment.first.verdict)
    testbed, allowance = treatment.testbed(rehearsal, narrows), Allowance(request.time_limit)
    findings = CureSearch(testbed, request.goal, treatment.first, allowance, tell)
    verification = Verification(findings)
    try:
        findings.run()
        failure = verification.run() if command else None
    except KeyboardInterrupt:
        for line in _on_interruption(findings, verification.stop()):
            tell(line)
        raise
    report = report_on(treatment.first, request.goal)
    report = replace(report, rejections=tuple(findings.rejections), notes=())
    if command and failure:  # it is the proof, so no plan is left
        remaining = (*report.remaining, command_fails(command.text, failure, testbed.outward))
        report = replace(report, outcome="no-cure", remaining=remaining)
        if findings.state.steps:
            fixing = treatment.patient.context.suggest("fix")
            report = noting(report, f"Without --verify, {fixing} would {findings.state}.")
        return _stopped(treatment, findings, report, verification.stop(), verification.variables)
    if findings.stop and request.goal.of(findings.state.seen.verdict):
        report = _stopped(treatment, findings, report, findings.stop)
    if not (steps := findings.state.steps) and not command:
        report = replace(report, outcome="no-cure")
        return _past_the_pins(treatment, report) or report
    report = noting(replace(report, steps=steps), *major_versions(steps))
    start, end = findings.start.seen, findings.state.seen
    if narrows:
        treatment.scope = last_scope(steps, treatment.first.snapshot, end.snapshot)
    try:
        return conclude(treatment, rehearsal, report, start, end)
    finally:
        treatment.scope = None


def _stopped(
    treatment: Treatment,
    findings: CureSearch,
    report: FixReport,
    stop: Stop,
    variables: tuple[str, ...] = (),
) -> FixReport:
    """With the command that can take over, where there is one."""
    command, project = treatment.command, treatment.request.project
    folder = project.folder if project else command.folder if command else None
    stop = replace(stop, summary=findings.testbed.outward(stop.summary))
    has_other_lead = findings.state.steps or variables or stop.untried
    if not has_other_lead and (pinned := _past_the_pins(treatment, report)):
        return replace(pinned, stop=stop)
    summary, actions = stop.summary, list[Action](map(SetVariable, variables))
    if stop.untried:
        summary = f"The search stopped at its limit, after {_effort(findings)}."
        summary += " --time-limit SECONDS allows more." if findings.allowance.is_spent else ""
    notes = [stop.reached, summary, _untried(stop)]
    # One failure behind another is the mark of old code.
    is_open = stop.reason == "exhausted" or (stop.reason == "limit" and stop.reached)
    if folder and not actions and (is_open or stop.reason == "python"):
        proof = for_any_environment(command.text, treatment.patient.prefix) if command else ""
        actions.append(NewEnvironment(folder, verify=proof or None))
        can = "may still do" if is_open else "is the answer"
        notes.append(f"A new environment, with the Python and packages of the code's day, {can}:")
    commands = render(actions, CommandContext.of(treatment.first.snapshot))
    return replace(noting(report, *filter(None, notes)), stop=stop, commands=commands)


def _past_the_pins(treatment: Treatment, report: FixReport) -> FixReport | None:
    """Where the project's pins stood in the way. A new environment would have them too."""
    request, snapshot = treatment.request, treatment.first.snapshot
    is_plain = not (request.save or request.goal.gpu or request.goal.warnings or request.goal.only)
    if is_plain and blocking_pins(report, treatment.project(snapshot).binding, snapshot):
        return replace(report, commands=(command_to_save(treatment),))
    return None


def _effort(findings: CureSearch) -> str:
    return f"{count(findings.trail.attempts, 'attempt')} in {findings.allowance.elapsed:.0f} s"


def _untried(stop: Stop) -> str:
    untried = listing((shorten(each, 80) for each in stop.untried), _MOST_UNTRIED)
    return untried and f"Not yet tried: {untried}."


def _on_interruption(findings: CureSearch, stop: Stop) -> Iterator[str]:
    yield f"Interrupted after {_effort(findings)}."
    if findings.state.steps:
        yield f"This had worked on the copy: {findings.state}."
    stop = replace(stop, untried=stop.untried or tuple(findings.agenda.left))
    yield from filter(None, [stop.reached, _untried(stop)])


def major_versions(steps: tuple[Step, ...]) -> Iterator[str]:
    crossings = []
    for change in (change for step in steps for change in step.changes):
        old, new = (parse_version((v or "").partition("=")[0]) for v in (change.old, change.new))
        if change.kind == "replace" and old and new and crosses_major(old, new):
            crossings.append(f"{change.name} {old} → {new}")
    if crossings:
        yield (
            f"This crosses a major version: {listing(crossings, 6)}. Other code that you run here"
            " may notice."
        )
