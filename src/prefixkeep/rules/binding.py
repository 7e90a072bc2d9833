"""What a thinking block is bound to, and how the blocks of a new reply are bound.

A `Binding` is digests alone, which is what signatures and stores hold. An `Origin` is the same knowledge
while the content is in memory: it points at the block's place in the tree, and makes its binding on demand.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import IntEnum
from functools import lru_cache
from itertools import pairwise

from msgspec import Struct

from prefixkeep.rules.canonical import JSON, canonical_block, digest, encode
from prefixkeep.rules.compat import same_system
from prefixkeep.rules.content import System, Tools, read_message
from prefixkeep.rules.echo import echo
from prefixkeep.rules.models import Model
from prefixkeep.rules.prefix import FORM, Node, Slot, Summary, Transcript, extend, unpinned_servers

Fetched = Mapping[str, bytes]  # a URL or an MCP server -> the digest of what it answered

EMULATOR_MARK = "prefixkeepEmulator"  # how the emulator's own signatures begin


class Basis(IntEnum):
    """How a binding came to be known."""

    RESPONSE = 0
    EARLIER_REQUEST = 1
    FIRST_APPEARANCE = 2


class Chain(Struct, frozen=True, array_like=True, gc=False):
    """The thinking blocks that count as coming before some point."""

    last: bytes = b""
    length: int = 0
    last_known: bool = True  # we hold the last block's binding
    all_known: bool = True


class Binding(Struct, frozen=True, array_like=True, gc=False):
    """Signatures and the shared ledger store this, so only append fields to it, with defaults."""

    id: bytes
    model: str
    account: str
    checked: bool  # false for a model without the check, whose blocks record no prefix
    system: bytes
    tools: bytes
    messages: bytes
    exact: bytes
    behind: bytes
    media: tuple[bytes, ...]  # b"" for a URL that was not fetched
    listings: tuple[tuple[str, bytes], ...]
    chain: Chain
    run: bytes  # the id of the first in its run of adjacent blocks
    place: int
    run_length: int
    text: bytes
    redacted: bool
    basis: Basis = Basis.RESPONSE
    urls: tuple[bytes, ...] = ()  # the digest of each URL in `media`
    form: int = 1
    reply: bytes = b""  # the id of its reply's first block
    follows_thinking: bool = False  # which the first block of a reply does only in a resumed turn


# A block's id, or the two things that `Slot.id_under` works it out from.
Name = bytes | tuple[Slot, System]


def id_of(name: Name) -> bytes:
    return name if isinstance(name, bytes) else name[0].id_under(name[1])


class WalkedChain(Struct, frozen=True, gc=False):
    """A `Chain` as the judge builds it, with no need for the id of its last block yet."""

    last: Name = b""
    length: int = 0
    last_known: bool = True
    all_known: bool = True

    def stored(self) -> Chain:
        return Chain(id_of(self.last), self.length, self.last_known, self.all_known)


class Prefix(Struct, frozen=True, gc=False):
    """The request that a reply answers, as far as its blocks are bound to it."""

    system: System
    tools: Tools
    tail: Node
    chain: WalkedChain
    account: str
    fetched: Fetched


class Origin(Struct, eq=False, gc=False):
    """A thinking block in the place where it was made. Fields that `Binding` has too mean the same."""

    name: Name
    prefix: Prefix
    node: Node
    slot: Slot
    model: str
    account: str
    checked: bool
    chain: WalkedChain
    basis: Basis
    run: Name
    place: int = 0
    run_length: int = 1
    reply: Name = b""
    was_voided: bool = False  # a fallback came after this block, so it was not to be sent back
    _binding: Binding | None = None

    @property
    def system(self) -> System:
        return self.prefix.system

    @property
    def tools(self) -> Tools:
        return self.prefix.tools

    @property
    def binding(self) -> Binding:
        if self._binding is None:
            self._binding = _digests_of(self)
        return self._binding

    def is_unchanged(self, slot: Slot, transcript: Transcript, chain: WalkedChain) -> bool:
        """Tells whether the block stands at its own node, under its own head and behind its own chain.

        Then no digest can differ. What a URL or an MCP server answers can change even so.
        """
        tools, context = transcript.tools, slot.context
        return (
            slot is self.slot
            and chain == self.chain
            and transcript.system.digest == self.prefix.system.digest
            and tools.whole == self.prefix.tools.whole
            and not (context.urls or context.toolsets or tools.unpinned)
        )


Record = Origin | Binding


def binding_of(record: Record) -> Binding:
    return record.binding if isinstance(record, Origin) else record


class BoundReply(Struct, gc=False):
    node: Node  # the reply as it should be sent back
    origins: list[Origin]  # of every thinking block in the reply, in order


def _detached(parent: Node, message: JSON) -> Node:
    return extend(parent, read_message(message))


def bind_reply(
    prefix: Prefix,
    content: list[JSON],
    model: Model,
    find_model: Callable[[str], Model],
    identify: Callable[[Slot], bytes] | None = None,
    basis: Basis = Basis.RESPONSE,
    child: Callable[[Node, JSON], Node] = _detached,
) -> BoundReply:
    """Binds a reply's thinking. `model` is the one that began it, and a fallback marker names the next.

    `identify` gives the blocks other ids than an observer's. `child` puts the reply's node into a tree.
    """
    origins: list[Origin] = []
    for start, end in _stretches(content):
        blocks = content[:end]
        if start or (blocks and blocks[0].get("type") == "fallback"):
            blocks = echo(blocks)
            if content[start].get("type") == "fallback":
                model = find_model(_fallback_target(content[start]) or model.id)
        node = child(prefix.tail, {"role": "assistant", "content": blocks})
        chain = prefix.chain if node.restart is None else WalkedChain()
        is_voided = end < len(content)
        for run in _runs(node.slots):
            names: list[Name] = [identify(slot) if identify else (slot, prefix.system) for slot in run]
            first = origins[0].name if origins else names[0]
            for place, name in enumerate(names):
                origin = Origin(
                    name,
                    prefix,
                    node,
                    run[place],
                    model.id,
                    prefix.account,
                    model.checks,
                    chain,
                    basis,
                    names[0],
                    place,
                    len(run),
                    first,
                    is_voided,
                )
                origins.append(origin)
                chain = WalkedChain(name, chain.length + 1, True, chain.all_known)
    return BoundReply(node, origins)


def bind_in_place(prefix: Prefix, node: Node, slot: Slot, model: Model, chain: WalkedChain) -> BoundReply:
    """Binds a block whose making was not seen to the place where it first appears."""
    name, basis = (slot, prefix.system), Basis.FIRST_APPEARANCE
    origin = Origin(name, prefix, node, slot, model.id, prefix.account, model.checks, chain, basis, name)
    return BoundReply(node, [origin])


def _digests_of(origin: Origin) -> Binding:
    prefix, slot = origin.prefix, origin.slot
    context, fetched, own = slot.context, prefix.fetched, id_of(origin.name)
    servers = unpinned_servers(prefix.tools, context) if prefix.tools.unpinned or context.toolsets else ()
    return Binding(
        id=own,
        model=origin.model,
        account=origin.account,
        checked=origin.checked,
        system=prefix.system.digest,
        tools=prefix.tools.digest_with(context.references),
        messages=slot.messages,
        exact=slot.exact,
        behind=context.behind,
        media=tuple([fetched.get(url, b"") for _, url in context.urls]) if context.urls else (),
        listings=tuple([(server, fetched.get(server, b"")) for server in sorted(servers)]) if servers else (),
        chain=origin.chain.stored(),
        run=own if origin.run is origin.name else id_of(origin.run),
        place=origin.place,
        run_length=origin.run_length,
        text=slot.block.digest,
        redacted=slot.block.type == "redacted_thinking",
        basis=origin.basis,
        urls=tuple([url_key(url) for _, url in context.urls]) if context.urls else (),
        form=FORM,
        reply=own if origin.reply is origin.name else id_of(origin.reply),
        follows_thinking=slot.follows_thinking,
    )


def first_model(asked: Model, has_fallbacks: bool, response: JSON, find: Callable[[str], Model]) -> Model:
    """Returns the model that began a reply. The response names the one that ended it."""
    served = response.get("model")
    fell_back_unseen = has_fallbacks and all(block.get("type") != "fallback" for block in response["content"])
    return find(served) if isinstance(served, str) and (fell_back_unseen or not asked.listed) else asked


@lru_cache(maxsize=4096)
def url_key(url: str) -> bytes:
    return digest(url.encode())[:8]


def bind_summary(transcript: Transcript, model: Model, block: JSON) -> Summary:
    """Returns the record of an on-demand compaction of all of `transcript`."""
    tail, context = transcript.tail, transcript.tail.context
    keeps: tuple[bytes, ...] = ()
    if model.checks:
        earlier = context.summary
        intact = earlier is not None and keeps_thinking(transcript, earlier, context.first_kept_role)
        keeps = (context.behind, *(earlier.keeps if earlier and intact else ()))
    return Summary(
        transcript.system.digest,
        transcript.tools.digest_with(context.references),
        tail.digest,
        tail.exact,
        tuple(sorted(context.references)),
        tail.message.role,
        keeps,
        *summary_digests(block),
        FORM,
    )


def summary_digests(block: JSON) -> tuple[bytes, bytes]:
    form = canonical_block(block) or {}
    return digest(encode(form.get("content"))), digest(encode(form.get("tool_changes")))


def keeps_thinking(transcript: Transcript, summary: Summary, first_kept_role: str | None) -> bool:
    """Tells whether this request meets the conditions for thinking from before `summary`."""
    return (
        first_kept_role not in ("system", summary.last_role)
        and same_system(summary, transcript.system) is not False
        and summary.tools == transcript.tools.digest_with(frozenset(summary.references))
    )


def _stretches(content: list[JSON]) -> Iterable[tuple[int, int]]:
    """Cuts a reply at each fallback and compaction, which change what later thinking stands behind."""
    for block in content:
        if block.get("type") in ("fallback", "compaction"):
            breaks = [index for index, each in enumerate(content) if index and _is_break(each)]
            return pairwise([0, *breaks, len(content)])
    return ((0, len(content)),)


def _is_break(block: JSON) -> bool:
    kind = block.get("type")
    return kind == "fallback" or (
        kind == "compaction" and block.get("content") is not None and block.get("signature") is None
    )


def _runs(slots: tuple[Slot, ...]) -> Sequence[Sequence[Slot]]:
    """Groups the blocks that stand side by side."""
    if len(slots) == 1:
        return (slots,)
    runs: list[list[Slot]] = []
    for slot in slots:
        if runs and slot.follows_thinking:
            runs[-1].append(slot)
        else:
            runs.append([slot])
    return runs


def _fallback_target(marker: JSON) -> str:
    target = marker.get("to")
    return str(target.get("model") or "") if isinstance(target, dict) else ""
