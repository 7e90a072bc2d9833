"""The causes for which blocks fail whose prefix is intact: the thinking before them is not what it was."""

from collections.abc import Iterable

from prefixkeep.diagnosis.causes import Cause, cause_of, ids_of, origin_of
from prefixkeep.findings.catalog import Rule
from prefixkeep.history.replies import Replies
from prefixkeep.rules.judge import Difference, Judgement, Ruling
from prefixkeep.rules.prefix import Slot


def chain_causes(judgement: Judgement, rulings: list[Ruling], replies: Replies) -> list[Cause]:
    if not rulings:
        return []
    sent = set(ids_of(judgement.rulings))
    gaps = [v for v in rulings if v.binding and v.binding.chain.last and v.binding.chain.last not in sent]
    causes = [_gap(judgement, gaps, replies)] if gaps else []
    first_broken = next(ruling for ruling in judgement.rulings if ruling.parts)
    if first_broken is rulings[0] and (not gaps or gaps[0] is not first_broken):
        earlier = judgement.rulings[: judgement.rulings.index(first_broken)]
        if voided := [v for v in earlier if (origin := origin_of(v, replies)) and origin.was_voided]:
            cause = cause_of(
                Rule.ASSISTANT_TURN_CHANGED, voided[0].slot.path, rulings, replies, Difference.CHAIN
            )
            cause.detail, cause.after_fallback = "thinking from before a `fallback` block was sent back", True
        else:
            cause = cause_of(
                Rule.THINKING_RESTORED,
                _restored_path(earlier, first_broken),
                rulings,
                replies,
                Difference.CHAIN,
            )
        causes.append(cause)
    return causes


def _gap(judgement: Judgement, rulings: list[Ruling], replies: Replies) -> Cause:
    """Returns a cause at the place where the block is missing, which is before the block that fails."""
    failing, nodes = rulings[0], judgement.transcript.nodes
    missing = replies.origin(failing.binding.chain.last) if failing.binding else None
    turns = [node for node in nodes[: failing.slot.message + 1] if node.role == "assistant"]
    own = [node for node in turns if missing and node.turn_start == missing.node.turn_start]
    place, where = (own[0], "there") if own else (turns[-2:][0], "about there")
    cause = cause_of(Rule.THINKING_GAP, f"messages.{place.index}", rulings, replies, Difference.CHAIN)
    cause.detail = f"{failing.slot.path} was made after a block that is missing {where}"
    if missing and (redacted := dropped_redacted([missing.slot])):
        cause.detail += f": {redacted}"
    return cause


def _restored_path(earlier: list[Ruling], broken: Ruling) -> str:
    chained = [ruling for ruling in earlier if ruling.binding is None or ruling.binding.checked]
    predecessor = broken.binding.chain.last if broken.binding else b""
    came_between = predecessor and chained[-1].binding and chained[-1].binding.id != predecessor
    return chained[-1 if came_between else 0].slot.path


def dropped_redacted(missing: Iterable[Slot]) -> str | None:
    """Returns the detail for missing blocks that were all `redacted_thinking`, which clients overlook."""
    if {slot.block.type for slot in missing} == {"redacted_thinking"}:
        return "a `redacted_thinking` block was dropped; it is thinking too, and has to be sent back"
    return None
