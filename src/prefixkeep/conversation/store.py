"""Conversations in SQLite or PostgreSQL. Each change is one transaction, guarded by a revision."""

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import msgspec
import sqlalchemy as sql
from sqlalchemy.exc import IntegrityError

from prefixkeep.conversation.errors import ConflictError, ConversationError
from prefixkeep.conversation.state import Drop, Entry, Head, Setup, State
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


class Store:
    def __init__(self, url: str) -> None:
        with _as_conversation_errors():
            self._database = Database(url)
            self._database.prepare(_metadata, _schema, SCHEMA_VERSION)
        if self._database.is_file:  # closing it moves the write-ahead log into the file
            weakref.finalize(self, self._database.close)

    def create(self, conversation_id: str, state: State) -> None:
        with self._transaction() as connection:
            row = {
                "id": conversation_id,
                "revision": state.revision,
                "head": _head(state),
                "setup": _json(state.setup),
            }
            try:
                connection.execute(_conversations.insert(), row)
            except IntegrityError:
                raise ConflictError(
                    f"the conversation {conversation_id!r} already exists; resume it"
                ) from None
            _insert_all(connection, conversation_id, state)

    def load(self, conversation_id: str) -> State:
        of_conversation = _records.c.conversation == conversation_id
        with self._transaction(write=False) as connection:
            # The lock keeps a writer from coming between the two reads.
            query = (
                _conversations.select()
                .where(_conversations.c.id == conversation_id)
                .with_for_update(read=True)
            )
            row = connection.execute(query).first()
            bodies = connection.scalars(
                sql.select(_records.c.body).where(of_conversation).order_by(_records.c.position)
            ).all()
        if row is None:
            raise ConversationError(f"the store has no conversation {conversation_id!r}")
        try:
            records = [msgspec.json.decode(body, type=Entry | Drop) for body in bodies]
            setup, head = msgspec.json.decode(row.setup, type=Setup), msgspec.json.decode(row.head, type=Head)
        except msgspec.DecodeError as error:
            raise ConversationError(f"the conversation {conversation_id!r} is damaged: {error}") from None
        entries = tuple(record for record in records if isinstance(record, Entry))
        drops = tuple(record for record in records if isinstance(record, Drop))
        return State(setup, head, entries, drops, row.revision)

    def save(self, conversation_id: str, old: State, new: State, *, rewrite: bool) -> None:
        """Writes only what `new` adds to `old`, unless `rewrite` is set."""
        advance = {"of": conversation_id, "at": old.revision, "revision": new.revision, "head": _head(new)}
        if rewrite:
            with self._transaction() as connection:
                changed = connection.execute(_ADVANCE.values(setup=_json(new.setup)), advance).rowcount
                _require_unchanged(conversation_id, changed)
                connection.execute(_records.delete().where(_records.c.conversation == conversation_id))
                _insert_all(connection, conversation_id, new)
            return
        added: list[Entry | Drop] = [*new.entries[len(old.entries) :], *new.drops[len(old.drops) :]]
        with _as_conversation_errors(), self._database.writing() as write:
            _require_unchanged(conversation_id, write(_ADVANCE, [advance]))
            if added:
                write(insertion(_records), _rows(conversation_id, len(old.entries) + len(old.drops), added))

    def erase_deleted(self) -> None:
        with _as_conversation_errors():
            if not self._database.erase_deleted(rebuild=True):
                raise ConversationError(
                    "the history is redacted, but an open transaction keeps its old text in SQLite's "
                    "write-ahead log; call redact() again when that has ended"
                )

    @contextmanager
    def _transaction(self, *, write: bool = True) -> Iterator[sql.Connection]:
        with _as_conversation_errors(), self._database.transaction(write=write) as connection:
            yield connection


@contextmanager
def _as_conversation_errors() -> Iterator[None]:
    try:
        yield
    except DatabaseError as error:
        raise ConversationError(str(error)) from None


def _require_unchanged(conversation_id: str, advanced_rows: int) -> None:
    if advanced_rows != 1:
        raise ConflictError(f"another writer has changed the conversation {conversation_id!r}; resume it")


def _insert_all(connection: sql.Connection, conversation_id: str, state: State) -> None:
    if rows := _rows(conversation_id, 0, [*state.entries, *state.drops]):
        connection.execute(insertion(_records), rows)


def _rows(conversation_id: str, start: int, records: Sequence[Entry | Drop]) -> Rows:
    return [
        {"conversation": conversation_id, "position": position, "body": _json(record)}
        for position, record in enumerate(records, start)
    ]


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _head(state: State) -> str:
    return _json(msgspec.structs.replace(state.head, params=without_credentials(state.head.params)))
