"""A bounded memory of what each reply was made behind. Digests say that something changed; this says what."""

from msgspec import Struct

from prefixkeep.rules.binding import BoundReply
from prefixkeep.rules.content import THINKING_TYPES, Message, System, Tools
from prefixkeep.rules.prefix import Link, Slot
from prefixkeep.support.memo import Memo

_CONTENT_BYTES = 96 * 2**20
_REPLY_BYTES = 3000
_SAMPLES_PER_PROMPT = 8


class Lineage(Struct, eq=False, weakref=True):
    """The requests that share thinking blocks: a conversation, with its forks and retries."""

    number: int


class Reply(Struct, eq=False):
    link: Link
    ids: list[bytes]
    signatures: list[str]
    checked: bool
    lineage: Lineage | None


class Origin(Struct, eq=False):
    system: System
    tools: Tools
    link: Link
    slot: Slot
    reply: Reply

    @property
    def was_voided(self) -> bool:
        """A fallback came after this block, so it was not to be sent back."""
        return self.link is not self.reply.link


class Originals:
    def __init__(self, capacity: int = _CONTENT_BYTES) -> None:
        self.of_block: Memo[bytes, Origin] = Memo(capacity)
        self.ending_in: Memo[bytes, Reply] = Memo(capacity)
        self.answering: Memo[bytes, list[Reply]] = Memo(capacity)

    def remember(
        self,
        system: System,
        tools: Tools,
        bound: BoundReply,
        weight: int,
        lineage: Lineage | None = None,
    ) -> Reply:
        reply = Reply(bound.link, [], [], False, lineage)
        weight = _with_reply(weight, reply)
        for slot, binding, link in bound.blocks:
            self.of_block.put(binding.id, Origin(system, tools, link, slot, reply), weight)
            weight = _REPLY_BYTES
            if link is bound.link:
                reply.ids.append(binding.id)
                reply.signatures.append(slot.signature)
                reply.checked |= binding.checked
        return reply

    def rebuilt_from(self, link: Link) -> Reply | None:
        """The reply behind a turn that has no thinking, where every reply at its place had some."""
        replies = None if link.turn_thinking else self.answering.get(link.turn_start)
        if replies and all(reply.ids for reply in replies):
            return replies[0]
        return None

    def index(self, reply: Reply, weight: int) -> None:
        """Makes a complete reply findable by its place, for when it comes back without its thinking."""
        link, weight = reply.link, _with_reply(weight, reply)
        twin = self.ending_in.get(link.digest)
        if twin is None or twin.link.turn_thinking >= link.turn_thinking:
            self.ending_in.put(link.digest, reply, weight)
        samples = self.answering.get(link.turn_start) or []
        self.answering.put(link.turn_start, [reply, *samples[: _SAMPLES_PER_PROMPT - 1]], weight)


def _with_reply(weight: int, reply: Reply) -> int:
    for block in reply.link.message.blocks:
        weight += block.size
    return weight + _REPLY_BYTES


def turn_marks(*links: Link) -> list[object]:
    """What tells a turn from others wherever it stands: all of its content, and each of its calls' ids."""
    whole, ids = b"", []
    for block in (block for link in links for block in link.message.blocks):
        if block.type not in THINKING_TYPES:
            whole += block.digest
            if "id" in block.data:
                ids.append(str(block.data["id"]))
    return [whole or links[-1].digest, *ids]


def shares_content(one: Message, other: Message) -> bool:
    """Whether these look like two versions of the same turn."""
    return bool(_marks(one) & _marks(other))


def _marks(message: Message) -> set[bytes | str]:
    blocks = [block for block in message.blocks if block.type not in THINKING_TYPES]
    return {block.digest for block in blocks} | {
        str(block.data["id"]) for block in blocks if "id" in block.data
    }
