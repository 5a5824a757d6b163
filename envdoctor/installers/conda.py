"""Calling conda, mamba or micromamba."""

import json
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from envdoctor.base import process
from envdoctor.base.files import read_text
from envdoctor.base.folders import home_folder
from envdoctor.base.immutable import immutable
from envdoctor.base.text import shorten
from envdoctor.base.urls import expanded, variables_in, without_token
from envdoctor.base.versions import dotted
from envdoctor.collect.packages.conda import channel_name
from envdoctor.installers.http import IndexUnavailable
from envdoctor.installers.uv import TIME_LIMIT, Unresolvable
from envdoctor.model.requirements import spec_name
from envdoctor.rules.builds.target import Target
from envdoctor.rules.conda_tools import conda_tool

_SUBDIRS = {"Windows": "win", "Darwin": "osx", "Linux": "linux"}
_SOLVER_WORDS = ("solve", "Unsatisfiable", "PackagesNotFound", "MatchSpec", "does not exist")
_ONLY_THE_PREFIX = dict.fromkeys(
    ("CONDA_REGISTER_ENVS", "CONDA_AUTO_UPDATE_CONDA", "CONDA_NOTIFY_OUTDATED_CONDA"), "false"
)


class NotInChannels(Unresolvable):
    """No other Python would help."""


@immutable
class Solved:
    name: str
    version: str
    size: int
    is_python_package: bool
    url: str = ""
    sha256: str = ""


@immutable
class Conda:
    program: str
    environ: Mapping[str, str]

    @property
    def name(self) -> str:
        return conda_tool(self.program) or os.path.basename(self.program)

    @property
    def is_conda_itself(self) -> bool:
        return "mamba" not in self.name

    def run(
        self, words: Sequence[str], prefix: str, variables: Mapping[str, str], run: process.Run
    ) -> process.Completed:
        """A verb such as `install`, with its flags and specifications, for one environment."""
        command = [self.program, *words, "--yes", "--prefix", prefix]
        return run(command, environ={**self.environ, **_ONLY_THE_PREFIX, **variables})

    def configured_channels(self) -> list[str]:
        """Those of .condarc and the variables, as they are written there."""
        environ, is_conda = self.environ, self.is_conda_itself

        def ask(*words: str) -> str:
            command = [self.program, "config", *words]
            return process.run(command, timeout=120, environ=environ).output

        answer = _first_object(ask("--show" if is_conda else "list", "channels", "--json"))
        said = answer.get("channels")
        channels = list(map(str, said)) if isinstance(said, list) else []
        if all(without_token(each) == each for each in channels):
            return channels
        # Both mask passwords and tokens, so those are looked up in the files that they name.
        sources = ask("--show-sources" if is_conda else "sources")
        files = re.findall(r"(?m)^(?:==> )?([~/].*?|\w:\\.*?)(?: <==)?$", sources)
        home = home_folder(environ)
        texts = [environ.get("CONDA_CHANNELS", "")]
        texts += (read_text(re.sub("^~", lambda _: home, file)) for file in files)
        urls = re.findall(r"\w+://[^\s,'\"\]]+", expanded("\n".join(texts), environ))
        written = {channel_name(url): url for url in urls if without_token(url) != url}
        return [written.get(channel_name(each), without_token(each)) for each in channels]

    def solve(
        self, specs: Sequence[str], channels: Sequence[str], target: Target, with_urls: bool
    ) -> dict[str, Solved]:
        """What a new environment would get. Nothing is installed."""
        words, variables = ["create", "--dry-run", "--json"], _as_if_on(target)
        with_logins = [expanded(each, self.environ) for each in channels]
        if any(map(is_private, channels)):  # anyone can read arguments
            variables["CONDA_CHANNELS"] = ",".join(with_logins)
        else:
            words += ["--override-channels", *(f"--channel={each}" for each in channels)]
        with tempfile.TemporaryDirectory(prefix="envdoctor-") as folder:
            if with_urls and self.is_conda_itself:
                variables["CONDA_PKGS_DIRS"] = folder  # conda gives none for what its cache holds
            run = partial(process.run, timeout=TIME_LIMIT, keep=32 << 20)
            done = self.run([*words, *specs], os.path.join(folder, "env"), variables, run)
        answer = _first_object(done.output)
        if not done.ok or "actions" not in answer:
            raise self._failure(answer, done.output)
        fetched = {record["name"]: record for record in answer["actions"].get("FETCH", [])}
        records = (fetched.get(r["name"], {}) | r for r in answer["actions"].get("LINK", []))
        return {
            record["name"]: Solved(
                record["name"],
                record["version"],
                record.get("size") or 0,
                _is_python_package(record),
                _signed(record.get("url") or "", with_logins),
                record.get("sha256") or "",
            )
            for record in records
        }

    def _failure(self, answer: dict[str, Any], output: str) -> Exception:
        logged = [entry.get("message", "") for entry in answer.get("log_history", [])]
        said = answer.get("message") or "".join(logged[:1]) or output or "it gave no answer"
        message = f"{self.name} says: {shorten(said, 700)}"
        if "does not exist" in said and "python" not in said:
            return NotInChannels(message)
        unsolvable = any(word in f"{said} {answer.get('exception_name')}" for word in _SOLVER_WORDS)
        return Unresolvable(message) if unsolvable else IndexUnavailable(message)


def _as_if_on(target: Target) -> dict[str, str]:
    arm = "aarch64" if target.system == "Linux" else "arm64"
    cpu = {"x86_64": "64", "aarch64": arm}.get(target.cpu, target.cpu)
    return {
        "CONDA_SUBDIR": f"{_SUBDIRS.get(target.system, 'linux')}-{cpu}",
        "CONDA_OVERRIDE_CUDA": dotted(target.cuda[:2]),
        **({"CONDA_OVERRIDE_GLIBC": dotted(target.glibc)} if target.glibc else {}),
        **({"CONDA_OVERRIDE_WIN": "10"} if target.system == "Windows" else {}),
        **({"CONDA_OVERRIDE_OSX": "13.0"} if target.system == "Darwin" else {}),
    }


def is_private(channel: str) -> bool:
    return without_token(channel) != channel or bool(variables_in(channel))


def _is_python_package(record: dict[str, Any]) -> bool:
    if "depends" not in record:  # conda itself leaves them out
        return "py" in record.get("build_string", "") and record["name"] != "python"
    return "python" in map(spec_name, record["depends"])


def _signed(url: str, channels: Sequence[str]) -> str:
    """conda leaves a channel's login and token out of the addresses that it reports."""
    bare = without_token(url)
    for channel in channels:
        plain = without_token(channel).rstrip("/")
        if bare.startswith(f"{plain}/"):
            return channel.rstrip("/") + bare.removeprefix(plain)
    return url


def _first_object(output: str) -> dict[str, Any]:
    """Warnings share the stream with the answer."""
    start = 0 if output.startswith("{") else output.find("\n{") + 1
    try:
        answer = json.JSONDecoder().raw_decode(output, start)[0]
    except ValueError:
        return {}
    return answer if isinstance(answer, dict) else {}
