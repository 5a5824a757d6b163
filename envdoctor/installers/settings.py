"""Where a user's own pip or uv gets packages, in a form that uv and pip can both be given."""

import configparser
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import field, replace
from functools import cache
from typing import Literal

from envdoctor.collect import process
from envdoctor.collect.files import read_text
from envdoctor.errors import DoctorError
from envdoctor.immutable import immutable
from envdoctor.text import shorten

Installer = Literal["pip", "uv"]

_TRUE = ("1", "true", "yes", "on", "y", "t")
_UV_SOURCES = (
    "UV_DEFAULT_INDEX",
    "UV_INDEX",
    "UV_INDEX_URL",
    "UV_EXTRA_INDEX_URL",
    "UV_FIND_LINKS",
    "UV_CONSTRAINT",
    "UV_OVERRIDE",
    "UV_EXCLUDE_NEWER",
    "UV_TORCH_BACKEND",
    "UV_CONFIG_FILE",
)
# These would have uv answer for another Python than the one it is asked about.
_UV_PYTHON = ("UV_PYTHON", "UV_MANAGED_PYTHON", "UV_SYSTEM_PYTHON", "PYTHONHOME", "PYTHONPATH")


@immutable
class IndexSettings:
    installer: Installer = "pip"  # whose settings these are
    index_url: str | None = None  # None: the installer's built-in default
    extra_index_urls: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    trusted_hosts: tuple[str, ...] = ()
    proxy: str | None = None
    cert: str | None = None
    client_cert: str | None = None
    constraints: tuple[str, ...] = ()  # files or URLs
    pre: bool = False
    environ: Mapping[str, str] = field(default_factory=dict, repr=False)
    cwd: str | None = None

    @property
    def index_urls(self) -> tuple[str, ...]:
        if self.no_index:
            return ()
        return (self.index_url or default_index_url(), *self.extra_index_urls)

    def with_extra_index(self, url: str | None) -> "IndexSettings":
        if not url or url in self.extra_index_urls:
            return self
        return replace(self, extra_index_urls=(*self.extra_index_urls, url))

    def uv_arguments(self) -> list[str]:
        """For `uv pip install` or `uv pip compile`, run in `cwd` with `uv_environ()`."""
        # pip takes the best version of all its indexes, and knows nothing of uv's files.
        as_pip = ["--no-config", "--index-strategy=unsafe-best-match"]
        return [
            *(as_pip if self.installer == "pip" else []),
            *(["--no-index"] if self.no_index else []),
            *(["--prerelease=allow"] if self.pre else []),
            *(f"--find-links={link}" for link in self.find_links),
            *(f"--allow-insecure-host={host}" for host in self.trusted_hosts),
            *(f"--constraint={path}" for path in self.constraints),
        ]

    def uv_environ(self) -> dict[str, str]:
        """Index URLs travel here: they can hold passwords, and anyone can read arguments."""
        dropped = (*_UV_PYTHON, *(_UV_SOURCES if self.installer == "pip" else ()))
        ours = {
            # Unlike UV_DEFAULT_INDEX and UV_INDEX, these leave named indexes their credentials.
            "UV_INDEX_URL": self.index_url,
            "UV_EXTRA_INDEX_URL": " ".join(self.extra_index_urls),
            "SSL_CERT_DIR" if os.path.isdir(self.cert or "") else "SSL_CERT_FILE": self.cert,
            "SSL_CLIENT_CERT": self.client_cert,
            **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), self.proxy),
        }
        kept = {name: value for name, value in self.environ.items() if name not in dropped}
        return kept | {name: value for name, value in ours.items() if value}

    def pip_environ(self) -> dict[str, str]:
        """Variables under which any pip uses these settings, whatever prefix it runs from."""
        ours = {
            "PIP_INDEX_URL": self.index_url,
            "PIP_EXTRA_INDEX_URL": " ".join(self.extra_index_urls),
            "PIP_FIND_LINKS": " ".join(map(_one_word, self.find_links)),
            "PIP_NO_INDEX": "1" if self.no_index else None,
            "PIP_TRUSTED_HOST": " ".join(self.trusted_hosts),
            "PIP_PROXY": self.proxy,
            "PIP_CERT": self.cert,
            "PIP_CLIENT_CERT": self.client_cert,
            "PIP_CONSTRAINT": " ".join(map(_one_word, self.constraints)),
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PIP_NO_INPUT": "1",
        }
        return dict(self.environ) | {name: value for name, value in ours.items() if value}


def read_settings(
    installer: Installer, environ: Mapping[str, str], cwd: str, prefix: str | None = None
) -> IndexSettings:
    """What `installer` would use in that shell, for the environment at `prefix`."""
    return _uv_settings(environ, cwd) if installer == "uv" else _pip_settings(environ, cwd, prefix)


def uv_program() -> str:
    from uv import find_uv_bin

    try:
        return find_uv_bin()
    except FileNotFoundError:
        raise DoctorError("envdoctor's own copy of uv is missing; reinstall envdoctor") from None


