"""Finds the variant that is nearest to a request and does no harm.

1. The request is tried as the installer would meet it, but for a framework's build.
2. Against its first harm, each remedy is tried in turn. One that ends this harm and shows another
   is searched on from.
3. A package that was held back is then let up to the last release that does no harm.
4. An upgrade that upgrades nothing is no answer, and one that would go down is not tried.
"""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import replace

from envdoctor.base.errors import DoctorError
from envdoctor.base.text import listing, shorten
from envdoctor.model.finding import Finding
from envdoctor.model.repair import Rejection
from envdoctor.model.requirements import parse_or_none, parse_version, requirement_name
from envdoctor.repair.install.builds import Builds
from envdoctor.repair.install.harm import forecast
from envdoctor.repair.install.remedies import Remedies, Remedy
from envdoctor.repair.install.trying import Trier
from envdoctor.repair.install.variant import Moves, Outcome, Variant
from envdoctor.repair.plan import proof
from envdoctor.repair.plan.candidates import Unfit, Unreachable
from envdoctor.repair.plan.limits import forbidding
from envdoctor.repair.plan.releases import bisect

REHEARSALS = 16  # in looking for a harmless variant
NARROWINGS = 8  # further ones, in looking for the last harmless release of one package
DEPTH = 6  # harms behind one another
_RISKS_TRIED = 3


