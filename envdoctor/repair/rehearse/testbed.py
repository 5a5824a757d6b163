"""Does on the clone what the search decides."""

import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from datetime import datetime
from functools import cached_property

from envdoctor.base.errors import DoctorError
from envdoctor.base.text import listing, shorten
from envdoctor.collect.environments.patient import Patient
from envdoctor.examine.loop import Examination, Scope, examine
from envdoctor.model.actions import Rebuild
from envdoctor.model.finding import Finding
from envdoctor.model.project import Project
from envdoctor.model.repair import Step, Stop
from envdoctor.model.snapshot import Snapshot
from envdoctor.repair.commands import commands_for
from envdoctor.repair.plan.candidates import Cure, Repeated, Unfit, own_actions
from envdoctor.repair.plan.failure_output import CommandResult, read_result
from envdoctor.repair.plan.finding_cures import cures_for
from envdoctor.repair.plan.gpu import Refit
from envdoctor.repair.plan.leads import FailedCommand, Leads
from envdoctor.repair.plan.project_day import project_day
from envdoctor.repair.rehearse import narrowing
from envdoctor.repair.rehearse.extension import builds_of
from envdoctor.repair.rehearse.operations import perform
from envdoctor.repair.rehearse.rehearsal import Rehearsal
from envdoctor.repair.rehearse.user_command import UserCommand
from envdoctor.rules.commands.context import CommandContext


class CloneTestbed:
    """The search's `Testbed`. Each cure is one layer of the clone."""

    def __init__(
        self,
        rehearsal: Rehearsal,
        examine: Callable[[Patient, Scope | None], Examination],
        gpu_builds: Callable[[Snapshot], Refit],
        command: UserCommand | None,
        project: Project | None,
        original: Snapshot,
        narrows: bool = False,
    ) -> None:
        """With `narrows`, a cure is examined only as far as it can reach."""
        self._rehearsal, self._clone, self._examine = rehearsal, rehearsal.clone, examine
        self._command, self._named_project = command, project
        self._original, self._narrows = original, narrows
        self._start: Snapshot | None = None  # of the copy with no cure on it
        self._steps: list[Step] = []
        self.gpu_builds = gpu_builds
        self.outward, self.inward = self._clone.outward.text, self._clone.inward.text

    def try_cure(self, cure: Cure, snapshot: Snapshot, tried: set[object]) -> Step:
        self._clone.tidy()  # what imports have left there is no part of the cure
        try:
            changes = perform(self._rehearsal, cure, snapshot, tried)
        except Unfit:
            self._clone.tidy()
            raise
        if not self._clone.seal():
            self._clone.revert()
            raise Repeated if cure.guess else Unfit("it changes nothing in this environment")
        self._rehearsal.progress(f"On the copy: checking after {listing(map(str, changes), 2)}")
        with_sources = replace(snapshot, sources=self._rehearsal.project_sources)
        context = replace(CommandContext.of(with_sources), as_original=self.outward)
        commands = commands_for(cure, changes, context)
        self._steps.append(Step((), self.outward(cure.reason), tuple(changes), commands))
        return self._steps[-1]

    def take_back(self, keep: int) -> None:
        while self._clone.depth > keep:
            self._clone.revert()
        del self._steps[keep:]

    def examine(self) -> Examination:
        start = self._start if self._narrows else None
        scope = narrowing.scope_of(self._steps, start) if start else None
        seen = self._of_the_copy(self._examine(self._clone.patient, scope))
        if not self._clone.depth:
            self._start = seen.snapshot
        return narrowing.completed(seen, start, scope) if start and scope else seen

    def read(self) -> Snapshot:
        project = self._rehearsal.sources.project
        seen = examine(self._clone.patient, quick=True, related=lambda _: project)
        snapshot = self._of_the_copy(seen).snapshot
        if not (self._clone.depth or self._start):
            self._start = replace(snapshot, trials=self._original.trials)
        return snapshot

    def _of_the_copy(self, seen: Examination) -> Examination:
        clone = self._clone
        python, overridden = seen.snapshot.interpreter, "PYTHONHOME" in clone.original.environ
        if python and not overridden and not os.path.samefile(python.prefix, clone.root):
            checking = clone.original.context.suggest("check")
            raise DoctorError(
                f"a copy of {clone.original.prefix} goes on using the original's packages, so no"
                f" cure can be tried. Nothing was changed; {checking} prints the commands"
            )
        # The times of a copy's files tell only of the rehearsal.
        return replace(seen, snapshot=replace(seen.snapshot, arrivals=self._original.arrivals))

    def run_command(self, without: Collection[str] = ()) -> CommandResult:
        assert self._command
        self._rehearsal.progress(f"On the copy: running {shorten(self._command.text, 60)}")
        owner = self._rehearsal.runner.owner
        return read_result(self._command.rehearse(self._clone, owner, without))

    def cures_for(
        self, finding: Finding, snapshot: Snapshot, warn: Callable[[Stop], None] = lambda stop: None
    ) -> Iterator[Cure]:
        index = self._rehearsal.index
        self._rehearsal.progress(f"Looking for a cure of {finding.id}")
        for action in own_actions(finding):
            if isinstance(action, Rebuild):
                return builds_of(action, finding, snapshot, index)
        return cures_for(finding, snapshot, index, lambda: self._day, warn)

    def leads(self, failure: CommandResult, snapshot: Snapshot) -> Leads:
        assert self._command
        self._rehearsal.progress("Reading other releases")
        reason = f"`{shorten(self._command.text, 60)}` fails: {failure.headline.rstrip('.')}"
        snapshot = replace(snapshot, project=snapshot.project or self._project)
        patient = replace(self._clone.patient, cwd=self._command.folder)
        index, programs = self._rehearsal.index, self._command.programs()
        failed = FailedCommand(failure, snapshot, patient, index, self._day, programs, reason)
        return failed.leads()

    @cached_property
    def _project(self) -> Project | None:
        """Without --project, the code beside the command only says where to look."""
        if self._named_project or not self._command:
            return self._named_project
        from envdoctor.collect.code.reading import read_project

        try:
            return read_project(self._command.folder)
        except DoctorError:
            return None

    @cached_property
    def _day(self) -> datetime | None:
        return project_day(self._project, self._rehearsal.index)
