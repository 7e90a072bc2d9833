"""Replies in SQLite or PostgreSQL. Each is written in one transaction, so a kill loses at most that one."""

import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from itertools import islice
from typing import Any

import msgspec
import sqlalchemy as sql

from prefixkeep.repair.records import Scope, SentRequest, StoredReply
from prefixkeep.support.sql import Database, DatabaseError, version_table

SCHEMA_VERSION = 2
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
    sql.Column("end_user", sql.LargeBinary),  # a digest; null in a row of version 1 that nobody has adopted
)
_by_user = sql.Index("ix_prefixkeep_repair_replies_end_user", _replies.c.end_user)
_forgotten = sql.Table("prefixkeep_repair_forgotten", _tables, sql.Column("time", sql.BigInteger))
_keys = sql.Table(
    "prefixkeep_repair_keys",
    _tables,
    sql.Column("key", sql.LargeBinary, primary_key=True),
    sql.Column("reply", sql.LargeBinary, primary_key=True, index=True),
)
_decode_record = msgspec.msgpack.Decoder(StoredReply).decode
_decode_request = msgspec.msgpack.Decoder(SentRequest).decode


class RepairStore:
    def __init__(self, url: str) -> None:
        """Raises `DatabaseError` for a URL that can never work. It connects to nothing yet."""
        # NORMAL survives a killed process. After a power cut the newest replies may be unknown.
        self._database = Database(
            url, synchronous="NORMAL", write_ahead=True, connect_timeout=2, lock_timeout=2
        )
        self.is_file = url.startswith("sqlite")
        self._prepared = self._may_hold_scraps = self._has_unadopted = False
        self._next_rebuild = 0.0

    def find(self, scope: Scope, keys: Collection[bytes], now: int) -> list[tuple[bytes, StoredReply]]:
        """Returns each key with each of its replies, oldest first."""
        by_account = {scope.account_key(key): key for key in keys}
        self._prepare()
        if self._has_unadopted:
            self._adopt(scope, by_account)
        stored = {scope.user_key(own): key for own, key in by_account.items()}
        found: list[tuple[bytes, StoredReply]] = []
        with self._transaction(write=False) as connection:
            for some in _batches(stored):
                query = _with_keys(some).where(_replies.c.expires > now).order_by(_replies.c.expires.desc())
                rows = connection.execute(query.limit(_PER_KEY * len(some)))
                found += [(stored[row.key], _read(row)) for row in rows][::-1]
        return found

    def family(self, root: bytes, now: int) -> list[StoredReply]:
        """Returns all replies that were built on one fresh start."""
        query = sql.select(_replies).where(_replies.c.root == root, _replies.c.expires > now)
        with self._transaction(write=False) as connection:
            return [_read(row) for row in connection.execute(query)]

    def add(self, reply: StoredReply, scope: Scope, keys: Collection[bytes]) -> None:
        row = {
            "id": reply.id,
            "root": reply.root,
            "parent": reply.request.parent if reply.request else b"",
            "expires": reply.expires,
            "record": msgspec.msgpack.encode(msgspec.structs.replace(reply, request=None)),
            "content": msgspec.msgpack.encode(reply.request) if reply.request else None,
            "end_user": scope.user,
        }
        rows = [{"key": scope.user_key(scope.account_key(key)), "reply": reply.id} for key in keys]
        self._prepare()
        self._database.insert({_replies: [row], _keys: rows})

    def erase(self, replies: Sequence[StoredReply]) -> None:
        """Deletes their content, and that of all that were built on them."""
        doomed = {reply.id for reply in replies}
        related = sql.select(_replies.c.id, _replies.c.parent).where(
            _replies.c.root.in_({reply.root for reply in replies}), _replies.c.content.is_not(None)
        )
        with self._transaction() as connection:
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

    def rewrite(self, reply: StoredReply) -> None:
        row = _replies.update().where(_replies.c.id == reply.id, _replies.c.content.is_not(None))
        with self._transaction() as connection:
            connection.execute(row.values(content=msgspec.msgpack.encode(reply.request)))
        self._wipe()

    def renew(self, root: bytes, expires: int) -> None:
        with self._transaction() as connection:
            connection.execute(_replies.update().where(_replies.c.root == root).values(expires=expires))

    def purge(self, now: int) -> None:
        with self._transaction() as connection:
            deleted = _delete(connection, _replies.c.expires <= now)
        self._look_for_unadopted()
        if deleted or self._may_hold_scraps:
            self._wipe()

    def forget(self, user: bytes) -> int:
        """Deletes all replies of one end user, in every account, and returns how many there were."""
        self._database.require(_versions)  # a mistyped URL must not look like a store without this user
        with self._transaction() as connection:
            deleted = _delete(connection, _replies.c.end_user == user)
            connection.execute(_forgotten.insert(), {"time": int(time.time())})
        return deleted

    def erase_scraps(self) -> bool:
        """Rebuilds a SQLite file of any size, and returns False if another process stands in the way."""
        try:
            return self._database.erase_deleted(rebuild=True)
        except DatabaseError as error:
            if error.may_pass:
                return False
            raise

    def count_unadopted(self) -> int:
        query = sql.select(sql.func.count()).where(_replies.c.end_user.is_(None))
        with self._transaction(write=False) as connection:
            return connection.scalar(query) or 0

    def gone(self, ids: Collection[bytes]) -> set[bytes]:
        """Returns those of these replies that it does not hold."""
        queries = (sql.select(_replies.c.id).where(_replies.c.id.in_(some)) for some in _batches(ids))
        with self._transaction(write=False) as connection:
            return set(ids).difference(*(connection.scalars(query) for query in queries))

    def users_forgotten(self) -> int:
        with self._transaction(write=False) as connection:
            return connection.scalar(sql.select(sql.func.count()).select_from(_forgotten)) or 0

    def close(self) -> None:
        self._database.close()

    def _prepare(self) -> None:
        if not self._prepared:
            self._database.prepare(_tables, _versions, SCHEMA_VERSION, _add_end_users)
            self._prepared = True
            self._look_for_unadopted()

    def _transaction(self, *, write: bool = True) -> AbstractContextManager[sql.Connection]:
        self._prepare()
        return self._database.transaction(write=write)

    def _look_for_unadopted(self) -> None:
        query = sql.select(_replies.c.id).where(_replies.c.end_user.is_(None)).limit(1)
        with self._transaction(write=False) as connection:
            self._has_unadopted = connection.scalar(query) is not None

    def _adopt(self, scope: Scope, keys: Collection[bytes]) -> None:
        """Gives each conversation of version 1, which knew no end users, to the first user who goes on."""
        with self._transaction(write=False) as connection:
            roots = {row.root for some in _batches(keys) for row in connection.execute(_with_keys(some))}
        for root in roots:
            unadopted = _replies.update().where(_replies.c.root == root, _replies.c.end_user.is_(None))
            with self._transaction() as connection:
                ids = connection.scalars(unadopted.values(end_user=scope.user).returning(_replies.c.id)).all()
                for some in _batches(ids):
                    old = connection.execute(_keys.delete().where(_keys.c.reply.in_(some)).returning(_keys))
                    rows = [{"key": scope.user_key(row.key), "reply": row.reply} for row in old]
                    connection.execute(_keys.insert(), rows)

    def _wipe(self) -> None:
        """Overwrites what was deleted. A rebuild holds up every writer, so it gets 1% of the time at most."""
        began = time.monotonic()
        rebuild = began >= self._next_rebuild and self._database.file_size() < _LARGEST_REBUILT
        self._may_hold_scraps = not rebuild
        self._database.erase_deleted(rebuild=rebuild)
        if rebuild:
            self._next_rebuild = began + 100 * (time.monotonic() - began)


