"""Loads a bundle of whole conversations from the spills, puts it in order, and judges it."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from prefixkeep.audit.auditor import Auditor
from prefixkeep.audit.observation import Observation
from prefixkeep.config import Settings
from prefixkeep.findings.results import Report
from prefixkeep.history.memory import History
from prefixkeep.history.parse import Parser
from prefixkeep.logs.ambiguous import Ambiguities
from prefixkeep.logs.inference import Inference
from prefixkeep.logs.ordering import Member, in_order, member_of
from prefixkeep.logs.scrubbed_signatures import RecordedLedger
from prefixkeep.logs.spill import BatchResult, Span, Stored, load
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.prefix import Node
from prefixkeep.support.memo import Memo
from prefixkeep.wire.call import Unread
from prefixkeep.wire.errors import status_of
from prefixkeep.wire.exchange import Exchange

OnObserved = Callable[[Exchange, Observation], None]
ReadPart = Callable[[int, Span], bytes]  # reads from the spill of the part with this number

_CONTENT_BYTES = 32 * 2**20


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
    shares: list[Share], read: ReadPart, settings: Settings, on_observed: OnObserved | None = None
) -> SecondPass:
    newest_first = {share.source for share in shares if share.newest_first}
    ledger = RecordedLedger(several_files=len({share.source for share in shares}) > 1)
    auditor = Auditor(settings, History(ledger=ledger))
    inference = Inference(auditor.tracker, ledger, newest_first)
    calls = _Calls(shares, read, auditor.parser)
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

    def __init__(self, shares: list[Share], read: ReadPart, parser: Parser) -> None:
        self._pieces = [(share, span) for share in shares for span in share.pieces]
        self._read, self._parser = read, parser
        self._loaded: Memo[int, list[Stored]] = Memo(_CONTENT_BYTES)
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
            result = self._results[call.batch_item]
            call.answer(result, status_of(None, result))
        return call

    def _load(self, number: int) -> list[Stored]:
        calls = self._loaded.get(number)
        if calls is None:
            share, span = self._pieces[number]
            read = partial(self._read, share.part)
            calls = list(load(span, read, self._parser, share.source, share.exchanges_before))
            self._loaded.put(number, calls, span[1])
        return calls
