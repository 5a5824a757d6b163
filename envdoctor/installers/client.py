"""Ask the configured indexes and find-links what they have of a project."""

import json
import os
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from concurrent.futures import TimeoutError as TimedOut
from datetime import datetime, timezone
from html.parser import HTMLParser
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

from envdoctor.base.redact import redact
from envdoctor.collect.files import list_folder, read_text
from envdoctor.errors import DoctorError
from envdoctor.installers.releases import File, Project, parse_filename
from envdoctor.installers.settings import IndexSettings
from envdoctor.model.packages import canonical
from envdoctor.text import decode

PAGE_LIMIT = 64 << 20
PATIENCE = 30.0  # seconds for one whole page
_ACCEPT = "application/vnd.pypi.simple.v1+json, text/html;q=0.1"
_PASSING_TROUBLE = (429, 500, 502, 503, 504)

_Link = dict[str, Any]  # a file as the JSON form of the simple API describes it


class IndexUnavailable(DoctorError):
    """An index is slow, down or refuses us: nothing is known, either way, of what it has."""


class Index:
    """Remembers each answer, so that it can be asked freely. Safe to share between threads."""

    def __init__(self, settings: IndexSettings, timeout: float = PATIENCE) -> None:
        self.settings = settings
        self.timeout = timeout
        self.trouble: dict[str, str] = {}  # why each source that failed did; it is not asked again
        self._pages: dict[str, list[_Link]] = {}
        self._projects: dict[str, Project | None] = {}

    def project(self, name: str) -> Project | None:
        """None when every source answered and none has it.

        Like pip, this makes do with the sources that answer; see `trouble` for the others.
        """
        name = canonical(name)
        if name not in self._projects:
            pages = {url: f"{url.rstrip('/')}/{name}/" for url in self.settings.index_urls}
            pages |= {link: link for link in self.settings.find_links}
            links = [link for source, page in pages.items() for link in self._links(source, page)]
            files = {f.filename: f for link in reversed(links) if (f := _file(name, link))}
            if not files and self.trouble:
                raise IndexUnavailable(next(iter(self.trouble.values())))
            self._projects[name] = Project(name, tuple(reversed(files.values()))) if files else None
        return self._projects[name]

    def _links(self, source: str, page: str) -> list[_Link]:
        if page not in self._pages and source not in self.trouble:
            try:
                remote = page.startswith(("http://", "https://"))
                self._pages[page] = self._fetch_in_time(page) if remote else _local_links(page)
            except IndexUnavailable as error:
                self.trouble[source] = redact(f"the index {source} {error}")
        return self._pages.get(page, [])

    def _fetch_in_time(self, url: str) -> list[_Link]:
        """A socket's time limit restarts with each byte, so a thread keeps the real one."""
        answer: Future[list[_Link]] = Future()

        def work() -> None:
            try:
                answer.set_result(self._fetch(url))
            except Exception as error:
                answer.set_exception(error)

        threading.Thread(target=work, daemon=True).start()
        try:
            return answer.result(self.timeout)
        except TimedOut:
            raise IndexUnavailable(f"did not answer within {self.timeout:g} s") from None

    def _fetch(self, url: str) -> list[_Link]:
        import requests

        try:
            with self.session() as session:
                response = session.get(
                    url,
                    headers={"Accept": _ACCEPT},
                    timeout=self.timeout + 1,
                    stream=True,
                    **self.connection(url),
                )
                if response.status_code in (404, 410):
                    return []
                check_status(response.status_code)
                body = bytearray()
                for chunk in response.iter_content(1 << 16):
                    body += chunk
                    if len(body) > PAGE_LIMIT:
                        raise IndexUnavailable(f"sent a page of over {PAGE_LIMIT >> 20} MB")
        except requests.exceptions.SSLError:
            raise IndexUnavailable(
                "has a certificate that is not trusted; name your organisation's CA file with"
                " `pip config set global.cert FILE`, or in SSL_CERT_FILE for uv"
            ) from None
        except requests.exceptions.ProxyError:
            raise IndexUnavailable("cannot be reached through the configured proxy") from None
        except (OSError, ValueError) as error:
            raise IndexUnavailable(f"cannot be reached ({root_cause(error)})") from None
        is_json = "json" in response.headers.get("Content-Type", "")
        return (_json_links if is_json else _html_links)(decode(bytes(body)), response.url)

    def session(self) -> Any:
        import requests
        from urllib3.util import Retry

        retry = Retry(
            2,
            backoff_factor=0.2,
            status_forcelist=_PASSING_TROUBLE,
            raise_on_status=False,
            respect_retry_after_header=False,
        )
        session = requests.Session()
        for scheme in ("http://", "https://"):
            session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=retry))
        return session

    def connection(self, url: str) -> dict[str, Any]:
        settings, parts = self.settings, urlsplit(url)
        trusted = {parts.hostname, f"{parts.hostname}:{parts.port}"} & {*settings.trusted_hosts}
        if trusted:
            import urllib3

            urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
        return {
            "verify": False if trusted else settings.cert or True,
            "cert": settings.client_cert,
            "proxies": dict.fromkeys(("http", "https"), settings.proxy) if settings.proxy else None,
        }


