"""What every change to an environment begins with: examine it, and open a rehearsal."""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Final

from envdoctor.collect.environments.activation import activation_files, reactivated
from envdoctor.collect.environments.patient import Patient
from envdoctor.collect.project.declared import Declared
from envdoctor.collect.project.related import RelatedProject, related_project
from envdoctor.collect.project.requirements_file import Fetch
from envdoctor.examine.loop import DEFAULT_TIMEOUT, Examination, Scope, examine
from envdoctor.installers.newer_builds import NewerBuilds
from envdoctor.installers.project import fetcher
from envdoctor.installers.torch_index import TorchIndex
from envdoctor.model.finding import Severity
from envdoctor.model.repair import FixReport
from envdoctor.model.snapshot import Snapshot
from envdoctor.repair.apply import guards
from envdoctor.repair.apply.journal import Attempt, Journal
from envdoctor.repair.plan import node
from envdoctor.repair.plan.candidates import own_actions
from envdoctor.repair.plan.gpu import Refit
from envdoctor.repair.plan.limits import Lift, lift, limits_of
from envdoctor.repair.plan.sources import AllowedSources
from envdoctor.repair.rehearse.rehearsal import Rehearsal, open_rehearsal
from envdoctor.repair.rehearse.testbed import CloneTestbed
from envdoctor.repair.rehearse.user_command import UserCommand
from envdoctor.repair.request import Dialogue, Goal, Request
from envdoctor.rules.builds.choice import Want
from envdoctor.rules.builds.target import Target, target_in
from envdoctor.rules.commands.context import CommandContext


class Treatment:
    """`attempt` is None for a dry run."""

    def __init__(
        self,
        patient: Patient,
        journal: Journal,
        attempt: Attempt | None,
        request: Request,
        dialogue: Dialogue,
    ) -> None:
        self.patient, self.request, self.dialogue = patient, request, dialogue
        self.journal, self.attempt = journal, attempt
        self.command: UserCommand | None = None
        if request.verify is not None:
            folder = request.project.folder if request.project else None
            self.command = UserCommand.of(request.verify, patient.cwd, folder, request.timeout)
        self._activation = activation_files(patient.prefix)  # a cure may add to them
        self._project: RelatedProject | None = None
        self._lifted: list[Lift] = []
        self._newer: NewerBuilds | None = None
        # Resolving calls is slow, and a command that is run shows more.
        self._calls: bool | Collection[str] = request.verify is None or bool(request.project)
        self.quick = request.quick
        self.scope: Scope | None = None  # of the examinations from now on
        self.after: Examination | None = None  # of the environment, once a change is applied
        self.is_concluded = False

    @cached_property
    def first(self) -> Examination:
        """The environment as it was found."""
        seen, request = self.examine(self.patient, "Checking"), self.request
        if references := seen.snapshot.references:
            self._calls = {each.user for each in references}
        elif not (request.project or request.goal.warnings or request.goal.only):
            self._calls = False
        return seen

    @property
    def latest(self) -> Examination:
        """Of the environment itself, and never of its copy."""
        return self.after or self.first

    @contextlib.contextmanager
    def rehearsal(self) -> Iterator[Rehearsal]:
        """Refuses an environment that may not be changed."""
        patient, snapshot = self.patient, self.first.snapshot
        guards.refuse_unchangeable(patient, snapshot)
        if self.attempt:
            self.require_no_objection()
        project = self.whole_project()
        with open_rehearsal(self.journal, patient, snapshot, project, self.dialogue) as rehearsal:
            yield rehearsal

    def testbed(self, rehearsal: Rehearsal, narrows: bool = False) -> CloneTestbed:
        def examine_copy(patient: Patient, scope: Scope | None) -> Examination:
            return self.examine(patient, "Checking the copy", scope)

        project, first = self.request.project, self.first.snapshot
        return CloneTestbed(
            rehearsal, examine_copy, self.refit, self.command, project, first, narrows
        )

    def activated(self, patient: Patient) -> Patient:
        """With the activation scripts that a change has added."""
        return reactivated(patient, self._activation)

    def examine(self, patient: Patient, what: str, scope: Scope | None = None) -> Examination:
        patient = self.activated(patient)
        seen = examine(
            patient,
            quick=self.quick,
            timeout=self.request.timeout or DEFAULT_TIMEOUT,
            project=self.request.project,
            related=self.project,
            calls=self._calls,
            scope=scope or self.scope,
            progress=lambda text: self.dialogue.progress(f"{what}: {text}"),
        )
        return node.as_on_node(seen, patient, self.request.node) if self.request.node else seen

    def project(self, snapshot: Snapshot) -> RelatedProject:
        """Read once: a lock takes long, and no cure changes the project's files."""
        self._project = self._project or self._read_project(snapshot)
        return self._project

    def whole_project(self) -> RelatedProject:
        """It was read offline, where a file that is included by its URL is a problem."""
        patient, snapshot = self.patient, self.first.snapshot
        project = self.project(snapshot)
        if any(each.problems for each in (project.declared, *project.others)):
            fetch = fetcher(patient.environ, patient.cwd, patient.prefix)
            self._project = project = self._read_project(snapshot, fetch)
        return project

    def lift_limits(self, applies: Lift) -> None:
        """Those of the project that are to change along with the environment."""
        self._lifted.append(applies)
        lift(self.project(self.first.snapshot).binding, applies)

    def _read_project(self, snapshot: Snapshot, fetch: Fetch | None = None) -> RelatedProject:
        project = related_project(self.patient, snapshot, fetch)
        here = project.unfitting
        if self.request.save and here and _is_blank_list(here):
            project.likely, project.unfitting = here, None
        project.likely_limits_hold |= self.request.save  # its files are the ones to write to
        for applies in self._lifted:
            lift(project.binding, applies)
        return project

    def refit(self, snapshot: Snapshot) -> Refit:
        limits = limits_of(self.project(snapshot).binding, snapshot)
        target = target_in(snapshot, self.patient.environ)
        return Refit(snapshot, target, limits, not self.request.goal.gpu, self._look_up)

    def _look_up(self, target: Target, wants: Sequence[Want]) -> Target:
        if self._newer is None:
            index = AllowedSources(self.whole_project(), self.patient, self.first.snapshot).index
            self._newer = NewerBuilds(TorchIndex(index, target.torch_index), self.dialogue.progress)
        return self._newer.extend(target, wants)

    def require_no_objection(self) -> None:
        if reasons := list(guards.objections(self.patient, self.request.allowed)):
            raise guards.Refusal(f"{'. Also, '.join(reasons)}. Nothing was changed")


def _is_blank_list(declared: Declared) -> bool:
    """It fits any environment, and is still to be filled."""
    is_list = set(declared.files.values()) == {"list"}
    return is_list and declared.is_empty and not declared.names_sources


def report_on(seen: Examination, goal: Goal) -> FixReport:
    """What there is to say if nothing is changed."""
    remaining = tuple(f for f in seen.verdict.findings if goal.wants(f) or f.is_error)
    crashed = any(each.crashed for each in seen.verdict.skipped)
    curable = any(own_actions(f) for f in seen.verdict.of(Severity.WARNING) if f not in remaining)
    fixing = CommandContext.of(seen.snapshot).suggest("fix", "--warnings")
    notes = (f"There are warnings that {fixing} may cure.",) if curable else ()
    outcome: Final = "no-cure" if remaining else "nothing-to-do"
    return FixReport(outcome, remaining=remaining, crashed=crashed, notes=notes)


def noting(report: FixReport, *notes: str) -> FixReport:
    return replace(report, notes=(*report.notes, *notes))
