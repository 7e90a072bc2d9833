"""The beta names that matter to preserved thinking."""

from collections.abc import Iterable

from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.platforms import OFFERS, Platform

BINDING_CONTROLS = "thinking-binding-controls-2026-08-01"
CLEAR_AT = "mid-conversation-system-clear-at-2026-08-21"
MESSAGE_EFFORT = "mid-conversation-output-config-2026-07-01"
PER_TURN_CONTROL = "per-turn-control-2026-07-01"  # undocumented; the API takes it for MESSAGE_EFFORT
TOOL_CHANGES = "mid-conversation-tool-changes-2026-07-01"
INLINE_TOOLS = "inline-tools-2026-09-15"
MCP_LISTING = "mcp-client-2026-09-15"
COMPACT_ON_DEMAND = "compact-2026-09-04"
COMPACT_THRESHOLD = "compact-2026-01-12"
CONTEXT_EDITING = "context-management-2025-06-27"
THREADS = "message-threads-2026-08-12"
RESUMPTION = "resumption-2026-10-08"
FALLBACK = "server-side-fallback-2026-06-01"


def split_betas(values: Iterable[str]) -> frozenset[str]:
    return frozenset(name.strip() for value in values for name in value.split(",")) - {""}


def betas_for(body: JSON, platform: Platform) -> set[str]:
    """Returns the betas without which the API would refuse this request."""
    needed = set()
    tool_changes = INLINE_TOOLS if OFFERS[platform].inline_tools else TOOL_CHANGES
    by_block = {"tool_addition": tool_changes, "tool_removal": tool_changes, "mcp_tool_listing": MCP_LISTING}
    for message in body["messages"]:
        needed |= {
            beta
            for key, beta in (("clear_at", CLEAR_AT), ("output_config", MESSAGE_EFFORT))
            if message.get(key)
        }
        content = message.get("content")
        if not isinstance(content, list):
            continue
        for block in content:
            if block["type"] in by_block:
                needed.add(by_block[block["type"]])
            elif block["type"] == "compaction" and block.get("signature"):
                needed |= {COMPACT_ON_DEMAND, *([INLINE_TOOLS] if block.get("tool_changes") else [])}
    for edit in (body.get("context_management") or {}).get("edits") or ():
        needed.add(COMPACT_THRESHOLD if edit.get("type") == "compact_20260112" else CONTEXT_EDITING)
    by_field = {"compaction": COMPACT_ON_DEMAND, "mcp_servers": MCP_LISTING, "resumption": RESUMPTION}
    return needed | {beta for key, beta in by_field.items() if body.get(key)}


def has_beta_since(betas: frozenset[str], oldest: str) -> bool:
    """Tells whether `betas` holds `oldest` or a later version of it."""
    family = oldest[: -len("0000-00-00")]
    return any(name.startswith(family) and name >= oldest for name in betas)
