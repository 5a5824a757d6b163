"""The language that signatures are written in.

A template is literal text with `{slot}`, `{this|that}`, `{...}` for a gap (`{....}` for a long
one), `{_}` for a word, `{#}` for a number, and `{^}` and `{$}` for the ends of a line. Case,
spacing and quotes are ignored, so wrapped and flattened text matches.

Matching takes linear time by construction. The longest literal is found by plain search, the rest
is tried only beside a limited number of those places, and no part can repeat without a bound.
"""

import re
from collections.abc import Iterator
from functools import cache, cached_property
from itertools import product

from envdoctor.base.immutable import immutable
from envdoctor.explain.transcript import Transcript, squeeze

_SPACE = r"\s{0,4}"
_VERSION = r"\d[\w.+]{0,30}"
_NAME = r"[A-Za-z_~][\w.-]{0,120}"
_NOT_SPACE = r"[^\s,;()]{1,300}"
SLOTS = {
    **dict.fromkeys(("have", "want", "python"), _VERSION),
    **dict.fromkeys(("package", "other", "name", "op"), _NAME),
    **dict.fromkeys(("file", "wheel", "detail"), _NOT_SPACE),
    "module": r"[A-Za-z_.][\w.]{0,120}",
    "library": r"[\w+][\w.+-]{0,120}",
    "symbol": r"[\w?@$.]{1,400}",
    "number": r"\d{1,20}",
    "size": r"\d[\d.]{0,20} ?(?:[KMGT]i?B?|bytes|B)",
    "range": r"[<>=!~^][<>=!~^\d.*, ]{0,60}[\d*]",
}
_UNNAMED = {
    "...": r"[\s\S]{0,160}?",
    "....": r"[\s\S]{0,600}?",
    "_": r"\S{1,200}",
    "#": r"\d[\d.]{0,20}",
    "^": r"(?<![^\n])",
    "$": r"(?![^\n])",
}
_LONGEST_LEAD = 900


@immutable
class Match:
    start: int
    end: int
    slots: dict[str, str]


class Template:
    """One wording, with no choices left in it."""

    def __init__(self, source: str) -> None:
        self.source = source
        # Literals stand at even places, and what was in braces at odd ones.
        self.parts = re.split(r"\{([^{}]*)\}", source)
        lengths = [len(squeeze(literal)) for literal in self.parts[::2]]
        self.weight = sum(lengths)
        self._pivot = 2 * lengths.index(max(lengths))
        self.anchor = self.parts[self._pivot]
        self._needle = squeeze(self.anchor)

    def matches(self, transcript: Transcript) -> Iterator[Match]:
        text = transcript.text
        for start, end in transcript.places(self._needle):
            after = self._after.match(text, end)
            if not after:
                continue
            slots = after.groupdict()
            if any(self.parts[: self._pivot]):
                before = self._before.search(text, max(0, start - _LONGEST_LEAD), start)
                if not before:
                    continue
                start, slots = before.start(), before.groupdict() | slots
            yield Match(start, after.end(), {k: v.rstrip(".:") for k, v in slots.items()})

    @cached_property
    def _before(self) -> re.Pattern[str]:
        return re.compile(rf"{_expression(self.parts[: self._pivot])}{_SPACE}\Z", re.I)

    @cached_property
    def _after(self) -> re.Pattern[str]:
        rest = _expression(["", *self.parts[self._pivot + 1 :]])
        return re.compile(rest and _SPACE + rest, re.I)


@cache
def templates(source: str) -> list[Template]:
    """A template for each way of making the choices in `source`."""
    parts = re.split(r"\{([^{}]*\|[^{}]*)\}", source)
    options = [part.split("|") if index % 2 else [part] for index, part in enumerate(parts)]
    return [Template("".join(chosen)) for chosen in product(*options)]


def _expression(parts: list[str]) -> str:
    pieces = (_braced(part) if index % 2 else _literal(part) for index, part in enumerate(parts))
    return _SPACE.join(filter(None, pieces))


def _literal(text: str) -> str:
    return _SPACE.join(map(re.escape, squeeze(text)))


def _braced(content: str) -> str:
    return _UNNAMED.get(content) or f"(?P<{content}>{SLOTS[content]})"
