"""What every change to an environment ends with: report, ask, apply, and examine again."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Final

from envdoctor.base.text import listing, shorten
from envdoctor.examine.loop import Examination
from envdoctor.model.finding import Severity
from envdoctor.model.repair import FixReport, RepairRecord
from envdoctor.repair.apply import guards, transaction
from envdoctor.repair.apply.journal import Attempt, Stage, now
from envdoctor.repair.apply.reinstalls import replaced_since
from envdoctor.repair.plan import proof
from envdoctor.repair.plan.failure_output import read_result
from envdoctor.repair.plan.limits import notes_on
from envdoctor.repair.rehearse.disk_space import require_space_to_apply
from envdoctor.repair.rehearse.rehearsal import Rehearsal
from envdoctor.repair.rehearse.user_command import without_syncing
from envdoctor.repair.save.outlook import Outlook, outlook_of
from envdoctor.repair.treatment import Treatment, noting, report_on

_ONLY_READ = "With --quick, the cure was checked by reading alone: no import or GPU kernel was run."
_NOTHING_TO_RECORD = "This takes no change to the project's files."
_EARLIER = "That rests on an earlier repair, which the project does not record."


def conclude(
    treatment: Treatment,
    rehearsal: Rehearsal,
    report: FixReport,
    start: Examination,
    end: Examination,
) -> FixReport:
    """The copy has `report.steps` on it, and the user's command, if there is one, passes there.

    `start` and `end` are the examinations of the copy before and after those steps.
    """
    treatment.is_concluded = True
    request, dialogue = treatment.request, treatment.dialogue
    outlook = outlook_of(treatment, rehearsal, report.steps, end.snapshot)
    report = noting(_with_notes(treatment, report), *outlook.remarks)
    if request.save:
        if outlook.obstacle:  # half of what was asked for would be reverted by the next sync
            note = f"This cannot be saved: {outlook.obstacle.rstrip('.')}."
            note += " Without --save, only the environment is changed." if report.steps else ""
            outcome: Final = "planned" if report.steps else "no-cure"
            return replace(noting(report, note), outcome=outcome, complete=False)
        report = replace(report, files=outlook.edits)
        if report.steps and not report.files:
            report = noting(report, _NOTHING_TO_RECORD)
    if not (report.steps or report.files):
        if outlook.reverts and not request.save:  # an earlier cure, by which the command passes
            report = replace(report, outcome="no-cure", complete=False)
            return _with_command_to_save(treatment, noting(report, _EARLIER, outlook.reverts))
        return replace(report, outcome="no-cure" if report.remaining else "nothing-to-do")
    report = replace(report, outcome="planned")
    if outlook.reverts and not request.save:
        report = noting(report, outlook.reverts)
    if treatment.attempt is None:
        report = noting(report, *guards.objections(treatment.patient, request.allowed))
        return _with_way_to_save(treatment, report, outlook)
    if not dialogue.may_apply(report):
        return replace(report, outcome="declined")
    offer = replace(report, files=outlook.edits)
    if offer.files and not request.save and dialogue.may_save and dialogue.may_save(offer):
        report = offer
    if request.save or report.files:
        outlook = replace(outlook, reverts=None)
    else:
        outlook = replace(outlook, rewrites=())
    surprise_in = partial(_surprise, treatment.first, start, end, rehearsal.clone.outward.text)
    report = _apply(treatment, rehearsal, treatment.attempt, report, surprise_in, outlook)
    if report.outcome == "applied" and (outlook.reverts or outlook.is_doomed):
        return _with_way_to_save(treatment, replace(report, outcome="unsaved"), outlook)
    is_unrecorded = outlook.is_worth_saving and not (request.save or request.requested)
    if report.outcome == "applied" and is_unrecorded:
        saving = treatment.patient.context.suggest("fix", "--save", *_project_words(treatment))
        return noting(report, f"{saving} records this in the project, for its next install.")
    return report


def _with_way_to_save(treatment: Treatment, report: FixReport, outlook: Outlook) -> FixReport:
    """`fix --save` records a repair that is in place, and makes one again that was reverted."""
    request = treatment.request
    if request.save or not outlook.reverts:
        return report
    if outlook.obstacle:
        return noting(report, f"It cannot be saved: {outlook.obstacle.rstrip('.')}.")
    if not report.is_applied:
        return noting(report, "With --save, it is recorded there too.")
    return _with_command_to_save(treatment, report)


def _project_words(treatment: Treatment) -> list[str]:
    project = treatment.request.project
    return ["--project", project.folder] if project else []


def command_to_save(treatment: Treatment) -> str:
    verify = treatment.request.verify
    words = [*_project_words(treatment), *(["--verify", verify] if verify else [])]
    return treatment.patient.context.envdoctor("fix", "--save", *words)


def _with_command_to_save(treatment: Treatment, report: FixReport) -> FixReport:
    report = noting(report, "To record it in the project, so that it lasts:")
    return replace(report, commands=(command_to_save(treatment), *report.commands))


def _with_notes(treatment: Treatment, report: FixReport) -> FixReport:
    notes, snapshot = [], treatment.first.snapshot
    if treatment.command:
        where = "on the copy, with these changes" if report.steps else "on a copy, with no change"
        notes.append(f"`{shorten(treatment.command.text, 120)}` passes {where}.")
    if report.steps and treatment.request.quick:
        notes.append(_ONLY_READ)
    changes = (change for step in report.steps for change in step.changes)
    notes += notes_on(treatment.project(snapshot), snapshot, changes)
    return replace(report, notes=(*notes, *report.notes))


def _apply(
    treatment: Treatment,
    rehearsal: Rehearsal,
    attempt: Attempt,
    report: FixReport,
    surprise_in: Callable[[Examination], str | None],
    outlook: Outlook,
) -> FixReport:
    """It is taken back if the environment fares worse than its copy did."""
    treatment.require_no_objection()
    treatment.dialogue.progress("Applying the change")
    staged = os.path.join(rehearsal.clone.workspace, "staged")
    is_install = bool(treatment.request.requested)
    record = RepairRecord(now(), attempt.journal.prefix, report.steps, is_install=is_install)
    changes = rehearsal.clone.export(staged)
    require_space_to_apply(attempt, changes, staged)
    transaction.apply(attempt, record, changes, staged, outlook.rewrites)
    try:
        after = treatment.examine(treatment.patient, "Checking again")
        surprise = surprise_in(after) or _command_fails(treatment, rehearsal, outlook)
        replaced = listing(replaced_since(attempt.journal.prefix, changes))
        if replaced and not surprise:
            after = treatment.examine(treatment.patient, "Checking what your command left")
            surprise = surprise_in(after)
    except BaseException:
        for note in _take_back(attempt):
            treatment.dialogue.tell(note)
        raise
    notes = [f"Your command itself installs packages, and replaced {replaced}."] * bool(replaced)
    if surprise:
        note = f"The cure worked on the copy and not here ({surprise}), so it was taken back."
        notes = [note, *_take_back(attempt), *notes]
        report = replace(report, outcome="taken-back", notes=tuple(notes), files=())
        can_help = replaced and not outlook.rewrites and not treatment.request.save
        return _with_command_to_save(treatment, report) if can_help else report
    attempt.enter(Stage.APPLIED)
    report = noting(report, *notes)
    treatment.after = after
    left = report_on(after, treatment.request.goal)
    return replace(report, outcome="applied", remaining=left.remaining, crashed=left.crashed)


def _take_back(attempt: Attempt) -> list[str]:
    """A file may have been edited while the user's command ran."""
    kept_in = transaction.restore(attempt)
    return [f"What had been changed in the meantime is kept in {kept_in}"] if kept_in else []


