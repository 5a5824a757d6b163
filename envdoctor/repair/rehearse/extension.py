"""A package that was compiled against another torch: a wheel that suits, or a new build."""

import contextlib
import os
import re
import shutil
import tarfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from envdoctor.base.files import list_folder, read_text
from envdoctor.base.urls import local_path, named_url
from envdoctor.base.versions import public_version
from envdoctor.collect.environments.kind import environment_kind
from envdoctor.collect.host.toolchain import read_toolchain
from envdoctor.collect.native.torch_abi import abi_of_torch
from envdoctor.collect.project.torch_sources import read_source
from envdoctor.installers.client import Index
from envdoctor.installers.download import download
from envdoctor.installers.http import IndexUnavailable
from envdoctor.knowledge.version_limits import limits_to_compile
from envdoctor.model.actions import Install, Realign, Rebuild
from envdoctor.model.finding import Finding, Fix
from envdoctor.model.installed import Packages
from envdoctor.model.packages import Distribution, canonical
from envdoctor.model.releases import Release
from envdoctor.model.requirements import parse_or_none
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.tags import supported_tags
from envdoctor.repair.apply import records, tree
from envdoctor.repair.plan import provenance
from envdoctor.repair.plan.candidates import Cure, Unfit, Unreachable
from envdoctor.repair.plan.finding_cures import cures_for
from envdoctor.repair.rehearse import site_packages
from envdoctor.repair.rehearse.disk_space import require_space
from envdoctor.repair.rehearse.rehearsal import Rehearsal
from envdoctor.rules.builds import torch_extensions as torch_builds
from envdoctor.rules.builds.target import target_of

# What an earlier build left would be linked into this one.
_STALE = ("build", "dist", ".eggs", ".tox", ".nox")
_COMPILED = re.compile(r"\.(cpython-[\w-]+\.so|abi3\.so|pyd|o)$")
_USERS_CHOICE = ("MAX_JOBS", "TORCH_CUDA_ARCH_LIST")
_LARGEST_METADATA = 1 << 20


def builds_of(
    action: Rebuild, finding: Finding, snapshot: Snapshot, index: Index
) -> Iterator[Cure]:
    """A wheel of the same release, then a build of it, then other releases, and last torch's."""
    present, python = Packages(snapshot).by_name, snapshot.interpreter
    old, torch = present.get(action.name), present.get(action.against)
    if not (old and torch and python):
        return
    abi, tags = abi_of_torch(os.path.join(torch.location, "torch")), set(supported_tags(python))

    def wheel_among(releases: list[Release]) -> Iterator[Cure]:
        if file := torch_builds.matching_wheel(releases, abi, python.version, tags):
            wanted = Install((f"{old.name}=={file.version}",), reinstall=True, binary_only=True)
            yield Cure((wanted,), finding.summary, frozenset([old.name]))

    yield from wheel_among(_releases(index, old, same=True))
    yield Cure((action,), finding.summary, frozenset([old.name]))
    yield from wheel_among(_releases(index, old, same=False))
    if not old.editable:
        other = Fix("", (Realign(old.name, torch.name),))
        yield from cures_for(replace(finding, fix=other), snapshot, index)


def _releases(index: Index, old: Distribution, same: bool) -> list[Release]:
    project, public = index.project_if_served(old.name), public_version(old.version)
    releases = project.matching() if project else []
    return [each for each in releases if (each.version.public == public) == same]


