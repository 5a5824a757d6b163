"""Every finding comes from the registry, is documented, and can be chosen."""

import ast
import os
import re
import runpy
from pathlib import Path
from typing import get_args

import pytest

from envdoctor.checks.engine.registry import all_kinds
from envdoctor.examine.finding_ids import finding_ids
from envdoctor.lab.onboard.policy_file import load_policy
from envdoctor.model.finding import Area

ROOT = Path(__file__).parents[2]
IDS = [kind.id for kind in all_kinds()]
SOURCES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
    for top in ("envdoctor", "checks", "install_scripts")
    for folder, _, names in os.walk(ROOT / top)
    for path in (Path(folder, name) for name in names if name.endswith(".py"))
}


def calls_of(*names):
    """The file and the node of each call of one of these."""
    for path, source in SOURCES.items():
        if any(f"{name}(" in source for name in names):
            for node in ast.walk(ast.parse(source)):
                if isinstance(node, ast.Call) and ast.unparse(node.func).split(".")[-1] in names:
                    yield path, node


def test_only_a_kind_makes_a_finding():
    assert [path for path, _ in calls_of("Finding")] == ["checks/engine/suspects.py"]


def test_every_kind_is_in_the_registry_once():
    calls = calls_of("Kind", "onboard_kind", "fleet_kind")
    declared = [call.args[0].value for path, call in calls if path != "checks/lab/__init__.py"]
    assert sorted(declared) == IDS


def test_nothing_is_routed_by_a_part_of_an_id():
    taking_apart = re.compile(r"\w\.id\.(startswith|endswith|partition|split)\(")
    found = [path for path, source in SOURCES.items() if taking_apart.search(source)]
    assert found == ["envdoctor/model/finding.py"], "use `finding.area`, or compare kinds"


@pytest.mark.core
def test_ids_are_well_formed_and_their_areas_are_known():
    assert all(re.fullmatch(r"[a-z]+\.[a-z0-9-]+", name) for name in IDS)
    assert {name.partition(".")[0] for name in IDS} == set(get_args(Area))


@pytest.mark.core
def test_the_page_is_current_and_has_every_id():
    maker = runpy.run_path(str(ROOT / "docs/make_findings.py"))
    assert sorted(maker["examples"]()) == IDS, "docs/findings.toml needs a row for each id"
    page = maker["page"]()
    assert (ROOT / "docs/findings.md").read_text() == page, "run: python docs/make_findings.py"
    assert sorted(re.findall(r"^\| `(\w+\.[\w-]+)`", page, re.M)) == IDS


@pytest.mark.core
def test_options_and_a_policy_accept_every_id(tmp_path):
    assert finding_ids(IDS) == set(IDS)
    policy = tmp_path / "policy.toml"
    policy.write_text("[ignore]\n" + "".join(f'"{name}" = "known"\n' for name in IDS))
    assert set(load_policy(str(policy)).ignore) == set(IDS)
