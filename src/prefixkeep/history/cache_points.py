"""The places where a prefix can end for the prompt cache: behind each tool, system block and content block.

The cache minds more than the thinking check does, such as the order of tools and of keys, so it has keys of
its own. A node keeps its last point, and a key is worked out on first use.
"""

from collections.abc import Collection
from enum import IntEnum
from typing import Any

import msgspec
from msgspec import Struct

from prefixkeep.rules.canonical import JSON, canonical_block, canonical_tool, encode
from prefixkeep.rules.content import THINKING_TYPES, Block, System, Tools, is_deferred
from prefixkeep.rules.prefix import BlockPlace, Node

BYTES_PER_TOKEN = 4
FIVE_MINUTES, ONE_HOUR = 300, 3600
THINKING_TOKENS = 80  # the model reads what the signature holds, so the text does not count
MAX_IMAGE_TOKENS = 1600
IMAGES, CITATIONS, INLINE_TOOL = "images", "citations", "inline tool"
_WRAPPING_BYTES = 25  # of a block, around its text
_CALL_TYPES = ("tool_use", "tool_result")
_TAKES_NO_MARKER = (*THINKING_TYPES, "settings", "fallback")

_compact = msgspec.json.Encoder().encode


class Level(IntEnum):
    """The parts of a prompt, in the order in which the cache reads them."""

    TOOLS = 0
    SYSTEM = 1
    MESSAGES = 2


class Point(Struct, eq=False):
    """The end of a block. Its key and its counts cover its own level, up to here."""

    level: Level
    before: "Point | None" = None  # only the start of a level has none
    message: int = -1
    index: int = -1
    block: Block | None = None
    tokens: int = 0  # an estimate
    count: int = 0
    position: int = 0  # like `count`, but a run of calls or of results is one
    features: frozenset[str] = frozenset()
    takes_marker: bool = False
    lifetime: int = 0  # of a marker that stands in the content itself, in seconds
    marked: "Point | None" = None  # the nearest earlier point with such a marker
    _key: int | None = None

    @property
    def key(self) -> int:
        waiting, last = [], self
        while last._key is None:
            assert last.before is not None
            waiting.append(last)
            last = last.before
        key = last._key
        for point in reversed(waiting):
            assert point.block is not None
            key = point._key = hash((key, _block_key(point.block)))
        return key

    def back_to(self, count: int) -> "Point":
        point = self
        while point.count > count and point.before is not None:
            point = point.before
        return point


_STARTS = [Point(level, _key=0) for level in Level]
_MESSAGES = Level.MESSAGES


def lifetime_of(marker: Any) -> int:
    if not isinstance(marker, dict):
        return 0
    return ONE_HOUR if marker.get("ttl") == "1h" else FIVE_MINUTES


def is_web_tool(tool: JSON) -> bool:
    return str(tool.get("type")).startswith(("web_search_", "web_fetch_"))


def end_of_tools(tools: Tools) -> Point:
    """Deferred tools are outside the key, and the web tools count as part of `system`."""
    if tools.cache_point is None:
        point = _STARTS[Level.TOOLS]
        for index, tool in enumerate(tools.declared):
            if is_web_tool(tool):
                point = _behind(point, index, b"", tool) if tool.get("cache_control") else point
            elif not is_deferred(tool):
                text = encode(canonical_tool(tool))
                point = _behind(point, index, text, tool, _compact(tool.get("input_schema")))
        tools.cache_point = point
    end: Point = tools.cache_point
    return end


def end_of_system(system: System) -> Point:
    if system.cache_point is None:
        point = _STARTS[Level.SYSTEM]
        for index, block in enumerate(system.written, bool(system.attributed)):
            if form := canonical_block(block):
                point = _behind(point, index, encode(form), block, len(str(block.get("text"))))
        system.cache_point = point
    end: Point = system.cache_point
    return end


def _behind(point: Point, index: int, text: bytes, item: JSON, spelling: object = None) -> Point:
    return Point(
        point.level,
        point,
        index=index,
        tokens=point.tokens + len(text) // BYTES_PER_TOKEN,
        count=point.count + 1,
        position=point.position + 1,
        takes_marker=True,
        lifetime=lifetime_of(item.get("cache_control")),
        marked=point if point.lifetime else point.marked,
        _key=hash((point.key, text, spelling)) if text else point.key,
    )


def end_of_messages(tail: Node, omitted: Collection[BlockPlace] = ()) -> Point:
    """The API drops or clears the `omitted` blocks before the model reads the prompt."""
    new, node = [], tail
    while node.parent is not None and (omitted or node.cache_point is None):
        new.append(node)
        node = node.parent
    point: Point = node.cache_point or _STARTS[_MESSAGES]
    for node in reversed(new):
        if not _is_scoped(node):
            for block in node.message.blocks:
                if block.index == node.restart:
                    point = _STARTS[_MESSAGES]
                if (node.index, block.index) not in omitted:
                    point = _behind_block(point, node.index, block)
        if not omitted:
            node.cache_point = point
    return point


def scoped_tokens(tail: Node) -> int:
    """Returns the tokens of the turn-scoped messages at the end. They are read once, and never cached."""
    tokens = 0
    while tail.parent is not None and tail.role == "system":
        tokens += sum(_tokens(block.data) for block in tail.message.blocks if _is_scoped(tail))
        tail = tail.parent
    return tokens


def _is_scoped(node: Node) -> bool:
    return node.message.data.get("clear_at") == "next_user_message"


def _behind_block(point: Point, message: int, block: Block) -> Point:
    kind, data, features, lifetime = block.type, block.data, point.features, 0
    text = data.get("text") if kind == "text" else data.get("content")
    if type(text) is str:  # the size of a block costs as much as its digest
        tokens = (len(text) + _WRAPPING_BYTES) // BYTES_PER_TOKEN
    elif kind in THINKING_TYPES:
        tokens = THINKING_TOKENS
    elif kind == "tool_use":
        tokens = len(_compact(data)) // BYTES_PER_TOKEN
    else:
        inner = [each for each in text if isinstance(each, dict)] if isinstance(text, list) else []
        tokens = sum(map(_tokens, inner or [data]))
        for item in (data, *inner):
            features |= _features(item)
            lifetime = lifetime_of(item.get("cache_control")) or lifetime
    in_run = kind in _CALL_TYPES and point.block is not None and point.block.type == kind
    return Point(
        _MESSAGES,
        point,
        message,
        block.index,
        block,
        point.tokens + tokens,
        point.count + 1,
        point.position + (not in_run),
        features,
        kind not in _TAKES_NO_MARKER,
        lifetime,
        point if point.lifetime else point.marked,
    )


def _tokens(item: JSON) -> int:
    tokens = len(_compact(item)) // BYTES_PER_TOKEN
    return min(tokens, MAX_IMAGE_TOKENS) if item.get("type") == "image" else tokens


def _features(item: JSON) -> set[str]:
    """Returns what of a block changes how the API renders the prompt before it."""
    match item:
        case {"type": "image"}:
            return {IMAGES}
        case {"citations": {"enabled": True}}:
            return {CITATIONS}
        case {"type": "tool_addition", "tool": {"definition": dict()}}:
            return {INLINE_TOOL}
    return set()


def _block_key(block: Block) -> object:
    """Returns the digest together with what it overlooks: blank edges, the order of an input, and URLs."""
    data = block.data
    if block.type in THINKING_TYPES:
        return str(data.get("signature") or data.get("data"))
    if block.type == "text":
        return block.digest, len(data["text"])
    return block.digest, _compact(data.get("input")), *(block.mentions.urls if block.mentions else ())
