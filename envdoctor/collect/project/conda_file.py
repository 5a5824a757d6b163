"""conda's environment.yml."""

import re
from collections.abc import Iterator
from typing import Any

from envdoctor.collect.project.conda_specs import add_conda
from envdoctor.collect.project.declared import Declared
from envdoctor.collect.project.formats import of_type, parse_yaml, text, texts
from envdoctor.collect.project.places import pixi_targets
from envdoctor.collect.project.requirements_file import RequirementsReader, portable

_OF_AN_EMPTY_ONE = {"name", "channels", "prefix", "variables"}


def read_conda_file(declared: Declared, content: str, path: str, pip: RequirementsReader) -> None:
    data = of_type(parse_yaml(content) or {}, dict, "an environment file")
    if "dependencies" not in data and data.keys() - _OF_AN_EMPTY_ONE:
        raise ValueError("it has no `dependencies`")
    declared.name = declared.name or text(data, "name")
    declared.channels += texts(data, "channels")
    for entry in _selected(of_type(data.get("dependencies") or [], list, "`dependencies`")):
        with declared.reading(path):
            if isinstance(entry, dict) and list(entry) == ["pip"]:
                for line in texts(entry, "pip"):
                    with declared.reading(path):
                        pip.line(portable(re.split(r"\s#", line)[0].strip()), path)
            elif spec := of_type(entry, str, "each dependency").strip():
                add_conda(declared, spec, path)
    with declared.reading(path, blocks=False):
        if "pip" in data:
            raise ValueError("conda passes over its `pip:`; write `- pip:` among `dependencies`")


def _selected(entries: list[Any]) -> Iterator[Any]:
    """mamba takes `sel(linux): gcc` for a package that only one system needs."""
    for entry in entries:
        key = next(iter(entry), "") if isinstance(entry, dict) else ""
        if not (selector := re.fullmatch(r"sel\((\w+)\)", key)):
            yield entry
        elif selector[1] in pixi_targets():
            yield entry[key]
