"""The states that a search has put the copy in, what it learnt there, and how long it may go on."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import Protocol

from envdoctor.base.errors import DoctorError
from envdoctor.base.text import listing, shorten
from envdoctor.examine.loop import Examination
from envdoctor.model.finding import Finding
from envdoctor.model.repair import Rejection, Step, Stop
from envdoctor.model.snapshot import Snapshot
from envdoctor.repair.commands import describe, with_step
from envdoctor.repair.plan.candidates import Cure, Drags, Forbidden, Repeated, Unfit, Unreachable
from envdoctor.repair.plan.failure_output import CommandResult
from envdoctor.repair.plan.gpu import Refit
from envdoctor.repair.plan.leads import Leads

OUTAGES = 2  # failed downloads from the user's index, after which it is left alone
SECONDS, RUNS = 600.0, 10  # of a whole search, whichever takes longer


class Testbed(Protocol):
    """A copy of the environment, on which cures are stacked and taken back."""

    def try_cure(self, cure: Cure, snapshot: Snapshot, tried: set[object]) -> Step:
        """Put it on the stack, or raise Unfit and leave the stack as it was.

        `tried` collects the sets of versions that were tried, so that none is tried twice.
        """

    def take_back(self, keep: int) -> None:
        """All cures but the first `keep`."""

    def examine(self) -> Examination: ...

    def read(self) -> Snapshot:
        """What is installed, with nothing imported."""

    def run_command(self, without: Collection[str] = ()) -> CommandResult:
        """The user's own, less some variables."""

    def cures_for(
        self, finding: Finding, snapshot: Snapshot, warn: Callable[[Stop], None] = ...
    ) -> Iterable[Cure]:
        """`warn` is told where reading shows that the provider's releases cannot help."""

    def leads(self, failure: CommandResult, snapshot: Snapshot) -> Leads: ...

    def gpu_builds(self, snapshot: Snapshot) -> Refit: ...

    def outward(self, text: str) -> str:
        """With the copy's paths turned into the original's."""

    def inward(self, text: str) -> str:
        """The other way round."""


@dataclass(eq=False)
class State:
    """The copy, with the cures of `below` on it and one more."""

    below: "State | None" = None
    cure: Cure = field(default_factory=lambda: Cure((), ""))
    step: Step = field(default_factory=lambda: Step((), ""))
    examined: Examination | None = None
    snapshot: Snapshot | None = None  # enough to put another cure on top

    @property
    def seen(self) -> Examination:
        assert self.examined
        return self.examined

    @property
    def chain(self) -> list["State"]:
        """Those with a cure, from the first to this one."""
        return [*self.below.chain, self] if self.below else []

    @property
    def steps(self) -> tuple[Step, ...]:
        """As the plan shows them: two cures may make one step."""
        steps: list[Step] = []
        for each in self.chain:
            steps = with_step(steps, each.step)
        return tuple(steps)

    @property
    def versions(self) -> dict[str, str | None]:
        """Those that are not as they were."""
        changes = [change for each in self.chain for change in each.step.changes]
        old = {change.name: change.old for change in reversed(changes)}
        new = {change.name: change.new for change in changes}
        return {name: version for name, version in new.items() if version != old[name]}

    def __str__(self) -> str:
        changes = (str(change) for step in self.steps for change in step.changes)
        return listing(changes) or describe(self.cure)


@dataclass
class Allowance:
    """`seconds` is the user's own limit."""

    seconds: float | None = None
    clock: Callable[[], float] = time.monotonic
    runs: int | None = None  # of the user's command so far, once there is one to run

    def __post_init__(self) -> None:
        self._start = self.clock()

    @property
    def elapsed(self) -> float:
        return self.clock() - self._start

    @property
    def is_spent(self) -> bool:
        if self.seconds:
            return self.elapsed >= self.seconds
        return self.elapsed >= SECONDS and (self.runs is None or self.runs >= RUNS)


class Trail:
    """A state is put back on the testbed when it is needed there."""

    def __init__(self, testbed: Testbed, tell: Callable[[str], None]) -> None:
        self.testbed, self._tell = testbed, tell
        self.rejections: list[Rejection] = []
        self.attempts = 0
        self._held: list[State] = []
        self._outages: dict[str | None, list[str]] = defaultdict(list)  # None: the user's index

    def add(
        self, ids: tuple[str, ...], cure: Cure, below: State, tried: set[object]
    ) -> State | None:
        """None where it cannot be carried out, or has been. Raises Drags."""
        urls = (each.index_url for each in cure.installs if each.index_url)
        own_index = next((url.rpartition("/")[0] for url in urls), None)  # a framework's
        outages = self._outages[own_index]
        if cure.installs and len(outages) >= (1 if own_index else OUTAGES):
            return None
        snapshot = self.snapshot(below)
        self.go_to(below)
        try:
            step = self.testbed.try_cure(cure, snapshot, tried)
        except Drags:
            raise
        except Repeated:
            return None
        except Forbidden as error:
            why = self.testbed.outward(str(error))
            if not any((each.finding, each.why) == (ids[0], why) for each in self.rejections):
                self.rejections.append(Rejection(ids[0], describe(cure), why))
            return None
        except Unfit as error:
            is_news = str(error) not in outages
            outages += [str(error)] if isinstance(error, Unreachable) else []
            if is_news:
                self.announce(describe(cure))
                self.reject(ids[0], describe(cure), str(error))
            return None
        reason = ". ".join(filter(None, [step.reason, cure.basis]))
        self._held.append(State(below, cure, replace(step, cures=ids, reason=reason)))
        return self._held[-1]

    def go_to(self, state: State) -> None:
        chain = state.chain
        shared = sum(held is wanted for held, wanted in zip(self._held, chain, strict=False))
        self.testbed.take_back(keep=shared)
        del self._held[shared:]
        for each in chain[shared:]:
            assert each.below and each.below.snapshot
            try:
                self.testbed.try_cure(each.cure, each.below.snapshot, set())
            except Unfit as error:
                again = f"the copy could not be given {describe(each.cure)} a second time"
                raise DoctorError(f"{again} ({error}). Nothing was changed") from None
            self._held.append(each)

    def examine(self, state: State) -> Examination:
        if not state.examined:
            self.go_to(state)
            state.examined = self.testbed.examine()
            state.snapshot = state.examined.snapshot
        return state.examined

    def snapshot(self, state: State) -> Snapshot:
        if not state.snapshot:
            self.go_to(state)
            state.snapshot = self.testbed.read()
        return state.snapshot

    def announce(self, what: object, basis: str = "") -> None:
        self.attempts += 1
        self.say(f"Attempt {self.attempts}: {what}" + (f" ({basis})" if basis else ""))

    def outcome(self, text: str) -> None:
        self.say(f"  {text}")

    def reject(self, finding_id: str, tried: object, why: str) -> None:
        outward = self.testbed.outward
        rejection = Rejection(finding_id, outward(str(tried)), shorten(outward(why), 500))
        if rejection not in self.rejections:
            self.rejections.append(rejection)
        self.outcome(why)

    def say(self, line: str) -> None:
        indent = line[: len(line) - len(line.lstrip())]
        self._tell(indent + shorten(self.testbed.outward(line), 240))
