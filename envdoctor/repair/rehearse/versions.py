"""The smallest consistent set of versions that meets a request. uv does the resolving."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

from packaging.requirements import Requirement

from envdoctor.base.immutable import immutable
from envdoctor.model.packages import Distribution, canonical
from envdoctor.model.requirements import (
    Dependency,
    dependencies,
    parse_or_none,
    requirement_name,
    satisfies,
)
from envdoctor.repair.plan.candidates import Forbidden, Unfit, Unreachable
from envdoctor.repair.plan.limits import Limit, forbidding
from envdoctor.repair.plan.provenance import foreign_origin
from envdoctor.repair.rehearse.wheels import WheelInstaller

_WIDENINGS = 4  # times that the dependants of what moves may be drawn in


@immutable
class Selector:
    installer: WheelInstaller
    installed: Mapping[str, Distribution]  # those that are to stay, unless they have to move
    markers: Mapping[str, str]
    limits: Sequence[Limit]  # the project's
    earlier: Sequence[str]  # what earlier steps of the same cure asked for
    locked: Sequence[str]  # for what is not installed: the lock's pins, if they will do

    def select(self, wanted: Sequence[Requirement], binary: Collection[str]) -> list[str]:
        """Requirements to install without their dependencies."""
        names = {canonical(each.name) for each in wanted}
        if limit := forbidding(self.limits, (each for each in wanted if not self._is_met(each))):
            raise Forbidden(str(limit))
        try:
            if not self.installer.can_resolve:
                chosen = [self._narrowed(each, names) for each in wanted if not self._is_met(each)]
                return [*chosen, *self._absent_dependencies(chosen, names)]
            pins = self._resolve(list(map(str, wanted)), names, binary)
        except Unreachable:
            raise
        except Unfit as error:
            blocking = [str(limit) for limit in self.limits if _mentions(error, limit)]
            raise Unfit(f"{'; '.join(blocking)}. {error}" if blocking else str(error)) from None
        return list(pins.values())

    def _resolve(
        self, wanted: list[str], names: set[str], binary: Collection[str]
    ) -> dict[str, str]:
        fixed = self._fixed(names)
        staying = {
            name for name, each in self.installed.items() if each.origin or each.conda_package
        } - names
        polite = [str(need) for need in self._kept_promises if need.user.name not in names]
        attempts = [[*polite, *self.locked], polite] if self.locked else [polite]
        for kept in filter(None, attempts):
            try:
                return self.installer.resolve(wanted, [*fixed, *kept], binary, staying)
            except Unreachable:
                raise
            except Unfit:
                continue
        # uv heeds only the requirements of what it is asked about.
        for _ in range(_WIDENINGS):
            pins = self.installer.resolve(wanted, fixed, binary, staying)
            upset = {
                need.asked_by or need.user.name
                for need in self._kept_promises
                if need.user.name not in pins and need.name in pins
                if not satisfies(pins[need.name].partition("==")[2], need.specifier)
            }
            if not upset:
                return pins
            wanted = [*wanted, *sorted(upset)]
        raise Unfit("too many other packages would have to move with it")

    def _fixed(self, names: Collection[str]) -> list[str]:
        """What no cure may change: the user's own limits, conda's packages and private ones."""
        limits = [w.text for w in self.limits if w.name in names or self._is_met(w.requirement)]
        limits += self.earlier
        for name, each in self.installed.items():
            if name not in names and (each.conda_package or foreign_origin(each)):
                limits.append(each.pin)
        return [limit for limit in limits if parse_or_none(limit)]

    @cached_property
    def _kept_promises(self) -> list[Dependency]:
        """The requirements between distributions that hold now. One broken already binds nobody."""
        needs = dependencies(list(self.installed.values()), self.markers)
        return [need for need in needs if need.specifier and self._has(need.name, need.specifier)]

    def _is_met(self, requirement: Requirement) -> bool:
        return self._has(canonical(requirement.name), str(requirement.specifier))

    def _has(self, name: str, specifier: str) -> bool:
        return name in self.installed and satisfies(self.installed[name].version, specifier)

    def _narrowed(self, requirement: Requirement, names: Collection[str]) -> str:
        """For a Python too old for uv: its own pip picks the version, within every limit."""
        name, specifier = canonical(requirement.name), requirement.specifier
        for need in self._kept_promises:
            if need.name == name and need.user.name not in names:
                specifier &= need.specifier
        for limit in self.limits:
            if limit.name == name:
                specifier &= limit.requirement.specifier
        return f"{name}{specifier}"

    def _absent_dependencies(self, chosen: Sequence[str], names: Collection[str]) -> list[str]:
        """Those of new packages, for such a Python. Its pip ties no package to a source."""
        new = [each for each in chosen if requirement_name(each) not in self.installed]
        if not new or self.installer.settings.sources:
            return []
        try:
            pins = self.installer.newest(new, ())
        except Unfit:  # each then shows as missing, and is cured in turn
            return []
        return [f"{n}=={v}" for n, v in pins.items() if n not in self.installed and n not in names]


def _mentions(error: Unfit, limit: Limit) -> bool:
    return any(f"{limit.name}{clause}" in str(error) for clause in limit.requirement.specifier)