def check_status(status: int) -> None:
    if status in (401, 403):
        raise IndexUnavailable(
            f"needs credentials, or refused those given (HTTP {status}); put them in ~/.netrc or"
            " in the index's URL"
        )
    if status == 407:
        raise IndexUnavailable("is behind a proxy that needs credentials (HTTP 407)")
    if status != 200:
        raise IndexUnavailable(f"is not working (HTTP {status}); try again later")


def root_cause(error: BaseException) -> str:
    while cause := error.__cause__ or error.__context__:
        error = cause
    return getattr(error, "strerror", None) or str(error)


def local_path(place: str) -> str:
    """Of a path or a file: URL."""
    from urllib.request import url2pathname

    return url2pathname(urlsplit(place).path) if place.startswith("file:") else place


def _local_links(place: str) -> list[_Link]:
    path = Path(local_path(place)).absolute()
    page = path / "index.html" if path.is_dir() else path
    links = _html_links(read_text(str(page)), page.as_uri()) if page.suffix == ".html" else []
    for file in (path / name for name in list_folder(str(path))):
        if file.is_file():
            size = os.path.getsize(file)
            links.append({"filename": file.name, "url": file.as_uri(), "size": size})
    return links


def _json_links(text: str, base: str) -> list[_Link]:
    try:
        return [link | {"url": urljoin(base, link["url"])} for link in json.loads(text)["files"]]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise IndexUnavailable("sent something that is not a list of files") from None


class _Anchors(HTMLParser):
    def __init__(self, text: str) -> None:
        super().__init__()
        self.found: list[dict[str, str | None]] = []
        self.feed(text)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in ("a", "base"):
            self.found.append(dict(attrs) | {"tag": tag})


def _html_links(text: str, base: str) -> list[_Link]:
    def links(base: str) -> Iterator[_Link]:
        for anchor in _Anchors(text).found:
            url = urljoin(base, anchor.get("href") or "")
            if anchor["tag"] == "base":
                base = url
                continue
            yield {
                "filename": unquote(urlsplit(url).path.rpartition("/")[2]),
                "url": url,
                "requires-python": anchor.get("data-requires-python"),
                "upload-time": anchor.get("data-upload-time"),
                "yanked": "data-yanked" in anchor,
            }

    return list(links(base))


def _file(project: str, link: _Link) -> File | None:
    filename = str(link.get("filename"))
    parsed = parse_filename(filename)
    if not parsed or parsed[0] != project:
        return None
    return File(
        filename,
        link["url"],
        *parsed[1:],
        requires_python=str(link.get("requires-python") or ""),
        uploaded=_moment(link.get("upload-time")),
        size=link["size"] if isinstance(link.get("size"), int) else None,
        yanked=bool(link.get("yanked")),
        sha256=_sha256(link),
    )


def _sha256(link: _Link) -> str:
    hashes = link.get("hashes")
    stated = hashes.get("sha256") if isinstance(hashes, dict) else None
    return str(stated or link["url"].partition("#sha256=")[2]).lower()[:64]


def _moment(text: object) -> datetime | None:
    try:
        return datetime.fromisoformat(str(text)[:19]).replace(tzinfo=timezone.utc)
    except ValueError:
        return None
