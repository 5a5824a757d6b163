"""Carry out one cure on the clone."""

import os
from collections.abc import Iterator

from envdoctor.base.files import list_folder, read_bytes
from envdoctor.base.versions import dotted
from envdoctor.collect.environments.description import site_folders
from envdoctor.collect.packages.conda import find_conda
from envdoctor.collect.packages.metadata import read_installed
from envdoctor.installers.conda import Conda
from envdoctor.model.actions import (
    AppendLine,
    Install,
    Rebuild,
    RebuildVenv,
    RemoveLines,
    RemovePaths,
    Uninstall,
)
from envdoctor.model.installed import Packages
from envdoctor.model.packages import canonical
from envdoctor.model.repair import Change
from envdoctor.model.requirements import parse_or_none, spec_name
from envdoctor.model.snapshot import Snapshot
from envdoctor.repair.apply import records, tree
from envdoctor.repair.plan.candidates import Cure, Unfit
from envdoctor.repair.plan.provenance import foreign_origin
from envdoctor.repair.rehearse import edits, site_packages, venv
from envdoctor.repair.rehearse.clone import Clone
from envdoctor.repair.rehearse.conda import CondaSwap
from envdoctor.repair.rehearse.rehearsal import Rehearsal
from envdoctor.repair.rehearse.swap import PackageSwap
from envdoctor.rules.builds.target import target_of
from envdoctor.rules.sources import conda_package_for


def perform(
    rehearsal: Rehearsal, cure: Cure, snapshot: Snapshot, tried: set[object]
) -> list[Change]:
    """`snapshot` is the clone's. Raises Unfit, and may have changed the clone by then.

    `tried` collects the selections that were made from this state, so that none is made twice.
    """
    swap = PackageSwap(rehearsal, cure, snapshot, tried)
    changes: list[Change] = []
    present = Packages(snapshot).by_name
    for action in cure.actions:
        if isinstance(action, RebuildVenv):
            changes += _rebuild(rehearsal, action, snapshot)
        elif isinstance(action, RemovePaths):
            changes += _remove_paths(rehearsal.clone, action)
        elif isinstance(action, RemoveLines):
            path = _own_path(rehearsal.clone, action.path)
            site_packages.remove_lines(rehearsal.clone.root, path, action.text)
            changes.append(Change("edit", path, irreplaceable="may have been written by hand"))
        elif isinstance(action, AppendLine):
            path = _own_path(rehearsal.clone, action.path)
            old = read_bytes(f"{rehearsal.clone.root}/{path}").rstrip(b"\r\n")
            new = os.linesep.encode().join([old, action.text.encode(), b""])
            tree.replace_contents(f"{rehearsal.clone.root}/{path}", new)
            changes.append(Change("edit", path))
        elif isinstance(action, Uninstall):
            names = action.names if action.conda else tuple(map(canonical, action.names))
            owners = {n: present[n].conda_package for n in names if n in present}
            by_conda = names if action.conda else list(filter(None, owners.values()))
            if by_conda:
                changes += swap.vet_conda(_conda(rehearsal, snapshot).remove(by_conda))
            if not action.conda:
                swap.remove(names)
    installs = [part for action in cure.installs for part in _by_manager(action, snapshot)]
    for reinstall in (False, True):
        specs = [
            s for a in installs if a.conda and a.reinstall == reinstall for s in a.requirements
        ]
        if specs:
            rehearsal.sources.require_understood()
            rehearsal.sources.require_known_source([] if reinstall else list(map(spec_name, specs)))
            rehearsal.progress(f"On the copy: conda install {' '.join(specs)}")
            swap.make_way_for_conda(set(map(spec_name, specs)))
            conda = _conda(rehearsal, snapshot)
            changes += swap.vet_conda(conda.install(specs, reinstall, cure.fresh))
    swap.install([each for each in installs if not each.conda])
    for action in cure.actions:
        if isinstance(action, Rebuild):
            swap.rebuild(action)
    return changes + swap.changes


def _by_manager(action: Install, snapshot: Snapshot) -> Iterator[Install]:
    """conda's packages are left to conda."""
    builds = {package.name: package.pin for package in snapshot.conda_packages}
    for text in action.requirements:
        wanted = parse_or_none(text)
        if action.conda:
            spec = builds.get(text, text) if action.reinstall else text
            yield Install((spec,), action.reinstall, conda=True)
        elif wanted and (name := conda_package_for(canonical(wanted.name), snapshot)):
            same = action.reinstall and name in builds
            spec = builds[name] if same else f"{name}{wanted.specifier}"
            yield Install((spec,), action.reinstall, conda=True)
        else:
            yield Install((text,), action.reinstall, action.binary_only, action.index_url)


