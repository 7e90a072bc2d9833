"""Makes a finding of a cause, and gives it its effect and its remedies."""

from functools import cached_property

from msgspec.structs import replace

from prefixkeep.changes.change import ChangeKind, How
from prefixkeep.changes.plan import for_recurrence
from prefixkeep.changes.prompts import keeps_every_line
from prefixkeep.changes.repair_rules import RepairRules
from prefixkeep.changes.situation import Situation, left_alone
from prefixkeep.diagnosis.causes import Cause, ids_of
from prefixkeep.diagnosis.fix_wording import worded
from prefixkeep.diagnosis.places import Place
from prefixkeep.diagnosis.remedies import remedies_of
from prefixkeep.diagnosis.repairable import needs_rule, repair_size, situation_of
from prefixkeep.findings.catalog import RULES, Rule, Severity
from prefixkeep.findings.finding import Action, Finding, Remedy
from prefixkeep.rules.judge import Judgement
from prefixkeep.wire.call import Unread
from prefixkeep.wire.exchange import Exchange, Kind

_HOW = {
    How.MERGED: "several assistant turns were merged into one, and what stood between them now follows it",
    How.SPLIT: "one assistant turn was split into several",
    How.REWRITTEN: "the turn says the same, but is spaced, cut into blocks or ordered differently",
    How.HOISTED: "it is now part of the top-level `system`",
    How.TOOL_ROUNDS: "tool calls and their results were taken out",
    How.OVERLAP: "two calls overlapped on one history, so a reply was made without what the other added",
}


def describe(cause: Cause, source: str, index: int, model: str) -> Finding:
    entry = RULES[cause.rule]
    finding = Finding(entry.name, entry.severity, source, [index], cause.path, title=entry.title, model=model)
    finding.detail, finding.inferred = _detail(cause), cause.inferred
    finding.advise([Remedy(Action.BY_HAND, entry.fix)])
    return finding


class Adviser:
    """Gives the findings of one request their remedies.

    A finding's diff and its remedies describe its first request, unless a later one is the first that the
    repair cannot cure.
    """

    def __init__(
        self, exchange: Exchange, judgement: Judgement, rules: RepairRules, causes: list[Cause], restart: int
    ) -> None:
        """`restart` is how many messages the conversation had at its latest edit without a cure."""
        self._exchange, self._judgement, self._rules, self._causes = exchange, judgement, rules, causes
        self.restart = restart
        self._advised: set[Finding] = set()
        is_other_kind = left_alone(exchange.kind, bool(exchange.request.body.thread))
        self._is_left_alone = bool(is_other_kind) or not judgement.recipient.model.checks

    @cached_property
    def _situation(self) -> Situation:
        return situation_of(self._exchange.request.body, self._judgement, self._rules, self._causes)

    def advise(self, finding: Finding, cause: Cause, places: list[Place], is_new: bool) -> None:
        newest, is_first = b"".join(cause.blocks[-1:]), finding not in self._advised
        if cause.stripped:  # an edit before the newest such turn is a change too
            newest += cause.stripped[-1][0].digest
        if not is_new and not (cause.since_last_reply and (newest != finding.newest_block or not is_first)):
            return  # blocks go on failing, but nothing more has changed
        self._advised.add(finding)
        finding.newest_block = newest
        if is_new and is_first:
            finding.repairable = self._is_cured(finding, cause) and not self._is_stripped_anyway(cause)
            self._give_remedies(finding, cause)
        elif finding.repairable and not (self._is_cured(finding, cause) or _is_bystander(cause, places)):
            finding.repairable = False
            self._give_remedies(finding, cause)
            self._show_instead(finding, cause, places)
        if not is_new:
            finding.advise(for_recurrence(finding.remedies))
        if self._rules.calls and cause.since_last_reply and self._has_no_cure(cause):
            self.restart = self._judgement.transcript.tail.index + 1

    def _show_instead(self, finding: Finding, cause: Cause, places: list[Place]) -> None:
        own_path = self._exchange.own_path
        if shown := [
            replace(each.excerpt, path=own_path(each.excerpt.path)) for each in places if each.excerpt
        ]:
            if shown != finding.changes and finding.requests[0] != self._exchange.index:
                later = "this is the change of a later request, the first that cannot be appended"
                finding.detail = "; ".join(filter(None, [_detail(cause), later]))
            finding.changes, finding.before, finding.after = shown, shown[0].before, shown[0].after

    def _is_cured(self, finding: Finding, cause: Cause) -> bool:
        size = None if self._is_left_alone else repair_size(cause, self._judgement, self._situation)
        finding.appended += size or 0
        return size is not None and finding.appended <= self._situation.budget

    def _is_stripped_anyway(self, cause: Cause) -> bool:
        """Tells whether another edit, which has no cure, costs the same thinking."""
        gone = cause.change.old if cause.change and cause.change.kind is ChangeKind.REMOVED else ()
        if any(item.type == "tool_use" and item.message < self.restart for item in gone):
            return True  # no call from before a fresh start is put back
        newest = set(ids_of(self._judgement.failing[-1:]))
        others = (each for each in self._causes if each.part is None or newest.issubset(each.blocks))
        return any(each is not cause and each.since_last_reply and self._has_no_cure(each) for each in others)

    def _has_no_cure(self, cause: Cause) -> bool:
        is_error = RULES[cause.rule].severity is Severity.ERROR
        return is_error and repair_size(cause, self._judgement, self._situation) is None

    def _give_remedies(self, finding: Finding, cause: Cause) -> None:
        judgement, situation = self._judgement, self._situation
        finding.advise(worded(remedies_of(cause, judgement, situation), cause, self._exchange, situation))
        if not (finding.repairable or self._is_left_alone):
            finding.needs_rule = needs_rule(cause, judgement, situation)


