"""A SQLite or PostgreSQL database, for stores of private text that threads and processes share."""

import math
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache, lru_cache
from typing import Any
from urllib.parse import unquote

import sqlalchemy as sql
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import OperationalError, SQLAlchemyError

from prefixkeep.support.sql_engines import Synchronous, Tuning, engine_for
from prefixkeep.support.sql_urls import UnusableUrl, file_path, in_memory, read_url

Rows = Sequence[Mapping[str, Any]]
# It runs a statement for each row, and counts the changes.
Write = Callable[[sql.UpdateBase, Rows], int]

_SCHEMA_LOCK = 0x70726566
_SHORT_WAIT = 0.5  # seconds in the queue that are not counted, and the least that SQLite is given


class DatabaseError(Exception):
    """Its message can be shown to a user: it holds no password and no stored text."""

    def __init__(self, message: str, *, may_pass: bool = False) -> None:
        super().__init__(message)
        self.may_pass = may_pass  # the server is away, or another process holds the file


class Database:
    def __init__(
        self,
        url: str,
        *,
        synchronous: Synchronous = "FULL",
        write_ahead: bool = False,
        connect_timeout: float = 10,
        lock_timeout: float = 30,
    ) -> None:
        """Checks the URL, and connects to nothing yet. Time-outs are in seconds.

        `synchronous` and `write_ahead` concern SQLite. A new file gets a write-ahead log, and `write_ahead`
        turns it on in any file. PostgreSQL allows at least 2 s to connect.
        """
        try:
            self._address = read_url(url)
        except UnusableUrl as error:
            raise DatabaseError(str(error)) from None
        self._tuning = Tuning(synchronous, write_ahead, connect_timeout, lock_timeout)
        self._is_sqlite = self._address.get_backend_name() == "sqlite"
        self.is_file = self._is_sqlite and not in_memory(self._address)
        self.place = unquote(self._address.set(query={}).render_as_string(hide_password=True))

    @contextmanager
    def transaction(self, *, write: bool = True) -> Iterator[sql.Connection]:
        """Commits if the block raises nothing. Transactions cannot be nested."""
        with self._in_turn(write) as queued, self._connection() as connection, connection.begin():
            if self._is_sqlite and write:
                # A reader that later asks for the write lock fails without waiting for it.
                self._begin_writing(connection.exec_driver_sql, queued)
            elif self._is_sqlite:
                connection.exec_driver_sql("BEGIN")
            else:
                milliseconds = math.ceil(self._tuning.lock_timeout * 1000)
                connection.exec_driver_sql(f"SET LOCAL lock_timeout = {milliseconds}")
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Write]:
        """Opens a transaction that is quicker, for statements that were built once and return no rows."""
        if not self._is_sqlite:
            with self.transaction() as connection:
                yield lambda statement, rows: connection.execute(statement, rows).rowcount
            return
        # Straight through the driver, since SQLAlchemy would take twice as long as SQLite itself.
        with (
            self._in_turn() as queued,
            self._faults_explained(),
            closing(self._engine().raw_connection()) as driver,
        ):
            cursor: Any = driver.cursor()
            # A cursor that is freed later resets its statement, which another thread may be running by then.
            with closing(cursor):
                self._begin_writing(cursor.execute, queued)
                yield lambda statement, rows: cursor.executemany(_for_sqlite(statement), rows).rowcount
            driver.commit()

    def insert(self, rows: Mapping[sql.Table, Rows]) -> None:
        """Inserts whole rows, in one transaction."""
        with self.writing() as write:
            for table, some in rows.items():
                write(insertion(table), some)

    def prepare(
        self,
        tables: sql.MetaData,
        versions: sql.Table,
        version: int,
        *migrations: Callable[[sql.Connection], None],
    ) -> None:
        """Creates `tables` unless they exist. `versions` is the one among them from `version_table`.

        The first migration leads from version 1 to 2, and so on.
        """
        with self.transaction() as connection:
            if not self._is_sqlite:  # many workers may start at once
                connection.execute(sql.select(sql.func.pg_advisory_xact_lock(_SCHEMA_LOCK)))
            if not sql.inspect(connection).has_table(versions.name):
                tables.create_all(connection)
            found = connection.scalar(sql.select(sql.func.max(versions.c.version)))
            if found is None or found < version:
                for migrate in migrations[(found or version) - 1 :]:
                    migrate(connection)
                connection.execute(versions.insert(), {"version": version})
            elif found > version:
                raise DatabaseError(
                    f"the store {self.place} has schema version {found}, which needs a newer prefixkeep"
                )

    def require(self, table: sql.Table) -> None:
        """Raises `DatabaseError` unless the database exists and has this table. It creates nothing."""
        if not self.is_file or os.path.exists(file_path(self._address)):
            with self.transaction(write=False) as connection:
                if sql.inspect(connection).has_table(table.name):
                    return
        raise DatabaseError(f"there is no such store at {self.place}")

    def erase_deleted(self, *, rebuild: bool = False) -> bool:
        """Empties SQLite's write-ahead log, and returns False if a reader still needs its old pages.

        Deleted rows are overwritten, but a row that once moved between pages can leave a scrap behind.
        `rebuild` removes those too, by writing the whole file anew.
        """
        if not self._is_sqlite:
            return True
        with self._connection() as connection:
            if rebuild:
                connection.exec_driver_sql("VACUUM")
            busy = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
        return not busy

    def file_size(self) -> int:
        """Returns the size of a SQLite file in bytes, and 0 for a server."""
        if not self._is_sqlite:
            return 0
        with self._connection() as connection:
            query = "SELECT page_count * page_size FROM pragma_page_count(), pragma_page_size()"
            return int(connection.exec_driver_sql(query).scalar_one())

    def close(self) -> None:
        """Closes idle connections. The next transaction opens a new one."""
        if not in_memory(self._address):
            with suppress(ImportError, SQLAlchemyError):
                self._engine().dispose()

    def _engine(self) -> sql.Engine:
        return engine_for(self._address, self._tuning)

    @contextmanager
    def _in_turn(self, write: bool = True) -> Iterator[float]:
        """Queues this process's writers, and yields the seconds that it waited.

        SQLite would have them poll, and under load one can starve. Its own lock still decides who may write.
        """
        if not (write and self.is_file):
            yield 0
            return
        lock, began = _write_lock(self._address, os.getpid()), time.monotonic()
        try:
            lock.acquire(timeout=self._tuning.lock_timeout)
            yield time.monotonic() - began
        finally:
            # Ctrl-C can come just before or after we have the lock. An `RLock` knows whether it is ours.
            with suppress(RuntimeError):
                lock.release()

    def _begin_writing(self, execute: Callable[[str], object], queued: float) -> None:
        """Takes SQLite's write lock. A long wait in the queue counts towards the time-out."""
        limit = self._tuning.lock_timeout
        if queued < _SHORT_WAIT:
            execute("BEGIN IMMEDIATE")
            return
        try:
            execute(f"PRAGMA busy_timeout = {round(1000 * max(limit - queued, _SHORT_WAIT))}")
            execute("BEGIN IMMEDIATE")
        finally:
            execute(f"PRAGMA busy_timeout = {round(1000 * limit)}")

    @contextmanager
    def _connection(self) -> Iterator[sql.Connection]:
        with self._faults_explained(), self._engine().connect() as connection:
            yield connection

    @contextmanager
    def _faults_explained(self) -> Iterator[None]:
        try:
            yield
        except ImportError as error:
            raise DatabaseError(_missing_driver(self._address, error)) from None
        except (SQLAlchemyError, sqlite3.Error, OSError) as error:
            cause = str(getattr(error, "orig", error)).partition("\n")[0]  # later lines may quote a row
            may_pass = "locked" in cause if self._is_sqlite else isinstance(error, OperationalError)
            raise DatabaseError(f"the store {self.place} failed: {cause}", may_pass=may_pass) from None


def version_table(name: str, tables: sql.MetaData) -> sql.Table:
    """Returns the table of one store's schema version. Each has its own, so stores can share a database."""
    return sql.Table(name, tables, sql.Column("version", sql.Integer, primary_key=True, autoincrement=False))


@cache
def insertion(table: sql.Table) -> sql.Insert:
    return table.insert()


@cache
def _for_sqlite(statement: sql.UpdateBase) -> str:
    return str(statement.compile(dialect=sqlite.dialect(paramstyle="named")))


def _missing_driver(address: sql.URL, error: ImportError) -> str:
    driver = address.get_driver_name()
    if driver == "psycopg":
        return "a PostgreSQL store needs psycopg; install prefixkeep's `postgres` extra"
    return f"the store's driver, {driver}, cannot be loaded: {error}"


@lru_cache(maxsize=16)
def _write_lock(address: sql.URL, process: int) -> "threading.RLock":
    return threading.RLock()