def _foreseen(
    first: Examination, start: Examination, end: Examination, outward: Callable[[str], str]
) -> set[proof.Key]:
    """The findings that the copy ends with, and those that a copy cannot show."""
    on_copy = {proof.key(each, outward) for each in start.verdict.findings}
    hidden = {proof.key(each) for each in first.verdict.findings} - on_copy
    return hidden | {proof.key(each, outward) for each in end.verdict.findings}


def _surprise(
    first: Examination,
    start: Examination,
    end: Examination,
    outward: Callable[[str], str],
    after: Examination,
) -> str | None:
    """How the environment fares worse than its copy did, if it does."""
    accepted = proof.regressions(start.snapshot, end.snapshot)
    if broken := [
        m for m in proof.regressions(first.snapshot, after.snapshot) if m not in accepted
    ]:
        return f"it breaks {listing(broken)}"
    foreseen = _foreseen(first, start, end, outward)
    errors = after.verdict.of(Severity.ERROR)
    return next((each.summary for each in errors if proof.key(each) not in foreseen), None)


def _command_fails(treatment: Treatment, rehearsal: Rehearsal, outlook: Outlook) -> str | None:
    """It runs as it was typed, unless it is known that its own sync would revert the change."""
    if not treatment.command:
        return None
    treatment.dialogue.progress("Running your command")
    command, patient = treatment.command, treatment.activated(treatment.patient)
    if outlook.reverts or outlook.is_doomed:
        command, patient = command.without_sync(), without_syncing(patient)
    done = command.run(patient, rehearsal.runner.owner)
    return None if done.ok else f"your command fails: {read_result(done).headline}"
