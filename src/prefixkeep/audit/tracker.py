"""Judges an exchange by what earlier responses have shown, and learns from its own response."""

from functools import partial

from prefixkeep.audit.observation import Observation
from prefixkeep.history.memory import History
from prefixkeep.history.replies import Reply
from prefixkeep.history.trace import looks_issued, turn_marks
from prefixkeep.rules.binding import Basis, BoundReply, Prefix, bind_reply, bind_summary, first_model
from prefixkeep.rules.canonical import JSON, Malformed
from prefixkeep.rules.judge import Judgement, Recipient, judge
from prefixkeep.rules.models import Model, Models
from prefixkeep.rules.prefix import Slot, Transcript
from prefixkeep.support.text import shared_ends
from prefixkeep.wire.exchange import Exchange, Kind

_BATCH, _RESPONSE = Kind.BATCH, Basis.RESPONSE  # looking an enum's member up takes as long as a call


class Tracker:
    def __init__(
        self, models: Models, history: History, *, strict: bool = False, as_model: str | None = None
    ) -> None:
        self.history = history
        self.parser, self.ledger, self.replies = history.parser, history.ledger, history.replies
        self._models, self._strict, self._as_model = models, strict, as_model

    def judge(self, exchange: Exchange) -> Judgement | None:
        """Judges a request without recording it. It returns None for one in a thread that we do not know."""
        transcript = self.transcript(exchange)
        if transcript is None:
            return None
        recipient = Recipient(
            self.model(exchange.model, exchange.response).on(exchange.platform),
            self._models,
            exchange.platform,
            exchange.account,
            not self._as_model and _was_let_through(exchange),
            self._strict,
        )
        ledger, source = self.ledger, exchange.source
        return judge(
            transcript,
            recipient,
            partial(ledger.records, transcript, source),
            self.history.walks,
            ledger.revision(source),
            partial(self.is_forged, exchange, transcript),
            ledger.rivals,
        )

    def learn(self, seen: Observation) -> Reply | None:
        """Binds and remembers the exchange's reply, if it has one."""
        exchange, judgement = seen.exchange, seen.judgement
        content, response = exchange.content, exchange.response
        if content is None or response is None:
            return None
        model = judgement.recipient.model
        if exchange.request.body.fallbacks:
            model = first_model(self.model(exchange.model), True, response, self.model).on(exchange.platform)
        try:
            if content and content[0].get("type") == "compaction" and content[0].get("signature"):
                signature = str(content[0]["signature"])
                self.ledger.add(
                    signature, exchange.source, bind_summary(judgement.transcript, model, content[0])
                )
                self.history.note_summary(signature, seen.conversation)
                return None
            bound = self.bind(prefix := judgement.prefix, content, model, _RESPONSE)
        except Malformed:  # a reply that is no message binds nothing
            return None
        is_complete = bool(response.get("stop_reason", True))  # a stream that was cut has none
        return self.remember(seen, prefix, bound, is_complete)

    def bind(self, prefix: Prefix, content: list[JSON], model: Model, basis: Basis) -> BoundReply:
        return bind_reply(prefix, content, model, self.model, None, basis, self.history.tree.child)

    def remember(self, seen: Observation, prefix: Prefix, bound: BoundReply, is_complete: bool) -> Reply:
        """Remembers the exchange's reply, whose node is in the tree."""
        exchange = seen.exchange
        reply = self.history.add(exchange.source, prefix, bound, seen.conversation, is_complete)
        reply.prompt = seen.bill.prompt if seen.bill else None
        if exchange.request.body.thread:
            self.replies.name_thread(str((exchange.response or {}).get("id")), reply)
        return reply

    def transcript(self, exchange: Exchange) -> Transcript | None:
        request, thread = exchange.request, None
        if request.body.thread and (previous := request.continues):
            thread = self.replies.thread(previous)
            if thread is None:
                return None
        return self.parser.transcript(request, partial(self.ledger.summary, source=exchange.source), thread)

    def model(self, name: str, response: JSON | None = None) -> Model:
        """Finds a model by its name. A deployment's name or an ARN says nothing, but the response's does."""
        model = self._models.find(self._as_model or name)
        if not model.listed and response and isinstance(response.get("model"), str):
            return self._models.find(response["model"])
        return model

    def is_forged(self, exchange: Exchange, transcript: Transcript, slot: Slot) -> bool:
        """Tells whether the client has emptied, cut or garbled the signature of an unknown block."""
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
    """Tells whether a 200 without drops showed leniency. With no answer, enforcement is assumed."""
    request = exchange.request
    if exchange.status != 200 or (request.body.thinking and request.behavior == "drop_block"):
        return False
    if not (entries := exchange.transformations):
        return exchange.kind is not _BATCH
    if exchange.kind is _BATCH:  # an item is dropped from silently, so its 200 shows nothing
        return any(entry["type"] == "thinking_mismatch_allowed" for entry in entries)
    return not any(
        e["type"] == "thinking_dropped" and e["reason"] == "prefix_binding_mismatch" for e in entries
    )
