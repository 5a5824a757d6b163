"""Ask conda, mamba or micromamba what it would install, without installing it."""

import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

from envdoctor.collect import process
from envdoctor.immutable import immutable
from envdoctor.installers.client import IndexUnavailable
from envdoctor.installers.resolve import TIME_LIMIT, Unresolvable
from envdoctor.model.gpu import dotted
from envdoctor.setup.target import Target
from envdoctor.text import shorten

_SUBDIRS = {"Windows": "win", "Darwin": "osx", "Linux": "linux"}
_SOLVER_WORDS = ("solve", "Unsatisfiable", "PackagesNotFound", "MatchSpec", "does not exist")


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


def solve(
    tool: str,
    specs: Sequence[str],
    channels: Sequence[str],
    target: Target,
    environ: Mapping[str, str],
    with_urls: bool = False,
) -> dict[str, Solved]:
    arm = "aarch64" if target.system == "Linux" else "arm64"
    cpu = {"x86_64": "64", "aarch64": arm}.get(target.machine, target.machine)
    variables = {
        "CONDA_SUBDIR": f"{_SUBDIRS.get(target.system, 'linux')}-{cpu}",
        "CONDA_OVERRIDE_CUDA": dotted(target.cuda[:2]),
        **({"CONDA_OVERRIDE_GLIBC": dotted(target.glibc)} if target.glibc else {}),
        **({"CONDA_OVERRIDE_WIN": "10"} if target.system == "Windows" else {}),
        **({"CONDA_OVERRIDE_OSX": "13.0"} if target.system == "Darwin" else {}),
    }
    with tempfile.TemporaryDirectory(prefix="envdoctor-") as folder:
        if with_urls and "mamba" not in os.path.basename(tool):
            variables["CONDA_PKGS_DIRS"] = folder  # conda gives none for what its cache holds
        command = [tool, "create", "--yes", "--dry-run", "--json", "--override-channels"]
        command += [f"--channel={channel}" for channel in channels]
        command += ["--prefix", os.path.join(folder, "env"), *specs]
        done = process.run(
            command, timeout=TIME_LIMIT, environ={**environ, **variables}, keep=32 << 20
        )
    answer = _first_object(done.output)
    if not done.ok or "actions" not in answer:
        logged = [entry.get("message", "") for entry in answer.get("log_history", [])]
        said = answer.get("message") or "".join(logged[:1]) or done.output or "it gave no answer"
        unsolvable = any(word in f"{said} {answer.get('exception_name')}" for word in _SOLVER_WORDS)
        failure = Unresolvable if unsolvable else IndexUnavailable
        if "does not exist" in said and "python" not in said:
            failure = NotInChannels
        raise failure(f"{os.path.basename(tool)} says: {shorten(said, 700)}")
    actions = answer["actions"]
    fetched = {record["name"]: record for record in actions.get("FETCH", [])}
    records = [fetched.get(record["name"], {}) | record for record in actions.get("LINK", [])]
    return {
        record["name"]: Solved(
            record["name"],
            record["version"],
            record.get("size") or 0,
            _is_python_package(record),
            record.get("url") or "",
            record.get("sha256") or "",
        )
        for record in records
    }


def _is_python_package(record: dict[str, Any]) -> bool:
    if "depends" not in record:  # conda itself leaves them out
        return "py" in record.get("build_string", "") and record["name"] != "python"
    return any(need.split()[:1] == ["python"] for need in record["depends"])


def _first_object(output: str) -> dict[str, Any]:
    """Warnings share the stream with the answer."""
    start = 0 if output.startswith("{") else output.find("\n{") + 1
    try:
        answer = json.JSONDecoder().raw_decode(output, start)[0]
    except ValueError:
        return {}
    return answer if isinstance(answer, dict) else {}
