"""Conversations in SQLite or PostgreSQL. Each change is one transaction, guarded by a revision."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
import sqlalchemy as sql
from sqlalchemy.exc import IntegrityError

from prefixkeep.conversation.errors import ConflictError, ConversationError
from prefixkeep.conversation.state import Drop, Entry, Head, Setup, Snapshot
from prefixkeep.support.json_values import as_plain
from prefixkeep.support.sql import Database, DatabaseError, Rows, insertion, version_table
from prefixkeep.wire.credentials import without_credentials

SCHEMA_VERSION = 1

_metadata = sql.MetaData()
_schema = version_table("prefixkeep_schema", _metadata)
_conversations = sql.Table(
    "prefixkeep_conversations",
    _metadata,
    sql.Column("id", sql.Text, primary_key=True),
    sql.Column("revision", sql.Integer, nullable=False),
    sql.Column("head", sql.Text, nullable=False),
    sql.Column("setup", sql.Text, nullable=False),
)
_records = sql.Table(
    "prefixkeep_records",
    _metadata,
    sql.Column("conversation", sql.Text, sql.ForeignKey(_conversations.c.id), primary_key=True),
    sql.Column("position", sql.Integer, primary_key=True, autoincrement=False),
    sql.Column("body", sql.Text, nullable=False),
)
_ADVANCE = (
    _conversations.update()
    .where(_conversations.c.id == sql.bindparam("of"), _conversations.c.revision == sql.bindparam("at"))
    .values(revision=sql.bindparam("revision"), head=sql.bindparam("head"))
)
_REWRITE = _ADVANCE.values(setup=sql.bindparam("setup"))
_CLEAR = _records.delete().where(_records.c.conversation == sql.bindparam("of"))


class Store:
    def __init__(self, url: str) -> None:
        with _as_conversation_errors():
            self._database = Database(url)
            self._database.prepare(_metadata, _schema, SCHEMA_VERSION)
        if self._database.is_file:  # closing it moves the write-ahead log into the file
            weakref.finalize(self, self._database.close)

    def create(self, id: str, state: Snapshot) -> None:
        row = {"id": id, "revision": state.revision, "head": _head(state), "setup": _json(state.setup)}
        with _as_conversation_errors(), self._database.transaction() as connection:
            try:
                connection.execute(_conversations.insert(), row)
            except IntegrityError:
                raise ConflictError(f"the conversation {id!r} already exists; resume it") from None
            if rows := _new_rows(id, state):
                connection.execute(insertion(_records), rows)

    def load(self, id: str) -> Snapshot:
        # The lock keeps a writer from coming between the two reads.
        conversation = _conversations.select().where(_conversations.c.id == id).with_for_update(read=True)
        history = sql.select(_records.c.body).where(_records.c.conversation == id)
        with _as_conversation_errors(), self._database.transaction(write=False) as connection:
            row = connection.execute(conversation).first()
            bodies = connection.scalars(history.order_by(_records.c.position)).all()
        if row is None:
            raise ConversationError(f"the store has no conversation {id!r}")
        try:
            records = [msgspec.json.decode(body, type=Entry | Drop) for body in bodies]
            setup, head = msgspec.json.decode(row.setup, type=Setup), msgspec.json.decode(row.head, type=Head)
        except msgspec.DecodeError as error:
            raise ConversationError(f"the conversation {id!r} is damaged: {error}") from None
        entries = tuple(record for record in records if isinstance(record, Entry))
        drops = tuple(record for record in records if isinstance(record, Drop))
        return Snapshot(setup, head, entries, drops, row.revision)

    def save(self, id: str, old: Snapshot, new: Snapshot, *, rewrite: bool) -> None:
        """Writes only what `new` adds to `old`, unless `rewrite` is set."""
        row = {"of": id, "at": old.revision, "revision": new.revision, "head": _head(new)}
        if rewrite:
            row["setup"] = _json(new.setup)
        with _as_conversation_errors(), self._database.writing() as write:
            if write(_REWRITE if rewrite else _ADVANCE, [row]) != 1:
                raise ConflictError(f"another writer has changed the conversation {id!r}; resume it")
            if rewrite:
                write(_CLEAR, [{"of": id}])
            if rows := _new_rows(id, new, None if rewrite else old):
                write(insertion(_records), rows)

    def erase_deleted(self) -> None:
        with _as_conversation_errors():
            if not self._database.erase_deleted(rebuild=True):
                raise ConversationError(
                    "the history is redacted, but an open transaction keeps its old text in SQLite's "
                    "write-ahead log; call redact() again when that has ended"
                )


@contextmanager
def _as_conversation_errors() -> Iterator[None]:
    try:
        yield
    except DatabaseError as error:
        raise ConversationError(str(error)) from None


def _new_rows(id: str, state: Snapshot, stored: Snapshot | None = None) -> Rows:
    """Returns a row for each message and each drop that is not stored yet."""
    entries, drops = (len(stored.entries), len(stored.drops)) if stored else (0, 0)
    records = enumerate([*state.entries[entries:], *state.drops[drops:]], entries + drops)
    return [{"conversation": id, "position": position, "body": _json(record)} for position, record in records]


def _json(value: object) -> str:
    return msgspec.json.encode(value, enc_hook=as_plain).decode()


def _head(state: Snapshot) -> str:
    return _json(msgspec.structs.replace(state.head, params=without_credentials(state.head.params)))
