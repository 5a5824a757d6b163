"""The folder that a rehearsal works in, on the environment's file system where that can be."""

import contextlib
import os
import tempfile
from pathlib import Path

from envdoctor.repair import tree
from envdoctor.repair.journal import Journal
from envdoctor.repair.tools import end_survivors


def clear_up(journal: Journal) -> None:
    """End and delete what a killed repair left. The journal's lock must be held."""
    abandoned = any(map(os.path.lexists, [*_workspaces(journal), *_in_scratch(journal)]))
    if abandoned or journal.half_done():
        end_survivors(journal.folder)
    remove_workspaces(journal)


def _workspaces(journal: Journal) -> list[str]:
    return [os.path.join(folder, "work") for folder in (journal.folder, journal.beside)]


def _in_scratch(journal: Journal) -> list[str]:
    return list(filter(None, [journal.follow(journal.folder, "work")]))


def remove_workspaces(journal: Journal) -> None:
    for workspace in [*_workspaces(journal)[: 1 + journal.owns_beside()], *_in_scratch(journal)]:
        tree.remove(workspace)
    journal.sweep()


def make_workspace(journal: Journal, owner: tuple[int, int] | None) -> tuple[str, bool]:
    """The folder, and whether copies of the environment's files take no room in it."""
    if scratch := journal.move_to_scratch(journal.folder):
        os.mkdir(workspace := os.path.join(scratch, "work"), 0o700)
        if owner:
            os.lchown(workspace, *owner)
        near = os.stat(workspace).st_dev == os.stat(journal.prefix).st_dev
        return workspace, near and _has_reflinks(workspace)
    in_state, beside = _workspaces(journal)
    near = os.stat(journal.folder).st_dev == os.stat(journal.prefix).st_dev
    if owner or not near:  # another user cannot enter root's state folder
        with contextlib.suppress(OSError):
            if os.stat(os.path.dirname(journal.prefix)).st_dev == os.stat(journal.prefix).st_dev:
                journal.make_beside()
                os.mkdir(beside, 0o700)
                if owner:
                    os.lchown(beside, *owner)
                return beside, _has_reflinks(beside)
    os.mkdir(in_state, 0o700)
    return in_state, near and _has_reflinks(in_state)


def _has_reflinks(folder: str) -> bool:
    with tempfile.TemporaryDirectory(dir=folder) as trial:
        Path(trial, "old").write_bytes(bytes(4096))
        return tree.reflink(f"{trial}/old", f"{trial}/new")
