"""A bounded memory of what each reply was made behind. Digests say that something changed; this says what."""

from msgspec import Struct

from prefixkeep.rules.binding import BoundReply, Origin
from prefixkeep.rules.content import System, Tools
from prefixkeep.rules.prefix import Node
from prefixkeep.support.memo import Memo

_CONTENT_BYTES = 96 * 2**20
_REPLY_BYTES = 3000
_SAMPLES_PER_PROMPT = 8


class ConversationId(Struct, eq=False, weakref=True):
    """The requests that share thinking blocks: a conversation, with its forks and retries."""

    number: int


class Reply(Struct, eq=False):
    node: Node
    ids: list[bytes]
    signatures: list[str]
    checked: bool
    conversation: ConversationId | None


class Replies:
    def __init__(self, capacity: int = _CONTENT_BYTES) -> None:
        self._origins: Memo[bytes, tuple[Origin, Reply]] = Memo(capacity)
        self._ending_in: Memo[bytes, Reply] = Memo(capacity)
        self._of: Memo[Origin, Reply] = Memo(capacity)
        self._answering: Memo[bytes, list[Reply]] = Memo(capacity)

    def remember(
        self,
        system: System,
        tools: Tools,
        bound: BoundReply,
        weight: int,
        conversation: ConversationId | None = None,
    ) -> Reply:
        reply = Reply(bound.node, [], [], False, conversation)
        weight = _with_reply(weight, reply)
        for slot, binding, node in bound.blocks:
            origin = Origin(system, tools, node, slot, node is not bound.node)
            self._origins.put(binding.id, (origin, reply), weight)
            self._of.put(origin, reply, weight)
            weight = _REPLY_BYTES
            if node is bound.node:
                reply.ids.append(binding.id)
                reply.signatures.append(slot.signature)
                reply.checked |= binding.checked
        return reply

    def origin(self, block: bytes) -> Origin | None:
        known = self._origins.get(block)
        return known[0] if known else None

    def of(self, origin: Origin) -> Reply | None:
        return self._of.get(origin)

    def conversation_of(self, origin: Origin) -> ConversationId | None:
        reply = self.of(origin)
        return reply.conversation if reply else None

    def ending_in(self, node: Node) -> Reply | None:
        return self._ending_in.get(node.digest)

    def answering(self, node: Node) -> list[Reply]:
        return self._answering.get(node.turn_start) or []

    def rebuilt_from(self, node: Node) -> Reply | None:
        """The reply behind a turn that has no thinking, where every reply at its place had some."""
        replies = None if node.turn_thinking else self._answering.get(node.turn_start)
        if replies and all(reply.ids for reply in replies):
            return replies[0]
        return None

    def index(self, reply: Reply, weight: int) -> None:
        """Makes a complete reply findable by its place, for when it comes back without its thinking."""
        node, weight = reply.node, _with_reply(weight, reply)
        twin = self._ending_in.get(node.digest)
        if twin is None or twin.node.turn_thinking >= node.turn_thinking:
            self._ending_in.put(node.digest, reply, weight)
        samples = self.answering(node)
        self._answering.put(node.turn_start, [reply, *samples[: _SAMPLES_PER_PROMPT - 1]], weight)


def _with_reply(weight: int, reply: Reply) -> int:
    for block in reply.node.message.blocks:
        weight += block.size
    return weight + _REPLY_BYTES
