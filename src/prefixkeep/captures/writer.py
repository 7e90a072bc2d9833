"""Writes our capture format: for its owner's eyes only, without credentials, and safe to kill."""

import os
import stat
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import urlsplit

import msgspec

from prefixkeep.captures.compression import DAMAGED, decompressed, zstd
from prefixkeep.captures.dialects import CAPTURE_VERSION
from prefixkeep.rules.canonical import Malformed
from prefixkeep.wire.betas import split_betas
from prefixkeep.wire.calls import Call
from prefixkeep.wire.request import decode_json

_CREDENTIAL_HEADERS = ("authorization", "x-api-key", "api-key")
_SHORTEST_KEY = 6


class CaptureWriter:
    """Compresses with zstd if the name ends in `.zst` or `.zstd`."""

    def __init__(self, path: str | os.PathLike[str], *, append: bool) -> None:
        path = Path(path)
        self._lock = threading.Lock()
        self._zstd = zstd.ZstdCompressor(3) if path.suffix in (".zst", ".zstd") else None
        earlier = append and path.is_file() and path.stat().st_size > 0
        if earlier and self._zstd:
            self._file = self._recompress(path)
            return
        self._file = _open_private(path, os.O_APPEND | (0 if append else os.O_TRUNC))
        if earlier and not _ends_with_newline(path):
            self._emit(b"\n")

    def write(self, call: Call, headers: Sequence[tuple[str, str]]) -> None:
        """Leaves out a call whose request is not JSON: we could not tell what it holds."""
        try:
            request = decode_json(call.request) if isinstance(call.request, bytes) and call.request else {}
        except Malformed:
            return
        betas = split_betas(value for name, value in headers if name == "anthropic-beta")
        secrets = [value.removeprefix("Bearer ") for name, value in headers if name in _CREDENTIAL_HEADERS]
        _take_mcp_credentials(request, secrets)
        record = {
            "version": CAPTURE_VERSION,
            "request": request,
            "response": call.response if call.status == 200 else _without(secrets, call.response),
            "status": call.status,
            "headers": {"anthropic-beta": names} if (names := ",".join(sorted(betas))) else None,
            "path": call.url.partition("?")[0],
            "time": call.time,
            "account": call.account or None,
        }
        line = msgspec.json.encode({key: value for key, value in record.items() if value is not None})
        with self._lock:
            self._emit(line + b"\n")

    def close(self) -> None:
        with self._lock:
            if self._zstd and not self._file.closed:
                self._file.write(self._zstd.flush())
            self._file.close()

    def _emit(self, data: bytes) -> None:
        if self._zstd:
            data = self._zstd.compress(data, zstd.ZstdCompressor.FLUSH_BLOCK)
        self._file.write(data)
        self._file.flush()

    def _recompress(self, path: Path) -> BinaryIO:
        """A killed writer leaves its frame open, and nothing after an open frame could be read."""
        temporary = path.with_name(f"{path.name}.{os.getpid()}.tmp")
        self._file = _open_private(temporary, os.O_TRUNC)
        try:
            with path.open("rb") as earlier, suppress(EOFError):
                for line in decompressed(earlier):
                    self._emit(line if line.endswith(b"\n") else line + b"\n")
        except DAMAGED as error:
            self._file.close()
            temporary.unlink()
            raise OSError(f"cannot append to {path}: {error}") from None
        temporary.replace(path)
        return self._file


def _open_private(path: Path, flags: int) -> BinaryIO:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | flags, 0o600)
    if stat.S_ISREG(os.fstat(descriptor).st_mode):
        path.chmod(0o600)
    return os.fdopen(descriptor, "wb")


def _ends_with_newline(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read() == b"\n"


def _without(secrets: list[str], error: Any) -> Any:
    """Some endpoints quote the key that they refuse."""
    if isinstance(error, dict):
        return {key: _without(secrets, value) for key, value in error.items()}
    if isinstance(error, list):
        return [_without(secrets, value) for value in error]
    for secret in secrets if isinstance(error, str) else ():
        error = error.replace(secret, "[key]") if len(secret) >= _SHORTEST_KEY else error
    return error


def _take_mcp_credentials(request: Any, secrets: list[str]) -> None:
    if not isinstance(request, dict):
        return
    servers = request.get("mcp_servers")
    for server in servers if isinstance(servers, list) else [servers]:
        if isinstance(server, dict):
            secrets += [str(server.pop("authorization_token", "")), str(server.get("url", ""))]
            if "url" in server:
                server["url"] = _origin(str(server["url"]))
    items = request.get("requests")
    for item in items if isinstance(items, list) else []:
        if isinstance(item, dict):
            _take_mcp_credentials(item.get("params"), secrets)


def _origin(url: str) -> str:
    """Hosted MCP servers put their secret in the user part, the path or the query."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return ""
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
