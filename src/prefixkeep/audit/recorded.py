"""Auditing recordings, which lose responses, scrub signatures and begin in mid-conversation."""

from collections.abc import Sequence
from contextlib import suppress

from msgspec import Struct

from prefixkeep.audit.auditor import Auditor, Observation
from prefixkeep.audit.ledger import Ledger
from prefixkeep.audit.origins import Conversation, Origins, Reply, shares_content
from prefixkeep.audit.settings import Settings
from prefixkeep.rules.binding import Basis, Binding, BoundReply, Chain, Setting, bind
from prefixkeep.rules.canonical import JSON, Malformed, as_blocks
from prefixkeep.rules.content import THINKING_TYPES
from prefixkeep.rules.judge import Judgement, Reader, State, judge
from prefixkeep.rules.memo import Memo
from prefixkeep.rules.models import Model
from prefixkeep.rules.prefix import Link, Slot, Summary, Transcript
from prefixkeep.wire.exchange import Exchange, Kind

UNANSWERED = "unanswered "  # marks the digest of a bare request among the signatures that link files

_LEAD_BYTES = 96 * 2**20
_LEADS_PER_PROMPT = 16


def looks_issued(signature: str) -> bool:
    """Whether it is long and varied enough to be unique, as a scrubber's stand-in is not."""
    characters = set(signature[:200])
    return len(characters) >= 16 and all(any(map(kind, characters)) for kind in (str.islower, str.isupper))


class RecordedLedger(Ledger):
    """A signature means something only in its own file, unless it is known to link two files."""

    def __init__(self, origins: Origins, linking: frozenset[str]) -> None:
        self._origins, self._linking = origins, linking
        self._by_source: dict[str, dict[str, list[Binding]]] = {}
        self._linked: dict[str, list[Binding]] = {}
        self._all_summaries: dict[tuple[str, str], Summary] = {}

    def knows(self, source: str) -> tuple[dict[str, list[Binding]], dict[str, list[Binding]]]:
        return self._by_source.setdefault(source, {}), self._linked

    def bindings(self, transcript: Transcript, source: str) -> list[Binding | None]:
        own, linked = self.knows(source)
        found: list[Binding | None] = []
        for slot in transcript.slots:
            candidates = own.get(slot.signature)
            if candidates and len(candidates) == 1 and candidates[0].messages == slot.messages:
                found.append(candidates[0])
            elif candidates:
                found.append(self._choose(candidates, transcript, slot, foreign=False))
            else:
                found.append(self._choose(linked.get(slot.signature, []), transcript, slot, foreign=True))
        return found

    def summary(self, signature: str, source: str) -> Summary | None:
        return self._all_summaries.get((source, signature)) or self._all_summaries.get(("", signature))

    def add(self, signature: str, source: str, record: Binding | Summary) -> None:
        links = signature in self._linking
        if isinstance(record, Summary):
            self._all_summaries["" if links else source, signature] = record
            return
        for table in self.knows(source)[: 2 if links else 1]:
            candidates = table.setdefault(signature, [])
            if record not in candidates[-8:]:
                candidates.append(record)

    def _choose(
        self, candidates: list[Binding], transcript: Transcript, slot: Slot, foreign: bool
    ) -> Binding | None:
        if len(candidates) != 1:  # a stand-in that was used again: only a unique fit identifies it
            here = [binding for binding in candidates if binding.messages == slot.messages]
            fits = [b for b in here if b.system == transcript.system.digest] or here
            fits = [
                b for b in fits if b.tools == transcript.tools.digest_with(slot.context.references)
            ] or fits
            return fits[0] if len(fits) == 1 else None
        binding = candidates[0]
        if not foreign and looks_issued(slot.signature):
            return binding
        origin, link = self._origins.of_block.get(binding.id), transcript.links[slot.message]
        if origin is None:
            return None
        same_place = not foreign and origin.link.turn_start == link.turn_start
        same_turn = origin.link.digest == link.digest or shares_content(origin.link.message, link.message)
        return binding if same_place or same_turn else None


class _Lead(Struct):
    """A request whose reply was not recorded, or was recorded without its signatures."""

    exchange: Exchange
    setting: Setting
    model: Model
    conversation: Conversation


