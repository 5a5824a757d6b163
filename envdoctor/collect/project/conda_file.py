"""conda's environment.yml."""

import re

from envdoctor.collect.project.conda_specs import add_conda
from envdoctor.collect.project.declared import Declared
from envdoctor.collect.project.formats import file_text, of_type, parse_yaml, text, texts
from envdoctor.collect.project.requirements_file import RequirementsReader


def read_conda_file(declared: Declared, path: str, pip: RequirementsReader) -> None:
    data = of_type(parse_yaml(file_text(path)) or {}, dict, "an environment file")
    if data and "dependencies" not in data:
        raise ValueError("it has no `dependencies`")
    declared.name = declared.name or text(data, "name")
    declared.channels += texts(data, "channels")
    for entry in of_type(data.get("dependencies") or [], list, "`dependencies`"):
        with declared.reading(path):
            if isinstance(entry, dict) and list(entry) == ["pip"]:
                for line in texts(entry, "pip"):
                    with declared.reading(path):
                        pip.line(re.split(r"\s#", line)[0].strip(), path)
            elif spec := of_type(entry, str, "each dependency").strip():
                add_conda(declared, spec, path)
