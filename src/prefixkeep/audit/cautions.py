"""What is worth a word although no block failed: lost or altered turns, switches, a clock in the prefix."""

import re
from bisect import bisect_left
from datetime import date

from prefixkeep.audit.causes import Cause
from prefixkeep.audit.edits import Edit, Unit
from prefixkeep.audit.excerpts import clip
from prefixkeep.audit.origins import Origins, Reply, shares_content
from prefixkeep.rules.canonical import encode
from prefixkeep.rules.content import THINKING_TYPES
from prefixkeep.rules.judge import Doubt, Judgement, State
from prefixkeep.rules.memo import Memo
from prefixkeep.rules.prefix import Link, Transcript

_MINUTES = re.compile(r":\d\d")
_TIME = r"-\d\d[T ]\d\d:\d\d|\b\d\d?:\d\d:\d\d\b|\b[Tt]ime(?: is|:) (?:now )?\d\d?:\d\d"


def check_replays(judgement: Judgement, origins: Origins) -> tuple[list[Cause], Reply | None]:
    """Compares each assistant turn with the reply recorded at its place. Also gives the last such reply."""
    transcript = judgement.transcript
    links = transcript.links
    ending_in, final = origins.ending_in.get, len(links) - 1
    lost = Cause("thinking-lost", "")
    altered: list[Cause] = []
    latest = None
    for link in links[transcript.start :]:
        if link.role != "assistant" or (link.index < final and links[link.index + 1].role == "assistant"):
            continue
        reply = ending_in(link.digest)
        if reply is None:
            if reply := _earlier_version(link, judgement, origins):
                if not altered and reply.checked:
                    altered.append(_alteration(reply, link))
            elif (reply := _rebuilt_from(link, origins)) is None:
                continue
        latest = reply
        if link.turn_thinking < reply.link.turn_thinking and reply.checked:
            sent = {slot.signature for each in links[link.turn : link.index + 1] for slot in each.slots}
            lost.blocks += [
                id_
                for id_, signature in zip(reply.ids, reply.signatures, strict=True)
                if signature not in sent
            ]
            lost.path = lost.path or f"messages.{link.index}"
    return altered + ([lost] if lost.blocks else []), latest


def _earlier_version(link: Link, judgement: Judgement, origins: Origins) -> Reply | None:
    for reply in origins.answering.get(link.turn_start) or ():
        if link.slots:
            first = bisect_left(judgement.verdicts, link.index, key=lambda verdict: verdict.slot.message)
            if (binding := judgement.verdicts[first].binding) and binding.id in reply.ids:
                return reply
        elif shares_content(reply.link.message, link.message):
            return reply
    return None


def _rebuilt_from(link: Link, origins: Origins) -> Reply | None:
    """A turn in the client's own words stands where every reply had thinking."""
    replies = origins.answering.get(link.turn_start) or []
    if replies and not link.turn_thinking and all(reply.ids for reply in replies):
        return replies[0]
    return None


def _alteration(reply: Reply, link: Link) -> Cause:
    old, new = (
        [Unit(each, block) for block in each.message.blocks if block.type not in THINKING_TYPES]
        for each in (reply.link, link)
    )
    while old and new and old[0].block.digest == new[0].block.digest:
        old, new = old[1:], new[1:]
    while old and new and old[-1].block.digest == new[-1].block.digest:
        old, new = old[:-1], new[:-1]
    path = new[0].path if new else f"messages.{link.index}"
    return Cause("replay-altered", path, edit=Edit("replay-altered", path, old, new))


def check_switches(judgement: Judgement) -> list[Cause]:
    reader = judgement.reader
    causes: dict[str, Cause] = {}

    def add(rule: str, path: str, block: bytes, detail: str) -> None:
        causes.setdefault(rule, Cause(rule, path, detail=detail)).blocks.append(block)

    for verdict in judgement.exceptions:
        if (binding := verdict.binding) and verdict.state is State.MODEL:
            add(
                "model-switch",
                verdict.slot.path,
                binding.id,
                f"{reader.model.id} does not read {binding.model}",
            )
        elif binding and verdict.state is State.ORGANIZATION:
            add(
                "account-switch",
                verdict.slot.path,
                binding.id,
                f"{binding.model} binds thinking to the account",
            )
        elif binding and verdict.parts and verdict.doubt is Doubt.PAIR:
            detail = (
                f"the prefix has changed, but it is not known whether {reader.model.id} checks these blocks"
            )
            causes.setdefault("unjudged", Cause("model-switch", verdict.slot.path, detail=detail))
    if reader.account and not reader.same_account:
        for verdict in judgement.verdicts:
            binding = verdict.binding
            if (
                binding
                and binding.account not in ("", reader.account)
                and reader.models.find(binding.model).account_bound
            ):
                add(
                    "account-switch",
                    verdict.slot.path,
                    binding.id,
                    f"{binding.model} binds thinking to the account",
                )
    return list(causes.values())


class Clocks:
    """Finds today's date or a time in the parts of a prefix that every block is bound to."""

    def __init__(self) -> None:
        self._searched: Memo[bytes, bool] = Memo(10_000)

    def check(self, transcript: Transcript, time: str | None) -> list[Cause]:
        if not transcript.links:
            return []
        first = transcript.links[0]
        parts = {
            "system": transcript.system.digest,
            "tools": transcript.tools.digest,
            "messages.0": first.digest,
        }
        for path, digest in parts.items():
            if self._searched.get(digest):
                continue
            self._searched.put(digest, True)
            if path == "messages.0":
                text = "\n".join(block.data["text"] for block in first.message.blocks if block.type == "text")
            else:
                text = (
                    transcript.system.text if path == "system" else encode(transcript.tools.by_name).decode()
                )
            today = _day_of(time)
            likely = str(today.year) in text or _MINUTES.search(text)  # far quicker than the pattern
            if likely and (match := re.search(f"{_TIME}|{_spellings(today)}", text)):
                start = max(match.start() - 40, 0)
                shown = ("…" if start else "") + clip(text[start:], match.end() - start + 30)
                return [Cause("volatile-prefix", path, diff=("", shown))]
        return []


def _day_of(time: str | None) -> date:
    try:
        return date.fromisoformat((time or "")[:10])
    except ValueError:
        return date.today()


def _spellings(day: date) -> str:
    d, m, y, name = f"0?{day.day}", f"0?{day.month}", day.year, f"{day:%b}[a-z]*\\.?"
    numeric = f"{y}[-/]{m}[-/]{d}|{m}/{d}/{y}|{d}[./]{m}[./]{y}"
    return rf"\b(?:{numeric}|{name} {d}\w*,? {y}|{d}\w* {name},? {y})(?!\d)"
