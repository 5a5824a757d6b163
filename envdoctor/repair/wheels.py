"""pip and uv behind one interface: what a request would change, and its files in a bare prefix.

Neither is let loose on an environment. They would follow its records and links wherever those
lead, and may write into files that are hard links to the original's.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from envdoctor.collect import process
from envdoctor.immutable import immutable
from envdoctor.installers.client import IndexUnavailable
from envdoctor.installers.resolve import OLDEST_PYTHON, uv_failure
from envdoctor.installers.settings import IndexSettings, Installer, uv_program
from envdoctor.model.packages import canonical
from envdoctor.model.snapshot import Snapshot
from envdoctor.repair.tools import Runner, Unfit, Unreachable, complaint
from envdoctor.setup.torch_builds import PIP_OPTIONS, UV_OPTIONS

_SEEDS = ("pip", "setuptools", "wheel")  # put there by whatever made the environment
_OTHER_DESTINATIONS = ("PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "PIP_PYTHON")
_PIP_IS_BROKEN = re.compile(r"No module named '?pip\b|\ATraceback|ssl module .* is not available")
_PIP_CANNOT_CONNECT = re.compile(r"ConnectionError|ProxyError|timed out|HTTP error|too many 5")


def usual_installer(snapshot: Snapshot) -> Installer:
    """The one that installed most of what is there."""
    chosen = (d for d in snapshot.distributions if d.name not in _SEEDS and not d.conda_package)
    votes = Counter(each.installer for each in chosen)
    if votes["uv"] == votes["pip"]:
        return "uv" if snapshot.environment.made_by_uv else "pip"
    return "uv" if votes["uv"] > votes["pip"] else "pip"


@immutable
class WheelInstaller:
    runner: Runner
    settings: IndexSettings
    python: str  # the clone's
    release: tuple[int, int]
    building: Mapping[str, str] | None = None  # variables, while it compiles

    @property
    def can_resolve(self) -> bool:
        return self.release >= OLDEST_PYTHON

    def using(self, index_url: str | None) -> "WheelInstaller":
        return replace(self, settings=self.settings.with_extra_index(index_url))

    def resolve(
        self, requirements: Sequence[str], constraints: Iterable[str], binary: Collection[str]
    ) -> dict[str, str]:
        """The versions that meeting `requirements` would install. What is there and fits stays."""
        limits = Path(self.runner.folder("tmp"), "limits.txt")
        limits.write_text("".join(f"{line}\n" for line in constraints), encoding="utf-8")
        done = self._uv(["--dry-run", f"--constraint={limits.as_uri()}"], binary, requirements)
        added = re.findall(r"^ \+ ([\w.-]+)==(\S+)", done.output, re.M)
        return {canonical(name): version for name, version in added}

    def unpack(
        self, requirements: Sequence[str], prefix: str, binary: Collection[str], fresh: bool
    ) -> Installer:
        """Install just `requirements` under the empty `prefix`. Returns the tool that did.

        `fresh` goes past the tool's cache, whose files may be damaged along with the installed.
        """
        flags = ["--no-deps", f"--prefix={prefix}", *(["--no-cache-dir"] if fresh else [])]
        if self.settings.installer == "pip" or not self.can_resolve:
            done = self._pip(flags, binary, requirements)
            if done.ok:
                return "pip"
            if not (self.can_resolve and _PIP_IS_BROKEN.search(done.output)):
                kind = Unreachable if _PIP_CANNOT_CONNECT.search(done.output) else Unfit
                raise kind(f"pip: {complaint(done)}")
        self._uv(flags, binary, requirements)
        return "uv"

    def build(self, source: str, prefix: str, variables: Mapping[str, str]) -> Installer:
        """The same for one source, compiled against what the clone has."""
        building = replace(self, building=variables)
        if self.settings.installer == "pip" or not self.can_resolve:
            done = building._pip([*PIP_OPTIONS, f"--prefix={prefix}"], (), [source])
            if done.ok:
                return "pip"
            if not (self.can_resolve and _PIP_IS_BROKEN.search(done.output)):
                raise Unfit(f"pip: {complaint(done)}")
        building._uv([*UV_OPTIONS, f"--prefix={prefix}"], (), [source])
        return "uv"

    def _pip(
        self, flags: list[str], binary: Collection[str], requirements: Sequence[str]
    ) -> process.Completed:
        environ = self.settings.pip_environ() | {"PIP_USER": "0"}
        environ = {k: v for k, v in environ.items() if k not in _OTHER_DESTINATIONS}
        command = [self.python, "-m", "pip", "install", "--ignore-installed", *flags]
        command += [f"--only-binary={name}" for name in binary]
        return self.runner.run([*command, "--", *requirements], environ, None, self.building)

    def _uv(
        self, flags: list[str], binary: Collection[str], requirements: Sequence[str]
    ) -> process.Completed:
        command = [
            self.runner.reachable(uv_program()),
            "pip",
            "install",
            "--no-progress",
            "--color=never",
            *flags,
        ]
        command += [f"--python={self.python}", *self.settings.uv_arguments()]
        command += [f"--only-binary={name}" for name in binary]
        if self.settings.installer == "uv" and any("+" in each for each in requirements):
            command.append("--index-strategy=unsafe-first-match")  # its dependencies may be newer
        environ = self.settings.uv_environ()
        done = self.runner.run(
            [*command, "--", *requirements], environ, self.settings.cwd, self.building
        )
        if not done.ok:
            error = uv_failure(done, done.seconds)
            raise (Unreachable if isinstance(error, IndexUnavailable) else Unfit)(str(error))
        return done
