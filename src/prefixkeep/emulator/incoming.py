"""A request as it reached the emulator, whichever platform's route it took."""

from msgspec import Struct

from prefixkeep.history.body import Body
from prefixkeep.rules.platforms import Platform
from prefixkeep.wire.call import Call
from prefixkeep.wire.dialects.messages import MESSAGES, Dialect
from prefixkeep.wire.exchange import Kind
from prefixkeep.wire.paths import SAME_PATHS, Paths


class Incoming(Struct):
    call: Call
    raw: bytes  # the Messages body, out of any envelope
    body: Body
    kind: Kind
    platform: Platform
    model: str
    betas: frozenset[str]
    version: str
    stream: bool = False
    dialect: Dialect = MESSAGES
    paths: Paths = SAME_PATHS
    strict: bool = False  # go by the docs where the live API was seen to take more

    @property
    def sent(self) -> bytes:
        """The body in the client's own form."""
        assert isinstance(self.call.request, bytes)
        return self.call.request

    @property
    def account(self) -> str:
        return self.call.account
