"""Sets up a rehearsal: a workspace on the environment's file system, the clone and its tools."""

import contextlib
import os
from collections.abc import Iterator

from envdoctor.collect.children import Children
from envdoctor.collect.patient import Patient
from envdoctor.immutable import immutable
from envdoctor.installers.client import Index
from envdoctor.installers.settings import IndexSettings, read_settings
from envdoctor.model.snapshot import Snapshot
from envdoctor.repair import records, tree
from envdoctor.repair.clone import Clone
from envdoctor.repair.journal import Journal
from envdoctor.repair.request import Dialogue
from envdoctor.repair.tools import Runner
from envdoctor.repair.wheels import WheelInstaller, usual_installer
from envdoctor.repair.wishes import Wishes, read_wishes
from envdoctor.repair.workspace import make_workspace, remove_workspaces


@immutable
class Bench:
    clone: Clone
    runner: Runner
    settings: IndexSettings
    index: Index
    wishes: Wishes
    dialogue: Dialogue

    def progress(self, text: str) -> None:
        self.dialogue.progress(text)

    def installer(self, release: tuple[int, int]) -> WheelInstaller:
        return WheelInstaller(self.runner, self.settings, self.clone.patient.executable, release)


@contextlib.contextmanager
def open_bench(
    journal: Journal, patient: Patient, snapshot: Snapshot, dialogue: Dialogue
) -> Iterator[Bench]:
    """The journal's lock must be held."""
    with Children(patient) as children:
        owner = children.owner
    wishes = read_wishes(patient, snapshot.project)
    own = read_settings(usual_installer(snapshot), patient.environ, patient.cwd, patient.prefix)
    settings = wishes.extend(own)
    try:
        workspace, links = make_workspace(journal, owner)
        dialogue.progress("Making a copy of the environment")
        clone = Clone(patient, workspace, _parts(journal.prefix, snapshot))
        clone.create(links)
        yield Bench(clone, Runner(workspace, owner), settings, Index(settings), wishes, dialogue)
    finally:
        remove_workspaces(journal)


def _parts(prefix: str, snapshot: Snapshot) -> list[str]:
    """What to clone: a system's prefix, and conda's base, hold much that is not Python's."""
    python, names = snapshot.interpreter, os.listdir(prefix)
    if snapshot.environment.kind == "conda" and "pkgs" in names:
        return [name for name in names if name not in ("pkgs", "envs", "conda-bld")]
    if snapshot.environment.kind != "system" or python is None or python.is_windows:
        return [""]
    places = [python.executable, python.real_executable, python.stdlib, python.include]
    places += [python.scripts, *python.site_packages]
    places += [entry.path for entry in python.path if entry.origin in ("site", "stdlib")]
    places += [f"{prefix}/lib/{n}" for n in tree.View(prefix).names("lib") if "libpython" in n]
    return [part for place in places if (part := records.inside(prefix, place))]
