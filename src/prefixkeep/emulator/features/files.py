"""The Files API's store. A `file_id` counts as content, so the judge never needs the bytes."""

from collections.abc import Iterable

from msgspec import Struct

from prefixkeep.rules.canonical import JSON
from prefixkeep.support.memo import Memo
from prefixkeep.wire.errors import ApiError

FILE_ID_PREFIX = "file_pk"
_STORE_BYTES = 128 * 2**20


class File(Struct):
    metadata: JSON
    account: str
    data: bytes
    deleted: bool = False


class Files:
    def __init__(self) -> None:
        self._by_id: Memo[str, File] = Memo(_STORE_BYTES)

    def add(self, file: File) -> None:
        self._by_id.put(file.metadata["id"], file, len(file.data) + 1000)

    def of(self, account: str) -> list[File]:
        return [file for file in self._by_id.remembered() if file.account == account and not file.deleted]

    def get(self, file_id: str, account: str) -> File:
        file = self._by_id.get(file_id)
        if file is None or file.deleted or file.account != account:
            raise ApiError(f"File not found: {file_id}", 404)
        return file

    def check_exist(self, file_ids: Iterable[str], account: str) -> None:
        """An id from another emulator process passes, so that a saved conversation can be resumed."""
        for file_id in file_ids:
            if self._by_id.get(file_id) or not file_id.startswith(FILE_ID_PREFIX):
                self.get(file_id, account)
