"""Which thinking has to go once the new content is sent."""

from msgspec.structs import replace

from prefixkeep.rules.judge import Judgement, judge


def stale_paths(judgement: Judgement) -> list[str]:
    """Returns the blocks without which the request passes, whatever the account."""
    transcript, recipient, flaws = judgement.transcript, judgement.recipient, judgement.flaws
    if recipient.lets_through and judgement.failing:
        records = [ruling.record for ruling in judgement.rulings]
        judgement = judge(transcript, replace(recipient, lets_through=False), lambda _: records)
    flawed = min((slot.turn for _, slot in flaws), default=transcript.tail.index + 1)
    return [ruling.slot.path for ruling in judgement.rulings if ruling.parts or ruling.slot.turn >= flawed]
