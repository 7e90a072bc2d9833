"""The `tool_addition` and `tool_removal` blocks that lead from one set of tools to another."""

from collections import Counter
from collections.abc import Mapping

from prefixkeep.changes.values import gains_placeholder
from prefixkeep.findings.finding import Action, Remedy
from prefixkeep.rules import appends, tools
from prefixkeep.rules.canonical import JSON, canonical_tool
from prefixkeep.rules.content import MCP, Tools, is_deferred, tool_name
from prefixkeep.rules.platforms import Offer
from prefixkeep.support.regex import lazy_regex
from prefixkeep.wire import betas

_IN_BRACKETS = lazy_regex(r"[\[<{][\w ]{1,40}[\]>}]")


def declared_by_name(declared: Tools) -> dict[str, JSON]:
    return {tool_name(tool): tool for tool in declared.declared}


def tool_changes(have: tools.Toolbox, want: tools.Toolbox, offer: Offer) -> Remedy | None:
    """Returns the append that leads from the API's tools to the client's. None: there is no safe one."""
    known, wanted = have.known, _undeferred(want.offered)
    added, removed, redefined = tools.difference(_undeferred(have.offered), wanted)
    # A tool that the API defines needs more of a request than its entry, so it cannot stay declared.
    if any(tools.family(known[name]) != "custom" and name not in want.known for name in removed):
        return None
    remedy = Remedy(Action.APPEND, paths=["tools"])
    blocks = [tools.tool_removal(name) for name in removed]
    for name in added + redefined:
        tool = wanted[name]
        if name in known and tools.same_tool(known[name], tool):
            blocks.append(tools.tool_addition(name))
        elif name in known and (
            tools.family(known[name]) != tools.family(tool)
            or _takes_out(*map(canonical_tool, (_plain(known[name]), tool)))
        ):
            return None
        elif offer.inline_tools and tool.get("type", "custom") in ("custom", "mcp_toolset"):
            blocks.append(tools.tool_addition(name, tool))
            remedy.betas += [betas.MCP_LISTING] if name.startswith(MCP) else []
        elif offer.deferred_tools and _can_be_deferred(name, tool, known):
            remedy.declare.append(tool | {"defer_loading": True})
            blocks.append(tools.tool_addition(name))
        else:
            return None
    if blocks:
        remedy.append = appends.instruction(blocks)
        beta = betas.INLINE_TOOLS if offer.inline_tools else betas.TOOL_CHANGES
        remedy.betas = [beta, *dict.fromkeys(remedy.betas)]
    return remedy


def _can_be_deferred(name: str, tool: JSON, known: Mapping[str, JSON]) -> bool:
    return name not in known and "input_schema" in tool and not all(map(is_deferred, known.values()))


def _takes_out(old: object, new: object) -> bool:
    """Tells whether any value, at any depth, has only lost something or has gained a placeholder."""
    if isinstance(old, str) and isinstance(new, str):
        rest = iter(old)
        return (
            (len(new) < len(old) and all(character in rest for character in new))
            or gains_placeholder(old, new)
            or bool(Counter(_IN_BRACKETS.findall(new)) - Counter(_IN_BRACKETS.findall(old)))
        )
    if isinstance(old, dict) and isinstance(new, dict):
        return new.keys() < old.keys() or any(_takes_out(old[key], new[key]) for key in old.keys() & new)
    if isinstance(old, list) and isinstance(new, list):
        return len(new) < len(old) or any(map(_takes_out, old, new))
    return old is not None and new is None


def _undeferred(offered: Mapping[str, JSON]) -> dict[str, JSON]:
    return {name: _plain(tool) for name, tool in offered.items()}


def _plain(tool: JSON) -> JSON:
    return {key: value for key, value in tool.items() if key not in ("defer_loading", "cache_control")}
