"""The second stage: takes the calls of one bundle, in order, through the same auditor as live traffic."""

from collections.abc import Callable, Container
from functools import partial
from typing import NamedTuple

from msgspec import Raw

from prefixkeep.audit.auditor import Auditor, Observation
from prefixkeep.audit.recordings.inference import Inference
from prefixkeep.audit.recordings.keys import key_of
from prefixkeep.audit.recordings.precedence import Member, in_order, shuffled_sources
from prefixkeep.audit.recordings.stand_ins import RecordedLedger
from prefixkeep.audit.recordings.strands import Deferred, Read, Span, read_content, read_outlines, unpacked
from prefixkeep.audit.recordings.suspicions import Suspicions
from prefixkeep.config import Settings
from prefixkeep.findings.results import Problem, Report
from prefixkeep.ledger.originals import Originals
from prefixkeep.rules.canonical import Malformed
from prefixkeep.support.memo import Memo
from prefixkeep.wire.call import Unread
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
    lines_before: int
    strands: list[Span]


class Judged(NamedTuple):
    report: Report
    suspicions: Suspicions


class _Linking(Container[str]):
    """The signatures that some file replays without having the reply."""

    def __init__(self, members: list[Member]) -> None:
        needed: dict[str, set[int]] = {}
        for member in members:
            needed.setdefault(member.source, set()).update(unpacked(member.outline.needs))
        for member in members:
            needed[member.source].difference_update(member.outline.gives)
        self._keys: set[int] = set().union(*needed.values())

    def __contains__(self, signature: object) -> bool:
        return key_of(str(signature)) in self._keys


class _Contents:
    """Fetches a strand's content when its turn comes, since one conversation may outgrow the memory."""

    def __init__(self) -> None:
        self.strands: list[tuple[Share, Read, Span]] = []
        self._calls: Memo[int, list[Deferred | Unread]] = Memo(_CONTENT_BYTES)
        self._heads: Memo[tuple[int, Span], Raw] = Memo(_HEAD_BYTES)

    def of(self, member: Member) -> Deferred | Unread:
        calls = self._calls.get(member.strand)
        if calls is None:
            share, read, span = self.strands[member.strand]
            calls = list(read_content(read(span), partial(self._head, share.part, read)))
            self._calls.put(member.strand, calls, span[1])
        return calls[member.position]

    def _head(self, part: int, read: Read, span: Span) -> Raw:
        head = self._heads.get((part, span))
        if head is None:
            self._heads.put((part, span), head := Raw(read(span)), span[1])
        return head


def judge_bundle(
    shares: list[Share], reads: list[Read], settings: Settings, on_observed: OnObserved | None = None
) -> Judged:
    """`reads` has the reader of each share's spill."""
    members, contents = _outlined(shares, reads)
    newest_first = {share.source for share in shares if share.newest_first}
    is_one_file = len({share.source for share in shares}) == 1
    originals = Originals()
    ledger = RecordedLedger(originals, frozenset() if is_one_file else _Linking(members))
    auditor = Auditor(settings, ledger, originals)
    inference = Inference(auditor.tracker, ledger, newest_first, shuffled_sources(members, newest_first))
    problems = []
    for member in in_order(members, newest_first):
        call, source, index = contents.of(member), member.source, member.index
        if isinstance(call, Unread):
            call.source, call.index = source, index
            auditor.observe(call)
            continue
        try:
            exchange = call.exchange(auditor.parser.parse(call.body), source, index)
        except Malformed as error:
            unread, share = call.unread(source, index), contents.strands[member.strand][0]
            if (unread.status or 0) >= 400:  # the API could not read it either
                auditor.observe(unread)
            else:
                line = call.line and call.line + share.lines_before
                problems.append(Problem(source, f"{call.place}{error}", line))
            continue
        traced = inference.prepare(exchange)
        if observation := auditor.observe(exchange):
            inference.note(exchange, observation, traced)
            if on_observed:
                on_observed(exchange, observation)
    report = auditor.report()
    report.problems = problems
    return Judged(report, inference.finish(report))


def _outlined(shares: list[Share], reads: list[Read]) -> tuple[list[Member], _Contents]:
    members, contents = [], _Contents()
    for share, read in zip(shares, reads, strict=True):
        for strand in share.strands:
            outlines, content = read_outlines(read, strand)
            for position, outline in enumerate(outlines):
                index = share.exchanges_before + outline.index
                members.append(Member(outline, share.source, index, len(contents.strands), position))
            contents.strands.append((share, read, content))
    return members, contents
