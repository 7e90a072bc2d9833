"""The one judge. It does not know who is asking.

A thinking block is bound to the prefix that it was made behind, and to the thinking block before it.
Each block is compared with its own binding and never with the previous request, so forks, retries and
interleaved conversations need no ids.

The blocks that hold form a chain. One that fails stays out of it, so that those made behind it fail too,
while those made after it was dropped still hold. Where mismatches are let through it joins all the same.

A walk that found nothing wrong is kept under the node where it ended, and a later request goes on from there.
So a faithful request costs only its new turns. A walk that met a failing, unknown or damaged block is not
kept, since its outcome can depend on the setting and on what is learnt later.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import StrEnum

from msgspec import Struct

from prefixkeep.rules import compat
from prefixkeep.rules.binding import (
    Basis,
    Binding,
    Fetched,
    Name,
    Origin,
    Prefix,
    Record,
    WalkedChain,
    binding_of,
    keeps_thinking,
    summary_digests,
    url_key,
)
from prefixkeep.rules.models import Model, Models, reads
from prefixkeep.rules.platforms import Platform
from prefixkeep.rules.prefix import UNSEEN, Node, Slot, Transcript


class Validity(StrEnum):
    VALID = "valid"
    UNCHECKED = "unchecked"  # the block's model or the reading one runs no check
    UNVERIFIABLE = "unverifiable"
    ORGANIZATION = "organization_binding_mismatch"
    MODEL = "model_binding_mismatch"
    PREFIX = "prefix_binding_mismatch"


class Difference(StrEnum):
    """What differs from a block's binding."""

    SYSTEM = "system"
    TOOLS = "tools"
    MESSAGES = "messages"
    NUANCE = "nuance"  # harmless, though the docs do not say so; counts only when strict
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
    FORM = "an earlier release recorded them, and it counted the attribution block and effort levels"


class Flaw(StrEnum):
    """Damage to a block itself, which no setting forgives."""

    SIGNATURE = "signature"
    RUN = "run"  # a run of adjacent blocks is cut or reordered, or joined to that of another reply
    TEXT = "text"


class Recipient(Struct, frozen=True):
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

    @property
    def terms(self) -> tuple[object, ...]:
        """All of it that matters while no block fails."""
        settings = self.strict, self.same_account, self.assumes_unlisted
        return self.model, self.models, self.platform, self.account, self.fetched, settings


class Ruling(Struct, gc=False):
    """What the judge says of one block."""

    slot: Slot
    record: Record | None
    validity: Validity
    parts: tuple[Difference, ...] = ()
    doubt: Doubt | None = None
    chain: WalkedChain | None = None  # what stood before a block that has no record

    @property
    def binding(self) -> Binding | None:
        record = self.record
        return record.binding if isinstance(record, Origin) else record


class Walk(Struct, eq=False):
    """The judge's state at the end of a turn. The counts cover the earlier walks too."""

    earlier: "Walk | None" = None
    terms: tuple[object, ...] = ()  # all that its rulings depend on, beside the history
    rulings: Sequence[Ruling] = ()  # on the blocks since the earlier walk
    chain: WalkedChain = WalkedChain()
    replayed: int = 0
    checked: int = 0
    inferred: int = 0
    newest_checkable: Ruling | None = None
    other_accounts: bool = False  # some block was made in another account than the recipient's


