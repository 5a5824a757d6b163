"""conda's own record of what it installed, and the program that keeps it."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from envdoctor.base.files import list_folder, read_text
from envdoctor.base.urls import without_token
from envdoctor.collect.environments.patient import on_path
from envdoctor.model.packages import CondaPackage, canonical
from envdoctor.rules.conda_tools import CONDA_TOOLS, preferred_conda

_METADATA = re.compile(r"(.*site-packages/([^/-]+)[^/]*\.(?:dist|egg)-info)(?:/|$)")
_COPIED = 3  # conda's number for that kind of link

Record = dict[str, Any]


@dataclass(eq=False)
class CondaInstalled:
    package: CondaPackage
    prefix: str
    files: list[str]  # relative to the prefix, without bytecode
    metadata: list[str]  # the .dist-info and .egg-info that it installed, as absolute paths


def find_conda(environ: Mapping[str, str], prefix: str | None = None) -> str | None:
    """The conda, mamba or micromamba that changes the environment at `prefix`, or makes one."""
    history = read_text(os.path.join(prefix, "conda-meta", "history")) if prefix else ""
    last_used = "".join(re.findall(r"^# cmd: (\S+)", history, re.M)[-1:])
    suffix = ".exe" if os.name == "nt" else ""  # a .bat would take the < of a version for its own
    found = [path for name in CONDA_TOOLS for path in on_path(name + suffix, environ)]
    found = [environ.get("MAMBA_EXE", ""), *found, environ.get("CONDA_EXE", "")]
    if os.path.isabs(last_used) and os.path.basename(last_used).removesuffix(suffix) in CONDA_TOOLS:
        found.append(last_used)
    programs = [path for path in found if os.path.isfile(path) and os.access(path, os.X_OK)]
    return preferred_conda(programs, last_used)


def read_record(path: str) -> Record | None:
    """One file of conda-meta, or None if it is damaged."""
    try:
        record: Record = json.loads(read_text(path, 256 << 20))
        record |= {key: str(record[key]) for key in ("name", "version", "build")}
        return record | {key: list(map(str, record.get(key, ()))) for key in ("files", "depends")}
    except (ValueError, LookupError, TypeError, RecursionError):
        return None


def read_records(prefix: str) -> Iterator[tuple[str, Record | None]]:
    """Each with the name of its file."""
    folder = os.path.join(prefix, "conda-meta")
    for name in list_folder(folder):
        if name.endswith(".json"):
            yield name, read_record(os.path.join(folder, name))


def read_conda_packages(prefix: str) -> Iterator[CondaInstalled]:
    for _, record in read_records(prefix):
        if record is None:
            continue
        files = [file for file in record["files"] if not file.endswith(".pyc")]
        found = filter(None, (_METADATA.match(file) for file in files if "-info" in file))
        projects = {os.path.join(prefix, match[1]): canonical(match[2]) for match in found}
        package = CondaPackage(
            name=record["name"],
            version=record["version"],
            build=record["build"],
            depends=tuple(record["depends"]),
            distributions=tuple(dict.fromkeys(projects.values())),
            metadata_present=all(map(os.path.lexists, projects)),
            channel=channel_of(record),
            cache=_linked_cache(record),
        )
        yield CondaInstalled(package, prefix, files, list(projects))


def channel_of(record: Record) -> str:
    """That of an installed package. The file's address says more than mamba's short name does."""
    url = str(record.get("url") or "")
    return channel_name(url.rsplit("/", 2)[0] if "://" in url else str(record.get("channel") or ""))


def channel_name(channel: str) -> str:
    """One spelling for each channel: by name where it has one, so that mirrors apply."""
    channel = re.sub(r"/(noarch|(linux|osx|win)-\w+)$", "", without_token(channel).rstrip("/"))
    channel = re.sub(r"^https://(conda|repo)\.(anaconda|continuum)\.\w+/", "", channel)
    if channel in ("pypi", "<unknown>"):
        return ""
    return "defaults" if channel.startswith("pkgs/") else channel


def _linked_cache(record: Record) -> str | None:
    """A cure deletes this folder, so it must be nothing but this package's unpacked copy."""
    link, name = record.get("link"), "{name}-{version}-{build}".format_map(record)
    folder = link.get("source") if isinstance(link, dict) and link.get("type") != _COPIED else None
    if not isinstance(folder, str) or os.path.basename(folder) != name or not os.path.isabs(folder):
        return None
    is_unpacked = os.path.isfile(os.path.join(folder, "info", "index.json"))
    return folder if is_unpacked and os.access(os.path.dirname(folder), os.W_OK) else None
