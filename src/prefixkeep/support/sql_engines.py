"""Opens and pools the connections to a SQLite file, to SQLite in memory, or to PostgreSQL."""

import math
import os
import threading
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, Literal, NamedTuple
from weakref import WeakSet

import sqlalchemy as sql
from sqlalchemy.exc import DisconnectionError

from prefixkeep.support.sql_urls import file_path, in_memory

Synchronous = Literal["OFF", "NORMAL", "FULL", "EXTRA"]

_opening = threading.Lock()
_file_engines: WeakSet[sql.Engine] = WeakSet()


class Tuning(NamedTuple):
    synchronous: Synchronous
    write_ahead: bool
    connect_timeout: float
    lock_timeout: float


def engine_for(address: sql.URL, tuning: Tuning) -> sql.Engine:
    """Returns this process's engine, since a forked worker must not use its parent's connections."""
    if in_memory(address):
        with _opening:
            return _memory_engine(address, os.getpid())
    is_file = address.get_backend_name() == "sqlite"
    return (_file_engine if is_file else _server_engine)(address, tuning, os.getpid())


@cache  # the data lives as long as the engine
def _memory_engine(address: sql.URL, process: int) -> sql.Engine:
    """Returns an engine with one connection, which holds the data. Threads take turns with it."""
    return sql.create_engine(
        address.set(query={}),
        hide_parameters=True,
        connect_args={"isolation_level": None, "check_same_thread": False},
        poolclass=sql.QueuePool,
        pool_size=1,
        max_overflow=0,
    )


@lru_cache(maxsize=16)
def _file_engine(address: sql.URL, tuning: Tuning, process: int) -> sql.Engine:
    path = file_path(address)
    options = {"timeout": tuning.lock_timeout, "isolation_level": None, "check_same_thread": False}
    engine = sql.create_engine(address, hide_parameters=True, connect_args=options, max_overflow=-1)
    _file_engines.add(engine)

    @sql.event.listens_for(engine, "do_connect")
    def keep_private(*_: Any) -> None:
        # SQLite gives its journal, -wal and -shm files the same mode.
        with _opening:
            if not os.path.exists(path) and address.query.get("mode") not in ("ro", "rw"):
                os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))

    @sql.event.listens_for(engine, "checkout")
    def follow_the_path(connection: Any, record: Any, _: Any) -> None:
        if record.info["inode"] != _inode(path):  # the file was deleted, and there may be a new one
            raise DisconnectionError

    @sql.event.listens_for(engine, "connect")
    def tune(connection: Any, record: Any) -> None:
        record.info["inode"] = _inode(path)
        connection.execute("PRAGMA secure_delete = ON")  # what is deleted must not stay in free pages
        if tuning.write_ahead or connection.execute("PRAGMA page_count").fetchone() == (0,):
            # The switch does not wait for other processes. Either mode works, and the next one tries again.
            with suppress(connection.OperationalError):
                connection.execute("PRAGMA journal_mode = WAL")
        connection.execute(f"PRAGMA synchronous = {tuning.synchronous}")

    return engine


def _close_idle_files() -> None:
    # A child that inherits an open SQLite file takes its parent's locks for its own, and can lose writes.
    for engine in list(_file_engines):
        engine.dispose()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_close_idle_files)


def _inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except FileNotFoundError:
        return None


@lru_cache(maxsize=16)
def _server_engine(address: sql.URL, tuning: Tuning, process: int) -> sql.Engine:
    if address.get_driver_name().startswith("psycopg") and "connect_timeout" not in address.query:
        address = address.update_query_dict({"connect_timeout": str(math.ceil(tuning.connect_timeout))})
    return sql.create_engine(
        address, hide_parameters=True, pool_pre_ping=True, pool_timeout=tuning.lock_timeout
    )
