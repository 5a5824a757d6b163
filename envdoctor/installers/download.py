"""Fetch one file, with the index's own certificate, proxy and login."""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from urllib.parse import unquote, urlsplit

from envdoctor.base.redact import redact
from envdoctor.errors import DoctorError
from envdoctor.installers.client import (
    Index,
    IndexUnavailable,
    check_status,
    local_path,
    root_cause,
)

_CHUNK = 1 << 20


def download(index: Index, url: str, path: str, sha256: str = "", limit: int | None = None) -> str:
    """Returns its SHA-256. A file at `path` that has the expected one is not fetched again."""
    if sha256 and os.path.isfile(path) and sha256_of(path) == sha256:
        return sha256
    digest, size, partial = hashlib.sha256(), 0, f"{path}.part"
    try:
        with open(partial, "wb") as file:
            for chunk in _chunks(index, url):
                if limit and (size := size + len(chunk)) > limit:
                    raise IndexUnavailable(f"is larger than {limit >> 20} MB")
                digest.update(chunk)
                file.write(chunk)
        if sha256 not in ("", digest.hexdigest()):
            raise IndexUnavailable("is not the file that the index lists: its SHA-256 differs")
        os.replace(partial, path)
    except IndexUnavailable as error:
        raise IndexUnavailable(redact(f"{url.partition('#')[0]} {error}")) from None
    except OSError as error:
        raise DoctorError(f"cannot write {path}: {error.strerror}") from None
    finally:
        with contextlib.suppress(OSError):
            os.remove(partial)
    return digest.hexdigest()


def sha256_of(path: str) -> str:
    digest = hashlib.sha256()
    for chunk in _file_chunks(path):
        digest.update(chunk)
    return digest.hexdigest()


def _file_chunks(path: str) -> Iterator[bytes]:
    with open(path, "rb") as file:
        yield from iter(lambda: file.read(_CHUNK), b"")


def _chunks(index: Index, url: str) -> Iterator[bytes]:
    try:
        if not url.startswith(("http://", "https://")):
            yield from _file_chunks(local_path(url))
            return
        with index.session() as session:
            response = session.get(
                url,
                auth=_login(index, url),
                headers={"Accept-Encoding": "identity"},  # or a .tar.gz may arrive unpacked
                timeout=index.timeout,
                stream=True,
                **index.connection(url),
            )
            check_status(response.status_code)
            yield from response.iter_content(_CHUNK)
    except (OSError, ValueError) as error:
        raise IndexUnavailable(f"cannot be read ({root_cause(error)})") from None


def _login(index: Index, url: str) -> tuple[str, str] | None:
    """That of a source on the same server."""
    wanted = urlsplit(url)
    for source in map(urlsplit, (*index.settings.index_urls, *index.settings.find_links)):
        is_same = all(
            getattr(source, a) == getattr(wanted, a) for a in ("scheme", "hostname", "port")
        )
        if is_same and source.username:
            return unquote(source.username), unquote(source.password or "")
    return None
