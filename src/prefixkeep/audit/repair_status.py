"""Which of a request's findings the repair has cured. Findings are always about what the client sent."""

from prefixkeep.audit.accounting import Accounted
from prefixkeep.audit.observation import Blame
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
    Rule.CONTENT_INSERTED: "the same history as before",
    Rule.FIRST_MESSAGE_CHANGED: "that message as first sent, and the new version in the newest user turn",
    Rule.MESSAGE_CHANGED: "that message as first sent, and any new version in the newest user turn",
    Rule.TOOL_RESULT_CHANGED: "the results as first sent, for the API to clear",
}
_STRIPPED = (
    "the repair had to strip this thinking: it did not see it being made, or it was made behind "
    "an earlier repair that this request cannot carry"
)
_KEEP_UP = (
    "send the whole conversation through one repair store, and give repair rules only to a client that needs "
    "them; a lasting system message or server compaction ends what a rule has begun"
)
_SHOWN = 2000


class RepairStatus:
    def __init__(
        self, outcome: Outcome, judgement: Judgement, replies: Replies, removed: list[bytes]
    ) -> None:
        """`removed` are the blocks that the client left out."""
        self._outcome, self._judgement = outcome, judgement
        self.kept: set[bytes] = set()  # the blocks that the model would not have read without the repair
        self.stripped: list[bytes] = []  # they may be valid in the client's own view
        if outcome.newly_missing:
            gone = outcome.newly_missing
            self.stripped = [
                judgement.id_of(each) for each in judgement.rulings if each.slot.signature in gone
            ]
        if outcome.changed:
            missing, origins = outcome.missing, zip(removed, map(replies.origin, removed), strict=True)
            self.kept = {
                judgement.id_of(each) for each in judgement.failing if each.slot.signature not in missing
            }
            self.kept |= {
                block for block, origin in origins if origin and origin.slot.signature in outcome.restored
            }

    def causes(self, causes: list[Cause]) -> list[Cause]:
        """Adds the 400 that a retry kept from the client, and takes out a loss that did not happen."""
        outcome, judgement = self._outcome, self._judgement
        if outcome.loses_nothing:
            return [cause for cause in causes if cause.rule is not Rule.ERROR_HIDDEN]
        complaint = about_thinking(outcome.retried_after) if outcome.retried_after else None
        causes = merged(causes, recorded_causes(complaint, None, judgement), quote=True)
        if complaint or not outcome.newly_missing:
            return causes
        blamed = {ruling.slot.signature for ruling in judgement.failing}
        blamed |= {slot.signature for _, slot in judgement.flaws}
        stripped = [each.slot for each in judgement.rulings if each.slot.signature in outcome.newly_missing]
        if stripped and blamed.isdisjoint(outcome.newly_missing):
            path, blocks = stripped[0].path, list(self.stripped)
            causes = [*causes, Cause(Rule.UNEXPLAINED_MISMATCH, path, blocks, detail=_STRIPPED, fix=_KEEP_UP)]
        return causes

    def entry(self, entry: Accounted) -> Accounted:
        """Counts the request as checked if the repair checked it, since its store knows more blocks."""
        return Accounted(checked=True) if self._outcome.newest_checked and not entry.checked else entry

    def settle(self, blame: Blame, opened: list[Finding]) -> None:
        curable = {
            each: blocks
            for each, blocks in blame.items()
            if (blocks or each.rule is Rule.THINKING_RUN_BROKEN) and each.severity is not Severity.NOTE
        }
        cured = [finding for finding, blocks in curable.items() if self._is_cured(finding, blocks)]
        for finding in cured:
            if finding in opened:
                finding.state, finding.sent_instead = State.REPAIRED, _sent_instead(finding, self._outcome)
                finding.repairable, finding.needs_rule = True, False
        # What was cured before stays so, if an incurable finding accounts for what this request lost.
        is_accounted_for = any(not each.repairable and each.severity is Severity.ERROR for each in curable)
        for finding in curable.keys() - cured:
            if not (finding.repairable and is_accounted_for):
                finding.state, finding.sent_instead = State.NEW, None

    def _is_cured(self, finding: Finding, blocks: list[bytes]) -> bool:
        if finding.recorded or finding.rule is Rule.ACCOUNT_SWITCH:
            return False
        if not self._outcome.changed:  # the client has come back to what an earlier repair sent
            return finding.rule is Rule.THINKING_RESTORED and self._outcome.newest_checked
        if finding.rule is Rule.REPLAY_ALTERED:  # its blocks are valid either way
            return finding.repairable and self._outcome.loses_nothing
        if finding.severity is not Severity.ERROR:
            return self.kept.issuperset(blocks)
        # Blocks that were stripped earlier still fail in the client's view. They are not held against this.
        return self._outcome.loses_nothing and (finding.repairable or self.kept.issuperset(blocks))


def _sent_instead(finding: Finding, outcome: Outcome) -> str:
    kept = _SENT_INSTEAD.get(finding.rule, "the turn as it was returned")
    for message in outcome.appends:
        is_text = isinstance(message["content"], str) or message["content"][0]["type"] == "text"
        if finding.rule is (Rule.SYSTEM_CHANGED if is_text else Rule.TOOLS_CHANGED):
            text = show(message)
            return f"{kept}, and {text if len(text) <= _SHOWN else 'a system message with the changes'}"
    return kept