def _add_end_users(connection: sql.Connection) -> None:
    """Migrates a store of version 1."""
    kind = sql.LargeBinary().compile(connection.dialect)
    connection.exec_driver_sql(f"ALTER TABLE {_replies.name} ADD COLUMN end_user {kind}")
    _by_user.create(connection)
    _forgotten.create(connection)


def _with_keys(keys: list[bytes]) -> sql.Select[Any]:
    return (
        sql.select(_keys.c.key, _replies)
        .join(_replies, _replies.c.id == _keys.c.reply)
        .where(_keys.c.key.in_(keys))
    )


def _delete(connection: sql.Connection, which: sql.ColumnElement[bool]) -> int:
    connection.execute(_keys.delete().where(_keys.c.reply.in_(sql.select(_replies.c.id).where(which))))
    return connection.execute(_replies.delete().where(which)).rowcount


def _read(row: Any) -> StoredReply:
    reply = _decode_record(row.record)
    reply.expires = row.expires
    with suppress(msgspec.DecodeError):  # a damaged request is not built on, like a deleted one
        reply.request = _decode_request(row.content) if row.content else None
    return reply


def _batches(items: Iterable[bytes]) -> Iterable[list[bytes]]:
    rest = iter(items)
    return iter(lambda: list(islice(rest, _PER_QUERY)), [])
