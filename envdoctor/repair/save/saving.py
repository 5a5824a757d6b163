"""What `--save` adds around a treatment."""

from collections.abc import Callable
from dataclasses import replace

from envdoctor.base.text import listing
from envdoctor.collect.environments.kind import is_conda
from envdoctor.model.repair import FixReport
from envdoctor.model.requirements import requirement_name
from envdoctor.repair.apply.guards import Refusal
from envdoctor.repair.conclusion import conclude
from envdoctor.repair.plan.limits import blocking_pins, is_pin, leaves_no_room
from envdoctor.repair.save.draft import Draft, Unsavable
from envdoctor.repair.save.outlook import project_folder, unrecorded_steps
from envdoctor.repair.treatment import Treatment


def decide_and_save(treatment: Treatment, decide: Callable[[Treatment], FixReport]) -> FixReport:
    """The project's pins may move too, but only where nothing cures within them."""
    if not treatment.request.save:
        return _with_offer(treatment, decide(treatment))
    _require_a_place(treatment)
    asked = set(map(requirement_name, treatment.request.requested))
    treatment.lift_limits(lambda name, specifier: name in asked)
    report = _within_pins_or_past(treatment, decide)
    if not treatment.is_concluded and _is_left_to_record(treatment, report):
        with treatment.rehearsal() as rehearsal:
            seen = treatment.testbed(rehearsal).examine()
            return conclude(treatment, rehearsal, report, seen, seen)
    return report


def _is_left_to_record(treatment: Treatment, report: FixReport) -> bool:
    """What is installed already. A finding that has no cure does not stand in the way of that."""
    if treatment.request.requested:
        return report.outcome == "nothing-to-do"
    is_incurable = report.remaining and report.complete and not treatment.command
    is_settled = report.outcome == "nothing-to-do" or is_incurable
    return bool(is_settled and unrecorded_steps(treatment.journal))


def _within_pins_or_past(
    treatment: Treatment, decide: Callable[[Treatment], FixReport]
) -> FixReport:
    request, snapshot = treatment.request, treatment.first.snapshot
    declared = treatment.whole_project().binding
    blamed = [name for each in request.goal.of(treatment.first.verdict) for name in each.subjects]
    if request.requested or not leaves_no_room(declared, snapshot, blamed):
        report = decide(treatment)
        if not blocking_pins(report, declared, snapshot):
            return report
        treatment.dialogue.tell("Nothing will do within the project's pins. Now they may move too.")
    treatment.lift_limits(lambda name, specifier: is_pin(name, specifier, snapshot))
    return decide(treatment)


def _with_offer(treatment: Treatment, report: FixReport) -> FixReport:
    if not report.rejections:
        return report
    snapshot = treatment.first.snapshot
    if not (pins := blocking_pins(report, treatment.project(snapshot).binding, snapshot)):
        return report
    note = f"With --save, what the project pins may change too: {listing(p.text for p in pins)}."
    return replace(report, notes=(note, *report.notes))  # the last one leads to its commands


def _require_a_place(treatment: Treatment) -> None:
    """Said before a search, whose result would otherwise be lost."""
    from envdoctor.repair.save.files import ProjectFiles
    from envdoctor.repair.save.managers import program_of

    patient, project = treatment.patient, treatment.whole_project()
    declared, folder = project.binding, project_folder(project, treatment)
    try:
        if problem := declared.blocking_problem:
            raise Unsavable(problem)
        files = ProjectFiles(declared, folder, Draft(), {}, lambda _: [], is_conda(patient.prefix))
        if files.manager:
            program_of(files.manager, patient)
        elif not files.can_record and project.unfitting:
            raise Unsavable(
                f"the project in {patient.cwd} is not known to be this environment's."
                " If it is, add `--project .`"
            )
        elif not (files.can_record or declared.scripts):
            raise Unsavable(
                "this environment has no project with a requirements.txt, pyproject.toml,"
                " environment.yml, pixi.toml or Pipfile. Name its folder with --project DIR"
            )
    except Unsavable as error:
        raise Refusal(f"cannot --save: {error}. Nothing was changed") from None
