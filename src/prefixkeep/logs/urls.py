"""Inputs behind fsspec URLs, such as `s3://`. A URL may hold a credential, so it is never shown whole."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

from prefixkeep.support.regex import lazy_regex

MISSING_EXTRA = "needs prefixkeep's `cluster` extra; in its clone, run: pip install '.[cluster]'"

_URL = lazy_regex(r"(?:\w+::)*[A-Za-z][A-Za-z0-9+.-]+://")
_USER = lazy_regex(r"(?<=://)(?:[^/?]*|[^/@:?]*:(?!\d+[/?])[^@]*)@")  # a password may have a bare slash
_LINK = lazy_regex(r"::(?=\w[\w+.-]*://)")  # in a chain such as zip://a.jsonl::s3://logs/a.zip
_GLOB = lazy_regex(r"[*?\[]")
_BLOCK_BYTES = 8 * 2**20


def is_url(path: str) -> bool:
    return bool(_URL.match(path))


def shown(url: str) -> str:
    """Returns the URL without its user part and its query."""
    bare = map(_without_user, _LINK.split(url))
    return "::".join(each.removesuffix(_query_of(each)) for each in bare)


def _without_user(url: str) -> str:
    before, at, after = url.rpartition("@")  # A search for an "@" that is not there would be repeated.
    return _USER.sub("", before + at) + after


def _query_of(url: str) -> str:
    """Returns the query. Except in HTTP, a question mark with no `=` behind it is part of a pattern."""
    query = "".join(url.partition("?")[1:])
    return query if "=" in query or url.lower().startswith("http") else ""


@contextmanager
def _plain_errors(url: str) -> Iterator[None]:
    """Turns any store's error into an `OSError` without secrets, since many of them quote the URL."""
    try:
        yield
    except ImportError as error:
        if (error.name or "").startswith("fsspec"):
            raise OSError(None, f"a URL {MISSING_EXTRA}") from None
        raise OSError(None, _without_secrets(str(error), url)) from None
    except FileNotFoundError:
        raise FileNotFoundError(None, "No such file or directory") from None
    except Exception as error:
        raise OSError(None, _without_secrets(f"{type(error).__name__}: {error}", url)) from None


def _without_secrets(message: str, url: str) -> str:
    user = ":".join(found.removesuffix("@") for found in _USER.findall(url))
    values = [pair.partition("=")[2] or pair for pair in _query_of(url)[1:].split("&")]
    secrets = {form for each in (user, *re.split("[:/]", user), *values) for form in (each, unquote(each))}
    message = re.sub(r"\b\w++://[^\s'\"]+", lambda quoted: shown(quoted[0]), message)
    for secret in sorted((each for each in secrets if len(each) > 3), key=len, reverse=True):
        message = message.replace(secret, "***")
    return message


def _locate(url: str) -> tuple[Any, str]:
    from fsspec.core import url_to_fs  # type: ignore[import-untyped]

    store, path = url_to_fs(url)
    store.invalidate_cache()  # a worker outlives many audits
    return store, path


def list_url(url: str) -> tuple[str, dict[str, int]]:
    """Returns the folder that a prefix or pattern stands for ("" for one file), and each file's size."""
    with _plain_errors(url):
        store, path = _locate(url)
        pattern = None if _query_of(url) else _GLOB.search(path)
        if pattern is None and (details := store.info(path))["type"] != "directory":
            return "", {url: details["size"] or 0}
        folder = path[: pattern.start()].rpartition("/")[0] if pattern else path.rstrip("/")
        found = store.glob(path, detail=True) if pattern else {path: {"type": "directory"}}
        files: dict[str, Any] = {}
        for name, details in found.items():
            files |= store.find(name, detail=True) if details["type"] == "directory" else {name: details}
        # The names come without what the URL has around its path, which is needed to open them.
        links = _LINK.split(url)
        after = "".join(f"::{link}" for link in links[1:]) if "://" in links[0] else ""
        below = path[len(folder) :].strip("/")
        before = url.removesuffix(after).removesuffix("/").removesuffix(below).rstrip("/")
        before += "//" if before.endswith(":") else "/"
        sizes = {
            before + name[len(folder) :].lstrip("/") + after: details["size"] or 0
            for name, details in sorted(files.items())
            if details["type"] != "directory" and not name.endswith("/")
        }
        if not sizes:
            raise FileNotFoundError
        return before.removesuffix("/"), sizes


class RemoteFile(io.RawIOBase):
    def __init__(self, url: str) -> None:
        self._url = url
        self._file: Any = None
        with _plain_errors(url):
            self._store, path = _locate(url)  # an archive closes with its store
            self._file = self._store.open(path, "rb", block_size=_BLOCK_BYTES)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return bool(self._file.seekable())

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        with _plain_errors(self._url):
            self._file.seek(offset, whence)
        return self.tell()

    def tell(self) -> int:
        return int(self._file.tell())

    def readinto(self, buffer: "bytearray | memoryview") -> int:  # type: ignore[override]
        with _plain_errors(self._url):
            data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
        super().close()