class Builder:
    """Compiles one distribution against the clone's torch. Its own folder is only copied."""

    def __init__(self, rehearsal: Rehearsal, action: Rebuild, snapshot: Snapshot) -> None:
        present = Packages(snapshot).by_name
        if not (snapshot.interpreter and {action.name, action.against} <= present.keys()):
            raise Unfit(f"{action.name} and {action.against} are not both installed")
        self._rehearsal, self._snapshot = rehearsal, snapshot
        self._old, self._torch = present[action.name], present[action.against]
        self._installer = rehearsal.installer(snapshot.interpreter.release)
        self._origin = read_text(os.path.join(self._old.metadata_path, "direct_url.json"))

    def build(self, prefix: str) -> str:
        """Install it under the empty `prefix`. Returns the tool that did."""
        if self._old.editable:
            raise Unfit(f"{self._old} is built inside its checkout, which envdoctor never changes")
        plan, scratch = self._plan(), self._rehearsal.runner.folder("building")
        try:
            source = self._source(scratch)
            if not self._rehearsal.dialogue.may_build(plan.notice):
                raise Unfit("you declined the build")
            self._rehearsal.progress(f"On the copy: compiling {self._old.name}")
            variables = plan.variables | self._tools(source, os.path.join(scratch, "tools"))
            manager = self._installer.build(source, prefix, variables)
        finally:
            tree.remove(scratch)
        self._keep_origin(site_packages.unpacked_site(prefix))
        return manager

    def _plan(self) -> torch_builds.BuildPlan:
        snapshot, clone = self._snapshot, self._rehearsal.clone
        folder = os.path.join(self._torch.location, "torch")
        links = (c.torch for c in snapshot.native if c.distribution == self._old.metadata_path)
        cuda = any(link and link.built.backend == "cuda" for link in links)
        owner = self._rehearsal.runner.owner
        plan = torch_builds.plan_build(
            self._old.name,
            abi_of_torch(folder),
            read_toolchain(clone.patient.environ, clone.root, folder, cuda=cuda, owner=owner),
            cores=snapshot.host.allowed_cpus,
            memory_bytes=snapshot.host.memory_bytes,
            capabilities=target_of(snapshot.host, snapshot.gpu).capabilities,
            cuda=cuda,
        )
        if plan.obstacles:
            raise Unfit("; ".join(plan.obstacles))
        environ = clone.patient.environ
        own = {name: environ[name] for name in _USERS_CHOICE if name in environ}
        return replace(plan, variables=plan.variables | own)

    def _source(self, scratch: str) -> str:
        """What it was built from, for an installer's command line."""
        old = self._old
        if not old.direct_url or old.is_from_wheel_file:
            return self._archive(scratch)
        path = local_path(old.direct_url)
        if not old.origin_exists:
            raise Unfit(f"{old} was built from {path}, which is no longer there")
        if os.path.isdir(path) and not old.vcs:
            copy = self._copied(path, os.path.join(scratch, "source"))
            return os.path.join(copy, old.subdirectory)
        return named_url(old.name, self._rehearsal.settings.signed_in(str(old.origin)))

    def _copied(self, folder: str, to: str) -> str:
        """A real copy: a build writes into its files. Environments inside it are left out."""
        clone = self._rehearsal.clone

        def left_out(parent: str, names: list[str]) -> list[str]:
            stale = [n for n in names if parent == folder and (n in _STALE or n.endswith("-info"))]
            ours = [n for n in names if f"{clone.workspace}/".startswith(f"{parent}/{n}/")]
            venvs = [n for n in names if environment_kind(f"{parent}/{n}")]
            return [*stale, *ours, *venvs, *filter(_COMPILED.search, names)]

        size = 0
        for parent, folders, files in os.walk(folder):
            folders[:] = set(folders).difference(left_out(parent, folders))
            size += sum(os.lstat(os.path.join(parent, name)).st_size for name in files)
        require_space(clone.workspace, size, f"a copy of {folder}", clone.original.environ)
        shutil.copytree(folder, to, symlinks=True, ignore=left_out)
        if owner := self._rehearsal.runner.owner:
            for path in ("", *tree.scan(to)):
                os.lchown(os.path.join(to, path), *owner)
        return to

    def _archive(self, scratch: str) -> str:
        """The index's source of this release, which is read before any of it runs."""
        old, index = self._old, self._rehearsal.index
        files = (f for each in _releases(index, old, same=True) for f in each.files)
        if not (archive := next((f for f in files if f.filename.endswith(".tar.gz")), None)):
            raise Unfit(f"the index has no source of {old} to build")
        path = os.path.join(scratch, os.path.basename(archive.filename))
        try:
            download(index, archive.url, path)
            with tarfile.open(path) as tar:
                own = next(m for m in tar if m.name.split("/")[1:] == ["PKG-INFO"] and m.isfile())
                stream = tar.extractfile(own)
                metadata = stream.read(_LARGEST_METADATA) if stream else b""
        except IndexUnavailable as error:
            raise Unreachable(str(error)) from None
        except (tarfile.TarError, EOFError, StopIteration):
            raise Unfit(f"{archive.filename} does not say what project it is") from None
        Path(scratch, "PKG-INFO").write_bytes(metadata)
        theirs, ours = provenance.identity(scratch), provenance.identity(old.metadata_path)
        if not theirs & ours and (old.direct_url or (theirs and ours)):
            raise Unfit(f"the index's {old.name} may be another project than the installed one")
        return path

    def _tools(self, source: str, prefix: str) -> dict[str, str]:
        """With no isolation the build needs them at hand, but the environment need not."""
        wanted = {name: name for name in torch_builds.BUILD_TOOLS}
        asked = described.build_requires if (described := read_source(source)) else ()
        wanted |= {canonical(each.name): str(each) for each in map(parse_or_none, asked) if each}
        present = Packages(self._snapshot).by_name
        absent = [text for name, text in wanted.items() if name not in present]
        absent += limits_to_compile("torch", self._torch.version)
        path = [os.path.dirname(self._rehearsal.clone.patient.executable)]
        variables = {}
        with contextlib.suppress(Unfit):  # the build may do without them, or will say what it lacks
            pins = self._installer.resolve(absent, [self._torch.pin], ()) if absent else {}
            if pins:
                self._installer.unpack(list(pins.values()), prefix, (), False)
                variables["PYTHONPATH"] = str(site_packages.unpacked_site(prefix))
                path += [os.path.join(prefix, name) for name in ("bin", "Scripts")]
        path.append(self._rehearsal.clone.patient.environ.get("PATH", os.defpath))
        return variables | {"PATH": os.pathsep.join(path)}

    def _keep_origin(self, unpacked: Path) -> None:
        """It must name the real source, and not the copy, for the next rebuild to find."""
        is_from_index = not self._old.direct_url or self._old.is_from_wheel_file
        for name in (each for each in list_folder(str(unpacked)) if each.endswith(".dist-info")):
            path = f"{name}/direct_url.json"
            if not (unpacked / path).exists():
                continue
            if is_from_index:
                (unpacked / path).unlink()
                site_packages.remove_lines(str(unpacked), f"{name}/RECORD", path)
            else:
                tree.replace_contents(str(unpacked / path), self._origin.encode())
                records.correct(str(unpacked), [f"{name}/RECORD"], {path})
