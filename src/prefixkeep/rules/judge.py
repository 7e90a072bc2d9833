"""The one judge. It does not know who is asking.

A thinking block is bound to the prefix that it was made behind, and to the thinking block before it.
Each block is compared with its own binding and never with the previous request, so forks, retries and
interleaved conversations need no ids.

The blocks that hold form a chain. One that fails stays out of it, so that those made behind it fail too,
while those made after it was dropped still hold. Where mismatches are let through it joins all the same.
"""

from collections.abc import Callable, Mapping, Sequence
from enum import StrEnum
from operator import attrgetter

from msgspec import Struct

from prefixkeep.rules import compat
from prefixkeep.rules.binding import (
    Basis,
    Binding,
    Chain,
    Fetched,
    Prefix,
    keeps_thinking,
    same_system,
    summary_digests,
    url_key,
)
from prefixkeep.rules.models import Model, Models, reads
from prefixkeep.rules.platforms import Platform
from prefixkeep.rules.prefix import FORM, UNSEEN, Slot, Transcript


class Validity(StrEnum):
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


class Ruling(Struct, gc=False):
    """On one block."""

    slot: Slot
    binding: Binding | None
    validity: Validity
    parts: tuple[Part, ...] = ()
    doubt: Doubt | None = None
    chain: Chain | None = None  # what stood before a block that has no binding


class Judgement(Struct):
    transcript: Transcript
    recipient: Recipient
    rulings: list[Ruling]
    flagged: list[Ruling]  # those that are neither valid nor unchecked
    failing: list[Ruling]  # and those of them whose reason is the prefix
    flaws: list[tuple[Flaw, Slot]]
    altered_summary: str | None  # the field of a signed summary that its signature does not cover
    chain: Chain
    checked: int  # how many blocks went through the prefix check
    inferred: int  # and how many of those have a binding that no response showed

    def trusts_urls(self, ruling: Ruling) -> bool:
        """Whether a URL before this block was compared by its address, for want of its bytes."""
        if not (ruling.binding and ruling.binding.media):
            return False
        urls = _bound_urls(ruling.slot, ruling.binding)
        return not all(then and url in self.recipient.fetched for _, url, then, _ in urls)

    @property
    def unsure(self) -> bool:
        return any(ruling.validity is Validity.UNVERIFIABLE for ruling in self.flagged)

    @property
    def newest_checkable(self) -> Ruling | None:
        """Any edit shows at this block. Those that the API would not prefix-check are passed over."""
        for ruling in reversed(self.rulings):
            made_unchecked = ruling.binding is not None and not ruling.binding.checked
            if ruling.validity in (_VALID, _PREFIX, _UNVERIFIABLE) and not made_unchecked:
                return ruling
        return None

    @property
    def all_unknown(self) -> bool:
        """No block was seen being made."""
        return all(v.binding is None or v.binding.basis is Basis.FIRST_APPEARANCE for v in self.rulings)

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
            self.chain,
            recipient.account,
            recipient.fetched,
        )


# Looking up an enum's member is slow for a loop over every block of every request.
_VALID, _UNCHECKED, _UNVERIFIABLE = Validity.VALID, Validity.UNCHECKED, Validity.UNVERIFIABLE
_PREFIX = Validity.PREFIX
_DROPPED = (Validity.ORGANIZATION, Validity.MODEL)
_FIRST_APPEARANCE = Basis.FIRST_APPEARANCE

_Barrier = tuple[Validity | None, Doubt | None]


