"""Reads the URL of a store."""

import os
from urllib.parse import quote, unquote, urlsplit

import sqlalchemy as sql
from sqlalchemy.exc import SQLAlchemyError

_MEMORY = ":memory:"


class UnusableUrl(Exception):
    """The URL can never work. The message holds no password."""


def read_url(url: str) -> sql.URL:
    try:
        address = sql.make_url(url)
    except (SQLAlchemyError, ValueError):
        raise UnusableUrl(
            "the store should be a URL such as sqlite:///chats.db or postgresql://host/db"
        ) from None
    if address.password and "@" in f"{address.host}{address.database}":
        raise UnusableUrl("the store's URL has a second `@`; in a password, write it as %40")
    if address.drivername in ("postgres", "postgresql"):
        address = address.set(drivername="postgresql+psycopg")
    backend = address.get_backend_name()
    if backend not in ("sqlite", "postgresql"):
        raise UnusableUrl("the store should be a SQLite or a PostgreSQL URL")
    try:
        usable = not address.get_dialect().is_async
    except (SQLAlchemyError, ValueError):
        usable = False
    if not usable:
        raise UnusableUrl(f"the store cannot use {address.drivername}; begin its URL with {backend}://")
    return _located(address) if backend == "sqlite" else address


def _located(address: sql.URL) -> sql.URL:
    """Makes the path absolute, so that it still holds after a change of directory."""
    name = address.database or _MEMORY
    asks_for_memory = address.query.get("mode") == "memory" or address.query.get("vfs") == "memdb"
    if name in (_MEMORY, "file:", f"file:{_MEMORY}"):
        return address.set(database=_MEMORY, query={})
    if asks_for_memory:
        return address.set(database=_MEMORY, query={"name": name})
    if not name.startswith("file:") or os.path.exists(name):
        return address.set(database=os.path.realpath(name))
    path = os.path.realpath(unquote(urlsplit(name).path))
    return address.set(database=f"file:{quote(path)}").update_query_dict({"uri": "true"})


def file_path(address: sql.URL) -> str:
    name = address.database or ""
    return unquote(name.removeprefix("file:")) if name.startswith("file:") else name


def in_memory(address: sql.URL) -> bool:
    return address.get_backend_name() == "sqlite" and address.database == _MEMORY
