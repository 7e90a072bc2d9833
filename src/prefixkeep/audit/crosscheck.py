"""Our verdict beside the API's own, where a response holds one."""

from prefixkeep.audit.causes import Cause
from prefixkeep.audit.results import Disagreement
from prefixkeep.rules.judge import Judgement, State
from prefixkeep.wire import errors
from prefixkeep.wire.exchange import Exchange

_DECIDED = (State.VALID, State.UNCHECKED, State.PREFIX, State.MODEL)


def crosscheck(exchange: Exchange, judgement: Judgement) -> tuple[list[Cause], list[Disagreement]]:
    if exchange.refused:
        return _check_refusal(exchange, judgement)
    entries = exchange.transformations
    if entries is None or not (entries or judgement.exceptions):
        return [], []
    reasons = {str(entry.get("path")): entry["reason"] for entry in entries}
    states = {verdict.slot.path: verdict.state for verdict in judgement.verdicts}
    disagreements = []
    for state in () if _fell_back(exchange) else (State.PREFIX, State.MODEL):
        api = [path for path, reason in reasons.items() if reason == state]
        ours = [path for path, own in states.items() if own is state]
        # A block that the API dropped for another reason never reached this check.
        missed = any(states.get(path) in _DECIDED and states[path] is not state for path in api)
        if missed or any(path not in reasons for path in ours):
            disagreements.append(Disagreement(exchange.source, exchange.index, api, ours, state.value))
    named = [path for path, reason in reasons.items() if reason == State.PREFIX]
    return _unexplained(named, judgement), disagreements


def _check_refusal(exchange: Exchange, judgement: Judgement) -> tuple[list[Cause], list[Disagreement]]:
    message = exchange.error
    path = errors.path_in(message)
    if errors.DIFFERENT_CONVERSATION not in message:
        for text, rule in (
            (errors.BAD_SIGNATURE, "bad-signature"),
            (errors.CANNOT_BE_MODIFIED, "thinking-run-broken"),
        ):
            if text in message and not judgement.flaws:
                return [Cause(rule, path, detail="the API refused this block")], []
        return [], []
    ours = [own] if (own := errors.mismatch_path(judgement)) else []
    differs = ours != [path] and not judgement.unsure and (path != "messages" or not ours)
    disagreement = Disagreement(exchange.source, exchange.index, [path], ours, State.PREFIX.value)
    return _unexplained([path], judgement), [disagreement] if differs else []


def _unexplained(paths: list[str], judgement: Judgement) -> list[Cause]:
    if not paths or judgement.failing:
        return []
    ids = {v.slot.path: judgement.id_of(v) for v in judgement.verdicts}
    return [Cause("unexplained-mismatch", paths[0], [ids.get(path, path.encode()) for path in paths])]


def _fell_back(exchange: Exchange) -> bool:
    """Then the entries are those of another model than the one that we judged for."""
    return (
        exchange.request.body.fallbacks is not None
        and (exchange.response or {}).get("model") != exchange.model
    )
