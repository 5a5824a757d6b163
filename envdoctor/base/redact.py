"""The one place that takes secrets out of whatever envdoctor shows or saves.

A secret is found by its label, its shape or its value, and cutting a text can lose all three. So
text from outside is cut only by `excerpt`, `tail` and `text.shorten`, which redact it first.
"""

import re
from collections.abc import Iterable
from typing import Any

from envdoctor.base.secret_labels import find_labelled
from envdoctor.base.secret_shapes import find_shaped
from envdoctor.base.secret_values import SHORTEST_SECRET, find_values, is_wordlike, shell_secrets

HIDDEN = "***"
MARGIN = 16_384  # characters beside a cut, in which a secret that crosses it begins or ends
# Colours and moves of the cursor, then titles and links.
TERMINAL_ESCAPE = re.compile(r"\x1b(?:\[[0-?]{0,40}[ -/]{0,4}[@-~]|\][^\x07\x1b\n]{0,500}\x07)")
# In other fields of JSON, a single word is a name, a path or one of a fixed set.
_FREE_TEXT = frozenset(
    {"message", "code", "output", "startup_output", "text", "detail", "error", "log", "variables"}
)


def redact(text: str) -> str:
    """`text` without credentials, and with as many lines. Names, pins and paths stay."""
    return _redact(text, 0, len(text), shell_secrets()) if len(text) >= SHORTEST_SECRET else text


def excerpt(text: str, start: int, end: int) -> str:
    """`text[start:end]`, redacted as the whole would be."""
    first = max(0, start - MARGIN)
    return _redact(text[first : end + MARGIN], start - first, end - first, shell_secrets())


def tail(text: str, length: int) -> str:
    return excerpt(text, max(0, len(text) - length), len(text))


def redact_data(data: Any) -> Any:
    """JSON-like `data` with every string redacted."""
    secrets = shell_secrets()
    unmistakable = [secret for secret in secrets if not is_wordlike(secret)]
    seen: dict[tuple[str, bool], str] = {}

    def walk(value: Any, is_text: bool) -> Any:
        if isinstance(value, str):
            if (value, is_text) not in seen:
                wanted = secrets if is_text or " " in value or "://" in value else unmistakable
                seen[value, is_text] = _redact(value, 0, len(value), wanted)
            return seen[value, is_text]
        if isinstance(value, dict):
            return {key: walk(item, is_text or key in _FREE_TEXT) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [walk(item, is_text) for item in value]
        return value

    return walk(data, False)


def _redact(text: str, start: int, end: int, secrets: Iterable[str]) -> str:
    kept = text[start:end]
    if len(text) < SHORTEST_SECRET:
        return kept
    if "\x1b" in text:  # a colour can stand between a label and its value
        start, end = (len(TERMINAL_ESCAPE.sub("", text[:place])) for place in (start, end))
        text = TERMINAL_ESCAPE.sub("", text)
    spans = sorted([*find_shaped(text), *find_labelled(text), *find_values(text, secrets)])
    if not spans:
        return kept
    pieces: list[str] = []
    done = start
    for first, last in spans:
        if first >= end or last <= done:
            continue
        hidden = re.sub(r"\S[^\r\n]*", HIDDEN, text[max(first, done) : min(last, end)])
        if first < done and pieces:  # it goes on from the one before
            hidden = hidden.removeprefix(HIDDEN)
        pieces += [text[done:first], hidden]
        done = last
    return "".join([*pieces, text[done:end]])
