"""The replies that are in use, in memory, in front of a store that may be slow, down or absent."""

import threading
import time
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import replace

from prefixkeep.repair.recognition import Known
from prefixkeep.repair.replies import Reply, account_key
from prefixkeep.rules.binding import Binding
from prefixkeep.support.memo import Memo
from prefixkeep.support.threads import in_background

if TYPE_CHECKING:
    from prefixkeep.repair.store import Store

T = TypeVar("T")

DEFAULT_EXPIRY = 30 * 86_400
_CACHE_BYTES = 32 * 2**20
_ONLY_COPY_BYTES = 512 * 2**20
_BYTES_PER_KEY = 1000  # a reply has about three keys, and weighs at least 2 KB
_ALIKE = 8
_PATIENCE_SECONDS = 3
_PAUSE_SECONDS = 2
_PURGE_EVERY_SECONDS = 600


class StoreFault(Exception):
    """Fit to log: it holds no password and no stored text."""

    def __init__(self, message: str, *, may_pass: bool = True) -> None:
        super().__init__(message)
        self.may_pass = may_pass


class Memory:
    def __init__(self, store: "Store | None", expiry: int) -> None:
        self._store, self._expiry = store, expiry
        capacity = _CACHE_BYTES if store else _ONLY_COPY_BYTES
        self._by_id: Memo[bytes, Reply] = Memo(capacity)
        self._by_key: Memo[tuple[str, bytes], list[bytes]] = Memo(capacity // _BYTES_PER_KEY)
        self._lock = threading.Lock()
        self._down_until = self._next_purge = 0.0

    def known(
        self, account: str, newest: Collection[bytes], keys: Collection[bytes], *, is_marked: bool
    ) -> Known:
        """The store is asked only if we lack the `newest` turn's reply, or a part of what led to it.

        It is always asked about a turn without a mark, since another replica may have one that reads alike.
        """
        now = int(time.time())
        known, missing_roots = self._cached(account, keys, now)
        store = self._store
        if (
            store
            and keys
            and (missing_roots or not (is_marked and any(key in known.by_key for key in newest)))
        ):
            wanted = [key for key in keys if key not in known.by_key or key in newest]
            stored_keys = {account_key(account, key): key for key in wanted}
            for stored_key, reply in self._patiently(lambda: store.find(stored_keys, now)):
                self._remember(reply, account, [stored_keys[stored_key]])
            for root in self._cached(account, keys, now)[1]:
                for reply in self._patiently(partial(store.family, root, now)):
                    self._remember(reply, account, ())
            known, _ = self._cached(account, keys, now)
        return known

    def add(self, reply: Reply, account: str, keys: Collection[bytes], chain: Sequence[Reply]) -> None:
        """`chain` is what it was built on, which has to last as long as it does."""
        now = int(time.time())
        reply.expires = now + self._expiry
        renews = bool(chain) and chain[0].expires < reply.expires - self._expiry // 30
        for earlier in chain if renews else ():
            earlier.expires = reply.expires
        self._remember(reply, account, keys)
        if store := self._store:
            self._patiently(lambda: store.add(reply, {account_key(account, key) for key in keys}))
            if renews:
                self._patiently(lambda: store.renew(reply.root, reply.expires))
            self.purge()

    def erase(self, replies: Sequence[Reply]) -> None:
        for reply in replies:
            reply.view = None
        if store := self._store:
            for erased in self._patiently(lambda: store.erase(replies)):
                with self._lock:
                    if cached := self._by_id.get(erased):
                        cached.view = None

    def erase_text(self, reply: Reply) -> None:
        """Of the reply itself. Its view can still be built on."""
        if view := reply.view:
            reply.view = replace(view, reply=b"")
            if store := self._store:
                self._patiently(lambda: store.rewrite(reply))

    def purge(self) -> None:
        if (store := self._store) and time.monotonic() >= self._next_purge:
            self._next_purge = time.monotonic() + min(_PURGE_EVERY_SECONDS, self._expiry)
            self._patiently(lambda: store.purge(int(time.time())))

    def close(self) -> None:
        if self._store:
            self._store.close()

    def _cached(self, account: str, keys: Collection[bytes], now: int) -> tuple[Known, set[bytes]]:
        """With the roots of the replies whose chain is not all here."""
        by_key: dict[bytes, list[Reply]] = {}
        by_id: dict[bytes, Reply] = {}
        missing_roots = set()
        ids_with, reply_with = self._by_key.get, self._by_id.get
        with self._lock:
            for key in dict.fromkeys(keys):
                for each in ids_with((account, key)) or ():
                    if (reply := reply_with(each)) and reply.expires > now:
                        by_id[each] = reply
                        by_key.setdefault(key, []).append(reply)
            for reply in list(by_id.values()):
                while reply.view and reply.view.parent and reply.view.parent not in by_id:
                    if (parent := self._by_id.get(reply.view.parent)) is None:
                        missing_roots.add(reply.root)
                        break
                    reply = by_id[parent.id] = parent
        bindings: dict[bytes, Binding] = {}
        for reply in by_id.values():
            bindings |= reply.bindings
        return Known(by_key, by_id, bindings), missing_roots

    def _remember(self, reply: Reply, account: str, keys: Collection[bytes]) -> None:
        view = reply.view
        size = len(view.reply) + len(view.system) + len(view.tools) + 300 * len(view.rounds) if view else 0
        with self._lock:
            cached = self._by_id.get(reply.id)
            if cached is None:
                self._by_id.put(reply.id, reply, size + 2000)
            else:  # the store knows what other replicas have erased or renewed
                cached.view, cached.expires = view and cached.view, max(cached.expires, reply.expires)
            for key in keys:
                others = [each for each in self._by_key.get((account, key)) or () if each != reply.id]
                self._by_key.put((account, key), [reply.id, *others[: _ALIKE - 1]])

    def _patiently(self, work: Callable[[], T]) -> T:
        """In a thread that can be left behind, since a server that has frozen answers no call."""
        from prefixkeep.support.sql import DatabaseError

        if time.monotonic() < self._down_until:
            raise StoreFault("the store has just failed, and is left alone for a moment")
        try:
            return in_background(work).result(_PATIENCE_SECONDS)
        except DatabaseError as error:
            fault = StoreFault(str(error), may_pass=error.may_pass)
        except TimeoutError:
            fault = StoreFault(f"the store gave no answer in {_PATIENCE_SECONDS} seconds")
        self._down_until = time.monotonic() + _PAUSE_SECONDS
        raise fault
