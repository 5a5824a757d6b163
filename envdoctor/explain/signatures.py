"""The signatures of knowledge/signatures/, and the causes that they name."""

import enum
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

from envdoctor import knowledge
from envdoctor.base.toml import loads
from envdoctor.explain.templates import Template, templates
from envdoctor.model.actions import Action
from envdoctor.model.codec import decode
from envdoctor.rules.commands.context import CommandContext

FOLDER = Path(knowledge.__file__).with_name("signatures")
_NAMES_FILE = "names.toml"
_OPTIONAL = re.compile(r"\[\[(.*?)\]\](?!\])")
_WILDCARD = re.compile(r"[*?[]")
_SLOT = re.compile(r"\{(\w+)(?:\|([^}]*))?\}")


class Strength(enum.IntEnum):
    REMARK = enum.auto()  # not a known message, but only a warning or a log line
    NOTICE = enum.auto()  # needs no action
    WARNING = enum.auto()  # the program went on, with something amiss
    GUESS = enum.auto()  # only the kind of error is known
    VAGUE = enum.auto()  # a real error that something else in the text may explain
    ERROR = enum.auto()
    PROOF = enum.auto()  # names the root cause, even from inside a warning


@dataclass(frozen=True, eq=False)
class Signature:
    """One table of knowledge/signatures/*.toml. The tests run each `example`, also garbled.

    causes    likeliest first; empty for a failure that gets only a hint
    match     templates (see `templates`), or `@name` for those of another signature in the file.
              Of signatures that share a template, the first whose conditions hold takes the match
    words     in place of `match`, for a kind of message: see kinds.toml
    details   templates that only supply facts
    where     globs for each fact; the first that fits decides, `!` refuses, and `@name` is a
              list in names.toml
    near      phrases of which one must be in the text; of `unless`, none may be
    says      like `advice` and `subjects`, wording with `{fact}` or `{fact|default}`. A `[[part]]`
              is dropped when it lacks a fact. End an envdoctor command with `{python_option}`
    actions   steps of model/actions.py that are known to cure. One that lacks a fact is dropped;
              without any, the cause's `next` in causes.json leads on
    run_says_more   for a hint that recommends `run`, which itself leaves it out

    Facts are the slots, and what `matching` reads around them, such as `package` and `raised_in`.
    `package` may be only a module's name, so a step that installs uses `project`, which comes from
    the tables. For a module that they lack, `unlisted` is set instead.
    """

    name: str
    topic: str  # the name of its file
    causes: tuple[str, ...]
    strength: Strength
    match: tuple[str, ...]
    words: tuple[str, ...]
    labels: tuple[str, ...]
    details: tuple[str, ...]
    where: Mapping[str, tuple[str, ...]]
    near: tuple[str, ...]
    unless: tuple[str, ...]
    subjects: tuple[str, ...]
    says: str
    advice: str
    actions: tuple[Action, ...]
    example: str
    run_says_more: bool = False

    @property
    def is_general(self) -> bool:
        """It knows only the kind of a message, not the message."""
        return self.strength in (Strength.GUESS, Strength.REMARK)

    def accepts(self, facts: Mapping[str, str]) -> bool:
        return all(is_among(facts.get(fact, ""), globs) for fact, globs in self.where.items())


def is_among(value: str, globs: Iterable[str]) -> bool:
    """The first glob that fits decides; one that starts with `!` refuses."""
    fitting = (glob for glob in globs if _fits(value.lower(), glob.removeprefix("!").lower()))
    return not next(fitting, "!").startswith("!")


def _fits(value: str, glob: str) -> bool:
    return fnmatchcase(value, glob) if _WILDCARD.search(glob) else value == glob


def fill(wording: str, facts: Mapping[str, str]) -> str:
    """Put facts in `{slot}` and `{slot|default}`. Drop each `[[part]]` that lacks a fact."""

    def fact(slot: re.Match[str]) -> str:
        name, default = slot.groups()
        return (facts.get(name) or default) if default else facts.get(name, slot[0])

    wording = _OPTIONAL.sub(lambda part: part[1] if can_fill(part[1], facts) else "", wording)
    return _SLOT.sub(fact, wording)


