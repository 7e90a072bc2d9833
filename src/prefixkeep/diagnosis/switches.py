"""Blocks that meet another model or another account."""

from prefixkeep.diagnosis.causes import Cause, ids_of
from prefixkeep.diagnosis.places import Place
from prefixkeep.findings.catalog import Rule
from prefixkeep.rules.judge import Doubt, Judgement, Ruling, Validity


def check_switches(judgement: Judgement) -> list[Cause]:
    reader, flagged = judgement.recipient.model.id, judgement.flagged
    unread = [ruling for ruling in flagged if ruling.validity is Validity.MODEL]
    unjudged = [ruling for ruling in flagged if ruling.parts and ruling.doubt is Doubt.PAIR]
    causes = []
    if unread:
        causes.append(_cause(Rule.MODEL_SWITCH, unread, f"{reader} does not read {_maker(unread)}"))
    if moved := _from_other_accounts(judgement):
        causes.append(_cause(Rule.ACCOUNT_SWITCH, moved, f"{_maker(moved)} binds thinking to the account"))
    if unjudged:
        detail = f"the prefix has changed, but it is not known whether {reader} checks these blocks"
        causes.append(Cause(Rule.MODEL_SWITCH, unjudged[0].slot.path, detail=detail, places=[Place(detail)]))
    return causes


def _from_other_accounts(judgement: Judgement) -> list[Ruling]:
    recipient = judgement.recipient
    if recipient.same_account or not recipient.account:
        return [ruling for ruling in judgement.flagged if ruling.validity is Validity.ORGANIZATION]
    # An observer sees only that the key has changed.
    return [
        ruling
        for ruling in judgement.rulings
        if (binding := ruling.binding)
        and binding.account not in ("", recipient.account)
        and recipient.models.find(binding.model).account_bound
    ]


def _cause(rule: Rule, rulings: list[Ruling], detail: str) -> Cause:
    return Cause(rule, rulings[0].slot.path, ids_of(rulings), detail=detail, places=[Place(detail)])


def _maker(rulings: list[Ruling]) -> str:
    return next(ruling.binding.model for ruling in rulings if ruling.binding)
