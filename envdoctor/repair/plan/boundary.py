"""From a clash to the releases worth trying, and how doubtful each is.

Both parties are followed in both directions. Their releases are read for the one in which the
missing name came or went, or in which the line that asks for it did. Where reading does not tell,
a few releases span the way, and the search bisects between them by running.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

from packaging.version import Version

from envdoctor.base.immutable import immutable
from envdoctor.base.text import listing
from envdoctor.base.versions import dotted
from envdoctor.installers.client import Index
from envdoctor.installers.http import IndexUnavailable
from envdoctor.knowledge.version_limits import limits_to_install
from envdoctor.model.actions import Install
from envdoctor.model.packages import Distribution
from envdoctor.model.releases import Release
from envdoctor.model.repair import Stop
from envdoctor.model.tags import supported_tags
from envdoctor.repair.plan.candidates import Cure, Doubt, Move, is_framework
from envdoctor.repair.plan.clashes import Clash, Clashes
from envdoctor.repair.plan.release_files import files_of
from envdoctor.repair.plan.releases import History, bisect, crosses_major, series, series_ends
from envdoctor.repair.plan.source_lookup import Files, Want, has
from envdoctor.rules.arrivals import latecomers

Test = Callable[[Files], bool | None]
_SERIES_READ = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48)  # back from the installed one
_MOST_GUESSES = 5  # on one way
_MOST_WANTS = 6


@immutable
class Options:
    cures: list[Cure]
    dead_end: Stop | None = None  # why no release of the provider can do


class _Way:
    """One package in one direction, with what reading has told of its releases."""

    def __init__(self, history: History, up: bool, day: datetime | None, test: Test | None) -> None:
        self.history, self.up, self.test = history, up, test
        self.guesses = history.guesses(up, day)
        self.answers: dict[Version, bool | None] = {}
        self.boundary: Release | None = None  # the nearest that passes the test
        self.found: Version | None = None  # the nearest of those that this Python can install

    def read(self, index: Index) -> None:
        releases = self.history.way(self.up)
        versions = [each.version for each in releases]
        if not (test := self.test):
            return

        def passes(place: int) -> bool:
            with files_of(index, releases[place]) as files:
                answer = self.answers[versions[place]] = test(files) if files else None
            return bool(answer)

        ends = series_ends(versions)
        marks = {*self.guesses, *versions[:1], *versions[-1:]}
        marks |= set() if self.up else {ends[n - 1] for n in _SERIES_READ if n <= len(ends)}
        try:
            low = 0
            for high in sorted(map(versions.index, marks)):
                if passes(high):
                    break
                low = high + 1
            else:
                return
            first = low + bisect(versions[low : high + 1], lambda n: passes(low + n))
            self.boundary = releases[first]
            usable = (n for n in range(first, len(versions)) if versions[n] in self.history.usable)
            if (place := next(usable, None)) is not None and (place == first or passes(place)):
                self.found = versions[place]
        except IndexUnavailable:
            self.answers.clear()  # half an answer must not rule anything out

    def close_up_to_the_boundary(self) -> None:
        if self.boundary:
            self.answers = {version: bool(answer) for version, answer in self.answers.items()}

    def open_before(self, goal: Version) -> list[Version]:
        """The releases nearer than `goal` that reading has not ruled out."""
        nearer = self.history.between(goal)
        closed = [v for v, answer in self.answers.items() if answer is False]
        closed = [v for v in closed if (v < goal if self.up else v > goal)]
        return [n for n in nearer if all(n > v if self.up else n < v for v in closed)]

    @property
    def is_closed(self) -> bool:
        """Whether reading has shown that nothing lies this way."""
        return not self.boundary and all(self.answers.get(v) is False for v in self.guesses)


class Boundaries:
    def __init__(self, clashes: Clashes, index: Index, reason: str) -> None:
        self._clashes, self._index, self._reason = clashes, index, reason
        self._python, self.latecomers = clashes.case.interpreter, latecomers(clashes.case.snapshot)

    def history(self, installed: Distribution | None) -> History | None:
        return History.of(installed, self._index, self._python) if installed else None

    def options(self, clash: Clash, day: datetime | None = None, doubt: float = 0) -> Options:
        """`day` is that of the user's own code. `doubt` is that in the clash itself."""
        with ThreadPoolExecutor(4) as pool:
            provider, user = pool.map(self.history, [clash.provider, clash.user])
            day = user.released if user else day
            wants = self._readable(clash)
            test = self._has(clash, wants) if wants else None
            asks = clash.request.is_gone_from if clash.request else None
            providing = [_Way(provider, up, day, test) for up in (False, True)] if provider else []
            since = provider.released if provider else None
            using = [_Way(user, up, since, asks) for up in (True, False)] if user else []
            list(pool.map(lambda way: way.read(self._index), [*providing, *using[:1]]))
        for way in providing if all(each.is_spelt_out for each in wants) else ():
            way.close_up_to_the_boundary()
        is_too_old = _is_too_old(providing, day)
        if using and is_too_old:
            using[1].read(self._index)
        cures: list[Cure] = []
        names = listing(map(str, wants or clash.wants), 2)
        late = {each.name for each in (provider, user) if each and each.name in self.latecomers}

        def doubt_of(way: _Way) -> float:
            return doubt + Doubt.SETTLED * bool(late and way.history.name not in late)

        for way in providing:
            basis = f"is the nearest release that has {names}"
            is_likely = way.up == is_too_old or bool(way.found)
            cures += self._along(way, basis, doubt_of(way), is_likely, is_final=True)
        for way in using:
            basis = f"is the nearest release that does without {names}"
            is_likely = way.up != is_too_old or (way.history.name in late and not wants)
            cures += self._along(way, basis, doubt_of(way) + Doubt.TIE, is_likely)
        dead_end = self._dead_end(providing, names) if test else None
        return Options(sorted(cures, key=lambda cure: cure.doubt), dead_end)

    def move(
        self,
        history: History,
        goal: Version,
        doubt: float,
        basis: str = "",
        nearer: Sequence[Version] = (),
    ) -> Cure:
        """Of two that are as likely, the one that disturbs less is less doubtful."""
        passed = {series(each) for each in (*history.between(goal), goal, history.version)}
        doubt += Doubt.MAJOR * crosses_major(history.version, goal) + min(len(passed), 9) / 100
        doubt += Doubt.FRAMEWORK * is_framework(history.name)
        company = self._company(history, goal)
        return Cure(
            (Install((history.requirement(goal), *company)),),
            self._reason,
            guess=True,
            doubt=doubt + Doubt.DRAGS * len(company),
            basis=basis and f"{history.name} {goal} {basis}",
            move=Move(history.name, history.version, goal),
            nearer=tuple(self.move(history, each, doubt) for each in nearer),
        )

    def _company(self, history: History, goal: Version) -> list[str]:
        """What that release is known to need, and its metadata leaves out."""
        limits = limits_to_install(history.name, goal.public)
        return [
            limit.needs.requirement
            for limit in limits
            if "import" in limit.breaks
            and not (limit.wheels_only and history.installed.conda_package)
            if (other := self._clashes.packages.get(limit.needs.project))
            if not limit.needs.admits(other.version)
        ]

    def _along(
        self, way: _Way, basis: str, doubt: float, is_likely: bool, is_final: bool = False
    ) -> Iterator[Cure]:
        """`is_final`: a release that fails the test cannot do. Otherwise it is only unlikely."""
        history, guess = way.history, doubt + Doubt.GUESS + (0 if is_likely else Doubt.UNLIKELY)
        if not history.releases:  # the installer may have a login, or a channel, that we lack
            wanted = f"{history.name}{'>' if way.up else '<'}{history.version}"
            doubt = guess + Doubt.FRAMEWORK * is_framework(history.name)
            yield Cure((Install((wanted,)),), self._reason, guess=True, doubt=doubt)
        if way.found:
            nearer = way.open_before(way.found)
            yield self.move(history, way.found, doubt + Doubt.READ, basis, nearer)
        guesses = [each for each in way.guesses if each != way.found]
        likely = [each for each in guesses if way.answers.get(each) is not False]
        for rank, goal in enumerate(likely[: 2 if way.boundary else _MOST_GUESSES]):
            yield self.move(history, goal, guess + rank, nearer=way.open_before(goal))
        if not (is_final or likely or way.found):  # it may keep the line, and no longer reach it
            for rank, goal in enumerate(guesses[:2]):
                nearer = history.between(goal)
                yield self.move(history, goal, guess + Doubt.UNLIKELY + rank, nearer=nearer)

    def _readable(self, clash: Clash) -> list[Want]:
        """What the installed release seems to have, and does not, is beyond reading."""
        wants = clash.wants[:_MOST_WANTS] if clash.provider else ()
        return [each for each in wants if not has(each, self._clashes.files_of)]

    def _has(self, clash: Clash, wants: Sequence[Want]) -> Test:
        def test(files: Files) -> bool | None:
            def files_with(module: str) -> Files | None:
                owner, top = self._clashes.packages.owner_of_module(module), module.split(".")[0]
                if owner and owner is not clash.provider:
                    return self._clashes.files_of(module)
                is_its_own = owner or any(each.dotted.split(".")[0] == top for each in wants)
                return files if is_its_own else None

            answers = {has(each, files_with) for each in wants}
            return False if False in answers else True if True in answers else None

        return test

    def _dead_end(self, ways: Sequence[_Way], names: str) -> Stop | None:
        if not ways or any(way.found for way in ways):
            return None
        name, platforms = ways[0].history.name, {t.platform for t in supported_tags(self._python)}
        for release in filter(None, (way.boundary for way in ways)):
            tags = [t for file in release.files for t in file.tags if t.platform in platforms]
            built = [re.fullmatch(r"cp(\d)(\d+)", tag.interpreter) for tag in tags]
            newest = max(((int(each[1]), int(each[2])) for each in built if each), default=None)
            summary = (
                f"{name} {release.version} is the nearest release that has {names}, and it has no"
                f" wheel for Python {self._python.short_version}."
            )
            last = dotted(newest) if newest else None
            summary += f" Its newest is for Python {last}." if last else ""
            return Stop("python", summary, last) if tags else None
        if all(way.is_closed for way in ways) and any(way.answers for way in ways):
            read = sum(len(way.answers) for way in ways)
            return Stop(
                "code", f"None of the {read} releases of {name} that were read has {names}."
            )
        return None


def _is_too_old(providing: Sequence[_Way], day: datetime | None) -> bool:
    """Whether the provider is too old for its user, and not too new."""
    if not providing:
        return False
    down, up = providing
    if down.boundary or up.boundary:
        return not down.boundary
    then = up.history.newest_on(day)
    return bool(then and then > up.history.version)
