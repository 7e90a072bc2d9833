"""The one judge. It compares each block with its own binding and does not know who is asking."""

from collections.abc import Callable, Mapping, Sequence
from enum import StrEnum

from msgspec import Struct

from prefixkeep.rules.binding import (
    Basis,
    Binding,
    Chain,
    Fetched,
    Setting,
    keeps_thinking,
    summary_digests,
    url_key,
)
from prefixkeep.rules.models import Model, Models, reads
from prefixkeep.rules.platforms import Platform
from prefixkeep.rules.prefix import UNSEEN, Slot, Transcript


class State(StrEnum):
    VALID = "valid"
    UNCHECKED = "unchecked"  # the block's model or the reading one runs no check
    UNVERIFIABLE = "unverifiable"
    ORGANIZATION = "organization_binding_mismatch"
    MODEL = "model_binding_mismatch"
    PREFIX = "prefix_binding_mismatch"


class Part(StrEnum):
    """What differs from a block's binding."""

    SYSTEM = "system"
    TOOLS = "tools"
    MESSAGES = "messages"
    NUANCE = "nuance"  # assumed harmless; counts only when strict
    SUMMARY = "summary"
    MEDIA = "media"
    LISTING = "listing"
    CHAIN = "chain"
    TURN = "turn"  # nothing of its own: an earlier block of its turn failed


class Doubt(StrEnum):
    SIGNATURE = "their signature was not seen in a response"
    EARLIER = "the request that made them is not in the capture"
    URL = "a URL before them may have changed, and its bytes were not fetched"
    LISTING = "the tool list of an MCP server is not pinned"
    SUMMARY = "the request that made their summary was not seen"
    CHAIN = "a block before them is unknown"
    AMBIGUOUS = "several requests could have made them, and the responses were not recorded"
    MODEL = "their model is not in the table"
    PAIR = "it is not published whether this model reads the other's thinking"


class Flaw(StrEnum):
    """Damage to a block itself, which no setting forgives."""

    SIGNATURE = "signature"
    RUN = "run"
    TEXT = "text"


class Reader(Struct, frozen=True):
    """Who receives the request."""

    model: Model
    models: Models
    platform: Platform
    account: str
    lets_through: bool
    strict: bool = False
    fetched: Fetched = {}
    # An observer leaves this out: it sees keys, and two keys may be one account.
    same_account: Callable[[str, str], bool] | None = None
    assumes_unlisted: bool = False  # an unlisted model runs the check and reads only its own blocks


class Verdict(Struct, gc=False):
    slot: Slot
    binding: Binding | None
    state: State
    parts: tuple[Part, ...] = ()
    doubt: Doubt | None = None
    chain: Chain | None = None  # what stood before a block that has no binding
    trusts_url: bool = False


class Judgement(Struct):
    transcript: Transcript
    reader: Reader
    verdicts: list[Verdict]
    exceptions: list[Verdict]  # those that are neither valid nor unchecked
    flaws: list[tuple[Flaw, Slot]]
    altered_summary: str | None  # the field of a signed summary that its signature does not cover
    chain: Chain
    checked: int
    inferred: int  # how many of those rest on an inferred binding

    @property
    def failing(self) -> list[Verdict]:
        return [verdict for verdict in self.exceptions if verdict.state is State.PREFIX]

    @property
    def unsure(self) -> bool:
        return any(verdict.state is State.UNVERIFIABLE for verdict in self.exceptions)

    @property
    def newest_checkable(self) -> Verdict | None:
        """Any edit shows at this block. Those that the API would not prefix-check are passed over."""
        for verdict in reversed(self.verdicts):
            made_unchecked = verdict.binding is not None and not verdict.binding.checked
            if verdict.state in (State.VALID, State.PREFIX, State.UNVERIFIABLE) and not made_unchecked:
                return verdict
        return None

    @property
    def all_unknown(self) -> bool:
        """No block was seen being made."""
        return all(v.binding is None or v.binding.basis is Basis.FIRST_APPEARANCE for v in self.verdicts)

    def id_of(self, verdict: Verdict) -> bytes:
        return verdict.binding.id if verdict.binding else verdict.slot.id_under(self.transcript.system)

    @property
    def setting(self) -> Setting:
        """What the blocks of the reply to this request are bound to."""
        transcript, reader = self.transcript, self.reader
        return Setting(
            transcript.system, transcript.tools, transcript.tail, self.chain, reader.account, reader.fetched
        )


