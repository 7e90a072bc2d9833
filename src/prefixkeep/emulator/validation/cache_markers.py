"""Where `cache_control` may stand, and how often."""

from functools import lru_cache

from prefixkeep.history.parse import Request
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.content import THINKING_TYPES, System, Tools
from prefixkeep.wire.errors import EXTRA_INPUT, ApiError

_MAX_MARKERS = 4
_MAY_HOLD_ONE = frozenset({"cache_control", "tool", "content"})


def markers_in(content: object) -> int:
    """Counts the markers in a list of blocks or of tools."""
    if not isinstance(content, list):
        return 0
    count = 0
    for item in content:
        if isinstance(item, dict) and not _MAY_HOLD_ONE.isdisjoint(item):
            count += _is_marked(item)
            if "tool" in item:
                count += _is_marked(_definition(item))
            if "content" in item:
                count += markers_in(item["content"])
    return count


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


def check_count(request: Request, in_nodes: int, automatic: bool) -> None:
    """The request's own `cache_control` marks the last block, unless that has a marker already."""
    count = in_nodes + len(request.markers) + _markers_in_head(request.system, request.tools)
    if automatic:
        taken_out = [marker[:2] for marker in request.markers]
        last = request.tail.message.blocks[-1:]
        count += not any(
            _is_marked(block.data) or (request.tail.index, block.index) in taken_out for block in last
        )
    if count > _MAX_MARKERS:
        raise ApiError(
            f"A maximum of {_MAX_MARKERS} blocks with cache_control may be provided. Found {count}."
        )


@lru_cache(maxsize=8)
def _markers_in_head(system: System, tools: Tools) -> int:
    return markers_in(system.declared) + markers_in(tools.declared)


def _is_marked(item: JSON) -> bool:
    return item.get("cache_control") is not None


def _definition(block: JSON) -> JSON:
    tool = block.get("tool") if block.get("type") == "tool_addition" else None
    definition = tool.get("definition") if isinstance(tool, dict) else None
    return definition if isinstance(definition, dict) else {}
