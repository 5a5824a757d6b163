"""conda's specifications of packages, as its files and its exports write them."""

import re

from envdoctor.base.text import shorten
from envdoctor.base.urls import without_token
from envdoctor.collect.project.declared import LINE_LIMIT, Declared
from envdoctor.collect.project.poetry import python_specifier
from envdoctor.model.packages import canonical
from envdoctor.model.requirements import satisfies, spec_parts

_EXPORTED = re.compile(r"([\w.-]+)=([\w.*+!]+)(=[\w.*+]+)?")
_CLAUSE = r"(?:[<>!~=]=|[<>=])?\d(?:[\w.*+]|!(?!=))*(?![\w.*+])"
_CLAUSES = re.compile(rf"{_CLAUSE}(?:(?:,|(?=[<>~=]|!=)){_CLAUSE})*,?(?=$|[\s=\[])")
_IN_BRACKETS = re.compile(r"""\[.*\bversion *= *["']?([^"'\]]+)""")
_EXPLICIT = re.compile(r"(\w+://.+)/[\w-]+/([^/]+)-([^/-]+)-([^/-]+)\.(?:conda|tar\.bz2)(?:#\S+)?")


def split_conda(spec: str) -> tuple[str, str]:
    """A conda specification's name, and its version as a PEP 440 specifier ("" if it has none)."""
    name, rest = spec_parts(spec)
    rest = "".join(_IN_BRACKETS.findall(rest)[:1]) or rest
    rest = re.sub(r"(?<=[<>=!~,])\s+|\s+(?=,)", "", rest)
    found = _CLAUSES.match(rest)
    clauses = []
    for clause in filter(None, re.split(r",|(?<=[\w*])=.*", found[0] if found else "")):
        version = clause.lstrip("=").rstrip(".*")
        if clause[0] in "<>!~":
            clauses.append(clause if clause[0] == "!" else clause.rstrip(".*"))
        else:
            exact = clause.startswith("==") and "*" not in clause
            is_plain = re.fullmatch(r"[\d.]+", version)
            clauses.append(f"=={version}.*" if is_plain and not exact else f"=={version}")
    return name, ",".join(clauses)


def add_conda(declared: Declared, spec: str, path: str) -> None:
    name, specifier = split_conda(spec[:LINE_LIMIT])
    if not name or name.startswith("-") or len(spec) > LINE_LIMIT or not spec.isprintable():
        raise ValueError(f"`{shorten(spec, 80)}` is not a conda package")
    rest = spec_parts(spec)[1]
    if re.match(r"- |[A-Za-z]\D*$", rest):  # YAML joins a line that is indented too far
        raise ValueError(
            f"`{shorten(spec, 80)}` is not one package; give each a line, indented like the others"
        )
    channel, _, bare = spec.rpartition("::")
    if without_token(channel) != channel:  # a secret must not stand in a command's arguments
        declared.channels.insert(0, channel)
        spec = bare
    if name == "python" and "|" in rest and "[" not in rest:
        choices = (split_conda(f"python {each}")[1] for each in rest.split("|"))
        declared.limit_python(python_specifier("|".join(choices)))
    elif name == "python":
        declared.limit_python(specifier)
    else:
        declared.origins.setdefault(canonical(name), path)
        declared.conda.append(spec)


def read_exported(declared: Declared, line: str, path: str, from_conda: bool) -> bool:
    """Whether it is a line of `conda list --export` or `--explicit`, which is then noted."""
    exported = _EXPORTED.fullmatch(line)
    if exported and exported[3] == "=pypi_0":
        declared.add(f"{exported[1]}=={exported[2]}", path)
    elif exported and (from_conda or exported[3]):
        add_conda(declared, line, path)
    elif explicit := _EXPLICIT.fullmatch(line) if from_conda else None:
        channel, name, version, build = explicit.groups()
        if channel not in declared.channels:
            declared.channels.append(channel)
        add_conda(declared, f"{channel}::{name}={version}={build}", path)
    else:
        return line == "@EXPLICIT"
    return True


def locked_specs(declared: Declared) -> list[str]:
    """Its conda packages, at the lock's version where that is clear and still admitted."""
    specs = []
    for spec in declared.conda:
        (name, specifier), (channel, colons, _) = split_conda(spec), spec.rpartition("::")
        versions = list(declared.locked_conda.get(name, ()))
        is_locked = len(versions) == 1 and satisfies(versions[0], specifier)
        names_build = spec.count(" ") > 1
        specs.append(
            f"{channel}{colons}{name}=={versions[0]}" if is_locked and not names_build else spec
        )
    return specs