class RecordingAuditor(Auditor):
    """Also infers the bindings that a recording does not show."""

    def __init__(self, settings: Settings, linking: frozenset[str] = frozenset()) -> None:
        super().__init__(settings)
        self.ledger = self._ledger = RecordedLedger(self._origins, linking)
        self.offers: set[str] = set()  # what another file's requests could build on
        self.wants: set[str] = set()  # what this one lacked
        self._leads: Memo[bytes, list[_Lead]] = Memo(_LEAD_BYTES)

    def awaited(self, exchange: Exchange) -> list[str]:
        """What the request refers to that no response has shown yet, oldest first."""
        request = exchange.request
        if request.continues and self._threads.get(request.continues) is None:
            return [request.continues]
        sent = self.parser.as_sent(request)
        own, linked = self.ledger.knows(exchange.source)
        missing = [
            slot.signature
            for slot in sent.slots
            if slot.signature not in own and slot.signature not in linked
        ]
        block = sent.summary_block
        if block and block.signature and not self.ledger.summary(block.signature, exchange.source):
            missing.insert(0, block.signature)
        return [signature for signature in missing if signature]

    def observe(self, exchange: Exchange) -> Observation | None:
        self.offers.update(filter(looks_issued, provided(exchange)))
        observation = super().observe(exchange)
        if observation is None:
            self.wants.update(filter(looks_issued, self.awaited(exchange)))
        elif (
            block := (transcript := observation.judgement.transcript).summary_block
        ) and not transcript.links[0].context.summary:
            self.wants.update(filter(looks_issued, [block.signature or ""]))
        return observation

    def _learn(self, exchange: Exchange, judgement: Judgement, conversation: Conversation) -> Reply | None:
        content = exchange.content
        unsigned = content is None or any(
            b.get("type") == "thinking" and not b.get("signature") for b in content
        )
        if unsigned and not exchange.refused and exchange.kind is not Kind.COUNT:
            lead = _Lead(exchange, judgement.setting, judgement.reader.model, conversation)
            for key in _lead_keys(judgement.transcript.tail):
                earlier = self._leads.get(key) or []
                self._leads.put(
                    key, [lead, *earlier[: _LEADS_PER_PROMPT - 1]], exchange.request.weight + 2000
                )
            if exchange.status is None:
                self.offers.add(UNANSWERED + judgement.transcript.tail.digest.hex())
        return super()._learn(exchange, judgement, conversation)

    def _bindings(
        self, exchange: Exchange, transcript: Transcript, reader: Reader
    ) -> Sequence[Binding | None]:
        bindings = self.ledger.bindings(transcript, exchange.source)
        if None not in bindings:
            return bindings
        forged = self._forged(exchange, transcript, bindings)
        unknown = [
            s
            for s, b in zip(transcript.slots, bindings, strict=True)
            if not b and s.signature and s not in forged
        ]
        for slot in unknown:
            if looks_issued(slot.signature):
                self.wants.add(slot.signature)
                if exchange.status is None:
                    self.wants.add(UNANSWERED + transcript.links[slot.message].turn_start.hex())
        for index in sorted({slot.message for slot in unknown}):
            self._infer_from_lead(exchange, transcript, transcript.links[index])
        bindings = self.ledger.bindings(transcript, exchange.source)
        if None in bindings and reader.model.checks:
            self._infer_from_appearance(exchange, judge(transcript, bindings, reader), set(unknown))
            bindings = self.ledger.bindings(transcript, exchange.source)
        return bindings

    def _infer_from_lead(self, exchange: Exchange, transcript: Transcript, turn: Link) -> None:
        assert turn.parent is not None
        leads = next(filter(None, map(self._leads.get, _lead_keys(turn.parent))), [])
        if not all(looks_issued(slot.signature) for slot in turn.slots):
            leads = [lead for lead in leads if lead.exchange.source == exchange.source]
        if not leads:
            return
        # Retries and side requests can end in the same messages. Take the one most like this request.
        lead = max(
            leads,
            key=lambda lead: (
                lead.setting.system.digest == transcript.system.digest,
                lead.setting.tools.digest == transcript.tools.digest,
                lead.exchange.source == exchange.source and lead.exchange.index < exchange.index,
            ),
        )
        content = _with_signatures(lead.exchange.content, turn) or as_blocks(turn.message.data["content"])
        with suppress(Malformed):  # the recorded reply is damaged, so its blocks stay unknown
            self._bind(exchange, lead.setting, content, lead.model, lead.conversation, Basis.EARLIER_REQUEST)

    def _infer_from_appearance(self, exchange: Exchange, judgement: Judgement, unknown: set[Slot]) -> None:
        """We cannot know that these blocks are valid now, but we can know when that stops being possible."""
        transcript, setting = judgement.transcript, judgement.setting
        stale = {
            e.get("path")
            for e in exchange.transformations or []
            if e["reason"] == State.PREFIX and isinstance(e.get("path"), str)
        }
        conversation = self._conversation(judgement, None)
        for verdict in judgement.verdicts:
            slot = verdict.slot
            if verdict.binding or slot not in unknown:
                continue
            if exchange.refused or slot.path in stale or judgement.failing:
                return  # this request may be the edited one
            link, chain = transcript.links[slot.message], verdict.chain or Chain()
            binding = bind(setting, slot, judgement.reader.model, chain, [slot.id], 0, Basis.FIRST_APPEARANCE)
            self.ledger.add(slot.signature, exchange.source, binding)
            bound = BoundReply(link, [(slot, binding, link)])
            self._origins.remember(setting.system, setting.tools, bound, 0, conversation)


def provided(exchange: Exchange) -> list[str]:
    """What later requests can refer to: the reply's signatures, and its id if it is in a thread."""
    keys = [block.get("signature") or block.get("data") for block in exchange.content or []]
    if exchange.request.body.thread and exchange.content is not None:
        keys.append((exchange.response or {}).get("id"))
    return [key for key in keys if isinstance(key, str) and key]


def _lead_keys(tail: Link) -> list[bytes]:
    """A tool result names its request even when the messages before it were edited."""
    results = [block.digest for block in tail.message.blocks if block.type == "tool_result"]
    return [tail.digest, *results[:1]]


def _with_signatures(recorded: list[JSON] | None, turn: Link) -> list[JSON] | None:
    """The recorded reply, with the signatures that the client shows it to have had."""
    if recorded is None or sum(block.get("type") in THINKING_TYPES for block in recorded) != len(turn.slots):
        return None
    sent = iter(turn.slots)
    return [next(sent).block.data if block.get("type") in THINKING_TYPES else block for block in recorded]
