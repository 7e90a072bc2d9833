"""Where `cache_control` may stand, how often, and in which order."""

from functools import lru_cache
from itertools import pairwise

from prefixkeep.history.parse import Request
from prefixkeep.history.tree import Marker
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.content import THINKING_TYPES, System, Tools
from prefixkeep.support.json_values import dict_or_empty, list_or_empty
from prefixkeep.wire.errors import EXTRA_INPUT, ApiError

_MAX_MARKERS = 4
_MAY_HOLD_ONE = frozenset({"cache_control", "tool", "content"})


def markers_in(content: object, message: int = -1) -> tuple[Marker, ...]:
    """Returns the markers in a list of blocks or of tools, in order. A nested one has its holder's place."""
    markers = []
    for index, item in enumerate(list_or_empty(content)):
        if isinstance(item, dict) and not _MAY_HOLD_ONE.isdisjoint(item):
            values = [inner.value for inner in markers_in(item.get("content"))]
            values += [each["cache_control"] for each in (_definition(item), item) if _is_marked(each)]
            markers += [Marker(message, index, value) for value in values]
    return tuple(markers)


def check_block(block: JSON, at: str) -> None:
    if block["type"] in THINKING_TYPES and _is_marked(block):
        raise ApiError(f"{at}.{block['type']}.cache_control: {EXTRA_INPUT}")
    if "tool" not in block:
        return
    definition = _definition(block)
    if _is_marked(block) and _is_marked(definition):
        raise ApiError(f"{at}: cache_control may be set on the block or on its definition, not both")
    check_tool(definition)


def check_tool(tool: JSON) -> None:
    if tool.get("defer_loading") is True and _is_marked(tool):
        raise ApiError(
            f"Tool '{tool.get('name')}' cannot have both defer_loading=true and cache_control set. "
            "Tools with defer_loading cannot use prompt caching."
        )


def check_all(request: Request, in_nodes: tuple[Marker, ...]) -> None:
    """Checks count and order. The request's own `cache_control` marks the last block, unless that has one."""
    in_head, automatic = markers_in_head(request.system, request.tools), request.body.cache_control
    if not (in_head or in_nodes or request.markers):
        return
    in_messages = sorted((*in_nodes, *request.markers), key=lambda marker: marker[:2])
    markers = [
        *in_head,
        *((f"messages.{message}.content.{block}.", value) for message, block, value in in_messages),
    ]
    taken_out = [marker[:2] for marker in request.markers]
    if automatic is not None and not any(
        _is_marked(block.data) or (request.tail.index, block.index) in taken_out
        for block in request.tail.message.blocks[-1:]
    ):
        markers.append(("", automatic))
    if len(markers) > _MAX_MARKERS:
        raise ApiError(
            f"A maximum of {_MAX_MARKERS} blocks with cache_control may be provided. Found {len(markers)}."
        )
    for (_, earlier), (at, later) in pairwise(markers):
        if _lasts_an_hour(later) and not _lasts_an_hour(earlier):
            raise ApiError(
                f"{at}cache_control.ttl: a ttl='1h' cache_control block must not come after a ttl='5m' "
                "cache_control block. Note that blocks are processed in the following order: `tools`, "
                "`system`, `messages`."
            )


@lru_cache(maxsize=8)
def markers_in_head(system: System, tools: Tools) -> list[tuple[str, object]]:
    parts = {"tools": tools.declared, "system": system.declared}
    return [(f"{name}.{each.block}.", each.value) for name in parts for each in markers_in(parts[name])]


def _lasts_an_hour(value: object) -> bool:
    return isinstance(value, dict) and value.get("ttl") == "1h"


def _is_marked(item: JSON) -> bool:
    return item.get("cache_control") is not None


def _definition(block: JSON) -> JSON:
    tool = block.get("tool") if block.get("type") == "tool_addition" else None
    return dict_or_empty(dict_or_empty(tool).get("definition"))
