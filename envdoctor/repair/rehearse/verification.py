"""Decides which further changes make the user's own command pass.

1. The least doubtful change is made and the command is run. No set of versions is run twice.
2. If it fails as before, the shorter moves in that direction are ruled out too.
3. If it fails in another way, the search goes on from there as well: at once if it got further.
4. If it passes, the cure is made as small as will do, and kept unless a check shows harm.
"""

import contextlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from envdoctor.base.errors import DoctorError
from envdoctor.base.text import listing, shorten
from envdoctor.checks.project import COMMAND_FAILS
from envdoctor.explain.ranking import explain_text
from envdoctor.explain.reading import transcript_of
from envdoctor.model.actions import SetVariable
from envdoctor.model.finding import Evidence, Finding, Fix, Severity
from envdoctor.model.repair import Stop
from envdoctor.repair.commands import describe
from envdoctor.repair.plan.candidates import Cure, Doubt, Drags, Move
from envdoctor.repair.plan.failure_output import CommandResult
from envdoctor.repair.plan.leads import Leads
from envdoctor.repair.plan.releases import bisect
from envdoctor.repair.rehearse.agenda import Agenda, limits_of, within
from envdoctor.repair.rehearse.search import BISECTIONS, CureSearch
from envdoctor.repair.rehearse.shrinking import Shrinking
from envdoctor.repair.rehearse.trail import State

DEPTH = 10  # failures behind one another
_IDS = (COMMAND_FAILS.id,)
_SHORT = 30.0  # seconds: a command that passes so soon is run again, to see that it always does
_CANNOT_START = re.compile(
    r"(?m)^\S*sh: (?:-c: )?line \d+: (?:syntax error|unexpected EOF|cd: |\S+: No such file).*"
    r"|^\S+: can't open file .*|^.* is not recognized as an internal or external command"
    r"|^\S+: error: the following arguments are required.*|^ERROR: file or directory not found.*"
    r"|^make: \*\*\* No (?:rule to make target|targets specified).*"
)


@dataclass
class _Failure:
    """A state in which the command fails, and from which the search goes on."""

    state: State
    result: CommandResult
    leads: Leads
    depth: int = 0
    base: float = 0  # of the doubt in its cures
    in_vain: list[Move] = field(default_factory=list)

    def rules_out(self, cure: Cure) -> bool:
        move = cure.move
        return any(
            move
            and move.name == each.name
            and min(each.old, each.new) <= move.new <= max(each.old, each.new)
            for each in self.in_vain
        )


