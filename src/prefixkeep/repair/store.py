"""Replies in SQLite or PostgreSQL. Each is written in one transaction, so a kill loses at most that one."""

import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import msgspec
import sqlalchemy as sql

from prefixkeep.repair.replies import Reply, View
from prefixkeep.support.sql import Database, version_table

SCHEMA_VERSION = 1
_PER_KEY = 8  # replies that read alike; those with an unguessable key are alone
_PER_QUERY = 500
_LARGEST_REBUILT = 64 * 2**20

_tables = sql.MetaData()
_versions = version_table("prefixkeep_repair_schema", _tables)
_replies = sql.Table(
    "prefixkeep_repair_replies",
    _tables,
    sql.Column("id", sql.LargeBinary, primary_key=True),
    sql.Column("root", sql.LargeBinary, nullable=False, index=True),
    sql.Column("parent", sql.LargeBinary, nullable=False),
    sql.Column("expires", sql.BigInteger, nullable=False, index=True),
    sql.Column("record", sql.LargeBinary, nullable=False),  # digests only
    sql.Column("content", sql.LargeBinary),
)
_keys = sql.Table(
    "prefixkeep_repair_keys",
    _tables,
    sql.Column("key", sql.LargeBinary, primary_key=True),
    sql.Column("reply", sql.LargeBinary, primary_key=True, index=True),
)
_decode_record = msgspec.msgpack.Decoder(Reply).decode
_decode_view = msgspec.msgpack.Decoder(View).decode


class Store:
    def __init__(self, url: str) -> None:
        """Raises `DatabaseError` for a URL that can never work. It connects to nothing yet."""
        # NORMAL survives a killed process. After a power cut the newest replies may be unknown.
        self._database = Database(
            url, synchronous="NORMAL", write_ahead=True, connect_timeout=2, lock_timeout=2
        )
        self._prepared = self._may_hold_scraps = False
        self._next_rebuild = 0.0

    def prepare(self) -> None:
        if not self._prepared:
            self._database.prepare(_tables, _versions, SCHEMA_VERSION)
            self._prepared = True

    def find(self, keys: Collection[bytes], now: int) -> list[tuple[bytes, Reply]]:
        """Oldest first."""
        self.prepare()
        found: list[tuple[bytes, Reply]] = []
        joined = sql.select(_keys.c.key, _replies).join(_replies, _replies.c.id == _keys.c.reply)
        with self._database.transaction(write=False) as connection:
            for some in _batches(keys):
                query = joined.where(_keys.c.key.in_(some), _replies.c.expires > now)
                newest = query.order_by(_replies.c.expires.desc()).limit(_PER_KEY * len(some))
                found += [(row.key, _read(row)) for row in connection.execute(newest)][::-1]
        return found

    def family(self, root: bytes, now: int) -> list[Reply]:
        """All that have been built on one fresh start."""
        query = sql.select(_replies).where(_replies.c.root == root, _replies.c.expires > now)
        with self._database.transaction(write=False) as connection:
            return [_read(row) for row in connection.execute(query)]

    def add(self, reply: Reply, keys: Collection[bytes]) -> None:
        self.prepare()
        row = {
            "id": reply.id,
            "root": reply.root,
            "parent": reply.view.parent if reply.view else b"",
            "expires": reply.expires,
            "record": msgspec.msgpack.encode(msgspec.structs.replace(reply, view=None)),
            "content": msgspec.msgpack.encode(reply.view) if reply.view else None,
        }
        self._database.insert({_replies: [row], _keys: [{"key": key, "reply": reply.id} for key in keys]})

    def erase(self, replies: Sequence[Reply]) -> set[bytes]:
        """Deletes their content, and that of all that were built on them. Returns the ids."""
        self.prepare()
        doomed = {reply.id for reply in replies}
        related = sql.select(_replies.c.id, _replies.c.parent).where(
            _replies.c.root.in_({reply.root for reply in replies}), _replies.c.content.is_not(None)
        )
        with self._database.transaction() as connection:
            children: dict[bytes, list[bytes]] = {}
            for row in connection.execute(related):
                children.setdefault(row.parent, []).append(row.id)
            waiting = list(doomed)
            while waiting:
                waiting += (found := children.pop(waiting.pop(), []))
                doomed.update(found)
            for some in _batches(doomed):
                connection.execute(_replies.update().where(_replies.c.id.in_(some)).values(content=None))
        self._wipe()
        return doomed

    def rewrite(self, reply: Reply) -> None:
        row = _replies.update().where(_replies.c.id == reply.id, _replies.c.content.is_not(None))
        with self._database.transaction() as connection:
            connection.execute(row.values(content=msgspec.msgpack.encode(reply.view)))
        self._wipe()

    def renew(self, root: bytes, expires: int) -> None:
        with self._database.transaction() as connection:
            connection.execute(_replies.update().where(_replies.c.root == root).values(expires=expires))

    def purge(self, now: int) -> None:
        self.prepare()
        expired = _replies.c.expires <= now
        with self._database.transaction() as connection:
            connection.execute(
                _keys.delete().where(_keys.c.reply.in_(sql.select(_replies.c.id).where(expired)))
            )
            deleted = connection.execute(_replies.delete().where(expired)).rowcount
        if deleted or self._may_hold_scraps:
            self._wipe()

    def close(self) -> None:
        self._database.close()

    def _wipe(self) -> None:
        """Rebuilding the file holds up every writer, so it gets a hundredth of the time at most."""
        began = time.monotonic()
        rebuild = began >= self._next_rebuild and self._database.file_size() < _LARGEST_REBUILT
        self._may_hold_scraps = not rebuild
        self._database.erase_deleted(rebuild=rebuild)
        if rebuild:
            self._next_rebuild = began + 100 * (time.monotonic() - began)


def _read(row: Any) -> Reply:
    reply = _decode_record(row.record)
    reply.expires = row.expires
    with suppress(msgspec.DecodeError):  # a damaged view is not built on, like a deleted one
        reply.view = _decode_view(row.content) if row.content else None
    return reply


def _batches(items: Iterable[bytes]) -> Iterable[list[bytes]]:
    rest = iter(items)
    return iter(lambda: list(islice(rest, _PER_QUERY)), [])