def _is_bystander(cause: Cause, places: list[Place]) -> bool:
    """Tells whether it is other lines of the prompt that take something out, and not these."""
    takers = [place for place in cause.places if not keeps_every_line(place.old_lines, place.new_lines)]
    return cause.rule is Rule.SYSTEM_CHANGED and bool(takers) and not any(place in places for place in takers)


def outcome(cause: Cause, judgement: Judgement | None, call: Exchange | Unread) -> str:
    """Returns what happens to the blocks that it harms. `{blocks}` stands for their count."""
    recipient = judgement.recipient if judgement else None
    if cause.rule in (Rule.BAD_SIGNATURE, Rule.THINKING_RUN_BROKEN):
        return "a 400 on every account, also under `drop_block`"
    if cause.rule is Rule.THINKING_LOST:
        return "{blocks} lost; no error, but the model has to work its reasoning out again"
    if cause.rule in (Rule.MODEL_SWITCH, Rule.ACCOUNT_SWITCH) and cause.blocks:
        certain = cause.rule is Rule.MODEL_SWITCH or cause.recorded or (recipient and recipient.same_account)
        return "{blocks} dropped without an error" + ("" if certain else ", unless both keys are one account")
    if RULES[cause.rule].severity is not Severity.ERROR:
        return ""
    behavior = call.request.behavior if isinstance(call, Exchange) else None
    was_dropped = (cause.recorded or "").startswith("thinking_dropped")
    if was_dropped or behavior == "drop_block" or (behavior is None and call.kind is Kind.BATCH):
        return "{blocks} invalid; dropped, so the model loses that reasoning"
    if behavior == "error" or (recipient and recipient.model.always_enforces):
        return "{blocks} invalid; a 400 on every account"
    return "{blocks} invalid; a 400, or reasoning about content that has changed"


def _detail(cause: Cause) -> str | None:
    if cause.detail or (edit := cause.change) is None:
        return cause.detail
    if edit.how is How.REORDERED or (edit.kind is ChangeKind.MOVED and not edit.how):
        return f"moved from {edit.old[0].path} to {edit.new[0].path}"
    if cause.rule in (Rule.HISTORY_TRIMMED, Rule.HISTORY_SUMMARIZED) and edit.old:
        first, last = edit.old[0].message, edit.old[-1].message
        return f"{last - first + 1} earlier messages are gone" if last > first else None
    return _HOW.get(edit.how)
