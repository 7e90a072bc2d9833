"""What a request paid for input that the cache could have served, and why.

A request is compared only with the one whose reply it goes on from. So the result does not depend on the
order of a log, or on how it is cut up. Where `usage` is known it gives the figures, and the model only names
the reason. A miss that the model cannot explain, such as an entry that expired, is charged to nobody.
"""

from datetime import datetime

from msgspec import Struct

from prefixkeep.diagnosis.cache_causes import NO_MARKER, Miss, beyond_lookback, broken
from prefixkeep.findings.costs import Cost
from prefixkeep.findings.repairs import Outcome
from prefixkeep.history.cache import LOOKBACK, Cache, Layout, Prompt, first_break, prompt_of, unmarked_tokens
from prefixkeep.history.cache_forecast import forecast
from prefixkeep.history.cache_points import FIVE_MINUTES, Level, Point
from prefixkeep.history.replies import Replies, Reply
from prefixkeep.history.trace import Evidence, Trace, last_turn
from prefixkeep.rules.binding import EMULATOR_MARK
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.models import Model
from prefixkeep.rules.prefix import Transcript
from prefixkeep.rules.prices import Usage, read_usage
from prefixkeep.wire.exchange import Exchange

_LONG_TOKENS = 2048  # a conversation that repeats fewer is not worth a note
_FEW_TOKENS = 512
_OLD_MESSAGES = 3  # a marker may stay this far behind the end


class Bill(Struct, gc=False):
    prompt: Prompt
    usage: Usage | None  # as it was billed
    estimated: bool
    compared: bool = False  # with the request before it
    wastes: tuple[tuple[Miss, Cost | None], ...] = ()
    saved: int | None = None  # by the repair, in nanodollars
    wasted_tokens: int = 0  # those that were charged to findings, and really paid for

    def was_spared(self, cost: Cost | None) -> bool:
        """Tells whether the repaired request read most of what the client's own would have missed."""
        own, billed = self.prompt.usage, self.usage
        return bool(cost and own and billed and 2 * (billed.read - own.read) > cost.tokens)


def open_bill(exchange: Exchange, transcript: Transcript, model: Model) -> Bill:
    prompt = prompt_of(exchange.request, transcript, model, exchange.platform)
    prompt.time, response = exchange.time, exchange.response
    given = response.get("usage") if response else None
    if not (response and given and (usage := read_usage(given))):
        return Bill(prompt, None, True)
    # With server tools or a compaction, the counts add up several passes over the prompt.
    if ("server_tool_use" not in given and "iterations" not in given) or _is_one_pass(given):
        prompt.usage = usage
    return Bill(prompt, usage, _is_emulated(response, exchange.content))


def _is_one_pass(usage: JSON) -> bool:
    calls, passes = usage.get("server_tool_use"), usage.get("iterations")
    return not (isinstance(calls, dict) and any(calls.values())) and not (
        isinstance(passes, list) and len(passes) > 1
    )


def _is_emulated(response: JSON, content: list[JSON] | None) -> bool:
    name = response.get("id") or (content[0].get("signature") if content else None)
    return type(name) is str and name.startswith(("msg_pk", EMULATOR_MARK))


def settle(bill: Bill, trace: Trace[Reply] | None, replies: Replies, outcome: Outcome | None) -> None:
    """Compares a request with the one before it."""
    prompt, earlier = bill.prompt, trace.reply.prompt if trace else None
    if outcome and (outcome.sent or (earlier and earlier.unrepaired)):
        _as_unrepaired(bill, outcome.sent, earlier)
    if trace is None or earlier is None:
        return
    bill.compared = last_turn(prompt.tail) is trace.turn
    before, after = earlier.usage, prompt.usage
    if not bill.compared or (
        after.read >= before.read + before.written and before.uncached < _LONG_TOKENS
        if before and after
        else _only_appends(earlier, prompt)
    ):
        return
    # A summary that the API wrote is no edit.
    if (earlier.tail.context.behind, earlier.tail.start) == (prompt.tail.context.behind, prompt.tail.start):
        _explain(bill, earlier, trace, replies)


def _only_appends(earlier: Prompt, prompt: Prompt) -> bool:
    """Recognises the most common steady request, which spares laying it out."""
    tail, turn = prompt.tail, prompt.tail.parent
    if not (
        turn is not None
        and turn.parent is earlier.tail
        and prompt.system is earlier.system
        and prompt.tools is earlier.tools
        and prompt.settings is earlier.settings
        and len(turn.message.blocks) + len(tail.message.blocks) < LOOKBACK
        and (prompt.automatic or (prompt.markers and prompt.markers[-1][0] == tail.index))
        and (earlier.automatic or (earlier.markers and earlier.markers[-1][0] == turn.index - 1))
    ):
        return False
    for block in tail.message.blocks:
        if block.type != "text" and type(block.data.get("content")) is not str:
            return False
    return True


