"""Loads a bundle of whole conversations from the spills, puts it in order, and judges it."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from msgspec import Raw

from prefixkeep.audit.auditor import Auditor, Observation
from prefixkeep.config import Settings
from prefixkeep.findings.results import Report
from prefixkeep.history.memory import History
from prefixkeep.history.parse import Parser
from prefixkeep.logs.ambiguous import Ambiguities
from prefixkeep.logs.inference import Inference
from prefixkeep.logs.ordering import Member, in_order, member_of
from prefixkeep.logs.scrubbed_signatures import RecordedLedger
from prefixkeep.logs.spill import BatchResult, Read, Span, Stored, load
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.prefix import Node
from prefixkeep.support.memo import Memo
from prefixkeep.wire.call import Unread
from prefixkeep.wire.errors import status_of
from prefixkeep.wire.exchange import Exchange

OnObserved = Callable[[Exchange, Observation], None]

_CONTENT_BYTES = 32 * 2**20
_HEAD_BYTES = 8 * 2**20


class Share(NamedTuple):
    """What one part has of a bundle."""

    part: int
    source: str
    newest_first: bool
    exchanges_before: int  # in the file's earlier parts
    pieces: list[Span]


class SecondPass(NamedTuple):
    report: Report
    ambiguities: Ambiguities


def second_pass(
    shares: list[Share], reads: list[Read], settings: Settings, on_observed: OnObserved | None = None
) -> SecondPass:
    """`reads` has the reader of each share's spill."""
    newest_first = {share.source for share in shares if share.newest_first}
    ledger = RecordedLedger(several_files=len({share.source for share in shares}) > 1)
    auditor = Auditor(settings, History(ledger=ledger))
    inference = Inference(auditor.tracker, ledger, newest_first)
    calls = _Calls(shares, reads, auditor.parser)
    for member in in_order(calls.members(), newest_first, calls.of):
        call = calls.of(member)
        if isinstance(call, Unread):
            auditor.observe(call)
            continue
        traced = inference.prepare(call)
        if observation := auditor.observe(call):
            inference.note(call, observation, traced)
            if on_observed:
                on_observed(call, observation)
    return SecondPass(auditor.report(), inference.finish())


class _Calls:
    """Loads a piece again if it has been forgotten, since one conversation may outgrow the memory."""

    def __init__(self, shares: list[Share], reads: list[Read], parser: Parser) -> None:
        pairs = zip(shares, reads, strict=True)
        self._pieces = [(share, read, span) for share, read in pairs for span in share.pieces]
        self._parser = parser
        self._loaded: Memo[int, list[Stored]] = Memo(_CONTENT_BYTES)
        self._heads: Memo[tuple[int, Span], Raw] = Memo(_HEAD_BYTES)
        self._results: dict[str, JSON] = {}  # of batch items

    def members(self) -> list[Member]:
        members, items = [], []
        for number in range(len(self._pieces)):
            seen: set[Node] = set()
            for position, call in enumerate(self._load(number)):
                if isinstance(call, BatchResult):
                    self._results[call.batch_item] = call.response
                elif isinstance(call, Exchange) and call.batch_item:
                    items.append(member_of(call, (number, position), set()))
                else:
                    members.append(member_of(call, (number, position), seen))
        # What an item of a batch offers shows only with its result.
        return members + [member_of(self.of(item), item.place, set()) for item in items]

    def of(self, member: Member) -> Exchange | Unread:
        call = self._load(member.place[0])[member.place[1]]
        assert not isinstance(call, BatchResult)
        if isinstance(call, Exchange) and call.response is None and call.batch_item in self._results:
            call.response = self._results[call.batch_item]
            call.status = status_of(None, call.response)
        return call

    def _load(self, number: int) -> list[Stored]:
        calls = self._loaded.get(number)
        if calls is None:
            share, read, span = self._pieces[number]
            head = partial(self._head, share.part, read)
            calls = list(load(read(span), head, self._parser, share.source, share.exchanges_before))
            self._loaded.put(number, calls, span[1])
        return calls

    def _head(self, part: int, read: Read, span: Span) -> Raw:
        head = self._heads.get((part, span))
        if head is None:
            self._heads.put((part, span), head := Raw(read(span)), span[1])
        return head
