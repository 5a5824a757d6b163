"""How `fix` decides its steps: it searches for the cures of the findings."""

from collections.abc import Mapping
from dataclasses import replace

from envdoctor.base.errors import DoctorError
from envdoctor.examine.loop import Examination, review
from envdoctor.model.repair import FixReport, Step
from envdoctor.model.snapshot import Snapshot
from envdoctor.repair.plan import node
from envdoctor.repair.plan.candidates import own_actions
from envdoctor.repair.plan.gpu import Refit, needs_other_build
from envdoctor.repair.rehearse.search import GPU
from envdoctor.repair.request import Goal
from envdoctor.repair.searching import search
from envdoctor.repair.treatment import Treatment, noting, report_on
from envdoctor.rules.builds.target import target_in
from envdoctor.rules.commands.context import CommandContext
from envdoctor.rules.commands.render import render
from envdoctor.rules.driver_install import driver_for_a_build

_NO_GPU = "No NVIDIA GPU answers on this machine, nor one of AMD's or Intel's that has a build."
_NO_GPU_THERE = "The snapshot shows no GPU that answers. Make it inside a job that was given one."
_NO_FRAMEWORK = "No framework is installed. `envdoctor setup torch --gpu` installs one that fits."
_CAN_BE_LEFT = ("nothing-to-do", "no-cure", "applied")


def cure(treatment: Treatment) -> FixReport:
    patient, request = treatment.patient, treatment.request
    seen, goal = treatment.first, request.goal
    report = report_on(seen, goal)
    refit = treatment.refit(seen.snapshot)
    if request.node:
        node.require_same_platform(seen.snapshot, request.node)
    if goal.gpu and not refit.target.has_gpu:
        taking = patient.context.suggest("snapshot")
        advice = f"On a login node, add --from with an {taking} of a compute node."
        note = _NO_GPU_THERE if request.node else f"{_NO_GPU} {advice}"
        return replace(report, outcome="no-cure", notes=(note,), complete=False)
    wanted = goal.of(seen.verdict)
    rebuilds = (goal.gpu or any(map(needs_other_build, wanted))) and refit.misfits(seen.snapshot)
    if rebuilds or treatment.command or any(map(own_actions, wanted)):
        with treatment.rehearsal() as rehearsal:
            report = search(treatment, rehearsal)
        seen = treatment.latest
    if report.outcome in _CAN_BE_LEFT:
        report = _with_gpu_advice(report, treatment.refit(seen.snapshot), goal)
        if request.node and report.complete:
            notes = (*report.notes, *node.node_notes(seen.snapshot, request.node))
            test = patient.context.envdoctor("smoke", "--device", "gpu")
            report = replace(report, notes=notes, commands=(test,))
        elif goal.gpu and report.complete and not request.quick and treatment.attempt:
            report = _smoke(treatment, report)
    return report


def plan_from(snapshot: Snapshot, goal: Goal, environ: Mapping[str, str]) -> FixReport:
    """For another machine: what to type there. Nothing can be rehearsed or changed from here."""
    seen, context = Examination(snapshot, review(snapshot)), CommandContext.of(snapshot)
    report = report_on(seen, goal)
    refit = Refit(snapshot, target_in(snapshot, environ), cuda_only=not goal.gpu)
    if goal.gpu and not refit.target.has_gpu:
        return replace(report, outcome="no-cure", notes=(_NO_GPU_THERE,), complete=False)
    cure = next(refit.cures(goal.nightly), None) if goal.gpu and refit.misfits(snapshot) else None
    steps = [Step((GPU,), cure.reason, (), render(cure.actions, context), False)] if cure else []
    steps += [
        Step((each.id,), each.summary, (), each.fix.commands, rehearsed=False)
        for each in report.remaining
        if each.fix and own_actions(each) and not (cure and each.area == "gpu")
    ]
    if not cure:
        report = _with_gpu_advice(report, refit, goal)
    if not steps:
        return report
    fixing = context.suggest("fix")
    note = f"A plan from a snapshot cannot be tried on a copy. {fixing} on that machine can."
    return replace(report, outcome="planned", steps=tuple(steps), notes=(*report.notes, note))


def _smoke(treatment: Treatment, report: FixReport) -> FixReport:
    from envdoctor.smoke.command import run_smoke

    snapshot = treatment.latest.snapshot
    if not treatment.refit(snapshot).builds(snapshot):
        return noting(report, _NO_FRAMEWORK)
    progress = treatment.dialogue.progress
    patient = treatment.activated(treatment.patient)
    try:
        smoke = run_smoke(patient, devices=["gpu"], trace=False, progress=progress)
    except DoctorError as error:
        return replace(noting(report, f"The GPU could not be tested: {error}"), complete=False)
    return replace(report, smoke=smoke, complete=smoke.exit_status() == 0)


def _with_gpu_advice(report: FixReport, refit: Refit, goal: Goal) -> FixReport:
    """Say what it would take, where a framework still cannot use the cards."""
    misfits = refit.misfits(refit.snapshot)
    if not misfits or not (goal.gpu or any(map(needs_other_build, report.remaining))):
        return report
    notes = [f"{'; '.join(misfits)}."]
    commands: tuple[str, ...] = ()
    if not refit.is_possible():
        refusal, host = refit.refusal(), refit.snapshot.host
        context = CommandContext.of(refit.snapshot)
        notes.append(f"No build fits: {refusal.reason}. {refusal.nearest}".strip(". ") + ".")
        if cure := driver_for_a_build(refusal, host, refit.snapshot.gpu):
            notes += ["Another driver would do."] if refusal.driver else []
            notes.append(cure.summary)
            commands = render(cure.actions, context)
        if refusal.nightly and not goal.nightly:
            trying = context.suggest("fix", "--gpu", "--nightly")
            notes.append(f"{trying} tries that untested build.")
    outcome = "no-cure" if report.outcome == "nothing-to-do" else report.outcome
    return replace(noting(report, *notes), outcome=outcome, commands=commands, complete=False)