class Judgement(Struct):
    transcript: Transcript
    recipient: Recipient
    walk: Walk
    flagged: list[Ruling]  # those that are neither valid nor unchecked
    failing: list[Ruling]  # and those of them whose reason is the prefix
    flaws: list[tuple[Flaw, Slot]]
    altered_summary: str | None  # the field of a signed summary that its signature does not cover
    _rulings: list[Ruling] | None = None

    @property
    def rulings(self) -> list[Ruling]:
        """One ruling for each block. The list is made on first use."""
        if self._rulings is None:
            steps, walk = [], self.walk
            while walk.earlier is not None:
                steps.append(walk.rulings)
                walk = walk.earlier
            self._rulings = [ruling for step in reversed(steps) for ruling in step]
        return self._rulings

    @property
    def replayed(self) -> int:
        return self.walk.replayed

    @property
    def checked(self) -> int:
        """How many blocks went through the prefix check."""
        return self.walk.checked

    @property
    def inferred(self) -> int:
        """How many of the checked blocks have a binding that no response showed."""
        return self.walk.inferred

    @property
    def newest_checkable(self) -> Ruling | None:
        """Any edit shows at this block. Those that the API would not prefix-check are passed over."""
        return self.walk.newest_checkable

    def newest_first(self) -> Iterator[Ruling]:
        walk: Walk | None = self.walk
        while walk is not None:
            yield from reversed(walk.rulings)
            walk = walk.earlier

    def without_rulings(self) -> "Judgement":
        """Returns the judgement of a request that was refused before the check."""
        walk = Walk(chain=self.walk.chain)
        return Judgement(self.transcript, self.recipient, walk, [], [], [], self.altered_summary)

    def trusts_urls(self, ruling: Ruling) -> bool:
        """Tells whether a URL before this block was compared by its address, for want of its bytes."""
        if isinstance(ruling.record, Origin) and not ruling.record.slot.context.urls:
            return False
        if not (ruling.binding and ruling.binding.media):
            return False
        urls = _bound_urls(ruling.slot, ruling.binding)
        return not all(then and url in self.recipient.fetched for _, url, then, _ in urls)

    @property
    def is_clean(self) -> bool:
        """Whether each block is valid or unchecked, undamaged, and of the recipient's own account."""
        return not (self.flagged or self.flaws or self.altered_summary or self.walk.other_accounts)

    @property
    def unsure(self) -> bool:
        return any(ruling.validity is Validity.UNVERIFIABLE for ruling in self.flagged)

    @property
    def all_unknown(self) -> bool:
        """No block was seen being made."""
        return all(v.record is None or v.record.basis is _FIRST_APPEARANCE for v in self.newest_first())

    def id_of(self, ruling: Ruling) -> bytes:
        return ruling.binding.id if ruling.binding else ruling.slot.id_under(self.transcript.system)

    @property
    def prefix(self) -> Prefix:
        """What the blocks of the reply to this request are bound to."""
        transcript, recipient = self.transcript, self.recipient
        return Prefix(
            transcript.system,
            transcript.tools,
            transcript.tail,
            self.walk.chain,
            recipient.account,
            recipient.fetched,
        )


# Looking up an enum's member is slow for a loop over every block of every request.
_VALID, _UNCHECKED, _UNVERIFIABLE = Validity.VALID, Validity.UNCHECKED, Validity.UNVERIFIABLE
_PREFIX = Validity.PREFIX
_DROPPED = (Validity.ORGANIZATION, Validity.MODEL)
_RESPONSE, _FIRST_APPEARANCE = Basis.RESPONSE, Basis.FIRST_APPEARANCE
_START = Walk()

_Barrier = tuple[Validity | None, Doubt | None]


def judge(
    transcript: Transcript,
    recipient: Recipient,
    find: Callable[[list[Slot]], Sequence[Record | None]],
    walks: dict[Node, Walk] | None = None,
    revision: object = None,
    is_forged: Callable[[Slot], bool] | None = None,
    rivals: Mapping[bytes, Sequence[Binding]] | None = None,
) -> Judgement:
    """Judges every thinking block of a request.

    `find` gives the records of the blocks that no kept walk covers. `walks` is where walks are kept. They are
    used while `revision` stays equal, so it must change when a block gets another record. `is_forged` is
    asked about blocks without a record. `rivals` holds, by id, what else an inferred binding might be.
    """
    tail = transcript.tail
    altered = _altered_summary(transcript) if (tail.first or tail).context.summary else None
    judgement = Judgement(transcript, recipient, _START, [], [], [], altered)
    newest = tail if tail.turn_thinking else tail.earlier_thinking
    if newest is None:
        return judgement

    terms = (transcript.system.digest, transcript.tools.whole, revision, recipient.terms)
    done: Node | None = newest if walks else None
    while walks and done:
        if (kept := walks.get(done)) and kept.terms == terms:
            judgement.walk = kept
            break
        done = done.earlier_thinking
    if done is newest:
        return judgement

    slots = tail.slots_after(done)
    records = find(slots)
    is_clean = _step(judgement, terms, slots, records, rivals)
    if is_forged and not is_clean:
        unknown = [slot for slot, record in zip(slots, records, strict=True) if record is None]
        judgement.flaws[:0] = [(Flaw.SIGNATURE, slot) for slot in unknown if is_forged(slot)]
    if walks is not None and is_clean and not (judgement.flagged or judgement.flaws):
        walks[newest] = judgement.walk
    return judgement


