"""The wheel tags that the patient's interpreter accepts. `packaging` knows only the doctor's."""

import re
from functools import lru_cache

from packaging import tags

from envdoctor.model.interpreter import Interpreter

_LEGACY_MANYLINUX = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}
# The first pip to know each family of platform tags, from its changelog.
_FIRST_PIP = (
    ("manylinux1_", (8, 1)),
    ("manylinux2010_", (19, 0)),
    ("manylinux2014_", (19, 3)),
    ("manylinux_", (20, 3)),
    ("musllinux_", (21, 2)),
    (r"macosx_\w+_(arm64|universal2)", (21, 0, 1)),
    (r"macosx_(1[1-9]|[2-9]\d)_", (20, 3)),
)
_PIP_WITH_PACKAGING = (20,)  # before it, pip had a shorter list of its own


def supported_tags(interpreter: Interpreter) -> list[tags.Tag]:
    """The best first."""
    found = tuple(platforms(interpreter))
    return list(_tags(interpreter.implementation, interpreter.release, interpreter.abi, found))


@lru_cache(maxsize=16)  # there are about a thousand, and every round of checks asks again
def _tags(
    implementation: str, release: tuple[int, ...], abi: str, found: tuple[str, ...]
) -> tuple[tags.Tag, ...]:
    short = tags.INTERPRETER_SHORT_NAMES.get(implementation, implementation)
    name = f"{short}{release[0]}{release[1]}"
    if short == "cp":
        # From 3.8 a debug build also loads ordinary modules.
        plain = abi.replace("d", "") if release >= (3, 8) else abi
        specific = tags.cpython_tags(release, list(dict.fromkeys([abi, plain])), found)
    else:
        specific = tags.generic_tags(name, [abi], found)
    return (*specific, *tags.compatible_tags(release, "pp3" if short == "pp" else name, found))


def tags_of_pip(interpreter: Interpreter, pip: tuple[int, ...] | None) -> set[tags.Tag]:
    """What that release of pip accepts; with no pip, what a current installer does."""
    current = supported_tags(interpreter)
    if pip is None:
        return set(current)
    known = {tag for tag in current if first_pip_for(tag, interpreter) <= pip}
    if pip < _PIP_WITH_PACKAGING:
        known.add(tags.Tag(current[0].interpreter[:3], "none", "any"))
    return known


def first_pip_for(tag: tags.Tag, interpreter: Interpreter) -> tuple[int, ...]:
    """The oldest pip that accepts a tag which the interpreter supports."""
    needs: list[tuple[int, ...]] = [
        pip for pattern, pip in _FIRST_PIP if re.match(pattern, tag.platform)
    ]
    is_generic = tag.interpreter.startswith("py")
    if is_generic and tag.platform != "any" and tag.interpreter != f"py{interpreter.release[0]}":
        needs.append(_PIP_WITH_PACKAGING)
    return max(needs, default=(0,))


def platforms(interpreter: Interpreter) -> list[str]:
    plain = interpreter.platform.replace("-", "_").replace(".", "_") or "any"
    system, _, cpu = plain.partition("_")
    if system == "macosx":
        return [*_mac_platforms(interpreter), plain]
    if system != "linux":
        return [plain]
    if interpreter.pointer_bits == 32:
        cpu = {"x86_64": "i686", "aarch64": "armv7l"}.get(cpu, cpu)
    found = []
    if interpreter.libc == "musl":
        found = [f"musllinux_1_{minor}_{cpu}" for minor in (2, 1, 0)]
    elif (minor := interpreter.libc_version.partition(".")[2].split(".")[0]).isdecimal():
        oldest = 5 if cpu in ("x86_64", "i686") else 17
        for number in range(int(minor), oldest - 1, -1):
            found.append(f"manylinux_2_{number}_{cpu}")
            if number in _LEGACY_MANYLINUX:
                found.append(f"{_LEGACY_MANYLINUX[number]}_{cpu}")
    return [*found, f"linux_{cpu}"]


def _mac_platforms(interpreter: Interpreter) -> list[str]:
    darwin = interpreter.markers.get("platform_release", "").partition(".")[0]
    if not darwin.isdecimal():
        return []
    kernel = int(darwin)
    version = (kernel + 1 if kernel >= 25 else kernel - 9, 0) if kernel >= 20 else (10, kernel - 4)
    return list(tags.mac_platforms(version, interpreter.markers.get("platform_machine")))
