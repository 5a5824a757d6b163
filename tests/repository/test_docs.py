"""What the docs tell a user to type, or to follow, exists."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
from typer.main import get_command

from envdoctor.cli.main import build_app

pytestmark = pytest.mark.core

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def test_the_page_of_commands_is_current():
    page = runpy.run_path(str(ROOT / "docs/make_commands.py"))["page"]()
    assert (ROOT / "docs/commands.md").read_text() == page, "run: python docs/make_commands.py"


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_commands_that_are_shown_have_those_options():
    root = get_command(build_app([]))
    shown = r"(?m)^(?:\$ )?envdoctor ([a-z]+ .*-.*)|`envdoctor ([a-z]+ [^`]*-[^`]*)`"
    lines = ["".join(found) for page in PAGES for found in re.findall(shown, page.read_text())]
    checked = 0
    for line in lines:
        if line.split()[0] not in root.commands:  # a sentence
            continue
        name, *words = shlex.split(line.partition(" -- ")[0].rstrip("\\"), comments=True)
        command = root.commands[name]
        command = command.commands[words[0]] if hasattr(command, "commands") else command
        known = {word for each in command.params for word in (*each.opts, *each.secondary_opts)}
        assert {word for word in words if re.match(r"--?[a-zA-Z]", word)} <= known, line
        checked += 1
    assert checked > 20