def _step(
    judgement: Judgement,
    terms: tuple[object, ...],
    slots: list[Slot],
    records: Sequence[Record | None],
    rivals: Mapping[bytes, Sequence[Binding]] | None,
) -> bool:
    """Takes the judgement's walk on over these whole turns. Returns whether the walk may be kept."""
    transcript, recipient, before = judgement.transcript, judgement.recipient, judgement.walk
    chain, checked, inferred, newest = before.chain, before.checked, before.inferred, before.newest_checkable
    rulings: list[Ruling] = []
    failed_turn, is_clean, other_accounts = -1, True, before.other_accounts
    made_by: Record | None = None  # the latest that `barriers` was worked out for
    barriers: _Barrier = (None, None)

    for position, record in enumerate(records):
        slot = slots[position]
        if record is None:
            rulings.append(ruling := _on_unknown(slot, chain, recipient))
            chain, is_clean = WalkedChain((slot, transcript.system), chain.length + 1, False, False), False
            if ruling.doubt:
                judgement.flagged.append(newest := ruling)
            continue
        if made_by is None or record.model != made_by.model or record.account != made_by.account:
            made_by, barriers = record, _barrier(record, recipient)
            other_accounts |= record.account != recipient.account
        barrier, barrier_doubt = barriers
        if flaw := _flaw(slots, records, position, record):
            judgement.flaws.append((flaw, slot))

        # 1. A block from a model without the check records no prefix, and is not in the chain.
        if not record.checked:
            rulings.append(ruling := Ruling(slot, record, barrier or _UNCHECKED, (), barrier_doubt))
            if ruling.validity is not _UNCHECKED:
                judgement.flagged.append(ruling)
            continue

        # 2. Any other holds if its prefix matches and it follows its predecessor.
        parts: tuple[Difference, ...] = ()
        doubt, surely_chained = None, True
        if isinstance(record, Origin) and not rivals and record.is_unchanged(slot, transcript, chain):
            name: Name = record.name
        else:
            binding = binding_of(record)
            name = binding.id
            parts, doubt = _differences(transcript, slot, binding, chain, recipient)
            if rivals and (others := rivals.get(binding.id)):
                surely_chained, is_clean = all(rival.checked for rival in others), False
                if len({_fails(transcript, slot, each, chain, recipient) for each in (binding, *others)}) > 1:
                    parts, barrier, barrier_doubt = (), _UNVERIFIABLE, Doubt.AMBIGUOUS
        if slot.turn == failed_turn and not parts:
            parts = (Difference.TURN,)

        # 3. It joins the chain if it holds or is let through. If not, it takes the rest of its turn along.
        if not parts or (recipient.lets_through and barrier not in _DROPPED):
            chain = WalkedChain(name, chain.length + 1, surely_chained, surely_chained and chain.all_known)
        else:
            failed_turn = slot.turn

        # 4. It gets one reason: the account, the model or the prefix, in that order.
        if barrier is not None:
            ruling, is_clean = Ruling(slot, record, barrier, parts, barrier_doubt), is_clean and not parts
        elif parts:
            judgement.failing.append(ruling := Ruling(slot, record, _PREFIX, parts))
        elif doubt or record.basis is _FIRST_APPEARANCE:
            ruling = Ruling(slot, record, _UNVERIFIABLE, (), doubt or Doubt.EARLIER)
        else:
            ruling = Ruling(slot, record, _VALID)

        rulings.append(ruling)
        validity = ruling.validity
        if validity is _VALID or validity is _PREFIX:
            checked, inferred, newest = checked + 1, inferred + (record.basis is not _RESPONSE), ruling
        elif validity is _UNVERIFIABLE:
            newest = ruling
        if validity is not _VALID and validity is not _UNCHECKED:
            judgement.flagged.append(ruling)

    # 5. The reply's blocks are bound behind the chain that the walk ends with.
    replayed = before.replayed + len(rulings)
    judgement.walk = Walk(before, terms, rulings, chain, replayed, checked, inferred, newest, other_accounts)
    return is_clean


