"""Conversations in SQLite or PostgreSQL. Each change is one transaction, guarded by a revision."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import msgspec
import sqlalchemy as sql
from sqlalchemy.exc import IntegrityError, SQLAlchemyError

from prefixkeep.conversation.errors import ConflictError, ConversationError
from prefixkeep.conversation.state import Drop, Entry, Head, Setup, State
from prefixkeep.wire.credentials import without_credentials

SCHEMA_VERSION = 1
_SCHEMA_LOCK = 0x70726566

_metadata = sql.MetaData()
_schema = sql.Table(
    "prefixkeep_schema", _metadata, sql.Column("version", sql.Integer, primary_key=True, autoincrement=False)
)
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


class Store:
    def __init__(self, url: str) -> None:
        try:
            address = sql.make_url(url)
        except (SQLAlchemyError, ValueError):
            raise ConversationError(
                "`store` should be a URL such as sqlite:///chats.db or postgresql://host/db"
            ) from None
        if address.drivername in ("postgres", "postgresql"):
            address = address.set(drivername="postgresql+psycopg")
        elif address.get_backend_name() not in ("sqlite", "postgresql"):
            raise ConversationError("`store` should be a SQLite or a PostgreSQL URL")
        elif address.get_backend_name() == "sqlite" and address.database not in (None, "", ":memory:"):
            address = address.set(database=os.path.abspath(address.database or ""))
        self._address = address
        with self._transaction() as connection:
            _prepare(connection)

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
            _insert(connection, conversation_id, 0, [*state.entries, *state.drops])

    def load(self, conversation_id: str) -> State:
        of_conversation = _records.c.conversation == conversation_id
        with self._transaction() as connection:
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
        return State(
            setup,
            head,
            entries,
            tuple(record for record in records if isinstance(record, Drop)),
            row.revision,
        )

    def save(self, conversation_id: str, old: State, new: State, *, rewrite: bool) -> None:
        """Unless `rewrite` is set, `new` only adds to `old`, and only that is written."""
        values = {"revision": new.revision, "head": _head(new)} | (
            {"setup": _json(new.setup)} if rewrite else {}
        )
        unchanged = (_conversations.c.id == conversation_id) & (_conversations.c.revision == old.revision)
        with self._transaction() as connection:
            if connection.execute(_conversations.update().where(unchanged).values(values)).rowcount != 1:
                raise ConflictError(
                    f"another writer has changed the conversation {conversation_id!r}; resume it"
                )
            if rewrite:
                connection.execute(_records.delete().where(_records.c.conversation == conversation_id))
                _insert(connection, conversation_id, 0, [*new.entries, *new.drops])
            else:
                added: list[Entry | Drop] = [*new.entries[len(old.entries) :], *new.drops[len(old.drops) :]]
                _insert(connection, conversation_id, len(old.entries) + len(old.drops), added)

    @contextmanager
    def _transaction(self) -> Iterator[sql.Connection]:
        try:
            with _engine(self._address, os.getpid()).begin() as connection:
                yield connection
        except ImportError:
            raise ConversationError(
                "a PostgreSQL store needs psycopg; install prefixkeep's `postgres` extra"
            ) from None
        except (SQLAlchemyError, OSError) as error:
            place = self._address.set(query={}).render_as_string(hide_password=True)
            raise ConversationError(f"the store {place} failed: {getattr(error, 'orig', error)}") from None


@lru_cache(maxsize=16)
def _engine(address: sql.URL, process: int) -> sql.Engine:
    """One for each process, since a forked worker must not use its parent's connections."""
    if address.get_backend_name() != "sqlite":
        return sql.create_engine(address, hide_parameters=True, pool_pre_ping=True)
    in_memory = address.database in (None, "", ":memory:")
    options = {"timeout": 30, "isolation_level": None, "check_same_thread": False}
    engine = sql.create_engine(
        address, connect_args=options, poolclass=sql.StaticPool if in_memory else sql.NullPool
    )

    @sql.event.listens_for(engine, "do_connect")
    def keep_private(*_: Any) -> None:
        if not in_memory and not os.path.exists(address.database or ""):
            os.close(os.open(address.database or "", os.O_CREAT | os.O_WRONLY, 0o600))

    @sql.event.listens_for(engine, "begin")
    def begin(connection: sql.Connection) -> None:
        connection.exec_driver_sql(
            "PRAGMA secure_delete = ON"
        )  # what is redacted must not stay in free pages
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    return engine


def _prepare(connection: sql.Connection) -> None:
    if not sql.inspect(connection).has_table(_schema.name):
        if connection.dialect.name == "postgresql":  # many workers may start at once
            connection.execute(sql.select(sql.func.pg_advisory_xact_lock(_SCHEMA_LOCK)))
        _metadata.create_all(connection)
    version = connection.scalar(sql.select(sql.func.max(_schema.c.version)))
    if version is None:
        connection.execute(_schema.insert(), {"version": SCHEMA_VERSION})
    elif version > SCHEMA_VERSION:
        raise ConversationError(f"the store has schema version {version}, which needs a newer prefixkeep")


def _insert(
    connection: sql.Connection, conversation_id: str, start: int, records: Sequence[Entry | Drop]
) -> None:
    rows = [
        {"conversation": conversation_id, "position": start + n, "body": _json(r)}
        for n, r in enumerate(records)
    ]
    if rows:
        connection.execute(_records.insert(), rows)


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _head(state: State) -> str:
    return _json(msgspec.structs.replace(state.head, params=without_credentials(state.head.params)))
