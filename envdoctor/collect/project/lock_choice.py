"""Which of a lock's packages its manager installs by default, for one interpreter."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from envdoctor.collect.project.formats import table, tables, text, texts
from envdoctor.model.packages import canonical
from envdoctor.model.requirements import holds

Markers = Mapping[str, str]
Choice = tuple[str, str, bool]  # name, version, and whether it is installed by default


def of_uv(lock: dict[str, Any], markers: Markers) -> Iterator[Choice]:
    """All that the project and its `dev` group lead to."""
    packages = [
        each
        for each in tables(lock, "package")
        if any(holds(fork, markers) for fork in texts(each, "resolution-markers") or [""])
    ]
    reached = [
        (index, "")
        for index, each in enumerate(packages)
        if "." in (text(table(each, "source"), key) for key in ("editable", "virtual"))
    ]
    roots = {index for index, _ in reached}
    for index, extra in reached:
        package = packages[index]
        needs = tables(table(package, "optional-dependencies"), extra) if extra else []
        needs += [] if extra else tables(package, "dependencies")
        needs += tables(table(package, "dev-dependencies"), "dev") if index in roots else []
        for need in (each for each in needs if holds(text(each, "marker"), markers)):
            found = (n for n, each in enumerate(packages) if _is_meant(each, need))
            steps = [(n, each) for n in found for each in ("", *texts(need, "extra"))]
            reached += [step for step in steps if step not in reached]
    for index, each in enumerate(packages):
        if "virtual" not in table(each, "source"):
            yield text(each, "name"), text(each, "version"), (index, "") in reached


def _is_meant(package: dict[str, Any], need: dict[str, Any]) -> bool:
    return all(package.get(key) == need[key] for key in ("name", "version") if key in need)


def of_poetry(lock: dict[str, Any], markers: Markers) -> Iterator[Choice]:
    """Before Poetry 2 a package has no marker, so that only its users can tell if it is needed."""
    packages = tables(lock, "package")
    needed = {canonical(name) for each in packages for name in table(each, "dependencies")}
    for each in packages:
        name, marker = canonical(text(each, "name")), each.get("markers", "")
        marker = marker.get("main", "") if isinstance(marker, dict) else marker
        if "groups" in each:
            is_wanted = "main" in texts(each, "groups") and holds(str(marker), markers)
        else:
            is_wanted = name not in needed and each.get("category", "main") == "main"
        yield name, text(each, "version"), is_wanted and not each.get("optional")


def of_pipenv(lock: dict[str, Any], markers: Markers) -> Iterator[Choice]:
    for section in lock.keys() - {"_meta"}:
        for name in table(lock, section):
            entry = table(lock, section, name)
            is_wanted = section == "default" and holds(text(entry, "markers"), markers)
            yield canonical(name), text(entry, "version").lstrip("="), is_wanted


def pixi_lines(lock: str) -> str:
    """Without comments and blank lines, which would end a search by indentation early."""
    if "\n\t" in lock:
        raise ValueError("it is indented with tabs, which pixi does not take")
    lines = (line.partition(" #")[0].rstrip() for line in lock.split("\n"))
    return "".join(f"{line}\n" for line in lines if line and line[0] != "#")


def of_pixi(lock: str, platform: str) -> list[str]:
    """The addresses of the conda packages of its default environment."""
    default = re.search(r"(?m)^  default:\n(?:    .*\n)*", pixi_lines(lock))
    listed = re.search(
        rf"(?m)^      {platform}:\n(?:      [- ].*\n)*", default[0] if default else ""
    )
    if not listed:
        raise ValueError(f"it has no default environment for {platform}")
    return re.findall(r"- conda: (\S+)", listed[0])
