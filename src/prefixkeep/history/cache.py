"""The model of the prompt cache. It says what a client allows, and never promises a hit.

A `Prompt` is a request as the cache sees it. `Cache` stores an entry at each breakpoint and reads the longest
that it finds, which gives the emulator its `usage`. `first_break` says why one prompt cannot read the entry
of another. Nothing here reads a clock, and tokens are estimates unless the caller knows their total.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from msgspec import Struct

from prefixkeep.history.cache_points import (
    CITATIONS,
    IMAGES,
    INLINE_TOOL,
    ONE_HOUR,
    Level,
    Point,
    end_of_messages,
    end_of_system,
    end_of_tools,
    is_web_tool,
    lifetime_of,
    scoped_tokens,
)
from prefixkeep.history.cache_settings import Setting, settings_of
from prefixkeep.history.parse import Request
from prefixkeep.history.tree import Marker
from prefixkeep.rules.canonical import canonical_tool, encode
from prefixkeep.rules.content import System, Tools
from prefixkeep.rules.models import Model
from prefixkeep.rules.platforms import Platform
from prefixkeep.rules.prefix import BlockPlace, Node, Transcript
from prefixkeep.rules.prices import Usage
from prefixkeep.support.memo import Memo

LOOKBACK, _LOOKBACK_ON_BEDROCK = 20, 22  # the positions that a breakpoint tries, itself being the first
_ENTRIES = 200_000


class Prompt(Struct, eq=False, gc=False):
    """It is cheap to make, since most prompts are never laid out."""

    system: System
    tools: Tools
    tail: Node
    markers: tuple[Marker, ...]
    automatic: int  # the lifetime of the request's own `cache_control`
    settings: tuple[Setting, ...]
    model: Model
    platform: Platform
    time: str | None = None
    usage: Usage | None = None  # where it is known, and gives the lengths of prefixes
    unrepaired: "Cache | None" = None  # what its conversation would have stored without the repair


def prompt_of(
    request: Request, transcript: Transcript, model: Model, platform: Platform, betas: Collection[str] = ()
) -> Prompt:
    body, markers, tail = request.body, request.markers, transcript.tail
    if markers and (earlier := tail.index - request.tail.index):  # it continues a thread
        markers = tuple(marker._replace(message=marker.message + earlier) for marker in markers)
    automatic = lifetime_of(body.cache_control) if body.cache_control else 0
    settings = settings_of(body, model, platform, betas)
    return Prompt(transcript.system, transcript.tools, tail, markers, automatic, settings, model, platform)


class Layout:
    """A prompt's points and its breakpoints, each with its lifetime and in their order."""

    __slots__ = ("_salts", "breakpoints", "ends", "prompt", "starts", "tokens")

    def __init__(self, prompt: Prompt, omitted: Collection[BlockPlace] = ()) -> None:
        self.prompt = prompt
        tools, system = end_of_tools(prompt.tools), end_of_system(prompt.system)
        self.ends = (tools, system, end_of_messages(prompt.tail, omitted))
        self.starts = (0, tools.tokens, tools.tokens + system.tokens)
        self.tokens = max(self.starts[2] + self.ends[2].tokens + scoped_tokens(prompt.tail), 1)
        self._salts: list[int] = []
        marked: dict[Point, int] = {}
        for end in self.ends:
            point = end if end.lifetime else end.marked
            while point:
                marked[point], point = point.lifetime, point.marked
        last = self.ends[2]
        while last.before and not last.takes_marker:
            last = last.before
        if prompt.automatic and last.before:
            marked[last] = prompt.automatic
        for message, block, value in reversed(prompt.markers):
            while last.before and (last.message, last.index) > (message, block):
                last = last.before
            if last.before and (lifetime := lifetime_of(value)):
                marked[last] = lifetime
        self.breakpoints = sorted(marked.items(), key=lambda each: _order(each[0]))

    def share(self, point: Point, total: int) -> int:
        """Returns how many of the prompt's `total` tokens lie up to this point."""
        return total * (self.starts[point.level] + point.tokens) // self.tokens

    def features(self) -> list[Setting]:
        """Returns what of its content changes the prompt further up, as a setting does."""
        features, tools = self.ends[2].features, self.prompt.tools
        web = [encode(canonical_tool(tool)) for tool in tools.declared if is_web_tool(tool)]
        only_deferred = len(tools.deferred) == len(tools.by_name)
        return [
            Setting(Level.TOOLS, INLINE_TOOL, only_deferred and INLINE_TOOL in features),
            Setting(Level.SYSTEM, "tools", tuple(web)),
            Setting(Level.SYSTEM, CITATIONS, CITATIONS in features),
            Setting(Level.MESSAGES, IMAGES, IMAGES in features),
        ]

    def key(self, point: Point) -> int:
        if not self._salts:
            settings, salt = [*self.prompt.settings, *self.features()], hash(self.prompt.model.id)
            for end in self.ends:
                self._salts.append(hash((salt, *[each for each in settings if each.level is end.level])))
                salt = hash((self._salts[-1], end.key))
        return hash((self._salts[point.level], point.key))

    def looks_at(self, point: Point) -> Iterator[Point]:
        """Yields the points that a breakpoint tries, from itself backwards."""
        on_bedrock = self.prompt.platform.is_bedrock
        left = _LOOKBACK_ON_BEDROCK if on_bedrock else LOOKBACK
        while left > 0:
            if point.before:
                yield point
                left -= 1 if on_bedrock else point.position - point.before.position
                point = point.before
            elif point.level:
                point = self.ends[point.level - 1]
            else:
                return

    def reaches(self, point: Point) -> bool:
        """Tells whether a breakpoint tries the place of another prompt's point."""
        tried = (each for own, _ in reversed(self.breakpoints) for each in self.looks_at(own))
        return _order(point) in map(_order, tried)


