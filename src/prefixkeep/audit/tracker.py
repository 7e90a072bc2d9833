"""Judges an exchange by what earlier responses have shown, and learns from its own response."""

from collections.abc import Sequence
from functools import partial
from itertools import count

from prefixkeep.history.ledger import Ledger
from prefixkeep.history.parse import Parser
from prefixkeep.history.replies import ConversationId, Replies, Reply
from prefixkeep.history.trace import looks_issued, turn_marks
from prefixkeep.rules.binding import Basis, Binding, BoundReply, Prefix, bind_reply, bind_summary, first_model
from prefixkeep.rules.canonical import JSON, Malformed
from prefixkeep.rules.judge import Judgement, Recipient, judge
from prefixkeep.rules.models import Model, Models
from prefixkeep.rules.prefix import Slot, Transcript, summary_id
from prefixkeep.support.memo import Memo
from prefixkeep.support.text import shared_ends
from prefixkeep.wire.exchange import Exchange, Kind
from prefixkeep.wire.threads import Thread, thread_store

_LINEAGE_KEYS = 100_000
_THREAD_OVERHEAD = 3000


class Tracker:
    def __init__(
        self,
        models: Models,
        ledger: Ledger,
        replies: Replies,
        *,
        strict: bool = False,
        as_model: str | None = None,
    ) -> None:
        self.parser = Parser()
        self.ledger, self.replies = ledger, replies
        self._models, self._strict, self._as_model = models, strict, as_model
        self._threads = thread_store()
        self._numbers = count(1)
        self._conversations: Memo[int | bytes, ConversationId] = Memo(
            _LINEAGE_KEYS
        )  # by a block or summary that they hold

    def judge(self, exchange: Exchange) -> Judgement | None:
        """Records nothing. None if the request continues a thread that we do not know."""
        transcript = self.transcript(exchange)
        if transcript is None:
            return None
        bindings = self.ledger.bindings(transcript, exchange.source)
        recipient = Recipient(
            model=self.model(exchange.model, exchange.response).on(exchange.platform),
            models=self._models,
            platform=exchange.platform,
            account=exchange.account,
            lets_through=not self._as_model and _was_let_through(exchange),
            strict=self._strict,
        )
        return judge(
            transcript, bindings, recipient, self.forged(exchange, transcript, bindings), self.ledger.rivals
        )

    def learn(self, exchange: Exchange, judgement: Judgement, conversation: ConversationId) -> Reply | None:
        content, transcript = exchange.content, judgement.transcript
        if content is None:
            return None
        model = first_model(
            self.model(exchange.model),
            bool(exchange.request.body.fallbacks),
            exchange.response or {},
            self.model,
        ).on(exchange.platform)
        is_summary = content and content[0].get("type") == "compaction"
        try:
            if is_summary and (signature := str(content[0].get("signature") or "")):
                self.ledger.add(signature, exchange.source, bind_summary(transcript, model, content[0]))
                self._conversations.put(summary_id(signature), conversation)
                return None
            bound = self.bind(prefix := judgement.prefix, content, model, Basis.RESPONSE)
        except Malformed:  # a reply that is no message binds nothing
            return None
        self.parser.expect(bound.node.message)
        return self.adopt(exchange, prefix, bound, conversation)

    def adopt(
        self, exchange: Exchange, prefix: Prefix, bound: BoundReply, conversation: ConversationId
    ) -> Reply:
        """Learns the reply to this exchange, once it is bound."""
        response, weight = exchange.response or {}, exchange.request.weight
        reply = self.remember(exchange, prefix, bound, conversation)
        if response.get("stop_reason", True):  # a stream that was cut has none
            self.replies.index(reply, weight)
        if exchange.request.body.thread:
            thread = Thread(prefix.system, prefix.tools, reply.node)
            self._threads.put(str(response.get("id")), thread, weight + _THREAD_OVERHEAD)
        return reply

    def bind(self, prefix: Prefix, content: list[JSON], model: Model, basis: Basis) -> BoundReply:
        return bind_reply(
            prefix, content, model, self.model, partial(Slot.id_under, system=prefix.system), basis
        )

    def remember(
        self, exchange: Exchange, prefix: Prefix, bound: BoundReply, conversation: ConversationId
    ) -> Reply:
        reply = self.replies.remember(
            prefix.system, prefix.tools, bound, exchange.request.weight, conversation
        )
        for slot, binding, _ in bound.blocks:
            if slot.signature:
                self.ledger.add(slot.signature, exchange.source, binding)
        return reply

    def transcript(self, exchange: Exchange) -> Transcript | None:
        thread = None
        if (previous := exchange.request.continues) and (thread := self._threads.get(previous)) is None:
            return None
        summary_of = partial(self.ledger.summary, source=exchange.source)
        return self.parser.transcript(exchange.request, summary_of, thread.transcript() if thread else None)

    def model(self, name: str, response: JSON | None = None) -> Model:
        """A deployment's name or an ARN says nothing, but the response names the model."""
        model = self._models.find(self._as_model or name)
        if not model.listed and response and isinstance(response.get("model"), str):
            return self._models.find(response["model"])
        return model

    def conversation_of(self, judgement: Judgement) -> ConversationId:
        """By the newest block or turn that we know, failing that by the unknown blocks."""
        replies, transcript = self.replies, judgement.transcript
        for ruling in reversed(judgement.rulings):
            origin = replies.origin(ruling.binding.id) if ruling.binding else None
            if origin and (conversation := replies.conversation_of(origin)):
                return conversation
        for node in reversed(transcript.nodes):
            if node.role != "assistant":
                continue
            reply = replies.ending_in(node) or replies.rebuilt_from(node)
            if reply and reply.conversation:
                return reply.conversation
        keys: list[int | bytes] = [hash(slot.signature) for slot in transcript.slots]
        keys = keys or [transcript.tail.context.behind]
        known = list(map(self._conversations.get, keys))
        conversation = next(filter(None, known), None) or ConversationId(next(self._numbers))
        for key, other in zip(keys, known, strict=True):
            if key != b"" and other is not conversation:
                self._conversations.put(key, conversation)
        return conversation

    def forged(
        self, exchange: Exchange, transcript: Transcript, bindings: Sequence[Binding | None]
    ) -> list[Slot]:
        """The slots whose signature the client has emptied, cut or garbled."""
        if all(bindings):
            return []
        unknown = [slot for slot, binding in zip(transcript.slots, bindings, strict=True) if binding is None]
        return [slot for slot in unknown if self._is_forged(exchange, transcript, slot)]

    def _is_forged(self, exchange: Exchange, transcript: Transcript, slot: Slot) -> bool:
        node = transcript.nodes[slot.message]
        replies = self.replies.answering(node)
        alike = [reply for reply in replies if {*turn_marks(reply.node)} & {*turn_marks(node)}]
        issued = [signature for reply in alike for signature in reply.signatures]
        if not (slot.signature or issued):
            return exchange.status in (None, 400)  # if the API took it, the recorder has blanked it
        return slot.signature not in issued and any(_is_damaged(slot.signature, each) for each in issued)


def _is_damaged(sent: str, issued: str) -> bool:
    if not looks_issued(issued):
        return bool(issued) and not sent
    return issued.startswith(sent) or sum(shared_ends(sent, issued)) >= 0.9 * len(issued)


def _was_let_through(exchange: Exchange) -> bool:
    """A 200 without drops shows that mismatches were let through. With no answer we assume enforcement."""
    if exchange.status != 200 or exchange.request.behavior == "drop_block":
        return False
    if not (entries := exchange.transformations):
        return exchange.kind is not Kind.BATCH
    if exchange.kind is Kind.BATCH:  # an item is dropped from silently, so its 200 shows nothing
        return any(entry["type"] == "thinking_mismatch_allowed" for entry in entries)
    return not any(
        e["type"] == "thinking_dropped" and e["reason"] == "prefix_binding_mismatch" for e in entries
    )