def judge(
    transcript: Transcript,
    bindings: Sequence[Binding | None],
    recipient: Recipient,
    forged: Sequence[Slot] = (),
    rivals: Mapping[bytes, Sequence[Binding]] | None = None,
) -> Judgement:
    """`bindings` has an entry for each of the transcript's slots; `forged` are known to have none.

    `rivals` holds, by id, what else an inferred binding might be.
    """
    rulings: list[Ruling] = []
    chain, failed_turn = Chain(), -1
    made_by: Binding | None = None  # the latest that `barriers` was worked out for
    barriers: _Barrier = (None, None)

    for slot, binding in zip(transcript.slots, bindings, strict=True):
        if binding is None:
            rulings.append(_on_unknown(slot, chain, recipient))
            chain = Chain(slot.id_under(transcript.system), chain.length + 1, False, False)
            continue
        if made_by is None or binding.model != made_by.model or binding.account != made_by.account:
            made_by, barriers = binding, _barrier(binding, recipient)
        barrier, barrier_doubt = barriers

        # 1. A block from a model without the check records no prefix, and is not in the chain.
        if not binding.checked:
            rulings.append(Ruling(slot, binding, barrier or _UNCHECKED, (), barrier_doubt))
            continue

        # 2. Any other holds if its prefix matches and it follows its predecessor.
        parts, doubt = _differences(transcript, slot, binding, chain, recipient)
        surely_chained = True
        if rivals and binding.id in rivals:
            surely_chained = all(rival.checked for rival in rivals[binding.id])
            outcomes = {
                _fails(transcript, slot, each, chain, recipient) for each in (binding, *rivals[binding.id])
            }
            if len(outcomes) > 1:
                parts, barrier, barrier_doubt = (), _UNVERIFIABLE, Doubt.AMBIGUOUS
        if slot.turn == failed_turn and not parts:
            parts = (Part.TURN,)

        # 3. It joins the chain if it holds or is let through. If not, it takes the rest of its turn along.
        if not parts or (recipient.lets_through and barrier not in _DROPPED):
            chain = Chain(binding.id, chain.length + 1, surely_chained, surely_chained and chain.all_known)
        else:
            failed_turn = slot.turn

        # 4. It gets one reason: the account, the model or the prefix, in that order.
        if barrier is not None:
            rulings.append(Ruling(slot, binding, barrier, parts, barrier_doubt))
        elif parts:
            rulings.append(Ruling(slot, binding, _PREFIX, parts))
        elif doubt or binding.basis is _FIRST_APPEARANCE:
            rulings.append(Ruling(slot, binding, _UNVERIFIABLE, (), doubt or Doubt.EARLIER))
        else:
            rulings.append(Ruling(slot, binding, _VALID))

    # 5. The reply's blocks are bound behind the chain that the walk ends with.
    flaws = [(Flaw.SIGNATURE, slot) for slot in forged] + _flaws(transcript.slots, bindings)
    return _summed_up(transcript, recipient, rulings, flaws, chain)


def _summed_up(
    transcript: Transcript,
    recipient: Recipient,
    rulings: list[Ruling],
    flaws: list[tuple[Flaw, Slot]],
    chain: Chain,
) -> Judgement:
    flagged, failing, checked = [], [], []
    for ruling in rulings:
        if ruling.validity is _VALID:
            checked.append(ruling.binding)
        elif ruling.validity is not _UNCHECKED:
            flagged.append(ruling)
            if ruling.validity is _PREFIX:
                failing.append(ruling)
                checked.append(ruling.binding)
    inferred = len(checked) - list(map(attrgetter("basis"), checked)).count(Basis.RESPONSE)
    altered = _altered_summary(transcript)
    return Judgement(
        transcript, recipient, rulings, flagged, failing, flaws, altered, chain, len(checked), inferred
    )


def _on_unknown(slot: Slot, chain: Chain, recipient: Recipient) -> Ruling:
    before = Chain(chain.last, chain.length)
    if recipient.model.checks:
        return Ruling(slot, None, _UNVERIFIABLE, doubt=Doubt.SIGNATURE, chain=before)
    return Ruling(slot, None, _UNCHECKED, chain=before)


def _flaws(slots: list[Slot], bindings: Sequence[Binding | None]) -> list[tuple[Flaw, Slot]]:
    flaws = []
    for position, binding in enumerate(bindings):
        if binding is None:
            continue
        block = slots[position].block
        if binding.redacted != (block.type == "redacted_thinking"):
            flaws.append((Flaw.SIGNATURE, slots[position]))
        elif (binding.run_length > 1 and not _run_is_whole(slots, bindings, position, binding)) or (
            slots[position].follows_thinking and _joins_two_replies(bindings[position - 1], binding)
        ):
            flaws.append((Flaw.RUN, slots[position]))
        elif binding.text and binding.text != block.digest:
            flaws.append((Flaw.TEXT, slots[position]))
    return flaws


