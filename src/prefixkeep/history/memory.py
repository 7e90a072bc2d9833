"""All that one observer remembers, under one limit."""

from collections.abc import Iterable

from prefixkeep.history.ledger import Ledger
from prefixkeep.history.parse import Parser, Request
from prefixkeep.history.replies import REPLY_BYTES, ConversationId, Replies, Reply
from prefixkeep.history.tree import LIMIT_BYTES, Tree
from prefixkeep.rules.binding import BoundReply, Prefix
from prefixkeep.rules.judge import Judgement, Walk
from prefixkeep.rules.prefix import Node, summary_id
from prefixkeep.support.memo import Memo

_UNTRACED_MARKS = 100_000


class History:
    """It is not safe for threads: all who share one must hold one lock while they use it or its parser."""

    def __init__(self, limit: int = LIMIT_BYTES, ledger: Ledger | None = None) -> None:
        self.ledger = ledger or Ledger()
        self.replies = Replies(self.ledger)
        self.tree = Tree(limit, self.replies.keep_newest)
        self.parser = Parser(self.tree)
        self.walks: dict[Node, Walk] = self.tree.table()
        self._untraced: Memo[int | bytes, ConversationId] = Memo(_UNTRACED_MARKS)

    def take_in(self, request: Request) -> None:
        """Accounts for a request that another parser has read, which may be another thread's."""
        self.tree.make_room()
        self.tree.keep(request.tail)
        self.tree.weight += request.weight

    def add(
        self, source: str, prefix: Prefix, bound: BoundReply, conversation: ConversationId, is_complete: bool
    ) -> Reply:
        """Remembers a reply whose node is in the tree."""
        reply = Reply(prefix.system, prefix.tools, bound.node, bound.origins, conversation, is_complete)
        self.replies.add(reply)
        self.tree.weight += REPLY_BYTES
        for origin in reply.origins:
            if origin.slot.signature:
                self.ledger.add(origin.slot.signature, source, origin)
        return reply

    def note_summary(self, signature: str, conversation: ConversationId) -> None:
        """Remembers whose summary this is, since a request may hold nothing else of its conversation."""
        self._untraced.put(summary_id(signature), conversation)

    def conversation_of(self, judgement: Judgement) -> ConversationId:
        trace = self.replies.trace(judgement)
        return trace.reply.conversation if trace else self.untraced_conversation(judgement)

    def untraced_conversation(self, judgement: Judgement) -> ConversationId:
        """Requests that go on from no known reply belong together if they share a block or a summary."""
        behind = judgement.transcript.tail.context.behind
        if not (judgement.walk.replayed or behind):
            return self.replies.new_conversation()
        keys: Iterable[int | bytes] = [behind]
        if judgement.walk.replayed:
            keys = (hash(ruling.slot.signature) for ruling in judgement.newest_first())
        conversation, new = None, []
        for key in keys:
            if conversation := self._untraced.get(key):
                break
            new.append(key)
        conversation = conversation or self.replies.new_conversation()
        for key in new:
            self._untraced.put(key, conversation)
        return conversation
