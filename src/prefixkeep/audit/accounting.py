"""What each call means for the verdict: it was checked, it could hide an edit, or neither."""

from typing import NamedTuple

from prefixkeep.audit.refused_conversations import Endings
from prefixkeep.findings.results import PassedOver, Report
from prefixkeep.rules.judge import Judgement
from prefixkeep.rules.models import Model
from prefixkeep.support.memo import Memo
from prefixkeep.wire.call import Unchecked, Unread
from prefixkeep.wire.errors import FINAL, INVALID
from prefixkeep.wire.exchange import Exchange, Kind

_REMEMBERED = 100_000


class Entry(NamedTuple):
    checked: bool = False
    gap: Unchecked | PassedOver | None = None


class Accounting:
    def __init__(self) -> None:
        self._endings = Endings()
        self._openings: Memo[int, tuple[bytes, ...]] = Memo(_REMEMBERED)  # each conversation's first prefix
        self._strays: Memo[str, bool] = Memo(_REMEMBERED)  # replies in threads whose start was not seen

    def judged(self, exchange: Exchange, judgement: Judgement, conversation: int) -> Entry:
        transcript, newest = judgement.transcript, judgement.newest_checkable
        checked = newest is not None and not newest.doubt
        prefix = (transcript.system.digest, transcript.tools.digest, transcript.tail.digest)
        opening = self._openings.get(conversation)
        if opening is None:
            self._openings.put(conversation, opening := prefix)
        if not exchange.refused and exchange.kind is not Kind.COUNT:
            self._endings.answered(transcript.nodes)

        if not judgement.recipient.model.checks:
            return Entry(gap=PassedOver.NO_CHECK)
        if _is_invalid(exchange):  # it counts if the conversation ends in it
            self._endings.refused(transcript.nodes, exchange.source)
            return Entry(checked)
        if newest is None:
            return Entry()
        if checked:
            return Entry(checked, PassedOver.SAME_URL if judgement.trusts_urls(newest) else None)
        began_earlier = opening == prefix and judgement.all_unknown
        return Entry(gap=PassedOver.BEGAN_EARLIER if began_earlier else Unchecked.UNVERIFIABLE)

    def unread(self, unread: Unread, model: Model) -> Entry:
        if not model.checks:
            return Entry(gap=PassedOver.NO_CHECK)
        if unread.reason is Unchecked.MALFORMED and _is_invalid(unread):
            self._endings.refused_unread(unread.body(), unread.source)
            return Entry()
        return Entry(gap=unread.reason)

    def stray(self, exchange: Exchange, model: Model) -> Entry:
        """It continues a thread whose start was not seen."""
        is_first = not self._strays.get(str(exchange.request.continues))
        self._strays.put(str((exchange.response or {}).get("id")), True)
        if not model.checks:
            return Entry(gap=PassedOver.NO_CHECK)
        is_invalid = exchange.status in INVALID  # after the 404 for an expired thread, a client starts anew
        return Entry(gap=PassedOver.BEGAN_EARLIER if is_first and not is_invalid else Unchecked.THREAD)

    def settle(self, report: Report) -> None:
        for source, count in self._endings.counts().items():
            report.note_unchecked(source, Unchecked.REFUSED.value, count)


def _is_invalid(exchange: Exchange | Unread) -> bool:
    """A token count that is refused ends nothing."""
    return exchange.status in FINAL and exchange.kind is not Kind.COUNT
