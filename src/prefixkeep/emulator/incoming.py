"""A request as it reached the emulator, whichever platform's route it took."""

from msgspec import Struct

from prefixkeep.rules.platforms import Platform
from prefixkeep.wire.exchange import Kind
from prefixkeep.wire.request import Body


class Incoming(Struct):
    raw: bytes
    body: Body
    kind: Kind
    platform: Platform
    model: str
    betas: frozenset[str]
    account: str
    version: str
    path: str
    stream: bool = False