class Search:
    def __init__(self, trier: Trier, builds: Builds, upgrades: bool) -> None:
        self._trier, self._builds, self._upgrades = trier, builds, upgrades
        self._remedies = Remedies(trier, builds)
        self.rejections: list[Rejection] = []
        self.breaks: tuple[Finding, ...] = ()  # what the request would, as it stands
        self._tried: set[Variant] = set()
        try:
            self.asked = trier.foresee(Variant())
        except Unfit as error:
            why = str(error).rstrip(".")
            raise DoctorError(f"this cannot be installed: {why}. Nothing was changed") from None

    @property
    def is_exhausted(self) -> bool:
        return self._trier.rehearsals >= REHEARSALS

    def run(self) -> Outcome | None:
        moves = self.asked.moves
        self.breaks = (*self._builds.misfits(moves), *self.asked.harms)
        is_unfit = any(each.area == "gpu" for each in self.breaks)
        for variant in self._builds.before_the_usual(moves):
            if found := self._solve(self._with_label(variant), REHEARSALS, 0):
                return found
        if is_unfit:
            return None
        if found := self._solve(Variant(), REHEARSALS, 0):
            return self._with_fewer_risks(found)
        return None if self.breaks or not self.rejections else self._past_a_refusal()

    def _past_a_refusal(self) -> Outcome | None:
        """The request resolves, and cannot be carried out."""
        why = self.rejections[-1].why
        if not (remedies := list(self._remedies.sparing(why, self.asked))):
            raise DoctorError(f"{why.rstrip('.')}. Nothing was changed")
        sparing = remedies[0].change + Variant(notes=(f"As asked, {why}.",))
        return self._solve(sparing, REHEARSALS, 0)

    def _with_label(self, variant: Variant) -> Variant:
        """Beside a PyTorch that stays, its companions must be of the same build."""
        with contextlib.suppress(Unfit):
            if variant.limits and not variant.added:
                labelled = self._builds.with_label(self._trier.foresee(variant).moves)
                return variant + (labelled or Variant())
        return variant

    def _solve(self, variant: Variant, most: int, depth: int) -> Outcome | None:
        """`most` is the count of rehearsals at which it gives up."""
        outcome = self._try(variant)
        if outcome and outcome.harms:
            return self._remedy(outcome, most, depth)
        return outcome if outcome and self._is_progress(outcome) else None

    def _remedy(self, harmful: Outcome, most: int, depth: int) -> Outcome | None:
        finding, trier = harmful.harms[0], self._trier
        stuck: set[str] = set()  # of an upgrade: no later release of these is harmless
        for remedy in self._remedies.against(finding, harmful):
            if trier.rehearsals >= most:
                break
            if (variant := harmful.variant + remedy.change) in self._tried:
                continue
            if _held_back(remedy) & stuck or self._is_forbidden(remedy, finding):
                continue
            self._tried.add(variant)
            if not (outcome := self._try(variant)):
                continue
            if not outcome.harms:
                outcome = self._narrowed(remedy, harmful, outcome)
                if self._is_progress(outcome):
                    return outcome
                stuck |= _held_back(remedy)
            elif depth < DEPTH and _has_moved_on(finding, harmful, outcome):
                share = (trier.rehearsals + most + 1) // 2 if outcome.seen else most
                if found := self._remedy(outcome, share, depth + 1):
                    return found
        return None

    def _try(self, variant: Variant) -> Outcome | None:
        trier, is_as_asked = self._trier, variant == Variant()
        try:
            is_prepared = is_as_asked and trier.is_prepared(variant)
            outcome = self.asked if is_prepared else trier.foresee(variant)
            if self._goes_down(outcome):
                return None
            outcome = outcome if outcome.harms else trier.examine(outcome)
        except Unreachable as error:
            raise DoctorError(f"{error}. Nothing was changed") from None
        except Unfit as error:
            self._reject(self.breaks[0].id if self.breaks else "", str(variant), str(error))
            return None
        if outcome.harms and (is_as_asked or not self.breaks):
            self.breaks = outcome.harms
        if outcome.harms and not is_as_asked:
            tried = listing(map(str, outcome.step.changes)) if outcome.step else str(variant)
            self._reject(outcome.harms[0].id, tried, forecast(outcome.harms[0]))
        return outcome

    def _is_forbidden(self, remedy: Remedy, finding: Finding) -> bool:
        """By the project's files. Each of their limits is named once."""
        added = filter(None, map(parse_or_none, remedy.change.added))
        limit = forbidding(self._trier.limits, added)
        if limit and not any(each.why == str(limit) for each in self.rejections):
            self._reject(finding.id, f"another release of {limit.name}", str(limit))
        return limit is not None

    def _goes_down(self, outcome: Outcome) -> bool:
        names = self._trier.placer.names if self._upgrades else set()
        return bool(names & (_lowered(outcome.moves) - _lowered(self.asked.moves)))

    def _is_progress(self, outcome: Outcome) -> bool:
        wanted = self._trier.placer.names & self.asked.moves.keys()
        return not (self._upgrades and wanted) or not wanted.isdisjoint(outcome.moves)

    def _narrowed(self, remedy: Remedy, harmful: Outcome, best: Outcome) -> Outcome:
        """Bisects the releases between the one that does no harm and the one that does."""
        name = remedy.bounded or ""
        if name not in harmful.moves:
            return best
        old, bad = harmful.moves[name]
        good = parse_version((best.moves[name].new if name in best.moves else old) or "")
        history = self._remedies.history(name, bad) if good and bad else None
        if not (good and history and good < history.version):
            return best
        versions, found = [*history.between(good), good], [best]

        def is_harmless(place: int) -> bool:
            outcome = self._try(harmful.variant + Variant((f"{name}<={versions[place].public}",)))
            found.extend([outcome] if outcome and not outcome.harms else [])
            return not (outcome and outcome.harms)  # one that cannot be resolved is too low

        bisect(versions, is_harmless, NARROWINGS)
        return found[-1]

    def _with_fewer_risks(self, found: Outcome) -> Outcome:
        def remedies() -> Iterator[tuple[Finding, Remedy]]:
            for risk in found.risks:
                yield from ((risk, each) for each in self._remedies.for_risk(risk, found))

        noted, breaks = len(self.rejections), self.breaks
        for risk, remedy in itertools.islice(remedies(), _RISKS_TRIED):
            outcome = self._try(found.variant + remedy.change)
            if outcome and not outcome.harms and len(outcome.risks) < len(found.risks):
                found, breaks = outcome, breaks or (risk,)
                break
        self.rejections, self.breaks = self.rejections[:noted], breaks
        return found

    def _reject(self, finding: str, tried: str, why: str) -> None:
        outward = self._trier.testbed.outward
        new = Rejection(finding, outward(tried), shorten(outward(why), 400))
        if not any(replace(each, finding=finding) == new for each in self.rejections):
            self.rejections.append(new)


def _held_back(remedy: Remedy) -> set[str]:
    """Its one package, if it does nothing but limit that."""
    first = remedy.change.limits[:1]
    return set(map(requirement_name, first)) if remedy.change == Variant(first) else set()


def _lowered(moves: Moves) -> set[str]:
    versions = {name: [parse_version(each or "") for each in move] for name, move in moves.items()}
    return {name for name, (old, new) in versions.items() if old and new and new < old}


def _has_moved_on(finding: Finding, before: Outcome, after: Outcome) -> bool:
    if before.failure and after.failure:
        is_another = not after.failure.is_like(before.failure)
        return is_another and after.failure.advance_on(before.failure) >= 0
    return proof.key(finding) not in map(proof.key, after.harms)
