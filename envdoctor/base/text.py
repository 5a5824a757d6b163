"""Text from outside: reading it as people save it, and showing it without obeying it."""

import json
import re
from collections.abc import Iterable

from envdoctor.base.redact import TERMINAL_ESCAPE, redact

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def decode(data: bytes) -> str:
    """A text file's bytes, in UTF-8, UTF-16 or UTF-32, with any line ending as a newline."""
    text = data.decode(json.detect_encoding(data), "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def as_seen(text: str) -> str:
    """Without what comes unseen from a web page, or the marks of files that were joined."""
    return text.replace("\xa0", " ").replace("\ufeff", "").replace("\u200b", "")


def printable(text: str) -> str:
    """`text` without anything that a terminal would act on."""
    return _CONTROL.sub("?", TERMINAL_ESCAPE.sub("", text))


def listing(items: Iterable[str], limit: int = 4) -> str:
    """'a, b and c', or 'a, b, c, d and 9 more'."""
    names = list(items)
    if len(names) > limit:
        return f"{', '.join(names[:limit])} and {len(names) - limit} more"
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """The question, or "" where nothing is near."""
    import difflib

    near = difflib.get_close_matches(word, list(known), 1)
    return f"did you mean {near[0]}?" if near else ""


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def shorten(text: str, limit: int = 300) -> str:
    """One redacted line of at most `limit` characters, cut in the middle: errors end with what
    matters."""
    line = " ".join(redact(text).split())
    half = (limit - 5) // 2
    return line if len(line) <= limit else f"{line[:half]} ... {line[-half:]}"
