"""Which tools the model can call at the end of a history, and what MCP servers list."""

from prefixkeep.emulator.incoming import Incoming
from prefixkeep.emulator.script import McpLists
from prefixkeep.emulator.validation.outline import Outline
from prefixkeep.emulator.validation.parameters import check_tool, need_beta, unsupported
from prefixkeep.rules.canonical import JSON, Malformed, canonical_tool, digest, encode
from prefixkeep.rules.content import (
    MCP,
    Tools,
    referenced_name,
    tool_addition,
    tool_name,
    tool_removal,
)
from prefixkeep.wire import betas
from prefixkeep.wire.errors import ApiError


def available_tools(tools: Tools, outline: Outline) -> dict[str, JSON]:
    available = {name: tool for name, tool in tools.by_name.items() if name not in tools.deferred}
    known = dict(tools.by_name) if outline.tool_changes else {}
    for at, change in outline.tool_changes:
        target, adding = change["tool"], change.get("type") == "tool_addition"
        if adding and target.get("type") == "tool_definition":
            name = _define(known, available, target.get("definition"), at)
        else:
            name = referenced_name(target) or ""
            if not name:
                raise ApiError(f"{at}.tool: Input should be a reference to a tool")
            if name not in known:
                raise ApiError(
                    f"{at}: no tool is declared as '{name.removeprefix(MCP)}'",
                    code="tool_reference_unresolved",
                )
        if adding:
            available[name] = known[name]
        elif target.get("type") != "mcp_tool_reference":  # one tool of a server leaves its toolset in place
            available.pop(name, None)
    return available


def hidden_tools(tools: Tools, outline: Outline) -> list[str]:
    """The deferred tools that a tool search could still find."""
    if not tools.deferred:
        return []
    mentioned = {referenced_name(change["tool"]) for _, change in outline.tool_changes}
    return [name for name in tools.deferred if name not in mentioned and not name.startswith(MCP)]


def _define(known: dict[str, JSON], available: dict[str, JSON], definition: object, at: str) -> str:
    try:
        name = tool_name(definition)
    except Malformed as error:
        raise error.under(f"{at}.tool.definition") from None
    assert isinstance(definition, dict)
    tool = canonical_tool(definition)
    check_tool(tool, f"{at}.tool.definition")
    if name in available and available[name].get("type") != tool.get("type"):
        raise ApiError(f"{at}: a tool of another type is already named '{name}'", code="tool_name_conflict")
    known[name] = tool
    return name


def net_changes(tools: Tools, available: dict[str, JSON]) -> list[JSON]:
    """The changes that take the request's `tools` to `available`."""
    changes = [
        tool_removal(name) for name in tools.by_name if name not in available and name not in tools.deferred
    ]
    for name, tool in available.items():
        if tools.by_name.get(name) != tool:
            changes.append(tool_addition(name, tool))
        elif name in tools.deferred:
            changes.append(tool_addition(name))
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
    """The digest of each unpinned toolset's list, and the blocks with which the reply pins them."""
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
        if (
            name in available
            and name not in outline.listings
            and betas.has_beta_since(incoming.betas, betas.MCP_LISTING)
        ):
            pins.append({"type": "mcp_tool_listing", "mcp_server_name": server, "tools": listed})
    return digests, pins