class Verification:
    def __init__(self, search: CureSearch) -> None:
        self._search, self._trail, self._testbed = search, search.trail, search.testbed
        self._agenda: Agenda[_Failure] = Agenda()
        self._tried: set[object] = set()
        self._results: dict[object, CommandResult] = {}
        self._furthest: _Failure | None = None
        self._passing: State | None = None  # while it is being made smaller, or checked
        self._dead_end: Stop | None = None
        self._alone: list[Cure] = []  # with evidence for them, as the only change
        self.variables: tuple[str, ...] = ()  # without which the command passes

    def run(self) -> CommandResult | None:
        """None if the command passes as the search leaves the copy; else how it first failed."""
        start = self._search.state
        self._search.allowance.runs = 0
        first = self._results[_key(start)] = self._run(start)
        if first.done.ok:
            if not start.steps and first.done.seconds < _SHORT:
                self._require_same_again(start, first)
            return None
        self._require_use_of_the_copy(first)
        snapshot = start.seen.snapshot
        leads = self._testbed.leads(first, snapshot) if snapshot.interpreter else Leads()
        if not any(not each.guess for each in leads.cures):
            require_start(first)
        if not leads.is_steady:
            self._require_same_again(start, first)
        self._trail.say(f"Your command fails: {first.headline}")
        self._alone = [each for each in leads.cures if each.basis]
        self._go_on_from(_Failure(start, first, leads), has_advanced=True)
        cured = self._cure()
        self._search.keep(cured or start)
        return None if cured else first

    def stop(self) -> Stop:
        """Where the search stands, without a cure."""
        left, furthest = tuple(self._agenda.left), self._furthest
        stop = self._dead_end or Stop("exhausted", "Every change that it points to was tried.")
        if left:
            stop = Stop("limit", "The search has reached its limit.", untried=left)
        if self._passing:
            return replace(stop, reached=f"It passes with: {self._passing}.", untried=())
        if furthest and furthest.depth:
            then = self._testbed.outward(furthest.result.headline)
            stop = replace(stop, reached=f"With {furthest.state} it gets further, to: {then}")
        return stop

    def _cure(self) -> State | None:
        for failure, cure in self._agenda:
            if failure.rules_out(cure):
                continue
            if self._search.allowance.is_spent:
                self._agenda.offer(failure, [], what=describe(cure))
                break
            try:
                state = self._attempt(failure, cure)
            except Drags as drags:
                self._agenda.postpone(failure, cure, drags)
                continue
            if state and (cured := self._follow(failure, state)):
                return cured
        return None

    def _attempt(self, failure: _Failure, cure: Cure) -> State | None:
        """None where it cannot be made, has been, or changes nothing about the failure."""
        state = self._trail.add(_IDS, cure, failure.state, self._tried)
        if not state or _key(state) in self._results:
            return None
        result = self._result(state)
        if result.done.ok or not (result.is_like(failure.result) or result.done.timed_out):
            return state
        failure.in_vain += filter(None, [cure.move])
        return None

    def _follow(self, failure: _Failure, state: State) -> State | None:
        """From a state in which the failure is gone."""
        result = self._result(state)
        if not result.done.ok and result.advance_on(failure.result) <= 0:
            state = self._without_overshooting(failure, state)
            result = self._result(state)
        if result.done.ok:
            return self._settle(failure, state)
        advance, snapshot = result.advance_on(failure.result), self._trail.snapshot(state)
        if failure.depth < DEPTH and snapshot.interpreter:
            leads = self._testbed.leads(result, snapshot)
            base = failure.base - Doubt.GUESS if advance > 0 else self._agenda.doubt + Doubt.MAJOR
            if advance < 0:  # the change broke something, which may have to follow it
                founded = [each for each in leads.cures if each.doubt < Doubt.GUESS]
                leads, base = Leads(founded), self._agenda.doubt + Doubt.DRAGS
            self._go_on_from(_Failure(state, result, leads, failure.depth + 1, base), advance > 0)
        return None

    def _without_overshooting(self, failure: _Failure, state: State) -> State:
        """A long move may have cured this failure and brought another, and a shorter one not."""
        cure, found = state.cure, [state]

        def is_past(place: int) -> bool:
            if self._result(found[-1]).done.ok or self._search.allowance.is_spent:
                return True
            with contextlib.suppress(Drags):
                nearer = replace(cure.nearer[place], nearer=cure.nearer[:place])
                if after := not failure.rules_out(nearer) and self._attempt(failure, nearer):
                    found.append(after)
                    return True
            return False

        if not cure.basis:
            bisect(cure.versions, is_past, BISECTIONS)
        return found[-1]

    def _go_on_from(self, failure: _Failure, has_advanced: bool) -> None:
        leads = self._with_variables_tried(failure) if has_advanced else failure.leads
        if has_advanced:
            self._furthest, self._dead_end = failure, leads.dead_end
            if leads.dead_end:
                self._agenda.clear()
        limits = limits_of(failure.state.cure) if failure.depth else ()
        self._agenda.offer(failure, within(limits, leads.cures), failure.base)
        for each in leads.reserves:
            cures = within(limits, each.cures)
            self._agenda.offer(failure, cures, failure.base, each.doubt, each.what)

    def _with_variables_tried(self, failure: _Failure) -> Leads:
        leads, errors = failure.leads, (f for f in self._search.state.seen.verdict.findings)
        actions = (action for each in errors if each.is_error for action in each.actions)
        unset = (each.name for each in actions if isinstance(each, SetVariable) and not each.value)
        if leads.dead_end or not (names := tuple(dict.fromkeys([*leads.variables, *unset]))):
            return leads
        self._trail.announce(f"without {listing(names)}")
        if not (result := self._run(failure.state, names)).done.ok:
            self._trail.outcome(f"the command still fails: {result.headline}")
            return leads
        self._trail.outcome("the command passes")
        self.variables = names
        summary = f"It passes without {listing(names)}. Unset that, here and wherever it is set."
        absent = [each for each in leads.cures if not each.guess]
        return Leads(absent, dead_end=Stop("variable", summary))

    def _settle(self, failure: _Failure, state: State) -> State | None:
        """Rule 4."""
        if not failure.leads.is_steady:
            self._require_same_again(state, self._result(state))

        def passes(each: State) -> bool:
            if is_ok := self._result(each).done.ok:
                self._passing = each
            return is_ok

        self._passing = state
        shrinking = Shrinking(self._search, passes, failure.rules_out)
        for each in dict.fromkeys([shrinking.smallest(state, self._alone), state]):
            if (harmless := self._search.made_harmless(each)) and passes(harmless):
                return harmless
        self._passing = None
        return None

    def _result(self, state: State) -> CommandResult:
        if (key := _key(state)) not in self._results:
            self._trail.announce(state, state.cure.basis)
            result = self._results[key] = self._run(state)
            if result.done.ok:
                self._trail.outcome("the command passes")
            else:
                why = f"the command still fails: {result.headline}"
                self._trail.reject(COMMAND_FAILS.id, state, why)
        return self._results[key]

    def _run(self, state: State, without: Sequence[str] = ()) -> CommandResult:
        self._trail.go_to(state)
        allowance = self._search.allowance
        allowance.runs = (allowance.runs or 0) + 1
        return self._testbed.run_command(without)

    def _require_same_again(self, state: State, first: CommandResult) -> None:
        second = self._run(state)
        if first.done.ok != second.done.ok:
            failure = self._testbed.outward((second if first.done.ok else first).headline)
            raise DoctorError(
                f"the command passes and fails by turns with the same packages ({failure}), so it"
                " cannot prove a cure. Give one that fails every time. Nothing was changed"
            )

    def _require_use_of_the_copy(self, failure: CommandResult) -> None:
        python = self._search.state.seen.snapshot.interpreter
        original = tuple(map(self._testbed.outward, python.site_packages)) if python else ()
        if any(file.startswith(original) for error in failure.errors for file in error.files):
            prefix = self._search.original.snapshot.environment.prefix
            raise DoctorError(
                f"the command goes on using {prefix} while a copy is active, so no"
                " cure can be tried. Have it call plain `python`. Nothing was changed"
            )


def require_start(result: CommandResult) -> None:
    done, said = result.done, _CANNOT_START.search(result.text)
    has_crashed = any(error.files for error in result.errors)
    if (said or done.returncode in (126, 127)) and not has_crashed:
        why = said[0] if said else result.headline
        raise DoctorError(f"the command cannot start ({why}). Nothing was changed")


def _key(state: State) -> object:
    return frozenset(state.versions.items())


def command_fails(command: str, failure: CommandResult, outward: Callable[[str], str]) -> Finding:
    """Why it does, as far as `explain` can say."""
    causes = explain_text(transcript_of(outward(failure.done.output))).causes
    evidence = [Evidence(outward(failure.headline), "the command's output")]
    evidence += [Evidence(each.summary, "envdoctor explain") for each in causes[:1]]
    advice = causes[0].advice if causes else "Run it yourself, to see all that it says."
    if failure.done.timed_out:
        advice = "Give it more time with --timeout, or give a shorter command."
    return COMMAND_FAILS.finding(
        causes[0].subjects if causes else (),
        f"`{shorten(command, 120)}` fails, and no change was found that cures it",
        evidence,
        Fix(advice),
        severity=Severity.ERROR,
    )
