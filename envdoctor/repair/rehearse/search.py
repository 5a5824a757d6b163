"""Decides which cures of the findings to keep. A `Testbed` carries them out, on a copy.

The findings are taken one at a time, and the cures of each by their doubt.

1. A cure is kept if its finding goes, nothing that worked breaks, and no new error shows.
2. If a new error shows, that is cured in turn, and the cures are judged together by rule 1.
   A guess that breaks something waits for that until the likeliest of the others have been tried.
3. Failing that, a cure that breaks nothing and is progress is kept: at once if a check prescribed
   it, and if it is a guess, only when no other does better.
4. A move that works is shortened, by bisection, to the nearest release that does.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from envdoctor.base.immutable import immutable
from envdoctor.base.text import listing
from envdoctor.examine.loop import Examination
from envdoctor.model.actions import Rebuild
from envdoctor.model.finding import Finding
from envdoctor.model.installed import Packages
from envdoctor.model.repair import Rejection, Step, Stop
from envdoctor.repair.commands import describe
from envdoctor.repair.plan import proof
from envdoctor.repair.plan.candidates import (
    Cure,
    Doubt,
    Drags,
    combined_cure,
    is_certain,
    is_framework,
    own_actions,
)
from envdoctor.repair.plan.gpu import needs_other_build
from envdoctor.repair.plan.releases import bisect
from envdoctor.repair.rehearse.agenda import Agenda, limits_of, within
from envdoctor.repair.rehearse.trail import Allowance, State, Testbed, Trail
from envdoctor.repair.request import Goal

REHEARSALS = 12  # for one cause, with those that curing it uncovers
BISECTIONS = 4  # further ones, in looking for the nearest release
DEPTH = 4  # causes behind one another
FOLLOW_UPS = 6  # rehearsals of what a change for the user's command breaks
GPU = "gpu"  # stands for a finding's id in the step that `--gpu` adds


@dataclass
class _Budget:
    left: int

    @contextlib.contextmanager
    def reserving(self, reserved: int) -> Iterator[None]:
        """So that one line of search cannot use up what the later ones need."""
        self.left -= reserved
        yield
        self.left += reserved


@immutable
class _Problem:
    ids: tuple[str, ...]
    unsolved: Callable[[Examination], str | None]  # says what is still wrong
    breaks: frozenset[str] = frozenset()
    subjects: frozenset[str] = frozenset()


class CureSearch:
    """`state` has the cures that are kept, and between calls the testbed is in that state."""

    def __init__(
        self,
        testbed: Testbed,
        goal: Goal,
        original: Examination,
        allowance: Allowance | None = None,
        tell: Callable[[str], None] = lambda line: None,
    ) -> None:
        self.testbed, self.goal, self.original = testbed, goal, original
        self.trail, self.allowance = Trail(testbed, tell), allowance or Allowance()
        self.rejections = self.trail.rejections
        self.start = self.state = State()
        self.stop: Stop | None = None  # why a finding is left, where more is known than that
        self.agenda: Agenda[State | None] = Agenda()  # these four are for the problem in hand
        self._budget = _Budget(0)
        self._fallback: State | None = None
        self._tried: set[object] = set()
        self._handled: set[proof.Key] = set()
        findings = original.verdict.findings
        # With no finding to cure, the copy is taken to be as sound until a change seems to harm it.
        self._is_presumed = not (goal.gpu or any(f.is_error or goal.wants(f) for f in findings))
        if self._is_presumed:
            snapshot = replace(self.trail.snapshot(self.start), trials=original.snapshot.trials)
            self.start.examined = Examination(snapshot, original.verdict)
        else:
            self.trail.examine(self.start)
            self._leave_out_what_the_copy_changes()

    def run(self) -> None:
        """A framework's build is chosen once its files are sound, and may cure what is left."""
        self._cure_findings(self._comes_before_builds)
        self._replace_builds()
        self._cure_findings(lambda finding: True)

    def made_harmless(self, state: State) -> State | None:
        """For a change that no check asks for: itself, or with the cures of what it breaks."""
        known = set(map(proof.key, self.goal.of(self.state.seen.verdict)))

        def unsolved(seen: Examination) -> str | None:
            back = (f for f in self.goal.of(seen.verdict) if not f.is_error)
            return next((f"then {f.summary}" for f in back if proof.key(f) in cured), None)

        cured = set(map(proof.key, self.goal.of(self.start.seen.verdict))) - known
        self._budget, self._tried = _Budget(FOLLOW_UPS), set()
        errors = proof.new_errors(self.state.seen.verdict, self.trail.examine(state).verdict)
        if self._is_presumed and (errors or self._broken(state)):
            self.start.examined, self._is_presumed = None, False
            self.trail.examine(self.start)
        return self._weigh(_Problem(state.step.cures, unsolved), state, 1, is_strict=True)

    def keep(self, state: State) -> None:
        self.trail.go_to(state)
        self.state = state

    def _leave_out_what_the_copy_changes(self) -> None:
        """What only the copy shows comes of its being one. What it hides cannot be proved cured."""
        on_copy = self.start.seen.verdict.findings
        real = set(map(proof.key, self.original.verdict.findings))
        for finding in on_copy:
            if proof.key(finding, self.testbed.outward) not in real:
                self._handled.add(proof.key(finding))
        shown = set(map(proof.key, on_copy))
        for finding in self.goal.of(self.original.verdict):
            is_shown = proof.key(finding, self.testbed.inward) in shown
            if finding.fix and own_actions(finding) and not is_shown:
                why = "a copy of the environment does not show it, so no cure can be tried"
                self.rejections.append(Rejection(finding.id, finding.fix.summary, why))

    def _cure_findings(self, is_due: Callable[[Finding], bool]) -> None:
        def pending() -> list[Finding]:
            curable = filter(own_actions, self.goal.of(self.state.seen.verdict))
            return [f for f in curable if is_due(f) and proof.key(f) not in self._handled]

        if len(certain := list(filter(is_certain, pending()))) > 1:  # one rehearsal may do for all
            noted = len(self.rejections)
            self._solve(_problem(certain), [combined_cure(certain)], 1)
            del self.rejections[noted:]  # if not, each gets a try of its own
        while finding := next(iter(pending()), None):
            self._handled.add(proof.key(finding))
            before, stops = self.state, list[Stop]()
            cures = self.testbed.cures_for(finding, before.seen.snapshot, stops.append)
            self._solve(_problem([finding]), cures, REHEARSALS)
            self.stop = stops[0] if stops and self.state is before else self.stop

    def _comes_before_builds(self, finding: Finding) -> bool:
        """It is no use fetching libraries or companions for a build that is about to go."""
        if any(isinstance(each, Rebuild) for each in own_actions(finding)):
            return False
        going = {name for each in self._unfit_builds() for name in each.subjects}
        return finding.area != "gpu" or going.isdisjoint(finding.subjects)

    def _unfit_builds(self) -> list[Finding]:
        found = filter(needs_other_build, self.state.seen.verdict.findings)
        return [each for each in found if self.goal.gpu or self.goal.wants(each)]

    def _replace_builds(self) -> None:
        snapshot, blamed = self.state.seen.snapshot, self._unfit_builds()
        if not (self.goal.gpu or blamed):
            return
        refit = self.testbed.gpu_builds(snapshot)

        def unsolved(seen: Examination) -> str | None:
            if len(refit.builds(seen.snapshot)) < len(refit.builds(snapshot)):
                return "a framework would be lost"
            return next(iter(refit.misfits(seen.snapshot)), None)

        if refit.misfits(snapshot):
            ids = tuple(dict.fromkeys(each.id for each in blamed)) or (GPU,)
            self._solve(_Problem(ids, unsolved), refit.cures(self.goal.nightly), REHEARSALS)

    def _solve(self, problem: _Problem, cures: Iterable[Cure], rehearsals: int) -> None:
        self._budget, self._fallback, self._tried = _Budget(rehearsals), None, set()
        self.agenda = Agenda()
        self.agenda.offer(None, cures)
        solved = self._first_that_works(problem, self.agenda, self.state, 1)
        if not solved:
            is_cut_short = self.allowance.is_spent or self._budget.left <= 0
            if is_cut_short and (left := tuple(self.agenda.left)):
                self.stop = Stop("limit", "The search has reached its limit.", untried=left)
        self.agenda.clear()
        self.keep(self._nearest(problem, solved) if solved else self._fallback or self.state)

    def _first_that_works(
        self, problem: _Problem, agenda: Agenda[State | None], before: State, depth: int
    ) -> State | None:
        """The agenda holds a state beside its cure where that has been rehearsed, and waits."""
        for waiting, cure in agenda:
            if self._budget.left <= 0 or (cure.guess and self.allowance.is_spent):
                agenda.offer(waiting, [], what=describe(cure))
                break
            try:
                after = waiting or self._rehearse(problem, cure, before)
            except Drags as drags:
                agenda.postpone(None, cure, drags)
                continue
            if not after:
                continue
            broken = self._broken(after)
            if broken and cure.guess and not (waiting or problem.unsolved(after.seen)):
                self.trail.reject(problem.ids[0], after, f"it breaks {listing(broken)}")
                agenda.offer(after, [cure], agenda.doubt - cure.doubt + Doubt.DRAGS)
            elif solved := self._weigh(problem, after, depth):
                return solved
        return None

    def _rehearse(self, problem: _Problem, cure: Cure, before: State) -> State | None:
        """Only a cure that gets as far as being examined counts against the budget."""
        if after := self.trail.add(problem.ids, cure, before, self._tried):
            self._budget.left -= 1
            self.trail.announce(after, cure.basis)
            self.trail.examine(after)
        return after

    def _broken(self, state: State) -> list[str]:
        return proof.regressions(self.state.seen.snapshot, state.seen.snapshot)

    def _weigh(
        self, problem: _Problem, after: State, depth: int, is_strict: bool = False
    ) -> State | None:
        """Rules 1 to 3. They compare with the state that was last kept."""
        kept, now, cure = self.state.seen, after.seen, after.cure
        broken, uncovered = self._broken(after), proof.new_errors(kept.verdict, now.verdict)
        if why := problem.unsolved(now) or _needless_loss(problem, after.step, uncovered):
            self.trail.reject(problem.ids[0], after, why)
            return None
        starts_again = now.snapshot.interpreter and not kept.snapshot.interpreter
        is_left_to_user = not cure.guess and all(map(_is_for_user, uncovered))
        if starts_again or (not broken and (not uncovered or is_left_to_user)):
            self.trail.outcome("nothing else breaks" if is_strict else "it cures the finding")
            return after

        why = f"it breaks {listing(broken)}" if broken else f"then {uncovered[0].summary}"
        behind = next(filter(own_actions, uncovered), None)
        if behind and depth < DEPTH:
            self.trail.outcome(f"then {behind.summary}, which is cured next")
            if solved := self._cure_behind(problem, behind, after, depth):
                return solved
        if not (broken or is_strict) and _is_progress(problem, uncovered):
            if not cure.guess:
                return after
            if depth == 1:
                self._fallback = self._fallback or after
        self.trail.reject(problem.ids[0], after, why)
        return None

    def _cure_behind(
        self, problem: _Problem, finding: Finding, state: State, depth: int
    ) -> State | None:
        """Cure what `state` uncovered, without reversing its cures or moving a framework."""
        snapshot, agenda = state.seen.snapshot, Agenda[State | None]()
        frameworks = (each.pin for each in Packages(snapshot).active if is_framework(each.name))
        limits = (*limits_of(state.cure), *frameworks)
        agenda.offer(None, within(limits, self.testbed.cures_for(finding, snapshot)))
        with self._budget.reserving(self._budget.left // 2):
            return self._first_that_works(_problem([finding], problem), agenda, state, depth + 1)

    def _nearest(self, problem: _Problem, solved: State) -> State:
        """Rule 4, for a cure that needed no other."""
        cure, found = solved.cure, [solved]
        if solved.below is not self.state:
            return solved

        def works(place: int) -> bool:
            with contextlib.suppress(Drags):
                is_allowed = not self.allowance.is_spent
                after = is_allowed and self._rehearse(problem, cure.nearer[place], self.state)
                if after and self._weigh(problem, after, DEPTH):
                    found.append(after)
                    return True
            return False

        bisect(cure.versions, works, BISECTIONS, is_likely=bool(cure.basis))
        return found[-1]


def _problem(findings: list[Finding], outer: _Problem | None = None) -> _Problem:
    """That of being rid of `findings`, with `outer` staying solved."""

    def unsolved(seen: Examination) -> str | None:
        if any(proof.persists(each, seen.verdict) for each in findings):
            return "the finding remains"
        return outer.unsolved(seen) if outer else None

    ids = tuple(dict.fromkeys(each.id for each in findings))
    breaks = frozenset(name for each in findings for name in each.breaks)
    return _Problem(ids, unsolved, breaks, combined_cure(findings).at_fault)


def _needless_loss(problem: _Problem, step: Step, uncovered: list[Finding]) -> str | None:
    """A patch is not the fault if, without it, the same things fail."""
    patched = [each.name for each in step.changes if each.patched]
    still = [each for each in uncovered if problem.breaks & set(each.breaks)]
    if patched and still:
        return f"the patch to {listing(patched)} is not at fault: without it, {still[0].summary}"
    return None


def _is_progress(problem: _Problem, uncovered: list[Finding]) -> bool:
    """Whether what the finding was about works now, or waits for what only the user can do."""
    failing = {name for each in uncovered for name in each.breaks or each.subjects}
    some_work_now = bool(problem.breaks - failing)
    subject_still_fails = bool(problem.breaks & problem.subjects & failing)
    return (some_work_now and not subject_still_fails) or all(map(_is_for_user, uncovered))


def _is_for_user(finding: Finding) -> bool:
    return bool(finding.actions and not own_actions(finding))
