"""What a response says about thinking: as findings, and beside our own verdict."""

from prefixkeep.diagnosis.causes import Cause
from prefixkeep.findings.catalog import RULES, Rule, Severity
from prefixkeep.findings.results import Disagreement
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.judge import Judgement, Validity
from prefixkeep.wire import errors
from prefixkeep.wire.errors import Complaint, Fault
from prefixkeep.wire.exchange import Exchange

_DECIDED = (Validity.VALID, Validity.UNCHECKED, Validity.PREFIX, Validity.MODEL)
_RULE_OF_DROP = {
    "organization_binding_mismatch": Rule.ACCOUNT_SWITCH,
    "end_user_binding_mismatch": Rule.ACCOUNT_SWITCH,
    "model_binding_mismatch": Rule.MODEL_SWITCH,
    "prefix_binding_mismatch": Rule.UNEXPLAINED_MISMATCH,
}
_RULE_OF_FAULT = {
    Fault.PREFIX: Rule.UNEXPLAINED_MISMATCH,
    Fault.SIGNATURE: Rule.BAD_SIGNATURE,
    Fault.MODIFIED: Rule.THINKING_RUN_BROKEN,
}
# The findings that account for a refusal. Any edit accounts for a prefix mismatch.
_EXPLAINED_BY: dict[Rule, set[Rule]] = {
    Rule.THINKING_RUN_BROKEN: {Rule.THINKING_RUN_BROKEN, Rule.ASSISTANT_TURN_CHANGED},
    Rule.UNEXPLAINED_MISMATCH: {rule for rule in Rule if RULES[rule].severity is Severity.ERROR}
    - {Rule.BAD_SIGNATURE, Rule.THINKING_RUN_BROKEN},
}


def recorded_causes(
    complaint: Complaint | None, transformations: list[JSON] | None, judgement: Judgement | None
) -> list[Cause]:
    """Returns a cause for the refusal, or one for each reason that the API gives about blocks."""
    if not (complaint or transformations):
        return []
    paths: dict[tuple[Rule, str], list[str]] = {}
    if complaint:
        words = f"{complaint.phrase}. … {complaint.differs}" if complaint.differs else complaint.phrase
        paths[_RULE_OF_FAULT[complaint.fault], f'400, "{words}"'] = [complaint.path]
    for entry in transformations or ():
        said = (_RULE_OF_DROP[entry["reason"]], f"{entry['type']}, {entry['reason']}")
        paths.setdefault(said, []).append(errors.path_in(f"{entry.get('path')}:"))
    ids = {v.slot.path: judgement.id_of(v) for v in judgement.rulings} if judgement and paths else {}
    return [
        Cause(rule, named[0], [ids.get(path, path.encode()) for path in named], recorded=words)
        for (rule, words), named in paths.items()
    ]


def merged(own: list[Cause], recorded: list[Cause], quote: bool) -> list[Cause]:
    """Returns our causes, and those of the response that none of ours accounts for."""
    causes = list(own)
    for theirs in recorded:
        explaining = _EXPLAINED_BY.get(theirs.rule, {theirs.rule})
        cause = next((cause for cause in causes if cause.rule in explaining), None)
        if cause is None and theirs.rule == Rule.THINKING_RUN_BROKEN:
            # What the API has refused is no longer a mere warning.
            for cause in reversed([each for each in causes if each.rule == Rule.REPLAY_ALTERED]):
                cause.rule, cause.blocks = Rule.ASSISTANT_TURN_CHANGED, cause.blocks or theirs.blocks
        if cause is None and theirs.rule == Rule.UNEXPLAINED_MISMATCH:  # blocks behind a broken run fail too
            broken = (cause for cause in causes if cause.rule == Rule.THINKING_RUN_BROKEN)
            cause = next((cause for cause in broken if set(cause.blocks) >= set(theirs.blocks)), None)
        if cause is None:
            causes.append(theirs)
        elif quote:
            cause.recorded = theirs.recorded
    return causes


def disagreements(exchange: Exchange, judgement: Judgement) -> list[Disagreement]:
    if exchange.refused:
        return _on_refusal(exchange, judgement)
    entries = exchange.transformations
    if entries is None or not (entries or judgement.flagged) or _fell_back(exchange):
        return []
    reasons = {str(entry.get("path")): entry["reason"] for entry in entries}
    states = {ruling.slot.path: ruling.validity for ruling in judgement.rulings}
    found = []
    for state in (Validity.PREFIX, Validity.MODEL):
        api = [path for path, reason in reasons.items() if reason == state]
        ours = [path for path, own in states.items() if own is state]
        # A block that the API dropped for another reason never reached this check.
        missed = any(states.get(path) in _DECIDED and states[path] is not state for path in api)
        if missed or any(path not in reasons for path in ours):
            found.append(Disagreement(exchange.source, exchange.index, api, ours, state.value))
    return found


def _on_refusal(exchange: Exchange, judgement: Judgement) -> list[Disagreement]:
    complaint = exchange.complaint
    if complaint is None or complaint.fault is not Fault.PREFIX or judgement.unsure:
        return []
    ours = [own] if (own := errors.mismatch_path(judgement)) else []
    if ours == [complaint.path] or (ours and complaint.path == "messages"):
        return []
    return [Disagreement(exchange.source, exchange.index, [complaint.path], ours, Validity.PREFIX.value)]


def _fell_back(exchange: Exchange) -> bool:
    """Tells whether the entries are those of another model than the one that we judged for."""
    answerer = (exchange.response or {}).get("model")
    return exchange.request.body.fallbacks is not None and answerer != exchange.model
