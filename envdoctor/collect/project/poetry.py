"""Poetry's table of dependencies, as standard requirements."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def requirements(table: dict[str, Any], folder: str) -> Iterator[str]:
    for name, value in table.items():
        for entry in value if isinstance(value, list) else [value]:
            details = entry if isinstance(entry, dict) else {"version": entry}
            if name != "python" and not details.get("optional"):
                yield _requirement(name, details, folder)


def specifier(constraint: str) -> str:
    """`^1.2` as `>=1.2,<2`. Of alternatives, which a specifier cannot hold, the last is kept."""
    clauses = []
    last = constraint.split("|")[-1]
    for operator, version in re.findall(r"(\^|[~<>=!]=?|)\s*(\d[\w.*+!-]*)", last):
        numbers = [int(part) for part in re.findall(r"(?:^|\.)(\d+)", version)[:3]]
        if operator == "^":
            place = next((i for i, number in enumerate(numbers) if number), len(numbers) - 1)
        elif operator == "~":
            place = min(1, len(numbers) - 1)
        else:
            clauses.append(("==" if operator in ("", "=") else operator) + version)
            continue
        limit = ".".join(map(str, [*numbers[:place], numbers[place] + 1]))
        clauses += [f">={version.rstrip('.*')}", f"<{limit}"]
    return ",".join(clauses)


def _requirement(name: str, details: dict[str, Any], folder: str) -> str:
    if isinstance(extras := details.get("extras"), list) and extras:
        name += f"[{','.join(map(str, extras))}]"
    if "git" in details:
        revision = details.get("rev") or details.get("tag") or details.get("branch")
        text = f"{name} @ git+{details['git']}{f'@{revision}' if revision else ''}"
    elif "path" in details:
        text = f"{name} @ {Path(folder, str(details['path'])).resolve().as_uri()}"
    elif "url" in details:
        text = f"{name} @ {details['url']}"
    else:
        text = name + specifier(str(details.get("version", "")))
    pythons = re.findall(r"([<>=!~]+)([^,]+)", specifier(str(details.get("python", ""))))
    markers = [f"python_version {operator} '{version}'" for operator, version in pythons]
    markers += [f"sys_platform == '{details['platform']}'"] if "platform" in details else []
    markers += [f"({details['markers']})"] if "markers" in details else []
    return f"{text} ; {' and '.join(markers)}" if markers else text