def _explain(bill: Bill, earlier: Prompt, trace: Trace[Reply], replies: Replies) -> None:
    prompt = bill.prompt
    before, after, seconds = earlier.usage, prompt.usage, _seconds_between(earlier, prompt)
    # The most common waste is that of a client without markers, and it needs no layout.
    if before and after and not (earlier.markers or earlier.automatic or before.read or before.written):
        repeated = before.uncached
        if repeated <= after.uncached:
            if earlier.tail.index > 1 and _is_worth_caching(repeated - after.read, prompt, seconds):
                bill.wastes = ((NO_MARKER, _cost(bill, repeated - after.read, 0, after, seconds)),)
            return
    if not (before and after) and (repeated := unmarked_tokens(earlier) or 0):
        repeated = min(repeated, unmarked_tokens(prompt) or 0)
        if earlier.tail.index > 1 and _is_worth_caching(repeated, prompt, seconds):
            bill.wastes = ((NO_MARKER, _cost(bill, repeated, 0, None, seconds)),)
        return
    old, new, counted, is_sure = Layout(earlier), Layout(prompt), after if before else None, True
    if not (before and after):
        if (guess := forecast(old, new, seconds or 0)) is None:
            return
        before, after, is_sure = guess.earlier, guess.later, guess.is_hit is not None
    repeated, misses = before.total, []
    if after.total < repeated:  # its newest messages would have been written in any case
        repeated = new.share(_point_before(new.ends[2], trace.turn.turn), after.total)
    if (entry := _live_entry(old, seconds)) and (
        lost := min(_held(old, entry, before), repeated) - after.read
    ) > 0:
        if found := first_break(old, new, entry):
            if trace.evidence >= Evidence.CALL_ID or not _goes_on_from_another(new, trace, replies):
                misses.append((broken(found, earlier, prompt), lost, min(lost, after.written)))
        # Server tools leave entries of their own, and their `usage` is not counted.
        elif lost >= _FEW_TOKENS and not new.reaches(entry) and (counted or not bill.usage):
            misses.append((beyond_lookback(new, entry), lost, min(lost, after.written)))
    last = old.breakpoints[-1][0].message if old.breakpoints else -1
    if last < earlier.tail.index - _OLD_MESSAGES if last >= 0 else earlier.tail.index > 1:
        lost = min(repeated - max(before.read + before.written, after.read), after.uncached)
        if _is_worth_caching(lost, prompt, seconds):
            misses.append((NO_MARKER, lost, 0))
    for miss, lost, written in misses:
        bill.wastes += ((miss, _cost(bill, lost, written, counted, seconds) if is_sure else None),)


def _is_worth_caching(tokens: int, prompt: Prompt, seconds: float | None) -> bool:
    return (
        tokens >= max(_LONG_TOKENS, 2 * (prompt.model.cache_minimum or 0)) and (seconds or 0) <= FIVE_MINUTES
    )


def _cost(bill: Bill, tokens: int, written: int, counted: Usage | None, seconds: float | None) -> Cost:
    """Prices tokens that were not read. Without times they have no price, since they may have expired."""
    prices = bill.prompt.model.prices
    if counted is None or seconds is None or prices is None:
        return Cost(tokens, 0, tokens, bill.estimated or counted is None)
    beyond_reading = Usage(-tokens, written, tokens - written, min(written, counted.written_long))
    return Cost(tokens, prices.at(counted.total).nanodollars(beyond_reading), 0, bill.estimated)


def _live_entry(layout: Layout, seconds: float | None) -> Point | None:
    """Returns the last breakpoint whose entry has not expired by then."""
    live = [point for point, lifetime in layout.breakpoints if (seconds or 0) <= lifetime]
    return live[-1] if live else None


def _held(layout: Layout, entry: Point, usage: Usage) -> int:
    cached = usage.read + usage.written
    return cached if entry is layout.breakpoints[-1][0] else min(cached, layout.share(entry, usage.total))


def _point_before(point: Point, message: int) -> Point:
    while point.before and point.message >= message:
        point = point.before
    return point


def _goes_on_from_another(layout: Layout, trace: Trace[Reply], replies: Replies) -> bool:
    """Two users who say the same, and get the same answer, may each have a system prompt of their own."""
    alike = (each for each in replies.answering(trace.turn) if each is not trace.reply)
    others = (Layout(reply.prompt) for reply in alike if reply.prompt)
    return any(first_break(other, layout, other.ends[Level.MESSAGES]) is None for other in others)


def _seconds_between(earlier: Prompt, later: Prompt) -> float | None:
    if not (earlier.time and later.time):
        return None
    try:
        gap = datetime.fromisoformat(later.time) - datetime.fromisoformat(earlier.time)
    except (ValueError, TypeError):
        return None
    return max(gap.total_seconds(), 0)


def _as_unrepaired(bill: Bill, sent: Transcript | None, earlier: Prompt | None) -> None:
    """Estimates the usage of the client's own request, had the API let it through, and so what was saved.

    From its first repair on, a conversation has a cache of its own for that, since a client that goes back
    and forth between two versions would have found its older entries.
    """
    prompt, billed = bill.prompt, bill.prompt.usage
    minimum, cache = prompt.model.cache_minimum, earlier.unrepaired if earlier else None
    if billed is None or minimum is None:
        prompt.unrepaired = cache
        return
    if cache is None:
        cache = Cache()
        if earlier and earlier.usage:
            cache.serve(Layout(earlier), earlier.usage.total, minimum, _clock(earlier))
    own, total = Layout(prompt), billed.total
    if sent:
        repaired = Prompt(sent.system, sent.tools, sent.tail, (), 0, (), prompt.model, prompt.platform)
        total = max(round(total * own.tokens / Layout(repaired).tokens), 1)
    usage = cache.serve(own, total, minimum, _clock(prompt))
    if earlier is None:  # what it shares with other conversations, it would have read in any case
        shared = min(billed.read, usage.written)
        usage = Usage(shared, usage.written - shared, usage.uncached, max(usage.written_long - shared, 0))
    prompt.usage, prompt.unrepaired, bill.estimated = usage, cache, True
    if prices := prompt.model.prices:
        bill.saved = prices.at(total).nanodollars(usage) - prices.at(billed.total).nanodollars(billed)


def _clock(prompt: Prompt) -> float:
    """The repair sees only live calls, whose times are its own."""
    return datetime.fromisoformat(prompt.time).timestamp() if prompt.time else 0