def judge(
    transcript: Transcript,
    bindings: Sequence[Binding | None],
    reader: Reader,
    forged: Sequence[Slot] = (),
    rivals: Mapping[bytes, Sequence[Binding]] | None = None,
) -> Judgement:
    """`bindings` has an entry for each of the transcript's slots; `forged` are known to have none.

    `rivals` holds, by id, what else an inferred binding might be.
    """
    verdicts: list[Verdict] = []
    exceptions: list[Verdict] = []
    flaws = [(Flaw.SIGNATURE, slot) for slot in forged]
    last, length, last_known, all_known = b"", 0, True, True
    failed_turn, checked, inferred = -1, 0, 0
    barriers: dict[tuple[str, str], tuple[State | None, Doubt | None]] = {}
    # Looking an enum member up is slow for this loop.
    valid, response, first_appearance = State.VALID, Basis.RESPONSE, Basis.FIRST_APPEARANCE

    for position, (slot, binding) in enumerate(zip(transcript.slots, bindings, strict=True)):
        if binding is None:
            verdict = Verdict(slot, None, State.UNCHECKED, chain=Chain(last, length))
            if reader.model.checks:
                verdict.state, verdict.doubt = State.UNVERIFIABLE, Doubt.SIGNATURE
                exceptions.append(verdict)
            verdicts.append(verdict)
            last, length, last_known, all_known = slot.id_under(transcript.system), length + 1, False, False
            continue

        block = slot.block
        if binding.redacted != (block.type == "redacted_thinking"):
            flaws.append((Flaw.SIGNATURE, slot))
        elif binding.run_length > 1 and not _run_is_whole(transcript.slots, bindings, position, binding):
            flaws.append((Flaw.RUN, slot))
        elif binding.text and binding.text != block.digest:
            flaws.append((Flaw.TEXT, slot))

        maker = (binding.model, binding.account)
        state, barrier_doubt = barriers.get(maker) or barriers.setdefault(maker, _barrier(binding, reader))
        parts: tuple[Part, ...] = ()
        doubt = None
        if binding.checked:
            chain = Chain(last, length, last_known, all_known)
            parts, doubt = _differences(transcript, slot, binding, chain, reader)
            others = rivals.get(binding.id, ()) if rivals else ()
            fails = bool(parts) and state is None
            if any(_would_fail(transcript, slot, rival, chain, reader) != fails for rival in others):
                parts, state, barrier_doubt = (), State.UNVERIFIABLE, Doubt.AMBIGUOUS
            if not parts and slot.turn == failed_turn:
                parts = (Part.TURN,)
            if not parts or (reader.lets_through and state not in (State.MODEL, State.ORGANIZATION)):
                last, length = binding.id, length + 1
                last_known = all(rival.checked for rival in others)
                all_known &= last_known
            else:
                failed_turn = slot.turn

        if state is not None:
            verdict = Verdict(slot, binding, state, parts, barrier_doubt)
        elif not parts and (doubt or binding.basis is first_appearance):
            verdict = Verdict(slot, binding, State.UNVERIFIABLE, (), doubt or Doubt.EARLIER)
        else:
            verdict = Verdict(slot, binding, State.PREFIX if parts else valid, parts)
            verdict.trusts_url = bool(binding.media) and not (all(binding.media) and reader.fetched)
            checked += 1
            inferred += binding.basis is not response
        verdicts.append(verdict)
        if verdict.state is not valid and verdict.state is not State.UNCHECKED:
            exceptions.append(verdict)

    chain = Chain(last, length, last_known, all_known)
    altered = _altered_summary(transcript)
    return Judgement(transcript, reader, verdicts, exceptions, flaws, altered, chain, checked, inferred)


def _barrier(binding: Binding, reader: Reader) -> tuple[State | None, Doubt | None]:
    """What keeps a block from the prefix check, in the API's order of reasons."""
    producer = reader.models.find(binding.model)
    if (
        producer.account_bound
        and reader.same_account
        and not reader.same_account(binding.account, reader.account)
    ):
        return State.ORGANIZATION, None
    if not (producer.listed and reader.model.listed):
        if not reader.assumes_unlisted:
            return State.UNVERIFIABLE, Doubt.MODEL
        readable: bool | None = producer.id == reader.model.id
    else:
        readable = reads(reader.model, producer, reader.platform)
    if readable is False:
        return State.MODEL, None
    if not (binding.checked and reader.model.checks):
        return State.UNCHECKED, None
    return (None, None) if readable else (State.UNVERIFIABLE, Doubt.PAIR)


