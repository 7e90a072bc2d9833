"""The replies that are in use, in memory, in front of a store that may be slow, down or absent."""

import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from msgspec import msgpack
from msgspec.structs import replace

from prefixkeep.repair.known import Family, Known
from prefixkeep.repair.records import Scope, StoredReply, key_of
from prefixkeep.repair.rounds import Round
from prefixkeep.support.threads import in_background

if TYPE_CHECKING:
    from prefixkeep.repair.store import RepairStore

T = TypeVar("T")

DEFAULT_EXPIRY = 30 * 86_400
_CACHE_BYTES = 32 * 2**20
_ONLY_COPY_BYTES = 512 * 2**20
_REPLY_BYTES = 3000
_ROUND_BYTES = 300
_ALIKE = 8
_PATIENCE_SECONDS = 3
_PAUSE_SECONDS = 2
_PURGE_EVERY_SECONDS = 600
_WAITING_ERASURES = 100_000


class StoreFault(Exception):
    """The store failed. The message can be logged, since it holds no password and no stored text."""

    def __init__(self, message: str, *, may_pass: bool = True) -> None:
        super().__init__(message)
        self.may_pass = may_pass


class Memory:
    def __init__(self, store: "RepairStore | None", expiry: int) -> None:
        self._store, self._expiry = store, expiry
        self._room = _CACHE_BYTES if store else _ONLY_COPY_BYTES
        self._families: OrderedDict[bytes, Family] = OrderedDict()  # the one that was used last comes last
        self._by_key: dict[tuple[Scope, bytes], list[StoredReply]] = {}
        self._lock = threading.Lock()
        self._erasures: deque[Callable[[], object]] = deque(maxlen=_WAITING_ERASURES)
        self._erasing = threading.Lock()
        self._timer: threading.Timer | None = None
        self._down_until = self._next_purge = self._next_look = 0.0
        self._users_forgotten = 0

    def known(self, scope: Scope) -> Known:
        return Known(scope, self._by_key, self._families, int(time.time()))

    def load(self, scope: Scope, last: Round, summary: str = "") -> Known:
        """Asks the store for the replies in a history, unless we have that of its newest turn.

        It is always asked about a turn without a mark, since another replica may have one that reads alike.
        """
        known, store = self.known(scope), self._store
        if store is None or not (last.previous or summary):
            return known
        if time.monotonic() >= self._next_look:
            with suppress(StoreFault):
                self.check()
        with self._lock:
            newest = known.find(last.keys[-1]) if last.marks else None  # a joined turn holds several
            if newest and newest.root in self._families:
                self._families.move_to_end(newest.root)
        # Its family may have left the memory while its own request was under way.
        if newest and not known.lacks_parent(newest) and (not summary or known.summary(summary)):
            return known
        keys = [
            key
            for each in last.path()[1:]
            if each is last or not known.newest_in([each])
            for key in each.keys or [each.history_key]
        ]
        keys += [key_of(summary)] if summary else []
        wanted = {key for key in keys if key == last.history_key or not known.find(key)}
        found = self._patiently(lambda: store.find(scope, wanted, known.now))
        kept = [self._remember(reply, scope, [key]) for key, reply in found]
        for root in {reply.root for reply in (newest, *kept) if reply and known.lacks_parent(reply)}:
            for reply in self._patiently(partial(store.family, root, known.now)):
                self._remember(reply, scope, ())
        return known._replace(asked_store=True)

    def add(self, reply: StoredReply, scope: Scope, keys: Collection[bytes]) -> None:
        reply.expires = int(time.time()) + self._expiry
        self._remember(reply, scope, keys)
        # What it was built on has to last as long as it does.
        family = self._families.get(reply.root, Family())
        first = family.replies.get(reply.root)
        renews = first is not None and first.expires < reply.expires - self._expiry // 30
        if renews:
            for earlier in list(family.replies.values()):
                earlier.expires = reply.expires
        if store := self._store:
            self._patiently(lambda: store.add(reply, scope, keys))
            if renews:
                self._patiently(lambda: store.renew(reply.root, reply.expires))
            self.purge()

    def erase(self, replies: Sequence[StoredReply]) -> None:
        """Erases their content, and that of all that were built on them."""
        with self._lock:
            families = [self._families.get(root, Family()) for root in {reply.root for reply in replies}]
            related = [(each, each.request) for family in families for each in family.replies.values()]
        doomed = {reply.id: reply for reply in replies}
        for reply, request in sorted(related, key=lambda pair: pair[1].end if pair[1] else 0):
            if request and request.parent in doomed:
                doomed[reply.id] = reply
        for reply in doomed.values():
            reply.request = None
        if store := self._store:
            self._erase(partial(store.erase, replies))

    def erase_text(self, reply: StoredReply) -> None:
        """Erases what the model said. The request before it can still be built on."""
        if (request := reply.request) and request.reply:
            reply.request = replace(request, reply=b"")
            if store := self._store:
                self._erase(partial(store.rewrite, reply))

    def purge(self) -> None:
        if (store := self._store) and time.monotonic() >= self._next_purge:
            self._patiently(lambda: store.purge(int(time.time())))
            self._next_purge = time.monotonic() + min(_PURGE_EVERY_SECONDS, self._expiry)

    def check(self) -> None:
        """Drops what `prefixkeep forget` has erased. Raises `StoreFault` if the store does not answer."""
        self._next_look = time.monotonic() + 1
        store = self._store
        if store and (count := self._patiently(store.users_forgotten)) != self._users_forgotten:
            with self._lock:
                roots = list(self._families)
            gone = self._patiently(partial(store.gone, roots))
            with self._lock:
                for root in gone & self._families.keys():
                    self._drop(root)
            self._users_forgotten = count

    def close(self) -> None:
        self._down_until = 0
        with suppress(StoreFault):
            self._erase()
        if self._timer:
            self._timer.cancel()
        if self._store:
            self._store.close()

    def _erase(self, *work: Callable[[], object]) -> None:
        """Does these erasures after those that wait. If the store fails, all are tried again later."""
        self._erasures += work
        with self._erasing:
            try:
                while self._erasures:
                    self._patiently(self._erasures[0])
                    self._erasures.popleft()
            except StoreFault:
                if self._timer is None:
                    timer = self._timer = threading.Timer(_PAUSE_SECONDS, self._try_erasures_again)
                    timer.daemon = True
                    timer.start()
                raise

    def _try_erasures_again(self) -> None:
        self._timer = None
        with suppress(StoreFault):
            self._erase()

    def _remember(self, reply: StoredReply, scope: Scope, keys: Collection[bytes]) -> StoredReply:
        """Files the reply under these keys, and returns the copy of it that is in memory."""
        with self._lock:
            family = self._families.setdefault(reply.root, Family())
            self._families.move_to_end(reply.root)
            kept = family.replies.setdefault(reply.id, reply)
            if kept is reply:
                family.weight += (weight := _weight(reply))
                self._room -= weight
            else:  # the store knows what other replicas have erased or renewed
                kept.request, kept.expires = reply.request and kept.request, max(kept.expires, reply.expires)
            for key in {(scope, key) for key in (*keys, *reply.bindings)}:
                others = [other for other in self._by_key.get(key, ()) if other is not kept]
                self._by_key[key] = [kept, *others[: _ALIKE - 1]]
                family.keys.add(key)
            while self._room < 0 and len(self._families) > 1:
                self._drop(next(iter(self._families)))
        return kept

    def _drop(self, root: bytes) -> None:
        family = self._families.pop(root)
        self._room += family.weight
        for key in family.keys:
            if others := [reply for reply in self._by_key.pop(key, ()) if reply.root != root]:
                self._by_key[key] = others

    def _patiently(self, work: Callable[[], T]) -> T:
        """Asks the store. A server may have frozen, so it is asked in a thread that can be left behind."""
        from prefixkeep.support.sql import DatabaseError

        if time.monotonic() < self._down_until:
            raise StoreFault("the store has just failed, and is left alone for a moment")
        try:
            is_file = self._store is not None and self._store.is_file
            return work() if is_file else in_background(work).result(_PATIENCE_SECONDS)
        except DatabaseError as error:
            fault = StoreFault(str(error), may_pass=error.may_pass)
        except TimeoutError:
            fault = StoreFault(f"the store gave no answer in {_PATIENCE_SECONDS} seconds")
        self._down_until = time.monotonic() + _PAUSE_SECONDS
        raise fault


def _weight(reply: StoredReply) -> int:
    rounds = reply.request.rounds if reply.request else ()
    return _REPLY_BYTES + _ROUND_BYTES * len(rounds) + len(msgpack.encode(reply.request))
