"""Everything that there is to say about one request."""

from collections.abc import Collection
from typing import NamedTuple

from prefixkeep.diagnosis.causes import Cause
from prefixkeep.diagnosis.clocks import Clocks
from prefixkeep.diagnosis.crosscheck import merged, recorded_causes
from prefixkeep.diagnosis.failures import find_causes
from prefixkeep.diagnosis.foreign import not_claudes
from prefixkeep.diagnosis.message_causes import name_as_before
from prefixkeep.diagnosis.replays import check_replays, follows_one_change
from prefixkeep.diagnosis.switches import check_switches
from prefixkeep.findings.catalog import Rule
from prefixkeep.history.replies import Replies
from prefixkeep.rules.judge import Judgement
from prefixkeep.support.memo import Memo
from prefixkeep.wire.errors import Fault
from prefixkeep.wire.exchange import Exchange, Kind

_ACCOUNT_FOR_LOSS = (Rule.THINKING_GAP, Rule.THINKING_RUN_BROKEN, Rule.ERROR_HIDDEN)


class Past(NamedTuple):
    """What has been said of the request's conversation so far."""

    rules: Collection[Rule]
    invalid: frozenset[bytes] | set[bytes]


class Diagnosis(NamedTuple):
    causes: list[Cause]
    removed: list[bytes]  # the blocks that the client left out of turns that it sent


class Diagnostician:
    def __init__(self, replies: Replies) -> None:
        self._replies = replies
        self._clocks = Clocks()
        self._rejected: Memo[bytes, int] = Memo(1000)  # how much thinking a history had when it got the 400

    def diagnose(self, exchange: Exchange, judgement: Judgement, past: Past, *, quote: bool) -> Diagnosis:
        """With `quote`, findings repeat what the response says, since it is the API's own."""
        if self._is_uneventful(exchange, judgement):
            checks = judgement.recipient.model.checks
            return Diagnosis(self._clocks.check(judgement.transcript, exchange.time) if checks else [], [])
        causes = find_causes(judgement, self._replies)
        name_as_before(causes, past.rules)
        removed = []
        if exchange.kind is not Kind.COUNT:
            drops_thinking = Rule.THINKING_LOST in past.rules
            replays = check_replays(judgement, self._replies, drops_thinking=drops_thinking)
            removed = [
                block for cause in replays if cause.rule is Rule.THINKING_LOST for block in cause.blocks
            ]
            named = {*past.rules, *(cause.rule for cause in causes)}
            causes += [
                cause
                for cause in replays
                if _is_news(cause, named, past)
                and (not follows_one_change(cause, judgement, self._replies) or drops_thinking)
            ]
        causes += check_switches(judgement)
        if judgement.recipient.model.checks:
            causes += self._clocks.check(judgement.transcript, exchange.time)
        if recorded := recorded_causes(exchange.complaint, exchange.transformations, judgement):
            causes = merged(causes, recorded, quote)
        if refused := next((cause for cause in causes if cause.rule is Rule.BAD_SIGNATURE), None):
            refused.not_claudes = not_claudes(refused.path, judgement, self._replies)
        return Diagnosis(causes + self._hidden_errors(exchange, judgement), removed)

    def _is_uneventful(self, exchange: Exchange, judgement: Judgement) -> bool:
        """Tells whether no check but that for clocks could find anything, as with nearly all requests."""
        transcript = judgement.transcript
        return (
            judgement.is_clean
            and not (exchange.refused or exchange.transformations)
            and not self._replies.unfamiliar_turns(transcript)
            and not (self._rejected and self._rejected.get(transcript.tail.digest))
        )

    def _hidden_errors(self, exchange: Exchange, judgement: Judgement) -> list[Cause]:
        transcript = judgement.transcript
        if exchange.refused:
            if (complaint := exchange.complaint) and complaint.fault is Fault.PREFIX:
                self._rejected.put(transcript.tail.digest, len(transcript.slots))
            return []
        if judgement.failing and exchange.request.behavior == "drop_block":
            detail = "`drop_block` turns the 400 into a silent loss"
            return [Cause(Rule.ERROR_HIDDEN, "thinking.block_binding", detail=detail)]
        rejected = self._rejected.get(transcript.tail.digest)
        if rejected and len(transcript.slots) < rejected:
            detail = "after the 400, the request was sent again with its thinking removed"
            return [Cause(Rule.ERROR_HIDDEN, "messages", detail=detail)]
        return []


def _is_news(replay: Cause, named: set[Rule], past: Past) -> bool:
    if replay.rule is Rule.THINKING_LOST:
        # Taking out thinking that is already invalid is the documented way to recover.
        return not past.invalid.issuperset(replay.blocks) and named.isdisjoint(_ACCOUNT_FOR_LOSS)
    lost_only_calls = replay.change and {item.type for item in replay.change.old} == {"tool_use"}
    return Rule.ASSISTANT_TURN_CHANGED not in named and not (
        lost_only_calls and Rule.CONTENT_REMOVED in named
    )