def _differences(
    transcript: Transcript, slot: Slot, binding: Binding, chain: Chain, reader: Reader
) -> tuple[tuple[Part, ...], Doubt | None]:
    parts, doubt = _compare(transcript, slot, binding, reader)
    made = binding.chain
    if parts or not chain.length:
        return parts, doubt
    if made.last != chain.last:
        return ((Part.CHAIN,), doubt) if chain.last_known and made.last_known else ((), doubt or Doubt.CHAIN)
    if chain.length > made.length:
        return ((Part.CHAIN,), doubt) if chain.all_known and made.all_known else ((), doubt or Doubt.CHAIN)
    return (), doubt


def _would_fail(transcript: Transcript, slot: Slot, binding: Binding, chain: Chain, reader: Reader) -> bool:
    return _barrier(binding, reader)[0] is None and bool(
        _differences(transcript, slot, binding, chain, reader)[0]
    )


def _compare(
    transcript: Transcript, slot: Slot, binding: Binding, reader: Reader
) -> tuple[tuple[Part, ...], Doubt | None]:
    context, tools = slot.context, transcript.tools
    parts: tuple[Part, ...] = ()
    if binding.system != transcript.system.digest:
        parts += (Part.SYSTEM,)
    same_summary = binding.behind == context.behind
    if not same_summary and (context.behind[8:] == UNSEEN or binding.behind == context.behind + UNSEEN):
        if not tools.deferred and binding.tools != tools.digest:
            parts += (Part.TOOLS,)
        return parts, Doubt.SUMMARY
    if binding.tools != (tools.digest_with(context.references) if tools.deferred else tools.digest):
        parts += (Part.TOOLS,)
    if binding.messages != slot.messages:
        return (*parts, Part.MESSAGES), None
    if not same_summary and not parts:
        summary = context.summary
        if not (
            summary
            and binding.behind in summary.keeps
            and keeps_thinking(transcript, summary, context.first_kept_role)
        ):
            return (Part.SUMMARY,), None
    if reader.strict and binding.exact != slot.exact:
        parts += (Part.NUANCE,)
    if not (binding.media or binding.listings):
        return parts, None

    doubt = None
    listings = [(then, reader.fetched.get(server)) for server, then in binding.listings]
    if any(then and now and then != now for then, now in listings):
        parts += (Part.LISTING,)
    elif not all(then and now for then, now in listings):
        doubt = Doubt.LISTING
    for _, url, then, address in _bound_urls(slot, binding):
        now = reader.fetched.get(url)
        if then and now and then != now:
            return (*parts, Part.MEDIA), doubt
        if not (then and now) and address != url_key(url):
            doubt = Doubt.URL
    return parts, doubt


def changed_url(slot: Slot, binding: Binding, fetched: Fetched) -> str:
    """The path of the first URL that answers with other bytes than it did."""
    bound = _bound_urls(slot, binding)
    return next(path for path, url, then, _ in bound if then and fetched.get(url, then) != then)


def _bound_urls(slot: Slot, binding: Binding) -> list[tuple[str, str, bytes, bytes]]:
    """Path, present URL, and the digests of the bytes and of the URL that were bound."""
    addresses = binding.urls or [b""] * len(binding.media)  # the first signatures did not record them
    # Paired from the end: a summary may have taken the first.
    rows = zip(reversed(slot.context.urls), reversed(binding.media), reversed(addresses), strict=False)
    return [(path, url, then, address) for (path, url), then, address in rows][::-1]


def _run_is_whole(slots: list[Slot], bindings: Sequence[Binding | None], position: int, own: Binding) -> bool:
    for step in (-1, 1):
        if 0 <= own.place + step < own.run_length:
            other = position + step
            if not 0 <= other < len(slots) or not slots[max(position, other)].follows_thinking:
                return False
            neighbour = bindings[other]
            if neighbour and (neighbour.run, neighbour.place) != (own.run, own.place + step):
                return False
    return True


def _altered_summary(transcript: Transcript) -> str | None:
    block = transcript.summary_block
    summary = transcript.links[0].context.summary if block else None
    if block is None or summary is None:
        return None
    content, tool_changes = summary_digests(block.data)
    if content != summary.content:
        return "content"
    return "tool_changes" if tool_changes != summary.tool_changes else None
