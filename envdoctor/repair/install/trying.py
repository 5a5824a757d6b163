"""Tries a variant on the copy, and judges it."""

import filecmp
import os
import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from envdoctor.base.errors import DoctorError
from envdoctor.base.text import listing, shorten
from envdoctor.checks.conflicts import MISSING
from envdoctor.checks.gpu.builds import CPU_ONLY
from envdoctor.examine.loop import CALLS, Examination, Scope
from envdoctor.model.finding import Finding
from envdoctor.model.installed import Packages
from envdoctor.model.packages import canonical
from envdoctor.repair.apply import records
from envdoctor.repair.install import harm
from envdoctor.repair.install.order import Order
from envdoctor.repair.install.placing import Placer
from envdoctor.repair.install.reach import reach_of
from envdoctor.repair.install.variant import Moves, Outcome, Variant
from envdoctor.repair.plan.failure_output import CommandResult
from envdoctor.repair.plan.limits import Limit, limits_of
from envdoctor.repair.rehearse.rehearsal import Rehearsal
from envdoctor.repair.treatment import Treatment

# What unrelated packages ship under one name by mistake, or share by design.
_SHARED = re.compile(
    r"(^|/)(__init__\.py[ci]?|__pycache__/.*|py\.typed|\.[^/]+|[A-Z][A-Z_-]+[^/]*|setup\.py)$"
    r"|\.(md|rst|txt|pyc)$|(^|/)(tests?|testing|docs?|examples?|benchmarks?|scripts|licenses?)/"
)


