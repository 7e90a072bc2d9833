"""A date or a time in the prefix, which becomes an edit when the clock moves on."""

import re
from datetime import date

from prefixkeep.diagnosis.causes import Cause
from prefixkeep.diagnosis.places import Place, needles_in
from prefixkeep.findings.catalog import Rule
from prefixkeep.findings.finding import Excerpt
from prefixkeep.rules.canonical import encode
from prefixkeep.rules.prefix import Transcript
from prefixkeep.support.memo import Memo
from prefixkeep.support.regex import lazy_regex
from prefixkeep.support.text import clip, sentences

_MINUTES = lazy_regex(r":\d\d")
_TIME = r"-\d\d[T ]\d\d:\d\d|\b\d\d?:\d\d:\d\d\b|\b[Tt]ime(?: is|:) (?:now )?\d\d?:\d\d"


class Clocks:
    """Finds today's date or a time in the parts of a prefix that every block is bound to."""

    def __init__(self) -> None:
        self._searched: Memo[bytes | int, bool] = Memo(10_000)

    def check(self, transcript: Transcript, time: str | None) -> list[Cause]:
        first, searched = transcript.first, self._searched.get
        system, tools, opening = transcript.system.digest, transcript.tools.digest, hash(first.text)
        if first.index < 0 or (searched(opening) and searched(system) and searched(tools)):
            return []
        parts: dict[str, bytes | int] = {"system": system, "tools": tools, "messages.0": opening}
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
            has_year = "20" in text and str(_day_of(time).year) in text
            likely = has_year or _MINUTES.search(text)  # far quicker than the pattern
            if likely and (match := re.search(f"{_TIME}|{_spellings(_day_of(time))}", text)):
                start = max(match.start() - 40, 0)
                shown = ("…" if start else "") + clip(text[start:], match.end() - start + 30)
                lead = sentences(text[max(match.start() - 200, 0) : match.start()].rpartition("\n")[2])
                place = Place(path, "", Excerpt(path, None, shown), needles_in(*lead[-1:]))
                return [Cause(Rule.VOLATILE_PREFIX, path, places=[place])]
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
