"""The emulator's own signatures. They say what they are, and mean nothing to the real API.

A signature is `prefixkeepEmulator`, a letter for its kind, the format's version, a MAC and a
record, all in the base64 alphabet. The key is public: the MAC only detects damage, and a fixed
key lets any emulator process verify what another has signed.
"""

import hmac
from binascii import a2b_base64, b2a_base64
from typing import TypeVar

import msgspec

from prefixkeep.history.ledger import Ledger
from prefixkeep.rules.binding import EMULATOR_MARK, Binding, Record
from prefixkeep.rules.prefix import Slot, Summary, Transcript
from prefixkeep.support.memo import Memo

T = TypeVar("T")

_THINKING = f"{EMULATOR_MARK}T1"
_SUMMARY = f"{EMULATOR_MARK}S1"
_PAUSE = f"{EMULATOR_MARK}R1"
_KEYED = hmac.new(b"prefixkeep emulator", digestmod="sha256")
_MAC_CHARACTERS = 16
_REMEMBERED = 20_000


class Signer(Ledger):
    """A ledger that needs no memory: each binding is in its signature."""

    def __init__(self) -> None:
        super().__init__()
        self._verified: Memo[str, Binding] = Memo(_REMEMBERED)

    def sign(self, binding: Binding) -> str:
        signature = _seal(_THINKING, binding)
        self._verified.put(signature, binding, 1 + len(signature) // 500)
        return signature

    def sign_summary(self, summary: Summary, nonce: bytes) -> str:
        return _seal(_SUMMARY, (nonce, summary))

    def sign_pause(self, place: dict[str, bytes]) -> str:
        return _seal(_PAUSE, place)

    def pause(self, token: str) -> dict[str, bytes] | None:
        return _open(_PAUSE, token, dict[str, bytes])

    def records(self, transcript: Transcript, source: str, slots: list[Slot]) -> list[Binding | None]:
        verified = self._verified.get
        return [verified(slot.signature) or self._verify(slot.signature) for slot in slots]

    def summary(self, signature: str, source: str = "") -> Summary | None:
        record = _open(_SUMMARY, signature, tuple[bytes, Summary])
        return record[1] if record else None

    def add(self, signature: str, source: str, record: Record | Summary) -> None:
        pass

    def _verify(self, signature: str) -> Binding | None:
        binding = _open(_THINKING, signature, Binding)
        if binding:
            self._verified.put(signature, binding, 1 + len(signature) // 500)
        return binding


def _mac(label: str, payload: str) -> str:
    mac = _KEYED.copy()
    mac.update((label + payload).encode())
    return b2a_base64(mac.digest()).decode()[:_MAC_CHARACTERS]


def _seal(label: str, record: object) -> str:
    payload = b2a_base64(msgspec.msgpack.encode(record), newline=False).decode()
    return label + _mac(label, payload) + payload


def _open(label: str, signature: str, shape: type[T]) -> T | None:
    payload = signature[len(label) + _MAC_CHARACTERS :]
    if not signature.startswith(label + _mac(label, payload)):
        return None
    try:
        return msgspec.msgpack.decode(a2b_base64(payload), type=shape)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None
