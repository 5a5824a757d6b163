"""Text, TOML and YAML of a project's files, with errors that say what is wrong."""

import os
import re
from typing import Any

from envdoctor.base.files import read_bytes, read_text
from envdoctor.base.text import as_seen, decode
from envdoctor.base.urls import as_url, located

SIZE_LIMIT = 4 << 20
LOCK_SIZE_LIMIT = 64 << 20

_KINDS: dict[type, str] = {dict: "a table of keys and values", list: "a list", str: "text"}


def file_text(path: str, limit: int = SIZE_LIMIT) -> str:
    """Raises ValueError, as all here do."""
    try:
        data = read_bytes(path, limit + 1)
    except OSError as error:
        raise ValueError(f"cannot read it: {error.strerror}") from None
    return as_text(data, limit)


def as_text(data: bytes, limit: int = SIZE_LIMIT) -> str:
    if len(data) > limit:
        raise ValueError(f"it is larger than {limit >> 20} MB, the limit")
    text = decode(data)
    if "\0" in text:
        raise ValueError("it is not text; save it as UTF-8")
    return as_seen(text)


def read_toml(path: str, limit: int = SIZE_LIMIT) -> dict[str, Any]:
    return parse_toml(file_text(path, limit))


def parse_toml(text: str) -> dict[str, Any]:
    from envdoctor.base.toml import loads

    try:
        return loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not valid TOML: {error}") from None


def parse_yaml(text: str) -> Any:
    try:
        import yaml
    except ImportError:  # on a host of `fleet`
        raise ValueError("there is no reader of YAML here") from None
    try:
        return yaml.load(text.replace("\t", "  "), yaml.BaseLoader)  # all text: 3.10 is not 3.1
    except yaml.YAMLError as error:
        raise ValueError(f"it is not YAML: {error}") from None


def pinned_python(folder: str) -> str:
    """X.Y in its .python-version, as pyenv and uv write it; empty where there is none."""
    text = read_text(os.path.join(folder, ".python-version"), 1 << 16)
    found = re.search(r"(?m)^[^#\d\n]*([23]\.\d+)", text)
    return found[1] if found else ""


def of_type(value: Any, kind: type, what: str) -> Any:
    if not isinstance(value, kind):
        raise ValueError(f"{what} must be {_KINDS[kind]}")
    return value


def table(data: dict[str, Any], *keys: str) -> dict[str, Any]:
    """The table under those keys; an empty one where there is none."""
    for key in keys:
        data = of_type(data.get(key, {}), dict, f"`{key}`")
    return data


def tables(data: dict[str, Any], key: str) -> list[dict[str, Any]]:
    entries = of_type(data.get(key, []), list, f"`{key}`")
    return [of_type(entry, dict, f"each of `{key}`") for entry in entries]


def texts(data: dict[str, Any], key: str) -> list[str]:
    entries = of_type(data.get(key) or [], list, f"`{key}`")
    return [of_type(entry, str, f"each of `{key}`") for entry in entries]


def text(data: dict[str, Any], key: str) -> str:
    return str(of_type(data.get(key, ""), str, f"`{key}`"))


def direct_url(entry: dict[str, Any], folder: str) -> str | None:
    """The repository, file or folder in a dependency's table, as pip writes it.

    uv, Poetry, Pipenv and pixi use nearly the same keys.
    """
    vcs = next((kind for kind in ("git", "hg", "svn", "bzr") if kind in entry), None)
    if vcs:
        revision = next(filter(None, (text(entry, k) for k in ("rev", "ref", "tag", "branch"))), "")
        url = repository_url(vcs, text(entry, vcs), revision, folder)
    elif place := text(entry, "url") or text(entry, "path") or text(entry, "file"):
        url = as_url(located(place, folder))
    else:
        return None
    inside = text(entry, "subdirectory")
    return f"{url}#subdirectory={inside}" if inside else url


def repository_url(vcs: str, address: str, revision: str, folder: str) -> str:
    address = address.removeprefix(f"{vcs}+")
    if short := re.fullmatch(r"([\w.-]+@[\w.-]+):(?!//)/?(.*)", address):
        address = f"ssh://{short[1]}/{short[2]}"
    address = as_url(located(address, folder))
    return f"{vcs}+{address}@{revision}" if revision else f"{vcs}+{address}"


def folder_of(path: str) -> str:
    return os.path.dirname(os.path.abspath(path))


def is_pypi(url: str) -> bool:
    """The public index, for which a machine's own settings may name a mirror."""
    return bool(re.match(r"https?://(pypi(\.python)?|files\.pythonhosted)\.org(/|$)", url))