def unmarked_tokens(prompt: Prompt) -> int | None:
    """Returns the estimated length of a prompt that has no breakpoint, or None if it has one."""
    if prompt.markers or prompt.automatic:
        return None
    tokens = 0
    for end in (end_of_tools(prompt.tools), end_of_system(prompt.system), end_of_messages(prompt.tail)):
        if end.lifetime or end.marked:
            return None
        tokens += end.tokens
    return tokens


def _order(point: Point) -> tuple[int, int]:
    return point.level, point.count


class _Entry(Struct, gc=False):
    tokens: int
    lifetime: int
    used: float


class Cache:
    def __init__(self) -> None:
        self._entries: Memo[tuple[str, int], _Entry] = Memo(_ENTRIES)

    def serve(self, layout: Layout, total: int, minimum: float, now: float = 0, account: str = "") -> Usage:
        """Reads and writes for a prompt of `total` tokens that begins at `now`, in seconds."""
        stored = [each for each in layout.breakpoints if layout.share(each[0], total) >= minimum]
        if not stored:
            return Usage(0, 0, total)
        long = [point for point, lifetime in stored if lifetime == ONE_HOUR]
        found, read = (-1, 0), 0
        for point in (each for own, _ in reversed(stored) for each in layout.looks_at(own)):
            entry = self._entries.get((account, layout.key(point)))
            is_live = entry is not None and now - entry.used <= entry.lifetime
            if (
                entry
                and is_live
                and (entry.lifetime == ONE_HOUR or not long or _order(long[-1]) <= _order(point))
            ):
                found, read, entry.used = _order(point), min(entry.tokens, total - 1), now
                break
        cached = written_long = read
        for point, lifetime in stored:
            tokens = min(layout.share(point, total), total - 1)  # the API always leaves a few uncached
            if _order(point) > found:
                cached = tokens = max(cached, tokens)
                written_long = cached if lifetime == ONE_HOUR else written_long
            if _order(point) != found:
                self._entries.put((account, layout.key(point)), _Entry(tokens, lifetime, now))
        return Usage(read, cached - read, total - cached, written_long - read)


class Break(NamedTuple):
    """What differs first: a setting, or else the content of a level. Only messages get points."""

    level: Level
    setting: str = ""
    old: Point | None = None
    new: Point | None = None


def first_break(earlier: Layout, later: Layout, entry: Point) -> Break | None:
    """Returns why `later` does not have the prefix that `earlier` has up to `entry`, if it has not."""
    if earlier.prompt.model.id != later.prompt.model.id:
        return Break(Level.TOOLS, "model")
    for old, new in zip((*earlier.ends[: entry.level], entry), later.ends, strict=False):
        for then, now in zip(earlier.prompt.settings, later.prompt.settings, strict=True):
            if then.level is old.level and then != now:
                return Break(then.level, then.name)
        own = new.back_to(old.count) if old is entry else new
        if own is not old and own.key != old.key:
            return Break(old.level, "", *_first_difference(old, own)) if old.block else Break(old.level)
    # These come last, since they may only follow from an edit of the content.
    for then, now in zip(earlier.features(), later.features(), strict=True):
        if then.level <= entry.level and then != now:
            return Break(then.level, then.name)
    return None


def _first_difference(old: Point, new: Point) -> tuple[Point | None, Point | None]:
    one: Point | None = None
    other: Point | None = None
    while old.key != new.key:
        count = max(old.count, new.count)
        one, other = (old if old.count == count else None), (new if new.count == count else None)
        old, new = old.back_to(count - 1), new.back_to(count - 1)
    return one, other
