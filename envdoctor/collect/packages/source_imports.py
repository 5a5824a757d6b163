"""What importing a package imports, found by reading. This is how `--quick` weighs a fault."""

import re
from collections.abc import Iterator

from envdoctor.base.files import read_text
from envdoctor.collect.packages.metadata import Installed

# Only statements in the first column: an indented one is guarded, conditional or deferred.
_IMPORT = re.compile(
    r"\n(?:import +(?P<plain>[^\n#;]+)"
    r"|from +(?P<base>[\w.]+) +import *(?P<names>\([^)]{0,20000}\)|[^\n#;]+))"
)
_LONG_STRING = re.compile(r'"""[^"]*(?:"(?!"")[^"]*)*"""')
_MOST_FILES = 300


def unguarded_imports(item: Installed) -> list[str]:
    """Its own modules by their full names, and others by their top-level names."""
    files = item.modules
    reached = list(item.distribution.modules[:1])
    seen, outside = set(reached), set()
    for module in reached:
        file = files.get(module, "")
        if not file.endswith(".py") or len(seen) > _MOST_FILES:
            continue
        package = module if file.endswith("__init__.py") else module.rpartition(".")[0]
        for name in imported_names(read_text(item.path(file), 1 << 20), package):
            parts = name.split(".")
            own = [".".join(parts[:n]) for n in range(1, len(parts) + 1)]
            own = [candidate for candidate in own if candidate in files]
            reached += [candidate for candidate in own if candidate not in seen]
            seen.update(own)
            outside.update([] if own else parts[:1])
    return sorted(seen | outside - {""})


def imported_names(source: str, package: str) -> Iterator[str]:
    """`from a import b` gives `a.b`, whether `b` is a module or not."""
    for found in _IMPORT.finditer("\n" + _LONG_STRING.sub("", source)):
        listed = re.sub(r"#.*", "", found["plain"] or found["names"]).strip("()").split(",")
        names = [words[0] for item in listed if (words := item.split())]
        base = found["base"] or ""
        if base.startswith("."):
            rest = base.lstrip(".")
            parents = package.split(".")
            parents = parents[: len(parents) + 1 - (len(base) - len(rest))]
            base = ".".join([*parents, rest] if rest else parents)
        yield from (f"{base}.{name}" if base else name for name in names)
