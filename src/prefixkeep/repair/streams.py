"""A streamed answer on its way to the client."""

from prefixkeep.repair.paths import Renumbering
from prefixkeep.repair.repairer import Attempt

_LAST_EVENT = b"\nevent: message_stop"


class Passage:
    def __init__(self, attempt: Attempt, content_type: str, content_encoding: str) -> None:
        numbering = None if content_encoding else attempt.numbering
        self._renumbering = numbering and Renumbering(numbering, content_type)
        self._recent = b""

    @property
    def may_change(self) -> bool:
        return self._renumbering is not None

    def ends_reply(self, piece: bytes) -> bool:
        """A client may act on the last event at once, so the reply is stored before it is passed on."""
        self._recent = self._recent[-len(_LAST_EVENT) :] + piece
        return _LAST_EVENT in self._recent

    def passed(self, piece: bytes, is_last: bool = False) -> bytes:
        """With the client's own paths in it."""
        return self._renumbering.feed(piece, is_last) if self._renumbering else piece
