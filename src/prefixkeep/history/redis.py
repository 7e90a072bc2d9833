"""A ledger that replicas share through Redis. It holds digests, and every key expires."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from typing import TypeVar

import msgspec
import redis
from redis.backoff import NoBackoff
from redis.client import Pipeline
from redis.retry import Retry

from prefixkeep.history.ledger import Ledger
from prefixkeep.rules.binding import Binding, Origin, Record
from prefixkeep.rules.prefix import Slot, Summary, Transcript

T = TypeVar("T", Binding, Summary)

_KEY = "prefixkeep:1:{}:{}"  # 1 is the version of the format
_TIMEOUT_SECONDS = 0.5
_PAUSE_SECONDS = 2
log = logging.getLogger("prefixkeep")


class RedisLedger(Ledger):
    """Asks Redis for what this replica has not seen itself."""

    def __init__(self, url: str, expiry: int, on_fault: Callable[[], None]) -> None:
        super().__init__()
        self._redis = redis.Redis.from_url(
            url,
            socket_timeout=_TIMEOUT_SECONDS,
            socket_connect_timeout=_TIMEOUT_SECONDS,
            retry=Retry(NoBackoff(), 1),
        )
        self._redis.connection_pool.make_connection()  # unknown options fail here, and nothing connects yet
        self._expiry, self._on_fault = expiry, on_fault
        self._down_until = 0.0

    def check(self) -> None:
        """Raises if Redis does not answer."""
        self._redis.ping()

    def records(self, transcript: Transcript, source: str, slots: list[Slot]) -> list[Record | None]:
        known = list(super().records(transcript, source, slots))
        missing = {index: slot.signature for index, slot in enumerate(slots) if known[index] is None}
        for index, binding in zip(missing, self._fetch(list(missing.values()), Binding), strict=True):
            known[index] = binding
        return known

    def summary(self, signature: str, source: str) -> Summary | None:
        return super().summary(signature, source) or self._fetch([signature], Summary)[0]

    def add(self, signature: str, source: str, record: Record | Summary) -> None:
        super().add(signature, source, record)
        if isinstance(record, Origin):
            record = record.binding
        if isinstance(record, Binding) and record.listings:  # an observer has no use for the servers' names
            record = msgspec.structs.replace(record, listings=(("", b""),))
        pipeline = self._redis.pipeline(transaction=False)
        pipeline.set(_key(signature, type(record)), msgspec.msgpack.encode(record), ex=self._expiry)
        self._execute(pipeline)

    def _fetch(self, signatures: list[str], kind: type[T]) -> list[T | None]:
        records: list[T | None] = [None] * len(signatures)
        if not signatures:
            return records
        pipeline = self._redis.pipeline(transaction=False)
        for signature in signatures:
            pipeline.getex(_key(signature, kind), ex=self._expiry)
        for index, value in enumerate(self._execute(pipeline)):
            with suppress(msgspec.DecodeError):
                if value:
                    records[index] = record = msgspec.msgpack.decode(value, type=kind)
                    super().add(signatures[index], "", record)
        return records

    def _execute(self, pipeline: Pipeline) -> list[bytes | None]:
        """After a failure Redis is left alone for a moment, so that time-outs do not build a backlog."""
        if time.monotonic() >= self._down_until:
            try:
                values: list[bytes | None] = pipeline.execute()
            except redis.RedisError as error:
                if not self._down_until:
                    log.warning(
                        "Redis is out of reach (%s); other replicas' blocks are unverifiable",
                        type(error).__name__,
                    )
                self._down_until = time.monotonic() + _PAUSE_SECONDS
            else:
                self._down_until = 0
                return values
        self._on_fault()
        return []


def _key(signature: str, kind: type) -> str:
    return _KEY.format(kind.__name__.lower(), sha256(signature.encode()).hexdigest())
