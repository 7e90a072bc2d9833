"""What a thinking block is bound to, and how the blocks of a new reply are bound."""

from collections.abc import Callable, Mapping
from enum import IntEnum
from functools import lru_cache
from itertools import pairwise

from msgspec import Struct

from prefixkeep.rules import compat
from prefixkeep.rules.canonical import JSON, canonical_block, digest, encode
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
    """Signatures and the shared ledger store this: only append fields, with defaults."""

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


class Prefix(Struct, frozen=True):
    """The request that a reply answers, as far as its blocks are bound to it."""

    system: System
    tools: Tools
    tail: Node
    chain: Chain
    account: str
    fetched: Fetched


class Origin(Struct, eq=False):
    system: System
    tools: Tools
    node: Node
    slot: Slot
    was_voided: bool  # a fallback came after this block, so it was not to be sent back


class BoundReply(Struct):
    node: Node  # the reply as it should be sent back
    blocks: list[tuple[Slot, Binding, Node]]  # every thinking block in the reply, in order


def bind_reply(
    prefix: Prefix,
    content: list[JSON],
    model: Model,
    find_model: Callable[[str], Model],
    identify: Callable[[Slot], bytes],
    basis: Basis = Basis.RESPONSE,
) -> BoundReply:
    """Binds a reply's thinking. `model` is the one that began it; a fallback marker names the next."""
    # Each of these changes what the later thinking stands behind.
    breaks = [index for index, block in enumerate(content) if index and _is_break(block)]
    blocks: list[tuple[Slot, Binding, Node]] = []
    for start, end in pairwise([0, *breaks, len(content)]):
        if content and content[start].get("type") == "fallback":
            model = find_model(_fallback_target(content[start]) or model.id)
        node = extend(prefix.tail, read_message({"role": "assistant", "content": echo(content[:end])}))
        chain = prefix.chain if node.restart is None else Chain()
        for run in _runs(node.slots):
            ids = list(map(identify, run))
            for place, slot in enumerate(run):
                first = blocks[0][1].id if blocks else ids[0]
                binding = bind(prefix, slot, model, chain, ids, place, basis, first)
                blocks.append((slot, binding, node))
                chain = Chain(ids[place], chain.length + 1, True, chain.all_known)
    return BoundReply(node, blocks)


def bind(
    prefix: Prefix,
    slot: Slot,
    model: Model,
    chain: Chain,
    run: list[bytes],
    place: int,
    basis: Basis,
    reply: bytes = b"",
) -> Binding:
    context, fetched = slot.context, prefix.fetched
    servers = unpinned_servers(prefix.tools, context) if prefix.tools.unpinned or context.toolsets else ()
    return Binding(
        id=run[place],
        model=model.id,
        account=prefix.account,
        checked=model.checks,
        system=prefix.system.digest,
        tools=prefix.tools.digest_with(context.references),
        messages=slot.messages,
        exact=slot.exact,
        behind=context.behind,
        media=tuple([fetched.get(url, b"") for _, url in context.urls]) if context.urls else (),
        listings=tuple([(server, fetched.get(server, b"")) for server in sorted(servers)]) if servers else (),
        chain=chain,
        run=run[0],
        place=place,
        run_length=len(run),
        text=slot.block.digest,
        redacted=slot.block.type == "redacted_thinking",
        basis=basis,
        urls=tuple([url_key(url) for _, url in context.urls]) if context.urls else (),
        form=FORM,
        reply=reply,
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
    """The record of an on-demand compaction of all of `transcript`."""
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
    """Whether this request meets the conditions for thinking from before `summary`."""
    return (
        first_kept_role not in ("system", summary.last_role)
        and same_system(summary, transcript.system) is not False
        and summary.tools == transcript.tools.digest_with(frozenset(summary.references))
    )


def same_system(record: Binding | Summary, system: System) -> bool | None:
    """None where that cannot be told."""
    if record.form == FORM:
        return record.system == system.digest
    return compat.same_system(record.system, system)


def _is_break(block: JSON) -> bool:
    kind = block.get("type")
    return kind == "fallback" or (
        kind == "compaction" and block.get("content") is not None and block.get("signature") is None
    )


def _fallback_target(marker: JSON) -> str:
    target = marker.get("to")
    return str(target.get("model") or "") if isinstance(target, dict) else ""


def _runs(slots: tuple[Slot, ...]) -> list[list[Slot]]:
    runs: list[list[Slot]] = []
    for slot in slots:
        if runs and slot.follows_thinking:
            runs[-1].append(slot)
        else:
            runs.append([slot])
    return runs
