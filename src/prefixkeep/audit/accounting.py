"""What each call means for the verdict: it was checked, it could hide an edit, or neither."""

from typing import NamedTuple

from prefixkeep.audit.costs import Bill
from prefixkeep.audit.refused_conversations import RefusedConversations
from prefixkeep.findings.results import PassedOver, Refused, Report
from prefixkeep.history.replies import ConversationId
from prefixkeep.history.tree import Tree
from prefixkeep.rules.judge import Judgement
from prefixkeep.rules.models import Model
from prefixkeep.rules.prefix import Transcript
from prefixkeep.support.memo import Memo
from prefixkeep.wire.call import Unchecked, Unread
from prefixkeep.wire.errors import FINAL, INVALID, Fault
from prefixkeep.wire.exchange import Exchange, Kind

_REMEMBERED = 100_000


class Accounted(NamedTuple):
    checked: bool = False
    gap: Unchecked | PassedOver | None = None


_CHECKED, _NOTHING_TO_CHECK, _NO_CHECK = Accounted(True), Accounted(), Accounted(gap=PassedOver.NO_CHECK)


class Accounting:
    def __init__(self, tree: Tree, emulated: bool) -> None:
        self._emulated = emulated
        self._refused = RefusedConversations(tree)
        self._strays: Memo[str, bool] = Memo(_REMEMBERED)  # replies in threads whose start was not seen

    def judged(self, exchange: Exchange, judgement: Judgement, conversation: ConversationId) -> Accounted:
        transcript, newest = judgement.transcript, judgement.walk.newest_checkable
        checked = newest is not None and not newest.doubt
        if conversation.opening is None:
            conversation.opening = _digests(transcript) if judgement.replayed and not checked else ()
        if self._refused.open and not exchange.refused and exchange.kind is not Kind.COUNT:
            self._refused.answered(transcript.tail)

        if not judgement.recipient.model.checks:
            return _NO_CHECK
        if exchange.refused and _is_invalid(exchange):  # it counts if the conversation ends in it
            is_edit = exchange.complaint is not None and exchange.complaint.fault is not Fault.SIGNATURE
            request = Refused(exchange.source, exchange.index, is_edit and self._emulated)
            self._refused.refused(transcript.nodes, request)
            return Accounted(checked)
        if newest is None:
            return _NOTHING_TO_CHECK
        if checked:
            return Accounted(True, PassedOver.SAME_URL) if judgement.trusts_urls(newest) else _CHECKED
        began_earlier = judgement.all_unknown and conversation.opening == _digests(transcript)
        return Accounted(gap=PassedOver.BEGAN_EARLIER if began_earlier else Unchecked.UNVERIFIABLE)

    def unread(self, unread: Unread, model: Model) -> Accounted:
        if not model.checks:
            return _NO_CHECK
        if unread.reason is Unchecked.MALFORMED and _is_invalid(unread):
            before, behind = unread.history()
            self._refused.refused(before, Refused(unread.source, unread.index), behind)
            return Accounted()
        return Accounted(gap=unread.reason)

    def stray(self, exchange: Exchange, model: Model) -> Accounted:
        """Accounts for a request that continues a thread whose start was not seen."""
        is_first = not self._strays.get(str(exchange.request.continues))
        self._strays.put(str((exchange.response or {}).get("id")), True)
        if not model.checks:
            return _NO_CHECK
        is_invalid = exchange.status in INVALID  # after the 404 for an expired thread, a client starts anew
        return Accounted(gap=PassedOver.BEGAN_EARLIER if is_first and not is_invalid else Unchecked.THREAD)

    def settle(self, report: Report) -> None:
        report.refused = self._refused.latest()
        for source, count in self._refused.counts().items():
            report.note_unchecked(source, Unchecked.REFUSED.value, count)


def with_cache_checked(entry: Accounted, bill: Bill) -> Accounted:
    """Under `--check-cache` a request counts as checked by its comparison with the one before it."""
    if isinstance(entry.gap, Unchecked) or entry.gap is PassedOver.BEGAN_EARLIER:
        return entry
    if bill.compared:
        return Accounted(True, entry.gap)
    node = bill.prompt.tail.parent  # the last message may be a prefill
    while node is not None and node.role != "assistant":
        node = node.parent
    return Accounted(gap=Unchecked.CACHE) if node else entry


def _digests(transcript: Transcript) -> tuple[bytes, ...]:
    return transcript.system.digest, transcript.tools.digest, transcript.tail.digest


def _is_invalid(exchange: Exchange | Unread) -> bool:
    """Tells whether the refusal ends its conversation, which that of a token count does not."""
    return exchange.status in FINAL and exchange.kind is not Kind.COUNT
