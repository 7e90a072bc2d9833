"""Which of a request's findings the repair has cured. Findings are always about what the client sent."""

from collections.abc import Iterable

from prefixkeep.audit.accounting import Entry
from prefixkeep.audit.grid import Blame
from prefixkeep.diagnosis.causes import Cause
from prefixkeep.diagnosis.crosscheck import merged, recorded_causes
from prefixkeep.findings.catalog import Rule, Severity
from prefixkeep.findings.finding import Finding, State
from prefixkeep.findings.repairs import Outcome
from prefixkeep.history.replies import Replies
from prefixkeep.rules.judge import Judgement
from prefixkeep.support.text import show
from prefixkeep.wire.errors import about_thinking

_SENT_INSTEAD = {
    Rule.SYSTEM_CHANGED: "`system` as first sent",
    Rule.TOOLS_CHANGED: "`tools` as first sent",
    Rule.SYSTEM_MESSAGE_MOVED: "the system message in its place",
    Rule.CONTENT_REMOVED: "that content in its place",
    Rule.CONTENT_INSERTED: "the same history as before, from which that content was never gone",
}
_STRIPPED = (
    "the repair had to strip this thinking: it did not see it being made, or it was made behind "
    "an earlier repair that this request cannot carry"
)
_SHOWN = 2000


class Cures:
    def __init__(self, outcome: Outcome, originals: Replies, removed: list[bytes]) -> None:
        """`removed` are the blocks that the client left out."""
        self._outcome, self._originals = outcome, originals
        self.kept: set[bytes] = set()  # the harmed blocks that reached the API valid
        self._keep(removed)

    def causes(self, causes: list[Cause], judgement: Judgement) -> list[Cause]:
        """With the 400 that a retry has kept from the client, and without a loss that did not happen."""
        outcome = self._outcome
        if outcome.changed and not outcome.loses:
            causes = [cause for cause in causes if cause.rule is not Rule.ERROR_HIDDEN]
        complaint = about_thinking(outcome.retried_after) if outcome.retried_after else None
        causes = merged(causes, recorded_causes(complaint, None, judgement), quote=True)
        blamed = {ruling.slot.signature for ruling in judgement.failing}
        blamed |= {slot.signature for _, slot in judgement.flaws}
        stripped = [each.slot for each in judgement.rulings if each.slot.signature in outcome.left_out]
        if stripped and not complaint and blamed.isdisjoint(outcome.left_out):
            causes = [*causes, Cause(Rule.UNEXPLAINED_MISMATCH, stripped[0].path, detail=_STRIPPED)]
        return causes

    def entry(self, entry: Entry) -> Entry:
        """The repair's store knows blocks from before a restart, and those that the client left out."""
        return Entry(checked=True) if self._outcome.newest_checked and not entry.checked else entry

    def settle(self, blame: Blame, opened: list[Finding]) -> None:
        outcome = self._outcome
        curable = {
            each: blocks
            for each, blocks in blame.items()
            if (blocks or each.rule is Rule.THINKING_RUN_BROKEN) and each.severity is not Severity.NOTE
        }
        self._keep({block for blocks in curable.values() for block in blocks})
        cured = [finding for finding, blocks in curable.items() if self._is_cured(finding, blocks)]
        for finding in cured:
            if finding in opened or finding.state is State.REPAIRED:
                finding.state = State.REPAIRED
                finding.sent_instead = _sent_instead(finding, outcome) or finding.sent_instead
        # What was cured before stays so, if another finding accounts for what this request lost.
        if not any(each.state is not State.REPAIRED and each.severity is Severity.ERROR for each in curable):
            for finding in curable.keys() - cured:
                finding.state, finding.sent_instead = State.NEW, None

    def _keep(self, blocks: Iterable[bytes]) -> None:
        for block in blocks if self._outcome.changed else ():
            origin = self._originals.origin(block)
            if origin and origin.slot.signature in self._outcome.sent:
                self.kept.add(block)

    def _is_cured(self, finding: Finding, blocks: list[bytes]) -> bool:
        if finding.recorded or finding.rule is Rule.ACCOUNT_SWITCH:
            return False
        if finding.rule is Rule.REPLAY_ALTERED and not finding.repairable:  # its blocks are valid either way
            return False
        # Blocks that were stripped earlier still fail in the client's view. They are not held against this.
        lost_nothing_new = self._outcome.changed and not self._outcome.loses
        if finding.rule is Rule.THINKING_RUN_BROKEN:
            return lost_nothing_new
        return self.kept.issuperset(blocks) or (
            lost_nothing_new and finding.repairable and finding.severity is Severity.ERROR
        )


def _sent_instead(finding: Finding, outcome: Outcome) -> str | None:
    kept = _SENT_INSTEAD.get(finding.rule, "the turn as it was returned")
    if finding.rule not in (Rule.SYSTEM_CHANGED, Rule.TOOLS_CHANGED):
        return kept
    for message in outcome.appends:
        is_text = isinstance(message["content"], str) or message["content"][0]["type"] == "text"
        if is_text == (finding.rule is Rule.SYSTEM_CHANGED):
            text = show(message)
            return f"{kept}, and {text if len(text) <= _SHOWN else 'a system message with the changes'}"
    return None if finding.sent_instead else kept
