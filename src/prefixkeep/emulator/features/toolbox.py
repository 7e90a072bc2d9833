"""Which tools the model can call at the end of a history, and what MCP servers list."""

from functools import lru_cache

from prefixkeep.emulator.incoming import Incoming
from prefixkeep.emulator.script import McpLists
from prefixkeep.emulator.validation.outline import Outline
from prefixkeep.emulator.validation.parameters import check_tool, need_beta
from prefixkeep.rules.canonical import JSON, Malformed, canonical_tool, digest, encode
from prefixkeep.rules.content import MCP, Tools, is_deferred, referenced_name, tool_name
from prefixkeep.rules.tools import Toolbox, difference, family, tool_addition, tool_removal
from prefixkeep.wire import betas
from prefixkeep.wire.errors import ApiError, unsupported

_MAX_TOOLS = 10_000
_MAX_TOOL_BYTES = 4 * 2**20


def available_tools(tools: Tools, outline: Outline) -> dict[str, JSON]:
    """Returns the tools on offer. Requests share the result, so it must not be changed."""
    return _after_changes(tools, outline.tool_changes) if outline.tool_changes else _as_declared(tools)


@lru_cache(maxsize=8)
def _as_declared(tools: Tools) -> dict[str, JSON]:
    return _after_changes(tools, ())


def _after_changes(tools: Tools, changes: tuple[tuple[str, JSON], ...]) -> dict[str, JSON]:
    toolbox = Toolbox(tools.by_name)
    for at, change in changes:
        target = change["tool"]
        if change.get("type") == "tool_addition" and target.get("type") == "tool_definition":
            change = tool_addition("", _checked_definition(toolbox, target.get("definition"), at))
        elif not (name := referenced_name(target)):
            raise ApiError(f"{at}.tool: Input should be a reference to a tool")
        elif name not in toolbox.known:
            message = f"{at}: tool_addition/tool_removal references unknown tool '{name.removeprefix(MCP)}'"
            raise ApiError(message, code="tool_reference_unresolved")
        toolbox.apply(change)
    _check_limits(tools, toolbox, changed=bool(changes))
    return toolbox.offered


def _check_limits(tools: Tools, toolbox: Toolbox, changed: bool) -> None:
    deferred, late, rendered = len(tools.deferred), [], tools.size
    if changed:
        late = [tool for name, tool in toolbox.offered.items() if tool is not tools.by_name.get(name)]
        deferred = sum(map(is_deferred, toolbox.known.values()))
        rendered = len(encode(toolbox.offered))
    exceeded = {
        f"{_MAX_TOOLS} deferred tools": deferred > _MAX_TOOLS,
        f"{_MAX_TOOLS} tools defined in `messages`": len(late) > _MAX_TOOLS,
        "4 MB of tools defined in `messages`": len(encode(late)) > _MAX_TOOL_BYTES,
        "4 MB of available tools": rendered > _MAX_TOOL_BYTES,
    }
    if limit := next(filter(exceeded.get, exceeded), None):
        message = f"The request exceeds the limit of at most {limit}"
        raise ApiError(message, code="available_tools_limit_exceeded")


def hidden_tools(tools: Tools, outline: Outline) -> list[str]:
    """Returns the deferred tools that a tool search could still find."""
    if not tools.deferred:
        return []
    mentioned = {referenced_name(change["tool"]) for _, change in outline.tool_changes}
    return [name for name in tools.deferred if name not in mentioned and not name.startswith(MCP)]


def _checked_definition(toolbox: Toolbox, definition: object, at: str) -> JSON:
    try:
        name = tool_name(definition)
    except Malformed as error:
        raise error.under(f"{at}.tool.definition") from None
    assert isinstance(definition, dict)
    tool = canonical_tool(definition)
    check_tool(tool, f"{at}.tool.definition")
    if family(tool).startswith("computer"):
        raise ApiError(f"{at}: a tool of this type cannot be defined in `messages`")
    if name in toolbox.offered and family(toolbox.offered[name]) != family(tool):
        raise ApiError(f"{at}: a tool of another type is already named '{name}'", code="tool_name_conflict")
    return tool


def net_changes(tools: Tools, available: dict[str, JSON]) -> list[JSON]:
    """Returns the changes that take the request's `tools` to `available`."""
    added, removed, redefined = difference(Toolbox(tools.by_name).offered, available)
    changes = [tool_removal(name) for name in removed]
    for name, tool in available.items():
        if name in added or name in redefined:
            changes.append(tool_addition(name, None if tools.by_name.get(name) == tool else tool))
    return changes


def _check_references(server: str, listed: list[JSON], outline: Outline) -> None:
    for at, change in outline.tool_changes:
        target = change["tool"]
        is_one_tool = (target.get("type"), target.get("server_name")) == ("mcp_tool_reference", server)
        if is_one_tool and all(tool.get("name") != target.get("name") for tool in listed):
            raise ApiError(f"{at}: '{server}' lists no such tool", code="tool_reference_unresolved")


def list_mcp_tools(
    incoming: Incoming, tools: Tools, available: dict[str, JSON], outline: Outline, scripted: McpLists
) -> tuple[dict[str, bytes], list[JSON]]:
    """Returns a digest of each unpinned toolset's list, and the blocks by which the reply pins them."""
    if not (tools.unpinned or outline.tool_changes or outline.listings):
        return {}, []
    digests: dict[str, bytes] = {}
    pins: list[JSON] = []
    servers = [server.get("name") for server in incoming.body.mcp_servers or []]
    for name in outline.listings:
        if name.removeprefix(MCP) not in servers:
            message = f"an `mcp_tool_listing` names '{name.removeprefix(MCP)}', which is not in `mcp_servers`"
            raise ApiError(message, code="tool_reference_unresolved")
    for name, toolset in (tools.by_name | available).items():
        server = name.removeprefix(MCP)
        if toolset.get("type") != "mcp_toolset" or "tools" in toolset:
            continue
        if name not in tools.by_name:
            need_beta(incoming, "an `mcp_toolset` defined in `messages`", betas.MCP_LISTING)
        if server not in servers:
            raise ApiError(f"tools: the `mcp_toolset` names '{server}', which is not in `mcp_servers`")
        listed = outline.listings.get(name, scripted.get(server))
        if listed is None:
            raise unsupported(
                f"contacting MCP servers; list the tools of '{server}' under `mcp_servers` in its script"
            )
        digests[name] = digest(encode(listed))
        _check_references(server, listed, outline)
        is_new = name in available and name not in outline.listings
        if is_new and betas.has_beta_since(incoming.betas, betas.MCP_LISTING):
            pins.append({"type": "mcp_tool_listing", "mcp_server_name": server, "tools": listed})
    return digests, pins
