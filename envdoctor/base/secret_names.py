"""Whether a name announces a secret: that of a variable, a setting, a header or an option."""

import re
from functools import lru_cache

_SECRET_WORDS = frozenset(
    {"token", "secret", "password", "passwd", "passphrase", "pass", "pwd", "pat", "jwt"}
    | {"credential", "credentials", "creds", "auth", "authorization", "cookie", "cookies"}
)
# Written as one word: PGPASSWORD, apikey, accesstoken. But tiktoken is a package.
_COMPOUND = re.compile(
    r"\w*(?:password|passwd|passphrase|secret|credentials?|(?:api|access|secret|private)key"
    r"|(?<!tik)token)|sshpass|sessionid"
)
_KINDS_OF_KEY = frozenset(
    {"api", "access", "secret", "private", "account", "auth", "license", "encryption", "signing"}
    | {"subscription", "client", "master", "session", "app", "application", "deploy", "service"}
)
# A language model's tokens, a compiler's passes, and switches.
_HARMLESS_BEFORE = frozenset(
    {"pad", "eos", "bos", "unk", "sep", "cls", "mask", "special", "start", "end", "stop", "max"}
    | {"min", "num", "per", "image", "forward", "backward", "no", "ask", "has", "skip"}
)
# A variable that ends in one of these says something about a secret, and does not hold it.
_ABOUT = frozenset(
    {"file", "path", "dir", "folder", "home", "sock", "url", "uri", "endpoint", "host", "name"}
    | {"user", "username", "type", "method", "mode", "provider", "backend", "helper", "length"}
    | {"limit", "timeout", "enabled", "version"}
)


@lru_cache(maxsize=4096)
def is_secret_label(label: str) -> bool:
    """For a name in a text, as in `api_key: X`. Its last word decides."""
    *before, last = _words(label) or [""]
    if before and last in ("value", "base", "string", "str"):  # secret_key_base, token_value
        *before, last = before
    previous = before[-1] if before else ""
    if previous in _HARMLESS_BEFORE or label in ("PWD", "PASS"):
        return False
    if last in ("key", "keys"):
        return previous in _KINDS_OF_KEY or (bool(before) and label.isupper())
    if label.isupper() and "_" in label and is_secret_name(label):
        return True
    return _is_secret_word(last)


def is_secret_name(variable: str) -> bool:
    """For a variable, where any word counts, as in POETRY_PYPI_TOKEN_LAB."""
    words = _words(variable)
    if not words or words[-1] in _ABOUT or variable == "PWD":
        return False
    if words[-1] in ("tokens", "secrets", "keys") and not _HARMLESS_BEFORE.intersection(words):
        return True
    return any(
        word == "key" or _is_secret_word(word)
        for previous, word in zip(["", *words], words, strict=False)
        if previous not in _HARMLESS_BEFORE
    )


def _is_secret_word(word: str) -> bool:
    return word in _SECRET_WORDS or bool(_COMPOUND.fullmatch(word))


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
