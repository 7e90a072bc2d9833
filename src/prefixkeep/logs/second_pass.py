"""The second stage: takes the calls of one bundle, in order, through the same auditor as live traffic."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from msgspec import Raw

from prefixkeep.audit.auditor import Auditor, Observation
from prefixkeep.config import Settings
from prefixkeep.findings.results import Problem, Report
from prefixkeep.history.replies import Replies
from prefixkeep.logs.ambiguous import Suspicions
from prefixkeep.logs.inference import Inference
from prefixkeep.logs.ordering import Member, in_order, shuffled_sources
from prefixkeep.logs.scrubbed_signatures import RecordedLedger
from prefixkeep.logs.strands import Deferred, Read, Span, read_content, read_outlines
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
    shuffled: bool
    exchanges_before: int  # in the file's earlier parts
    lines_before: int
    strands: list[Span]


class Judged(NamedTuple):
    report: Report
    suspicions: Suspicions


class _Contents:
    """Fetches a strand's content when its turn comes, since one conversation may outgrow the memory."""

    def __init__(self) -> None:
        self.strands: list[tuple[Share, Read, Span]] = []
        self.left: list[int] = []  # how many calls of each are still to be taken
        self._calls: Memo[int, list[Deferred | Unread]] = Memo(_CONTENT_BYTES)
        self._heads: Memo[tuple[int, Span], Raw] = Memo(_HEAD_BYTES)

    def of(self, member: Member) -> Deferred | Unread:
        calls = self._calls.get(member.strand)
        if calls is None:
            share, read, span = self.strands[member.strand]
            calls = list(read_content(read(span), partial(self._head, share.part, read)))
            self._calls.put(member.strand, calls, span[1])
        return calls[member.position]

    def take(self, member: Member) -> Deferred | Unread:
        call = self.of(member)
        self.left[member.strand] -= 1
        if not self.left[member.strand]:
            self._calls.forget(member.strand)
        return call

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
    members, results = _with_results(members)
    newest_first = {share.source for share in shares if share.newest_first}
    shuffled = {share.source for share in shares if share.shuffled} | shuffled_sources(members, newest_first)
    originals = Replies()
    ledger = RecordedLedger(originals, several_files=len({share.source for share in shares}) > 1)
    auditor = Auditor(settings, ledger, originals)
    inference = Inference(auditor.tracker, ledger, newest_first, shuffled)
    problems = []
    for member in in_order(members, newest_first):
        call, source, index = contents.take(member), member.source, member.index
        if isinstance(call, Unread):
            call.source, call.index = source, index
            auditor.observe(call)
            continue
        if (result := results.get(member.outline.batch_item)) and isinstance(
            held := contents.of(result), Unread
        ):
            call.answer(held.call.response)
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


def _with_results(members: list[Member]) -> tuple[list[Member], dict[int, Member]]:
    """Takes out the results of batches, by key. What each offers, its item now does."""
    results = {each.outline.batch_item: each for each in members if each.outline.is_result}
    calls = [each for each in members if not each.outline.is_result]
    for item in calls if results else ():
        if result := results.get(item.outline.batch_item):
            item.outline.gives, item.outline.unanswered = result.outline.gives, result.outline.unanswered
    return calls, results


def _outlined(shares: list[Share], reads: list[Read]) -> tuple[list[Member], _Contents]:
    members, contents = [], _Contents()
    for share, read in zip(shares, reads, strict=True):
        for strand in share.strands:
            outlines, content = read_outlines(read, strand)
            for position, outline in enumerate(outlines):
                index = share.exchanges_before + outline.index
                members.append(Member(outline, share.source, index, len(contents.strands), position))
            contents.strands.append((share, read, content))
            contents.left.append(len(outlines))
    return members, contents