def _on_unknown(slot: Slot, chain: WalkedChain, recipient: Recipient) -> Ruling:
    before = WalkedChain(chain.last, chain.length)
    if recipient.model.checks:
        return Ruling(slot, None, _UNVERIFIABLE, doubt=Doubt.SIGNATURE, chain=before)
    return Ruling(slot, None, _UNCHECKED, chain=before)


def _flaw(slots: list[Slot], records: Sequence[Record | None], position: int, record: Record) -> Flaw | None:
    slot = slots[position]
    stands_alone = record.run_length == 1 and not slot.follows_thinking
    if stands_alone and isinstance(record, Origin) and record.slot is slot:
        return None  # it is in the very message that it was made in
    binding, block = binding_of(record), slot.block
    if binding.redacted != (block.type == "redacted_thinking"):
        return Flaw.SIGNATURE
    if (binding.run_length > 1 and not _run_is_whole(slots, records, position, binding)) or (
        slot.follows_thinking and _joins_two_replies(records[position - 1], binding)
    ):
        return Flaw.RUN
    return Flaw.TEXT if binding.text and binding.text != block.digest else None


def _joins_two_replies(before: Record | None, own: Binding) -> bool:
    if before is None or not own.reply or _FIRST_APPEARANCE in (before.basis, own.basis):
        return False
    return binding_of(before).reply != own.reply and not own.follows_thinking


def _barrier(binding: Record, recipient: Recipient) -> _Barrier:
    """Returns what keeps a block from the prefix check, in the API's order of reasons."""
    reader = recipient.model
    if binding.model == reader.id and binding.account == recipient.account and reader.listed:
        return (None if binding.checked and reader.checks else _UNCHECKED), None
    producer = recipient.models.find(binding.model)
    if (
        producer.account_bound
        and recipient.same_account
        and not recipient.same_account(binding.account, recipient.account)
    ):
        return Validity.ORGANIZATION, None
    if not (producer.listed and recipient.model.listed):
        if not recipient.assumes_unlisted:
            return Validity.UNVERIFIABLE, Doubt.MODEL
        readable: bool | None = producer.id == recipient.model.id
    else:
        readable = reads(recipient.model, producer, recipient.platform)
    if readable is False:
        return Validity.MODEL, None
    if not (binding.checked and recipient.model.checks):
        return Validity.UNCHECKED, None
    return (None, None) if readable else (Validity.UNVERIFIABLE, Doubt.PAIR)


def _differences(
    transcript: Transcript, slot: Slot, binding: Binding, walked: WalkedChain, recipient: Recipient
) -> tuple[tuple[Difference, ...], Doubt | None]:
    parts, doubt = _compare(transcript, slot, binding, recipient)
    if parts or not walked.length:
        return parts, doubt
    made, chain = binding.chain, walked.stored()
    if made.last != chain.last:
        return (
            ((Difference.CHAIN,), doubt)
            if chain.last_known and made.last_known
            else ((), doubt or Doubt.CHAIN)
        )
    if chain.length > made.length:
        return (
            ((Difference.CHAIN,), doubt) if chain.all_known and made.all_known else ((), doubt or Doubt.CHAIN)
        )
    return (), doubt


