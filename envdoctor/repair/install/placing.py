"""Carries out one variant of a request on the copy: conda's part, and then pip's or uv's."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from packaging.requirements import Requirement

from envdoctor.base.text import listing
from envdoctor.base.urls import as_url, expanded, same_place
from envdoctor.collect.installs import read_installs
from envdoctor.installers.client import Index
from envdoctor.model.actions import Install
from envdoctor.model.installed import Packages
from envdoctor.model.packages import Distribution, canonical
from envdoctor.model.repair import Change, Step
from envdoctor.model.requirements import holds, requirement_name, satisfies
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.sources import Source
from envdoctor.repair.apply import records, tree
from envdoctor.repair.commands import commands_for
from envdoctor.repair.install.conda_part import CondaPart
from envdoctor.repair.install.order import Order
from envdoctor.repair.install.variant import Move, Moves, Variant
from envdoctor.repair.plan.candidates import Cure, Unfit, Unreachable
from envdoctor.repair.plan.provenance import foreign_origin
from envdoctor.repair.plan.sources import with_own_index
from envdoctor.repair.rehearse import site_packages
from envdoctor.repair.rehearse.rehearsal import Rehearsal
from envdoctor.repair.rehearse.swap import PackageSwap
from envdoctor.repair.rehearse.wheels import WheelInstaller
from envdoctor.rules.commands.context import CommandContext

_EXTRAS = re.compile(r"\[[\w,\s-]*\]$")


class Placer:
    """`prepare` a variant, see what it would move, and then `finish` it or prepare another."""

    def __init__(self, rehearsal: Rehearsal, order: Order, start: Snapshot) -> None:
        assert start.interpreter
        self._rehearsal, self._order, self._clone = rehearsal, order, rehearsal.clone
        self._start, self._python = start, start.interpreter
        self._installed = Packages(start).by_name
        self.named = order.named(self._python.markers)
        self.names = {canonical(each.name) for each in self.named}
        self.names |= set(order.declared.place_names.values())
        self.settings = order.over(rehearsal.sources.for_packages(self.names))
        is_usual = self.settings == rehearsal.settings
        self.index = rehearsal.index if is_usual else Index(self.settings)
        self._conda = CondaPart(rehearsal, order, start, self.named, self.index)
        self._is_dirty, self._binary = False, set[str]()
        self._prepared: tuple[WheelInstaller, Snapshot, dict[str, str], list[Change]] | None = None

    @property
    def pinned(self) -> Collection[str]:
        """What pip or uv is to install of the variant that is prepared."""
        return self._prepared[2].keys() if self._prepared else ()

    def clear(self) -> None:
        """Make the copy as it was at the start."""
        if self._clone.depth:
            self._clone.revert()
        elif self._is_dirty:
            self._clone.tidy()
        self._is_dirty = False

    def prepare(self, variant: Variant) -> Moves:
        """conda installs at once. The rest is only resolved."""
        self.clear()
        sources = self._rehearsal.sources
        sources.require_understood()
        if not self._order.declared.options.places:
            sources.require_known_source([canonical(r.name) for r in self.named if not r.url])
        self._is_dirty = self._conda.is_in_use
        by_conda = self._conda.install(variant)
        snapshot = self._read() if by_conda else self._start
        installer, pins = self._resolve(variant, Packages(snapshot).by_name)
        self._prepared = installer, snapshot, pins, by_conda
        versions = {name: pin.partition("==")[2] * ("@" not in pin) for name, pin in pins.items()}
        old = Packages(self._start).versions
        moves = {name: Move(old.get(name), version) for name, version in versions.items()}
        return {**self._moves(snapshot, by_conda), **moves}

    def finish(self) -> tuple[Step, Moves]:
        assert self._prepared
        installer, snapshot, pins, by_conda = self._prepared
        self._is_dirty = True
        changes = list(by_conda)
        if pins:
            fresh = bool(self._order.given.no_cache_dir)
            cure = Cure((Install(tuple(self.names)),), "", frozenset(self.names), fresh=fresh)
            swap = PackageSwap(self._rehearsal, cure, snapshot, set())
            installer = self._with_hashes(self._with_places(installer, pins), pins)
            direct = {name for name, each in installer.settings.sources.items() if each.url}
            chosen = {n: Requirement(n if n in direct else pin) for n, pin in pins.items()}
            swap.put(installer, chosen, self._binary & chosen.keys())
            changes += swap.changes
        now = self._read()
        self._unmark_dependencies(Packages(now).by_name, pins)
        self._clone.seal()
        step = Step((), "", tuple(changes), self._commands(installer, pins, changes))
        return step, self._moves(now, changes)

    def _read(self) -> Snapshot:
        found = read_installs(self._clone.patient, self._python).distributions
        return replace(self._start, distributions=found)

    def _moves(self, now: Snapshot, changes: Collection[Change]) -> Moves:
        """By the names of distributions, and by conda's for its packages that are none."""
        old, new = Packages(self._start).versions, Packages(now).versions
        held = {d.conda_package: d.name for d in (*self._start.distributions, *now.distributions)}
        moves = {}
        for change in changes:
            name = held.get(change.name, change.name)
            versions = (each and each.partition("=")[0] for each in (change.old, change.new))
            is_distribution = name in old or name in new
            moves[name] = Move(old.get(name), new.get(name)) if is_distribution else Move(*versions)
        return moves

    def _resolve(
        self, variant: Variant, present: Mapping[str, Distribution]
    ) -> tuple[WheelInstaller, dict[str, str]]:
        settings, declared = self.settings, self._order.declared
        if variant.index_url:
            names = map(requirement_name, variant.added)
            settings = with_own_index(settings, variant.index_url, names)
        installer = self._rehearsal.installer(self._python.release)
        installer = replace(installer, settings=settings, build_options=self._order.build_options)
        named = (str(each) for each in self.named if canonical(each.name) not in variant.left_out)
        lines = [*named, *variant.added, *map(_with_extras, declared.unnamed)]
        lines += (f"-e {_with_extras(place)}" for place in declared.editable)
        if not lines:
            return installer, {}
        self._rehearsal.progress(f"Resolving {self._order}, {variant}")
        placed = {source.name for source in declared.sources}
        private = {n for n, each in present.items() if foreign_origin(each) and n not in placed}
        pinned = [present[name].pin for name in private - self.names]
        given = (str(r) for r in declared.constraints if holds(r.marker, self._python.markers))
        # An old release may have no wheel for this Python, and is not worth compiling.
        compiled = {n for n, each in present.items() if any("-any" not in t for t in each.tags)}
        self._binary = (compiled | self._compiled(variant)) - placed if variant.limits else set()
        self._binary -= set(variant.built)
        asking = replace(installer, resolving=tuple(self._flags(present)))
        staying = {n for n, each in present.items() if each.origin or each.conda_package} - placed
        limits = [*given, *pinned, *variant.limits]
        try:
            if asking.can_resolve:
                pins = asking.resolve(lines, limits, self._binary, staying - self._renewed(present))
            else:
                pins = self._by_old_pip(asking, lines, limits, present)
            for name in (pins.keys() & private) - settings.sources.keys():
                self._rehearsal.sources.source_of(present[name], False, False)  # or a namesake's
        except Unfit as error:
            raise self._with_way_out(error, [present[name] for name in sorted(private)]) from None
        return installer, {n: pin for n, pin in pins.items() if n not in variant.left_out}

    def _with_way_out(self, error: Unfit, private: list[Distribution]) -> Unfit:
        """The resolver does not know why one of `private` had to stay."""
        said = set(map(canonical, re.findall(r"[\w.-]*\w", str(error))))
        if isinstance(error, Unreachable) or not (own := [d for d in private if d.name in said]):
            return error
        why = f"{own[0]} {foreign_origin(own[0])}"
        text = str(error).rstrip(".") + ("" if why in str(error) else f". {why}, and so stays")
        return Unfit(f"{text}. To replace it, name its new source, or uninstall it first")

    def _by_old_pip(
        self,
        installer: WheelInstaller,
        lines: list[str],
        limits: list[str],
        present: Mapping[str, Distribution],
    ) -> dict[str, str]:
        """A dependency that is installed stays. If it will not do, the examination shows that."""
        if self._order.declared.sources:
            python = self._python.short_version
            raise Unfit(f"for Python {python}, only packages from an index can be installed")
        asked, pins = list(map(Requirement, [*lines, *limits])), {}
        for name, version in installer.newest(lines, limits).items():
            own = (str(each.specifier) for each in asked if canonical(each.name) == name)
            old = present.get(name)
            if (
                not old
                or not all(satisfies(old.version, specifier) for specifier in own)
                or (
                    name in self._renewed(present)
                    and (version != old.version or self._order.reinstalls)
                )
            ):
                pins[name] = f"{name}=={version}"
        return pins

    def _compiled(self, variant: Variant) -> set[str]:
        names = {*self.names, *map(requirement_name, variant.limits)}
        projects = filter(None, map(self.index.project_if_served, names))
        return {each.name for each in projects if each.releases[0].is_compiled}

    def _renewed(self, present: Mapping[str, Distribution]) -> set[str]:
        """What is to be resolved anew although it is installed. conda sees to its own."""
        order, names = self._order, set[str]()
        if order.upgrades or order.reinstalls:
            names |= self.names
        if order.reinstalls or (order.upgrades and order.given.upgrade_strategy == "eager"):
            packages = Packages(self._start)
            beneath = (n for n in present if any(packages.depends_on(u, n) for u in self.names))
            names |= {name for name in beneath if not foreign_origin(present[name])}
        return {name for name in names if name in present and not present[name].conda_package}

    def _flags(self, present: Mapping[str, Distribution]) -> Iterator[str]:
        order = self._order
        if order.without_dependencies:
            yield "--no-deps"
        for name in sorted(self._renewed(present)):
            yield f"--upgrade-package={name}"
            if order.reinstalls:
                yield f"--reinstall-package={name}"
        for place, name in order.declared.place_names.items():
            if "://" not in place and not place.endswith(".whl"):  # it may have changed since
                yield f"--reinstall-package={name}"

    def _with_places(self, installer: WheelInstaller, pins: Mapping[str, str]) -> WheelInstaller:
        """uv names the file or folder of each, without its login, its hash or `-e`."""
        sources, environ = [], self.settings.environ
        for name, pin in pins.items():
            if not (url := pin.partition(" @ ")[2]):
                continue
            source = Source(name, "the request", url)
            for own in self._order.declared.sources:
                place = _EXTRAS.sub("", expanded(own.place, environ))
                if same_place(place.partition("#")[0], url.partition("#")[0]):
                    is_file = not re.match(r"\w+\+", place)
                    source = replace(source, url=place if is_file else url, editable=own.editable)
            if (hashes := self._order.hashes_of(name, "")) and "#" not in source.place:
                source = replace(source, url=f"{source.url}#{hashes[0].replace(':', '=')}")
            sources.append(source)
        installer = replace(installer, settings=installer.settings.with_sources(sources))
        return installer.with_sources_of(list(pins.values()))

    def _with_hashes(self, installer: WheelInstaller, pins: Mapping[str, str]) -> WheelInstaller:
        if not self._order.needs_hashes:
            return installer
        hashes = {p: self._order.hashes_of(n, p.partition("==")[2]) for n, p in pins.items()}
        if lacking := [pin for pin in hashes if not hashes[pin] and "#sha" not in pin]:
            raise Unfit(f"hashes are required, and none is given for {listing(lacking)}")
        return replace(installer, settings=replace(installer.settings, hashes=hashes))

    def _unmark_dependencies(self, now: Mapping[str, Distribution], pins: Collection[str]) -> None:
        """The installer was given every package by name, and has marked each as asked for."""
        root = self._clone.root
        for new in filter(None, map(now.get, pins)):
            old = self._installed.get(new.name)
            is_asked_for = new.name in self.names or new.direct_url or (old and old.requested)
            if not is_asked_for and (folder := records.inside(root, new.metadata_path)):
                tree.delete(root, [f"{folder}/REQUESTED"])
                site_packages.remove_lines(root, f"{folder}/RECORD", "-info/REQUESTED,")

    def _commands(
        self, installer: WheelInstaller, pins: Collection[str], changes: list[Change]
    ) -> tuple[str, ...]:
        """With exact versions, where a plain command can be sure of the sources."""
        snapshot = replace(self._start, sources=self._rehearsal.project_sources)
        context = replace(CommandContext.of(snapshot), as_original=self._clone.outward.text)
        commands = commands_for(Cure((), ""), changes, context)
        order = self._order
        is_placed = order.names_sources or not installer.settings.sources.keys().isdisjoint(pins)
        if is_placed or order.without_dependencies or any("envdoctor " in c for c in commands):
            return (context.envdoctor("install", *order.public_words),)
        return commands

    def admits(self, name: str, version: str) -> bool:
        """Whether the request leaves room for that version."""
        return not self._is_placed(name) and all(satisfies(version, s) for s in self._asked(name))

    def is_fixed(self, name: str) -> bool:
        """Whether it leaves room for only one."""
        is_pinned = any(re.fullmatch(r"===?[^*,]+", each) for each in self._asked(name))
        return is_pinned or self._is_placed(name)

    def _asked(self, name: str) -> list[str]:
        own = (*self.named, *self._order.declared.constraints)
        return [str(each.specifier) for each in own if canonical(each.name) == name]

    def _is_placed(self, name: str) -> bool:
        return any(source.name == name for source in self._order.declared.sources)


def _with_extras(place: str) -> str:
    """As a URL, whose brackets would otherwise be taken for a part of the path."""
    path = _EXTRAS.sub("", place)
    return as_url(path) + place.removeprefix(path).replace(" ", "")