class Trier:
    """Each set of versions is examined once."""

    def __init__(self, treatment: Treatment, rehearsal: Rehearsal, order: Order) -> None:
        self._treatment, self._order, self._clone = treatment, order, rehearsal.clone
        self.testbed = treatment.testbed(rehearsal)
        self.start = self.testbed.examine()
        self.before = Packages(self.start.snapshot)
        self.placer = Placer(rehearsal, order, self.start.snapshot)
        self.rehearsals = 0
        self.limits = self._binding(
            limits_of(rehearsal.sources.project.binding, self.start.snapshot)
        )
        self._earlier = [treatment.first, self.start]  # the environment without the change
        self._looked_at: set[Scope] = set()
        self._outcomes: dict[frozenset[object], Outcome] = {}
        self._prepared: Variant | None = None
        self._on_copy: Moves | None = None

    def _binding(self, limits: list[Limit]) -> list[Limit]:
        """A version that the user names outranks the project's, and -U outranks a pin."""
        order, versions = self._order, self.before.versions
        overruled = {canonical(r.name) for r in self.placer.named if r.specifier or r.url}
        for limit in limits if order.upgrades else ():
            is_pin = f"{limit.name}==" in limit.text
            overruled |= {limit.name} & self.placer.names if is_pin else set()
        met = (w for w in limits if w.name not in versions or w.admits(versions[w.name]))
        return [limit for limit in met if limit.name not in overruled]

    def foresee(self, variant: Variant) -> Outcome:
        """What its versions alone show."""
        self._on_copy = self._prepared = None
        moves = self.placer.prepare(variant)
        self._prepared = variant
        harms = [*harm.over_conda(self.placer.pinned, self.before)]
        harms += harm.foreseen(moves, self.before, self.limits)
        return Outcome(variant, moves, tuple(harms))

    def is_prepared(self, variant: Variant) -> bool:
        return self._prepared == variant

    def examine(self, foreseen: Outcome) -> Outcome:
        """Install and examine the variant that was last foreseen."""
        key, self._prepared = frozenset(foreseen.moves.items()), None
        if key not in self._outcomes:
            outcome = self._examined(foreseen) if foreseen.moves else foreseen
            self._outcomes[key] = self._with_command(outcome)
            self._announce(self._outcomes[key])
        return self._outcomes[key].of(foreseen.variant)

    def _announce(self, outcome: Outcome) -> None:
        """A search can take minutes. A request that needs none passes in silence."""
        if outcome.seen and (outcome.harms or self.rehearsals > 1):
            result = harm.forecast(outcome.harms[0]) if outcome.harms else "nothing breaks"
            line = f"Attempt {self.rehearsals}, {outcome.variant}: {self.testbed.outward(result)}"
            self._treatment.dialogue.tell(shorten(line, 240))

    def settle_on(self, outcome: Outcome) -> None:
        """Leave the copy with that variant on it, and the treatment ready to check it again."""
        if self._on_copy != outcome.moves:
            self.placer.prepare(outcome.variant)
            if outcome.moves and self.placer.finish()[1] != outcome.moves:
                raise DoctorError("the index changed while this was tried; run this again")
        # The other packages were tried against these very files.
        self._treatment.scope = Scope(frozenset(outcome.moves))
        self._treatment.quick = self._treatment.request.quick

    def _examined(self, foreseen: Outcome) -> Outcome:
        self.rehearsals += 1
        step, moves = self.placer.finish()
        self._on_copy = moves
        self._treatment.dialogue.progress(f"On the copy: checking after {listing(moves, 3)}")
        scope = reach_of(moves, self.start.snapshot)
        outcome = self._judged(replace(foreseen, moves=moves, step=step), scope)
        assert outcome.seen
        put_off = any(each.what == CALLS for each in outcome.seen.verdict.skipped)
        failing = frozenset(name for f in outcome.seen.verdict.findings for name in f.breaks)
        if put_off and failing and not outcome.harms:  # by a fault that was there before
            return self._judged(outcome, replace(scope, failing=failing))
        return outcome

    def _judged(self, outcome: Outcome, scope: Scope) -> Outcome:
        treatment, installed = self._treatment, self.before.by_name.keys()
        treatment.scope, treatment.quick = scope, treatment.request.quick
        seen = self.testbed.examine()
        if crashed := [each for each in seen.verdict.skipped if each.crashed]:
            raise DoctorError(f"{crashed[0].what} failed: {crashed[0].reason}. Nothing was changed")
        if found := harm.new_findings(seen, self._earlier, self.testbed.outward):
            self._look_back(found, seen)
            found = harm.new_findings(seen, self._earlier, self.testbed.outward)
        found = [each for each in found if not self._is_asked_for(each, outcome)]
        staying = installed - outcome.moves.keys()
        harms = [*harm.lost_gpu_builds(self.start.snapshot, seen.snapshot)]
        harms += (each for each in found if harm.counts(each, staying, outcome.moves))
        if not any(each.id in harm.OVERWRITING for each in harms):
            harms[:0] = self._overwritten(outcome.moves, Packages(seen.snapshot))
        risks = tuple(each for each in found if each not in harms)
        return replace(outcome, harms=tuple(harms), risks=risks, seen=seen)

    def _look_back(self, found: list[Finding], seen: Examination) -> None:
        """The environment itself is tried only for the packages that now seem to be in trouble."""
        installed, treatment = self.before.by_name.keys(), self._treatment
        named = installed & {name for each in found for name in (*each.subjects, *each.breaks)}
        callers = installed & {each.user for each in seen.snapshot.references}
        scope = Scope(frozenset(named), frozenset(callers), frozenset(installed))
        if not treatment.quick and scope not in self._looked_at:
            self._looked_at.add(scope)
            treatment.scope = scope
            self._earlier.append(treatment.examine(treatment.patient, "Checking"))

    def _is_asked_for(self, finding: Finding, outcome: Outcome) -> bool:
        """A dependency that was to be left out, or a new CPU build that was named as such."""
        if finding.id == MISSING.id:
            is_unmet = finding.subjects[0] in outcome.variant.left_out and not finding.is_error
            is_loss = self.before.by_name.keys() & set(finding.breaks)
            return is_unmet or (self._order.without_dependencies and not is_loss)
        is_new = not self.before.by_name.keys() & set(finding.subjects)
        return finding.id == CPU_ONLY.id and is_new

    def _overwritten(self, moves: Moves, now: Packages) -> Iterator[Finding]:
        """The checks compare code that differs. This finds scripts, data and identical files."""
        clone = self._clone

        def files_of(name: str) -> set[str]:
            metadata = records.inside(clone.root, now.by_name[name].metadata_path)
            paths = records.recorded(clone.root, metadata) if metadata else ()
            return {path for path in paths if not _SHARED.search(path.rpartition("-packages/")[2])}

        for name in moves.keys() & now.by_name.keys():
            if not (taken := {path for path in files_of(name) if clone.was_there(path)}):
                continue
            old = self.before.get(name)
            if old and (metadata := records.inside(clone.root, old.metadata_path)):
                taken -= records.recorded(clone.original.prefix, metadata).keys()
            for other in now.by_name.keys() - moves.keys() if taken else ():
                is_meant = now.depends_on(name, other) or now.depends_on(other, name)
                if not is_meant and (shared := taken & files_of(other)):
                    yield harm.overwritten(name, other, sorted(map(posixpath.basename, shared)))
            if not old and (lost := self._unlisted(taken)):
                yield harm.over_unlisted(name, lost)

    def _unlisted(self, replaced: set[str]) -> list[str]:
        """Those that belonged to no distribution, and had other contents."""
        root, prefix = self._clone.root, self._clone.original.prefix
        places = (records.inside(root, each.metadata_path) for each in self.before.by_name.values())
        listed = {path for each in places if each for path in records.recorded(prefix, each)}
        pairs = ((os.path.join(prefix, p), os.path.join(root, p)) for p in replaced - listed)
        return sorted(
            old
            for old, new in pairs
            if os.path.isfile(old) and os.path.isfile(new) and not filecmp.cmp(old, new, False)
        )

    def _with_command(self, outcome: Outcome) -> Outcome:
        from envdoctor.repair.rehearse.verification import command_fails

        if outcome.harms or not (command := self._treatment.command):
            return outcome
        if (result := self.testbed.run_command()).done.ok:
            return outcome
        outcome = replace(outcome, failure=result)
        if _is_no_worse(result, self._command_before if outcome.moves else result):
            return outcome
        finding = command_fails(command.text, result, self.testbed.outward)
        summary = f"`{shorten(command.text, 120)}` would fail"
        return replace(outcome, harms=(replace(finding, summary=summary),))

    @cached_property
    def _command_before(self) -> CommandResult:
        self._on_copy = None
        self.placer.clear()
        return self.testbed.run_command()


def _is_no_worse(after: CommandResult, before: CommandResult) -> bool:
    same_ending = after.done.returncode == before.done.returncode
    has_same_errors = after.keys <= before.keys and bool(after.keys) == bool(before.keys)
    gets_as_far = after.failed <= before.failed and after.advance_on(before) >= 0
    return same_ending and has_same_errors and gets_as_far