def _fails(
    transcript: Transcript, slot: Slot, binding: Binding, chain: WalkedChain, recipient: Recipient
) -> bool:
    return _barrier(binding, recipient)[0] is None and bool(
        _differences(transcript, slot, binding, chain, recipient)[0]
    )


def _compare(
    transcript: Transcript, slot: Slot, binding: Binding, recipient: Recipient
) -> tuple[tuple[Difference, ...], Doubt | None]:
    context, tools = slot.context, transcript.tools
    same_system, same_messages, sure_of_summary = compat.compare(binding, transcript, slot)
    parts: tuple[Difference, ...] = (Difference.SYSTEM,) if same_system is False else ()
    doubt = Doubt.FORM if same_system is None else None
    same_summary = binding.behind == context.behind
    if not same_summary and (context.behind[8:] == UNSEEN or binding.behind == context.behind + UNSEEN):
        if not tools.deferred and binding.tools != tools.digest:
            parts += (Difference.TOOLS,)
        return parts, Doubt.SUMMARY
    if binding.tools != (tools.digest_with(context.references) if tools.deferred else tools.digest):
        parts += (Difference.TOOLS,)
    if not same_messages:
        return (parts, Doubt.FORM) if same_messages is None else ((*parts, Difference.MESSAGES), None)
    if not same_summary and not parts:
        summary = context.summary
        if not (
            summary
            and binding.behind in summary.keeps
            and keeps_thinking(transcript, summary, context.first_kept_role)
        ):
            return (Difference.SUMMARY,), None
        if not sure_of_summary:
            doubt = Doubt.FORM
    if recipient.strict and binding.exact != slot.exact:
        parts += (Difference.NUANCE,)
    if not (binding.media or binding.listings):
        return parts, doubt

    listings = [(then, recipient.fetched.get(server)) for server, then in binding.listings]
    if any(then and now and then != now for then, now in listings):
        parts += (Difference.LISTING,)
    elif not all(then and now for then, now in listings):
        doubt = Doubt.LISTING
    for _, url, then, address in _bound_urls(slot, binding):
        now = recipient.fetched.get(url)
        if then and now and then != now:
            return (*parts, Difference.MEDIA), doubt
        if not (then and now) and address != url_key(url):
            doubt = Doubt.URL
    return parts, doubt


def changed_url(slot: Slot, binding: Binding, fetched: Fetched) -> str:
    """Returns the path of the first URL that answers with other bytes than it did."""
    bound = _bound_urls(slot, binding)
    return next(path for path, url, then, _ in bound if then and fetched.get(url, then) != then)


def _bound_urls(slot: Slot, binding: Binding) -> list[tuple[str, str, bytes, bytes]]:
    """Returns the path, the present URL, and the digests of the bytes and of the URL that were bound."""
    addresses = binding.urls or [b""] * len(binding.media)  # the first signatures did not record them
    # Paired from the end: a summary may have taken the first.
    rows = zip(reversed(slot.context.urls), reversed(binding.media), reversed(addresses), strict=False)
    return [(path, url, then, address) for (path, url), then, address in rows][::-1]


def _run_is_whole(slots: list[Slot], records: Sequence[Record | None], position: int, own: Binding) -> bool:
    for step in (-1, 1):
        if 0 <= own.place + step < own.run_length:
            other = position + step
            if not 0 <= other < len(slots) or not slots[max(position, other)].follows_thinking:
                return False
            record = records[other]
            neighbour = binding_of(record) if record else None
            if neighbour and (neighbour.run, neighbour.place) != (own.run, own.place + step):
                return False
    return True


def _altered_summary(transcript: Transcript) -> str | None:
    block = transcript.summary_block
    summary = transcript.first.context.summary if block else None
    if block is None or summary is None:
        return None
    content, tool_changes = summary_digests(block.data)
    if content != summary.content:
        return "content"
    return "tool_changes" if tool_changes != summary.tool_changes else None
