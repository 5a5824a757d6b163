"""Secrets that are known by their value, because a variable of the user's shell holds them.

A value can by chance be a package's name, a version or a folder. There it is data, and a gap in
its place would both spoil the report and give the secret away.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from urllib.parse import quote, unquote

from envdoctor.base.secret_names import is_secret_name

Span = tuple[int, int]

SHORTEST_SECRET = 6  # hiding shorter values would blank ordinary words and numbers
VERSION = (
    r"v?(?:\d!)?\d{1,8}(?:\.(?:\d{1,14}|\*)){1,6}"
    r"(?:\.?(?:a|b|rc|post|dev)\d{0,14}){0,3}(?:\+[\w.]+)?"
)
_WORD = r"(?:[A-Za-z][a-z]{0,19}(?:\d{1,2}[a-z]{0,8})?|\d{1,8})"
_WORDS = rf"{_WORD}(?:[-_.]{_WORD}){{0,5}}"
_PATH = r"(?:~|\.{1,2}|[A-Za-z]:)?(?:[/\\][a-z_.][\w.-]{0,60}){2,30}|[~.]/[\w./-]+"
_BEFORE_A_NAME = (
    r"(?:[/\\]|[=<>~]=|\b(?:module(?: named)?|import|from|package) ['\"]?"
    r"|\b(?:pip3?|conda|mamba|uv|poetry|pixi) (?:install|uninstall|add|remove) (?:\S+ )*['\"]?)\Z"
)
_AFTER_A_NAME = r"[/\\]|(?:\[[\w,-]+\])? ?(?:[=<>~!]=|[<>=]\d|@ )|[ -]\d+\.\d|\.[a-z_]"

_public: set[str] = set()
_given: set[str] = set()


def declare_public(names: Iterable[str]) -> None:
    """Names, versions and folders of what is examined. They are shown whatever a variable holds."""
    _public.update(map(_folded, names))


def declare_variables(environ: Mapping[str, str]) -> None:
    """A child's variables, which can hold more than the shell's, as after conda's activation."""
    _given.update(_secrets_of(tuple(environ.items())))


def is_public(name: str) -> bool:
    return _folded(name) in _public


def is_wordlike(value: str) -> bool:
    """Whether a person could have chosen this as the name of a package or a folder."""
    return bool(re.fullmatch(_WORDS, value))


def is_path(value: str) -> bool:
    """A key in base64 can start with a slash too."""
    if not re.match(r"[/~.]|[A-Za-z]:\\", value):
        return False
    return bool(re.fullmatch(_PATH, value)) or os.path.exists(value)


def shell_secrets() -> tuple[str, ...]:
    return tuple(_given.union(_secrets_of(tuple(os.environ.items()))))


def find_values(text: str, secrets: Iterable[str]) -> Iterator[Span]:
    for secret in secrets:
        if secret not in text or is_public(secret):
            continue
        is_word = is_wordlike(secret)
        for found in re.finditer(re.escape(secret), text):
            if not (is_word and _stands_as_data(text, *found.span())):
                yield found.span()


def _stands_as_data(text: str, start: int, end: int) -> bool:
    """In a longer name, a path, a pin, an import or an install command."""
    before, after = text[max(0, start - 200) : start], text[end : end + 60]
    if re.search(r"\bhttps?://\S*\Z", before):
        return False
    if re.search(r"\\[nrt]\Z", before) or re.match(r"\\[nrt'\"]", after):  # inside a repr
        return False
    if re.search(r"\w-?\Z", before) or re.match(r"-?\w", after):
        return True
    return bool(re.search(_BEFORE_A_NAME, before) or re.match(_AFTER_A_NAME, after))


@lru_cache(maxsize=4)
def _secrets_of(variables: tuple[tuple[str, str], ...]) -> tuple[str, ...]:
    values = set()
    for name, value in variables:
        if is_secret_name(name) and not is_path(value):
            values.add(value.strip())
            values.update(line.strip() for line in value.splitlines() if len(line) >= 20)
        if "@" in value:
            for password in re.findall(r"://[^\s/:@]*:([^\s/$]+)@", value):
                values.update((password, unquote(password)))
    secrets = (v for v in values if len(v) >= SHORTEST_SECRET and not re.fullmatch(VERSION, v))
    return tuple({spelling for secret in secrets for spelling in _spellings(secret)})


def _spellings(secret: str) -> tuple[str, ...]:
    """As it is, and as a URL, a repr and JSON write it."""
    return secret, quote(os.fsencode(secret), safe=""), repr(secret)[1:-1], json.dumps(secret)[1:-1]


def _folded(name: str) -> str:
    return name.lower().replace("_", "-")
