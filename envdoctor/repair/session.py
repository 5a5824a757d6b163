"""The lock and the journal around a treatment."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from envdoctor.base.errors import DoctorError
from envdoctor.base.shell_variables import shell_environ
from envdoctor.collect.environments.choice import is_activated, project_python
from envdoctor.collect.environments.patient import Patient, active_environments
from envdoctor.model.repair import FixReport
from envdoctor.model.snapshot import Snapshot
from envdoctor.repair.apply.guards import Refusal
from envdoctor.repair.apply.journal import Attempt, Journal, Stage
from envdoctor.repair.notice import interruption_notice
from envdoctor.repair.rehearse.caches import cache_variables
from envdoctor.repair.rehearse.tools import MARK
from envdoctor.repair.request import Dialogue, Goal, Request

if TYPE_CHECKING:
    from envdoctor.repair.treatment import Treatment


def fix(patient: Patient, request: Request, dialogue: Dialogue) -> FixReport:
    def decide(treatment: "Treatment") -> FixReport:
        from envdoctor.repair.curing import cure

        return cure(treatment)

    return treat(patient, request, dialogue, decide)


def fix_to(path: str, patient: Patient, request: Request, dialogue: Dialogue) -> FixReport:
    """Go back to the packages that the file at `path` records."""
    from envdoctor.examine.state_file import read_state

    file = read_state(path, patient.environ)

    def decide(treatment: "Treatment") -> FixReport:
        from envdoctor.repair.going_back import go_back

        return go_back(treatment, file)

    return treat(patient, request, dialogue, decide)


def install(
    patient: Patient, words: Sequence[str], request: Request, dialogue: Dialogue
) -> FixReport:
    """`words` are the arguments of `pip install`."""
    from envdoctor.repair.install.order import read_order

    order = read_order(words, patient)

    def decide(treatment: "Treatment") -> FixReport:
        from envdoctor.repair.install.procedure import install

        return install(treatment, order)

    return treat(patient, replace(request, requested=order.requested), dialogue, decide)


def treat(
    patient: Patient,
    request: Request,
    dialogue: Dialogue,
    decide: Callable[["Treatment"], FixReport],
) -> FixReport:
    """Whatever happens, the change is made, or the environment is as it was, or `undo` restores it.

    `decide` finds the steps in the treatment's rehearsal, and hands them to `conclude`.
    """
    journal = Journal(patient.prefix, patient.environ)
    with journal.locked():
        if notice := interruption_notice(patient, running=False):
            raise DoctorError(notice)
        attempt = None if request.dry_run else journal.begin()
        # Imported only now: a kill in the meantime must find the attempt in the journal.
        from envdoctor.repair.apply import undo as history
        from envdoctor.repair.rehearse.workspace import clear_up
        from envdoctor.repair.save.saving import decide_and_save
        from envdoctor.repair.treatment import Treatment

        environ = {**patient.environ, **cache_variables(patient.environ), MARK: journal.folder}
        marked = replace(patient, environ=environ)
        try:
            clear_up(journal)
            treatment = Treatment(marked, journal, attempt, request, dialogue)
            report = decide_and_save(treatment, decide)
        except Refusal:
            if attempt:
                attempt.forget()
            raise
        except KeyboardInterrupt:
            dialogue.tell(_left_as(journal, attempt, patient))
            raise
        except OSError as error:
            raise DoctorError(_failure(error, journal, patient)) from None
        if attempt and attempt.stage is Stage.APPLIED:
            history.trim(journal)
        elif attempt and not _has_failed(report):
            attempt.forget()
        journal.sweep()
        return report


def plan_from(snapshot: Snapshot, goal: Goal) -> FixReport:
    from envdoctor.repair import curing

    return curing.plan_from(snapshot, goal, shell_environ())


def environment_for(node: Snapshot, project: str | None) -> str | None:
    """The environment here that is to run on that machine, where `--python` names none.

    It is the active one, else the snapshot's own, else the project's, else an active base.
    """
    environ = shell_environ()
    active = next(iter(active_environments(environ)), None)
    if is_activated(environ):
        return active
    if node.environment.kind != "system" and os.path.exists(node.environment.executable):
        return node.environment.executable
    return project_python(project, None, environ) or active


def _has_failed(report: FixReport) -> bool:
    """Such an attempt stays on record: an `undo` after it is not meant for the repair before."""
    return report.outcome == "taken-back" or bool(report.rejections and not report.steps)


def _left_as(journal: Journal, attempt: Attempt | None, patient: Patient) -> str:
    undoing = patient.context.suggest("undo")
    if journal.half_done():
        return f"The environment is half changed; {undoing} restores it."
    if attempt and attempt.stage is Stage.APPLIED:
        return f"The change had been applied; {undoing} takes it back."
    return "Nothing was changed."


def _failure(error: OSError, journal: Journal, patient: Patient) -> str:
    cause = f"{error.strerror or error}" + (f": {error.filename}" if error.filename else "")
    if journal.half_done():
        undoing = patient.context.suggest("undo")
        return f"{cause}. The environment is half changed; {undoing} restores it"
    return f"{cause}. The environment is as it was"
