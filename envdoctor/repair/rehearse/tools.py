"""Start installers for a rehearsal, and find those that outlived a killed one."""

import contextlib
import os
import re
from collections.abc import Mapping, Sequence

from envdoctor.base import process
from envdoctor.base.errors import DoctorError
from envdoctor.base.immutable import immutable
from envdoctor.base.redact import tail
from envdoctor.base.text import shorten
from envdoctor.collect.children import NO_METADATA
from envdoctor.model.paths import is_within
from envdoctor.repair.apply import tree

MARK = "ENVDOCTOR_REPAIRING"  # set in every child of a repair, to its journal's folder
TIME_LIMIT = 3600.0  # seconds for one download or small build
BUILD_TIME_LIMIT = 12 * 3600.0
_OUTPUT_KEPT = 8 << 20


@immutable
class Runner:
    workspace: str
    owner: tuple[int, int] | None  # as root, the user whose interpreter and packages would run

    def run(
        self,
        argv: Sequence[str],
        environ: Mapping[str, str],
        cwd: str | None = None,
        building: Mapping[str, str] | None = None,
    ) -> process.Completed:
        """`building` holds the variables of a compilation, which may also take much longer."""
        variables = {k: v for k, v in environ.items() if k not in ("PYTHONPATH", "PYTHONHOME")}
        variables |= NO_METADATA | {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONNOUSERSITE": "1"}
        variables["TMPDIR"] = self.folder("tmp")  # so that a kill leaves nothing anywhere else
        if os.name == "nt":
            variables |= dict.fromkeys(("TEMP", "TMP"), variables["TMPDIR"])
        if self.owner:  # who can write to none of root's caches
            variables["HOME"] = self.folder("home")
            variables = {k: v for k, v in variables.items() if not re.search("CACHE|PKGS_DIR", k)}
        is_reachable = not self.owner or is_within(cwd or "", os.path.realpath(self.workspace))
        done = process.run(
            argv,
            timeout=BUILD_TIME_LIMIT if building else TIME_LIMIT,
            environ=variables | dict(building or {}),
            cwd=cwd if cwd and is_reachable else self.workspace,
            owner=self.owner,
            keep=_OUTPUT_KEPT,
        )
        if not done.ok and re.search("No space left on device|Disk quota exceeded", done.output):
            raise DoctorError(f"the disk filled up while working on the copy: {complaint(done)}")
        return done

    def reachable(self, program: str) -> str:
        """One of the doctor's own programs, where the owner can run it."""
        if not self.owner:
            return program
        copy = os.path.join(self.workspace, os.path.basename(program))
        if not os.path.lexists(copy):
            tree.link_or_copy(program, copy)
        return copy

    def folder(self, name: str) -> str:
        path = os.path.join(self.workspace, name)
        os.makedirs(path, exist_ok=True)
        if self.owner:
            os.lchown(path, *self.owner)
        return path


def complaint(done: process.Completed) -> str:
    """The part of a failed tool's output that says why."""
    if done.timed_out:
        return f"it took over {done.seconds / 60:.0f} minutes"
    start = re.search(r"^\s*(?:error|critical|×)", done.output, re.I | re.M)
    return shorten(done.output[start.start() :] if start else tail(done.output, 400), 400)


def end_survivors(mark: str) -> None:
    """End the children of a repair that was killed. Only its lock's next holder may call this."""
    import psutil

    own = psutil.Process()
    spared = {own.pid, *(parent.pid for parent in own.parents())}
    for _ in range(5):  # one of them may be starting another
        survivors = []
        for each in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if each.pid not in spared and each.environ().get(MARK) == mark:
                    each.kill()
                    survivors.append(each)
        if not survivors:
            return
        psutil.wait_procs(survivors, timeout=0.2)
