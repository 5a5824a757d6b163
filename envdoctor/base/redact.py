"""The one place that takes secrets out of whatever envdoctor shows or saves."""

import re
from functools import cache
from typing import Any

from envdoctor.launch import shell_environ

HIDDEN = "***"
_SECRET_WORD = r"(?:token|secret|passw(?:or)?d|passphrase|credentials?|api[_-]?key|access[_-]?key)"
_SECRET_NAME = re.compile(rf"{_SECRET_WORD}|(?:^|_)(?:key|auth|pass|pat|cookie)(?:$|_)", re.I)
_SHORTEST_SECRET = 6  # hiding shorter values would blank ordinary words and numbers

# Each keeps its first group. Repeats are bounded so that hostile text costs linear time.
_PATTERNS = (
    r"(://)(?!(?:git|(?:[\w.-]{1,64}:|\$\{\w{1,64}\}:)?\$\{\w{1,64}\})@)[^/\s'\"]{1,512}(?=@)",
    r"(/t/)[\w-]{16,200}(?=/)",
    r"(?i)([?&](?:sig|signature|key|auth|x-amz-signature|x-goog-signature)=)[^&\s'\"]{1,2048}",
    rf"(?i)({_SECRET_WORD}=['\"]?)[^&\s'\",)]{{1,2048}}",
    rf"(?i)({_SECRET_WORD}['\"]? ?[:=] ['\"])[^'\"\n]{{1,2048}}",
    rf"(?i)(--[\w-]{{0,30}}{_SECRET_WORD} )[^\s-]\S{{0,2048}}",
    r"(?i)(authorization['\"]?: ['\"]?(?:bearer|basic|token) )[\w.~+/=-]{1,4096}",
    r"()\b(?:hf_|gh[pousr]_|github_pat_|glpat-|pypi-Ag|sk-|xox[abp]-)(?=[\w-]{0,60}[A-Z0-9])"
    r"[\w-]{20,400}",
    r"()\b(?:AKIA|ASIA)[A-Z0-9]{16}\b",
)


def redact(text: str) -> str:
    """`text` without credentials, and without the value of any secret variable of this shell."""
    return _redact(text, _secret_values())


def redact_data(data: Any) -> Any:
    """JSON-like `data` with every string redacted."""
    secrets = _secret_values()
    seen: dict[str, str] = {}

    def walk(value: Any) -> Any:
        if isinstance(value, str):
            if value not in seen:
                seen[value] = _redact(value, secrets)
            return seen[value]
        if isinstance(value, dict):
            return {key: walk(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [walk(item) for item in value]
        return value

    return walk(data)


def is_secret_name(variable: str) -> bool:
    return bool(_SECRET_NAME.search(variable))


def _redact(text: str, secrets: list[str]) -> str:
    if len(text) < _SHORTEST_SECRET:
        return text
    for secret in secrets:
        text = text.replace(secret, HIDDEN)
    for pattern in _compiled():
        text = pattern.sub(rf"\g<1>{HIDDEN}", text)
    return text


@cache
def _compiled() -> list[re.Pattern[str]]:
    return [re.compile(pattern) for pattern in _PATTERNS]


def _secret_values() -> list[str]:
    values = [
        value
        for name, value in shell_environ().items()
        if is_secret_name(name) and len(value) >= _SHORTEST_SECRET and not value.startswith("/")
    ]
    return sorted(values, key=len, reverse=True)
