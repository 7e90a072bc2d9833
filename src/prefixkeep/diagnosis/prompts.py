"""What a changed prompt adds, replaces and takes back, and the message that says so."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from prefixkeep.diagnosis.lines import Line, aligned, closing_tags, lines_of
from prefixkeep.diagnosis.values import gains_placeholder, replacements, says_nothing, template
from prefixkeep.support.regex import lazy_regex

_REFERS_BACK = lazy_regex(
    r"^\W*(?:(?i:but|except|unless|however|otherwise|provided)|and|or|only|if|when|as|so)\b(?!:)"
    r"|(?i:\b(?:the above|(?:previous|preceding|this|that) (?:rule|line|instruction)|(?:rule|line) above))"
)
_PAIRED_WITHIN = 50  # lines of a changed stretch, so that a new prompt does not cost its square


class News(NamedTuple):
    line: Line
    text: str
    supersedes: str = ""


class Revision(NamedTuple):
    news: tuple[News, ...]
    withdrawn: tuple[Line, ...]
    masked: bool  # a placeholder stands where something was, so that is not to be quoted

    @property
    def is_empty(self) -> bool:
        """Only the spacing differs."""
        return not (self.news or self.withdrawn)

    def without(self, told: Iterable[str]) -> "Revision":
        """Less the lines that these messages have already given."""
        said = {line.text for text in told for line in lines_of(text)}
        news = tuple(each for each in self.news if " ".join(each.text.split()) not in said)
        return self._replace(news=news)

    def message(self) -> str:
        """For a reader of the old prompt. It revokes what was withdrawn."""
        parts = [_under_context(group[0].line, _told(group)) for group in _adjacent(self.news)]
        if self.withdrawn and self.masked:
            quoted = [_opening(line.text) for line in self.withdrawn]
            parts.insert(0, "\n".join(["The earlier lines that begin like this no longer apply:", *quoted]))
        elif self.withdrawn:
            gone = _adjacent([News(line, line.raw) for line in self.withdrawn])
            revoked = [_revocation(group) for group in gone]
            parts[:0] = revoked
            parts[len(revoked) :] = [f"This applies now:\n{part}" for part in parts[len(revoked) :]]
        return "\n\n".join(parts)


@lru_cache(maxsize=64)
def revise(old: str, new: str) -> Revision:
    before, after = lines_of(old), lines_of(new)
    news: list[News] = []
    withdrawn: list[Line] = []
    for equal, gone, come in aligned([line.text for line in before], [line.text for line in after]):
        if not equal:
            _pair(before[gone.start : gone.stop], after[come.start : come.stop], news, withdrawn)
            continue
        for one, other in zip(before[gone.start : gone.stop], after[come.start : come.stop], strict=True):
            if not _same_scope(one, other):  # "- refunds" under "Allowed:" is not the same under "Forbidden:"
                withdrawn.append(one)
                news.append(News(other, other.raw))
            elif not _same_headings(one.context, other.context):  # a new heading may govern it, or not
                news.append(News(other, other.raw))
    masked = gains_placeholder(
        "\n".join(line.text for line in withdrawn), "\n".join(each.text for each in news)
    )
    return Revision(tuple(_with_what_they_qualify(news, after)), tuple(withdrawn), masked and bool(withdrawn))


def _pair(gone: Sequence[Line], come: Sequence[Line], news: list[News], withdrawn: list[Line]) -> None:
    position = 0
    for old in gone:
        for offset, new in enumerate(come[position : position + _PAIRED_WITHIN]):
            found = replacements(old.text, new.text) if _same_scope(old, new) else None
            if found is not None:
                news += [News(line, line.raw) for line in come[position : position + offset]]
                news += [News(new, new.raw if text == new.text else text, earlier) for text, earlier in found]
                position += offset + 1
                break
        else:
            if not (says_nothing(old.text) and come):
                withdrawn.append(old)
    news += [News(line, line.raw) for line in come[position:]]


def _same_scope(one: Line, other: Line) -> bool:
    return _same_headings(one.scope, other.scope)


def _same_headings(one: Sequence[str], other: Sequence[str]) -> bool:
    return one == other or [template(each).split() for each in one] == [
        template(each).split() for each in other
    ]


def _with_what_they_qualify(news: list[News], lines: Sequence[Line]) -> Iterator[News]:
    """A new line such as "but only inside /tmp" says nothing without the one before it."""
    told = {each.line.number for each in news}
    for each in news:
        if not each.supersedes and each.text == each.line.raw and _REFERS_BACK.search(each.line.text):
            earlier = [line for line in lines if line.number < each.line.number][-1:]
            if earlier and earlier[0].number not in told and earlier[0].raw not in each.line.context:
                yield News(earlier[0], earlier[0].raw)
        yield each


def _adjacent(news: Sequence[News]) -> list[list[News]]:
    groups: list[list[News]] = []
    for each in news:
        last = groups[-1][-1].line if groups else None
        if last and (each.line.number <= last.number + 1 or each.line.context == last.context):
            groups[-1].append(each)
        else:
            groups.append([each])
    return groups


def _told(group: list[News]) -> list[str]:
    lines = []
    for each in group:
        lines += [each.text, *([f'(This replaces "{each.supersedes}")'] if each.supersedes else [])]
    return lines


def _under_context(first: Line, lines: list[str]) -> str:
    return "\n".join([*first.context, *lines, *closing_tags(first.context)])


def _revocation(group: list[News]) -> str:
    context = group[0].line.context
    under = f', under "{context[-1].strip()}",' if context else ""
    return "\n".join([f"This earlier text{under} no longer applies:", *(each.text for each in group)])


def _opening(text: str) -> str:
    """Enough to tell the line by, and less than what may be a secret."""
    words = text.partition(":")[0].split() if ":" in text else text.split()[:-1]
    return f"{template(' '.join(words[:2]))} …".lstrip()