def fill_actions(actions: Iterable[Action], facts: Mapping[str, str]) -> Iterator[Action]:
    """A fact stays one word, whatever it holds. An action that lacks a fact is dropped."""
    for action in actions:
        lists = {name: words for name, words in vars(action).items() if isinstance(words, tuple)}
        if all(can_fill(word, facts) for words in lists.values() for word in words):
            filled: dict[str, Any] = {
                name: tuple(fill(word, facts) for word in words) for name, words in lists.items()
            }
            yield replace(action, **filled)


def can_fill(wording: str, facts: Mapping[str, str]) -> bool:
    return all(facts.get(name) or default for name, default in _SLOT.findall(wording))


@cache
def names() -> dict[str, Any]:
    return _load(FOLDER / _NAMES_FILE)


def listed(name: str) -> tuple[str, ...]:
    if name == "standard":
        return tuple(sys.stdlib_module_names)
    return tuple(names()["lists"][name].split())


@cache
def all_signatures() -> list[Signature]:
    files = sorted(path for path in FOLDER.glob("*.toml") if path.name != _NAMES_FILE)
    tables = {path.stem: _load(path) for path in files}
    return [_signature(name, topic, table) for topic, table in tables.items() for name in table]


@cache
def catalogue() -> dict[Template, list[Signature]]:
    """Each template with the signatures that share it. The first that accepts a match takes it."""
    users: dict[Template, list[Signature]] = {}
    for signature in all_signatures():
        for source in signature.match:
            for template in templates(source):
                users.setdefault(template, []).append(signature)
    return users


def is_by_words(name: str | None) -> bool:
    return any(signature.words for signature in all_signatures() if signature.name == name)


def is_general(name: str | None) -> bool:
    return any(signature.is_general for signature in all_signatures() if signature.name == name)


def general(cause: str, context: CommandContext) -> dict[str, str]:
    """A cause's `summary` and `advice`, for when nothing more particular is known."""
    described: dict[str, str] = knowledge.table("causes")["causes"][cause]
    return described | {"advice": fill(described["advice"], context_facts(context))}


def context_facts(context: CommandContext) -> dict[str, str]:
    return {"python_option": context.python_option}


def _load(path: Path) -> dict[str, Any]:
    return loads(path.read_text(encoding="utf-8"))


def _signature(name: str, topic: str, table: Mapping[str, Any]) -> Signature:
    row = dict(table[name])
    causes = tuple(row.pop("causes").split())
    usual = "notice" if causes[:1] == ("harmless",) else "error"
    words = tuple(row.pop("words", ()))
    if words:
        usual = "remark" if usual == "notice" else "guess"
    return Signature(
        name=name,
        topic=topic,
        causes=causes,
        strength=Strength[row.pop("strength", usual).upper()],
        match=tuple(
            source
            for entry in row.pop("match", ())
            for source in (table[entry[1:]]["match"] if entry[0] == "@" else [entry])
        ),
        words=words,
        labels=tuple(row.pop("labels", "error none" if words else "").split()),
        where={fact: _globs(globs) for fact, globs in row.pop("where", {}).items()},
        subjects=tuple(row.pop("subjects", "").split()),
        advice=row.pop("advice", ""),
        details=tuple(row.pop("details", ())),
        near=tuple(row.pop("near", ())),
        unless=tuple(row.pop("unless", ())),
        actions=decode(tuple[Action, ...], row.pop("actions", []), name),
        **row,
    )


def _globs(words: str) -> tuple[str, ...]:
    globs: list[str] = []
    for word in words.split():
        sign, is_list, name = word.partition("@")
        globs += [sign + glob for glob in listed(name)] if is_list else [word]
    return tuple(globs)