def _conda(rehearsal: Rehearsal, snapshot: Snapshot) -> CondaSwap:
    original = rehearsal.clone.original
    if os.path.exists(os.path.join(rehearsal.clone.root, "conda-meta", "frozen")):
        raise Unfit("conda-meta/frozen forbids changes")
    if not (tool := find_conda(original.environ, original.prefix)):
        raise Unfit("this takes conda, mamba or micromamba, and none of them is on PATH")
    # On a login node, the solver finds no driver by itself.
    cuda = target_of(snapshot.host, snapshot.gpu).cuda
    told = {"CONDA_OVERRIDE_CUDA": dotted(cuda[:2])} if cuda else {}
    environ = {**told, **rehearsal.clone.patient.environ}
    declared = rehearsal.sources.project.declared
    return CondaSwap(Conda(tool, environ), rehearsal.runner, rehearsal.clone.root, declared)


def _own_path(clone: Clone, path: str) -> str:
    if (relative := records.inside(clone.root, path)) is None:
        raise Unfit(f"{path} is outside the environment")
    return relative


def _remove_paths(clone: Clone, action: RemovePaths) -> Iterator[Change]:
    for path in action.paths:
        relative = _own_path(clone, path)
        found = tree.scan(clone.root, [relative])
        if any(each.endswith(("/.git", "/.hg")) for each in found):
            raise Unfit(f"{clone.outward.text(path)} holds a checkout")
        tree.delete(clone.root, [relative])
        code = any(each.endswith(".py") and "/~" not in each for each in found)
        why = "is code that no package lists" if code else None
        yield Change("delete", relative, irreplaceable=why)


def _rebuild(rehearsal: Rehearsal, action: RebuildVenv, snapshot: Snapshot) -> Iterator[Change]:
    root, version, running = rehearsal.clone.root, action.python_version, snapshot.interpreter
    venv.repoint_scripts(root, snapshot.environment)
    if running and not snapshot.launch_failure and running.build == version:
        yield Change("rebuild", "the venv's scripts")
        return
    environ = rehearsal.clone.original.environ
    found = venv.find_base(version, action.base_python, environ)
    is_same = found is not None
    if not found and os.name != "nt":  # there, site-packages is not named after its Python
        found = venv.find_base("3", running.real_executable if running else None, environ)
    if not found:
        raise Unfit(f"there is no Python {version} here; `uv python install {version}` adds one")
    venv.relink(root, *found)
    yield Change("rebuild", f"the venv on {found[0]}", version, found[1])
    major, minor = map(int, found[1].split(".")[:2])
    if not is_same and (old_site := site_folders(root).get(version.removesuffix("t"))):
        yield from _carry_over(rehearsal, old_site, (major, minor))


def _carry_over(rehearsal: Rehearsal, old_site: str, release: tuple[int, int]) -> Iterator[Change]:
    """Install a venv's packages afresh, for another release of Python than they were for."""
    root, installer = rehearsal.clone.root, rehearsal.installer(release)
    rehearsal.sources.require_understood()
    names = (name for name in list_folder(old_site) if name.endswith(("-info", ".egg-link")))
    old = {each.name: each for each in (read_installed(old_site, n).distribution for n in names)}
    for each in old.values():
        if why := foreign_origin(each) or (each.unreadable and "has no readable metadata"):
            raise Unfit(f"its Python is gone, and {each.name} {why}; install that Python again")
    rehearsal.sources.require_known_source(old)
    compiled = [n for n, each in old.items() if not all(t.endswith("-any") for t in each.tags)]
    new_site = "lib/python{}.{}/site-packages".format(*release)
    tree.delete(root, [_own_path(rehearsal.clone, os.path.dirname(old_site))])
    os.makedirs(f"{root}/{new_site}", exist_ok=True)
    try:
        pins = installer.resolve([each.pin for each in old.values()], [], compiled)
    except Unfit:  # some had no wheel for a Python that came after them
        wanted = [f"{n}>={each.version}" if n in compiled else each.pin for n, each in old.items()]
        pins = installer.resolve(wanted, [], compiled)
    if pins:
        prefix = rehearsal.runner.folder("carried-over")
        manager = installer.unpack(list(pins.values()), prefix, compiled, False)
        site_packages.move_in(site_packages.unpacked_site(prefix), root, new_site)
        tree.remove(prefix)
    versions = {name: pin.partition("==")[2] for name, pin in pins.items()}
    changes = [
        Change.of(n, old[n].version if n in old else None, v, manager) for n, v in versions.items()
    ]
    yield from edits.carry_to_site(rehearsal.clone, list(old.values()), new_site, changes)