@cache
def default_index_url() -> str:
    """The index that pip and uv use when nothing names another."""
    environ = IndexSettings(environ=os.environ).uv_environ()
    return _ask_uv(environ, None, "--no-config")["--index-url"][0]


def _ask_uv(environ: Mapping[str, str], cwd: str | None, *flags: str) -> dict[str, list[str]]:
    """uv prints its sources at the top of a lock, even an empty one."""
    command = [uv_program(), "pip", "compile", "-", "--offline", "--no-header", "--color=never"]
    command += ["--emit-index-url", "--emit-find-links", f"--python={sys.executable}", *flags]
    done = process.run(command, timeout=60, environ=environ, cwd=cwd)
    if not done.ok:
        raise DoctorError(f"uv cannot read its settings: {shorten(done.output)}")
    found: dict[str, list[str]] = {}
    for line in done.output.splitlines():
        option, _, value = line.partition(" ")
        found.setdefault(option, []).append(value)
    return found


def _uv_settings(environ: Mapping[str, str], cwd: str) -> IndexSettings:
    plain = IndexSettings("uv", environ=environ, cwd=cwd)
    found = _ask_uv(plain.uv_environ(), cwd)
    index_url = found.get("--index-url", [None])[0]
    return replace(
        plain,
        index_url=None if index_url == default_index_url() else index_url,
        extra_index_urls=tuple(found.get("--extra-index-url", ())),
        find_links=tuple(_located(link, cwd) for link in found.get("--find-links", ())),
        no_index=index_url is None,
        trusted_hosts=tuple(environ.get("UV_INSECURE_HOST", "").split()),
        cert=environ.get("SSL_CERT_FILE"),
        client_cert=environ.get("SSL_CLIENT_CERT"),
        constraints=tuple(_located(p, cwd) for p in environ.get("UV_CONSTRAINT", "").split()),
    )


def _pip_settings(environ: Mapping[str, str], cwd: str, prefix: str | None) -> IndexSettings:
    """Read from pip's files, since the patient's pip may be absent or broken."""
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for path in _pip_config_files(environ, prefix):
        parser = configparser.RawConfigParser(strict=False)
        try:
            parser.read_string(read_text(path), path)
        except configparser.Error as error:
            raise DoctorError(f"pip cannot read its settings: {shorten(str(error))}") from None
        for name in filter(parser.has_section, sections):
            sections[name] |= {_pip_key(key): value for key, value in parser.items(name)}
    variables = {_pip_key(k[4:]): v for k, v in environ.items() if k.startswith("PIP_")}
    values = {k: v for layer in (*sections.values(), variables) for k, v in layer.items() if v}

    def places(key: str) -> tuple[str, ...]:
        return tuple(_located(word, cwd) for word in values.get(key, "").split())

    def file(key: str) -> str | None:
        return _located(values[key], cwd) if key in values else None

    return IndexSettings(
        index_url=file("index-url"),
        extra_index_urls=places("extra-index-url"),
        find_links=places("find-links"),
        no_index=values.get("no-index", "").lower() in _TRUE,
        trusted_hosts=tuple(values.get("trusted-host", "").split()),
        proxy=values.get("proxy"),
        cert=environ.get("REQUESTS_CA_BUNDLE") if "cert" not in values else file("cert"),
        client_cert=file("client-cert"),
        constraints=places("constraint"),
        pre=values.get("pre", "").lower() in _TRUE,
        environ=environ,
        cwd=cwd,
    )


def _pip_config_files(environ: Mapping[str, str], prefix: str | None) -> Iterator[str]:
    """In pip's order, where a later file overrides an earlier one."""
    chosen = environ.get("PIP_CONFIG_FILE", "")
    if chosen == os.devnull:
        return
    home = environ.get("HOME") or os.path.expanduser("~")
    if sys.platform == "win32":
        name, shared = "pip.ini", [os.path.join(environ.get("PROGRAMDATA", ""), "pip")]
        own = [os.path.join(home, "pip"), os.path.join(environ.get("APPDATA", ""), "pip")]
    else:
        folders = (environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
        config = environ.get("XDG_CONFIG_HOME") or os.path.join(home, ".config")
        name, shared = "pip.conf", [*(os.path.join(folder, "pip") for folder in folders), "/etc"]
        own = [os.path.join(home, ".pip"), os.path.join(config, "pip")]
        if sys.platform == "darwin":
            shared = ["/Library/Application Support/pip"]
            own.append(os.path.join(home, "Library/Application Support/pip"))
    for folder in (*shared, *([] if os.path.exists(chosen) else own), *filter(None, [prefix])):
        yield os.path.join(folder, name)
    if chosen:
        yield chosen


def _pip_key(name: str) -> str:
    return name.lower().replace("_", "-").removeprefix("--")


def _located(place: str, cwd: str) -> str:
    return place if "://" in place else os.path.join(cwd, os.path.expanduser(place))


def _one_word(place: str) -> str:
    """pip splits its variables at spaces, which a file URL does not have."""
    from pathlib import Path

    return Path(place).as_uri() if " " in place and os.path.isabs(place) else place
