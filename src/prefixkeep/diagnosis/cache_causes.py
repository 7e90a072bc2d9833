"""Why a request missed the prompt cache, with the place and the fix."""

from msgspec import Struct

from prefixkeep.diagnosis.causes import Cause
from prefixkeep.diagnosis.excerpts import excerpt_of
from prefixkeep.diagnosis.places import Place
from prefixkeep.findings.catalog import RULES, Rule
from prefixkeep.history.cache import Break, Layout, Prompt
from prefixkeep.history.cache_points import CITATIONS, IMAGES, INLINE_TOOL, Level, Point
from prefixkeep.rules.content import THINKING_TYPES
from prefixkeep.support.text import show

_BY_SETTING = {
    "model": ("model", "each model has a cache of its own", "keep a conversation on one model"),
    "output_config.effort": (
        "output_config.effort",
        "the top-level effort changed",
        "keep it as first sent, and append an effort message where the model takes one",
    ),
    "tool_choice": (
        "tool_choice",
        "`tool_choice` changed",
        "keep it as first sent, and ask for a tool, or for none, in the newest message",
    ),
    IMAGES: (
        "messages",
        "the first image appeared, or the last one went",
        "let images stay once they are sent, so that this is paid once at most",
    ),
    CITATIONS: (
        "messages",
        "citations were turned on or off",
        "enable them from the first message on, or never",
    ),
    INLINE_TOOL: (
        "tools",
        "the first inline tool was added, and `tools` has none that is loaded",
        "declare one tool that is not deferred, from the first request on",
    ),
}
_MARK = RULES[Rule.CACHE_UNUSED].fix
_KEEP_TOOLS = "send the same `tools` in every request of a conversation"
_KEEP_SYSTEM = "keep `system` as first sent, and put what changes into the newest message"
_KEEP_MESSAGES = "send earlier messages back exactly as they were, and only append"


class Miss(Struct):
    """If an `edit` at this level has a finding already, the cost is that finding's. Else this is one."""

    path: str
    site: str
    detail: str
    fix: str
    before: str = ""
    after: str = ""
    edit: Level | None = None
    message: int = -1
    rule: Rule = Rule.CACHE_BROKEN

    @property
    def of_thinking(self) -> bool:
        return self.edit is Level.MESSAGES and self.site == "thinking"

    def cause(self) -> Cause:
        excerpt = excerpt_of(self.path, self.before, self.after) if self.before != self.after else None
        return Cause(self.rule, self.path, detail=self.detail, places=[Place(self.site, excerpt=excerpt)])


def broken(found: Break, earlier: Prompt, later: Prompt) -> Miss:
    name = found.setting
    if name == "tools" or (not name and found.level is Level.TOOLS):
        return _tools(earlier, later)
    if name:
        usual = (name, f"`{name}` changed", f"keep `{name}` the same throughout a conversation")
        path, detail, fix = _BY_SETTING.get(name, usual)
        return Miss(path, name, detail, fix)
    if found.level is Level.SYSTEM:
        texts, fix = (earlier.system.text, later.system.text), _KEEP_SYSTEM
        if earlier.system.digest == later.system.digest:
            return Miss("system", "system space", "its whitespace changed", fix)
        return Miss("system", "system", "the system prompt changed", fix, *texts, edit=Level.SYSTEM)
    return _messages(found.old, found.new, earlier, later)


def _tools(earlier: Prompt, later: Prompt) -> Miss:
    old, new = earlier.tools, later.tools
    names = ", ".join(old.by_name), ", ".join(new.by_name)
    if old.digest != new.digest:
        return Miss("tools", "tools", "the tools changed", _KEEP_TOOLS, *names, edit=Level.TOOLS)
    if names[0] != names[1]:
        fix = "send the tools in one order, for example sorted by name"
        return Miss("tools", "tool order", "the order of the tools changed", fix, *names)
    fix = "write each schema's keys in one order, for example sorted"
    return Miss("tools", "key order", "the order of a schema's keys changed", fix)


def _messages(old: Point | None, new: Point | None, earlier: Prompt, later: Prompt) -> Miss:
    point, blocks = new or old, [each.block for each in (old, new) if each and each.block]
    assert point is not None
    path, fix = f"messages.{point.message}.content.{point.index}", _KEEP_MESSAGES
    sides = (old, earlier), (new, later)
    # Where a message is gone or new, the thinking of the next has only moved into its place.
    if any(block.type in THINKING_TYPES for block in blocks) and all(
        prompt.tail.path()[each.message].role == "assistant" for each, prompt in sides if each and each.block
    ):
        detail = "earlier thinking came or went"
        return Miss(path, "thinking", detail, fix, edit=Level.MESSAGES, message=point.message)
    if len(blocks) == 2 and blocks[0].digest == blocks[1].digest and not blocks[0].mentions:
        what = "its whitespace" if blocks[0].type == "text" else "the order of its input's keys"
        return Miss(path, blocks[0].type, f"{what} changed", fix)
    detail = "an earlier message changed"
    return Miss(path, "messages", detail, fix, _text(old), _text(new), Level.MESSAGES, point.message)


def _text(point: Point | None) -> str:
    if not (point and point.block) or point.block.type in THINKING_TYPES:
        return ""
    data = point.block.data
    text = data.get("text", data.get("content"))
    return text if isinstance(text, str) else show(data)


def beyond_lookback(layout: Layout, entry: Point) -> Miss:
    path = f"messages.{entry.message}.content.{entry.index}" if entry.block else entry.level.name.lower()
    if not layout.breakpoints:
        return Miss(path, "marker", "the markers were left out", _MARK, rule=Rule.CACHE_UNUSED)
    detail = "no marker is here or within 20 blocks after, so the entry that ends here is not found"
    fix = "keep a marker where the request before had its last, beside the one on the newest message"
    return Miss(path, "lookback", detail, fix, rule=Rule.CACHE_UNUSED)


NO_MARKER = Miss("messages", "marker", "no recent message has a cache marker", _MARK, rule=Rule.CACHE_UNUSED)