def _joins_two_replies(before: Binding | None, own: Binding) -> bool:
    if before is None or not own.reply or _FIRST_APPEARANCE in (before.basis, own.basis):
        return False
    return before.reply != own.reply and not own.follows_thinking


def _barrier(binding: Binding, recipient: Recipient) -> _Barrier:
    """What keeps a block from the prefix check, in the API's order of reasons."""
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
    transcript: Transcript, slot: Slot, binding: Binding, chain: Chain, recipient: Recipient
) -> tuple[tuple[Part, ...], Doubt | None]:
    parts, doubt = _compare(transcript, slot, binding, recipient)
    made = binding.chain
    if parts or made == chain or not chain.length:
        return parts, doubt
    if made.last != chain.last:
        return ((Part.CHAIN,), doubt) if chain.last_known and made.last_known else ((), doubt or Doubt.CHAIN)
    if chain.length > made.length:
        return ((Part.CHAIN,), doubt) if chain.all_known and made.all_known else ((), doubt or Doubt.CHAIN)
    return (), doubt


def _fails(transcript: Transcript, slot: Slot, binding: Binding, chain: Chain, recipient: Recipient) -> bool:
    return _barrier(binding, recipient)[0] is None and bool(
        _differences(transcript, slot, binding, chain, recipient)[0]
    )


def _compare(
    transcript: Transcript, slot: Slot, binding: Binding, recipient: Recipient
) -> tuple[tuple[Part, ...], Doubt | None]:
    context, tools = slot.context, transcript.tools
    parts: tuple[Part, ...] = ()
    doubt = None
    if binding.system != transcript.system.digest:
        same = same_system(binding, transcript.system)
        if same is None:
            doubt = Doubt.FORM
        elif not same:
            parts += (Part.SYSTEM,)
    same_summary = binding.behind == context.behind
    if not same_summary and (context.behind[8:] == UNSEEN or binding.behind == context.behind + UNSEEN):
        if not tools.deferred and binding.tools != tools.digest:
            parts += (Part.TOOLS,)
        return parts, Doubt.SUMMARY
    if binding.tools != (tools.digest_with(context.references) if tools.deferred else tools.digest):
        parts += (Part.TOOLS,)
    if binding.messages != slot.messages:
        same = _same_in_another_form(transcript, slot, binding)
        if same is None:
            return parts, Doubt.FORM
        if not same:
            return (*parts, Part.MESSAGES), None
    if not same_summary and not parts:
        summary = context.summary
        if not (
            summary
            and binding.behind in summary.keeps
            and keeps_thinking(transcript, summary, context.first_kept_role)
        ):
            return (Part.SUMMARY,), None
        if same_system(summary, transcript.system) is None:
            doubt = Doubt.FORM
    if recipient.strict and binding.exact != slot.exact:
        parts += (Part.NUANCE,)
    if not (binding.media or binding.listings):
        return parts, doubt

    listings = [(then, recipient.fetched.get(server)) for server, then in binding.listings]
    if any(then and now and then != now for then, now in listings):
        parts += (Part.LISTING,)
    elif not all(then and now for then, now in listings):
        doubt = Doubt.LISTING
    for _, url, then, address in _bound_urls(slot, binding):
        now = recipient.fetched.get(url)
        if then and now and then != now:
            return (*parts, Part.MEDIA), doubt
        if not (then and now) and address != url_key(url):
            doubt = Doubt.URL
    return parts, doubt


def _same_in_another_form(transcript: Transcript, slot: Slot, binding: Binding) -> bool | None:
    """For messages whose digest differs: whether they are the same all the same. None: it cannot be told."""
    if binding.exact == slot.exact:  # this digest is alike in both forms, and covers more
        return True
    summary = slot.context.summary
    if summary and summary.form != binding.form and binding.behind != slot.context.behind:
        return None
    return binding.form != FORM and compat.same_messages(binding.messages, transcript, slot)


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
    summary = transcript.nodes[0].context.summary if block else None
    if block is None or summary is None:
        return None
    content, tool_changes = summary_digests(block.data)
    if content != summary.content:
        return "content"
    return "tool_changes" if tool_changes != summary.tool_changes else None
