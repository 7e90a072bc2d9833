"""One finding in words: its place, its diff and its remarks, for every format."""

from datetime import datetime, timedelta
from difflib import SequenceMatcher
from typing import NamedTuple

from prefixkeep.findings.finding import Action, Excerpt, Finding, Remedy, State
from prefixkeep.report import costs
from prefixkeep.support.regex import lazy_regex
from prefixkeep.support.text import plural, printable, shared_ends, show

SHOWN_FIXES = 2
_NAMED_PLACES = 4
_WORTH_DATING = timedelta(minutes=10)  # within one short run, the times say nothing
_HIGH_CONTROLS = lazy_regex("[\x7f-\x9f]")


class Line(NamedTuple):
    """A line of a diff: "-", "+" or " ", and the text before, in and after the change."""

    sign: str
    lead: str
    changed: str
    rest: str


class ShownHunk(NamedTuple):
    path: str
    lines: list[Line]


class Remark(NamedTuple):
    name: str
    text: str
    code: str = ""  # the part of the text that is meant to be copied


def heading(finding: Finding) -> str:
    return finding.title if finding.state is State.NEW else f"{finding.title} ({finding.state})"


def place(finding: Finding) -> str:
    later = f" (and {len(finding.requests) - 1} later)" if len(finding.requests) > 1 else ""
    source = f"{finding.source}, " if finding.source else ""
    app = f"app {finding.app}, " if finding.app else ""
    return printable(f"{source}{app}{request('', finding.requests[0])}{later}, {finding.path}")


def request(source: str, index: int) -> str:
    name = f"request {index}" if index else "a call in another API's format"
    return f"{source}, {name}" if source else name


def diff(finding: Finding) -> list[ShownHunk]:
    changes = finding.changes or [Excerpt(finding.path, finding.before, finding.after)]
    return [ShownHunk(printable(each.path), _lines(each)) for each in changes if each.before or each.after]


def _lines(change: Excerpt) -> list[Line]:
    before, after = (
        list(map(printable, text.split("\n"))) if text else [] for text in (change.before, change.after)
    )
    lines = []
    for kind, old_start, old_end, new_start, new_end in SequenceMatcher(None, before, after).get_opcodes():
        old, new = before[old_start:old_end], after[new_start:new_end]
        if kind == "equal":
            lines += [Line(" ", text, "", "") for text in old]
            continue
        ends = list(map(shared_ends, old, new)) if len(old) == len(new) else [(0, 0)] * len(old + new)
        for sign, texts in (("-", old), ("+", new)):
            lines += [
                Line(sign, text[:start], text[start : len(text) - end], text[len(text) - end :])
                for text, (start, end) in zip(texts, ends, strict=False)
            ]
    return lines


def remarks(finding: Finding, *, full: bool = False) -> list[Remark]:
    """Returns the lines below a finding's diff. `full` adds all times, all fixes and long messages."""
    shown = {change.path for change in finding.changes}
    elsewhere = [path for path in finding.other_paths if path not in shown] + finding.other_sources
    more = " and more" if len(elsewhere) > _NAMED_PLACES else ""
    inferred = "the response that made this thinking was not recorded"
    repaired = finding.state is State.REPAIRED
    offered = full and finding.repairable and not repaired  # the text report has one line for all
    found = [
        Remark("what", finding.detail or ""),
        Remark("also at", ", ".join(elsewhere[:_NAMED_PLACES]) + more),
        Remark("shows", finding.condition or ""),
        Remark("seen", _seen(finding, full)),
        Remark("effect without the repair" if repaired else "effect", finding.effect),
        Remark("cost without the repair" if repaired else "cost", costs.of_finding(finding.cost)),
        Remark("inferred", inferred if finding.inferred else ""),
        Remark("likely source", ", ".join(f"{each.file}:{each.line}" for each in finding.likely_sources)),
        Remark(f"in {finding.framework}", finding.framework_fix or ""),
        *_remedies(finding, full),
        Remark("repair", "`--repair` can apply this fix in flight" if offered else ""),
        Remark("sent instead", finding.sent_instead or ""),
        Remark("the API said", finding.recorded or ""),
        Remark("reproduce", finding.reproduce or "", finding.reproduce or ""),
    ]
    return [Remark(name, _safe(text), _safe(code)) for name, text, code in found if text]


def _remedies(finding: Finding, full: bool) -> list[Remark]:
    found: list[Remark] = []
    remedies = finding.remedies or [Remedy(Action.BY_HAND, finding.fix, finding.append)]
    for number, remedy in enumerate(remedies if full else remedies[:SHOWN_FIXES]):
        name, code = "or" if number else "fix", show(remedy.append) if remedy.append else ""
        if code in remedy.fix:
            if all(each.text != remedy.fix for each in found):  # without content, two may read the same
                found.append(Remark(name, remedy.fix, code))
            continue
        found.append(Remark(name, remedy.fix))
        if full:
            found.append(Remark("append", code, code))
    return found


def _safe(text: str) -> str:
    """Does what `printable` does, but with escapes that JSON has too."""
    return printable(_HIGH_CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", text))


def _seen(finding: Finding, dated: bool) -> str:
    parts = [f"in {plural(finding.conversations, 'conversation')}"] if finding.conversations > 1 else []
    first, last = finding.first_seen, finding.last_seen
    if first and last and (dated or _far_apart(first, last)):
        parts.append(f"first {time(first)}, last {time(last)}")
    return "; ".join(parts)


def _far_apart(first: str, last: str) -> bool:
    try:
        return abs(datetime.fromisoformat(last) - datetime.fromisoformat(first)) >= _WORTH_DATING
    except (ValueError, TypeError):
        return False


def time(stamp: str) -> str:
    """Formats a time to the second. A recording's time may be any text, which is returned as it is."""
    try:
        return datetime.fromisoformat(stamp).strftime("%Y-%m-%d %H:%M:%S %Z").strip()
    except ValueError:
        return stamp
