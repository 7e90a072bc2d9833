"""What `add_tool` and `remove_tool` queue, by what the platform takes."""

from msgspec.structs import replace

from prefixkeep.conversation import history, parameters
from prefixkeep.conversation.errors import ConversationError
from prefixkeep.conversation.state import Head, State
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.content import MCP, is_deferred, tool_name
from prefixkeep.rules.platforms import OFFERS, Platform
from prefixkeep.rules.tools import changes_in, family, same_tool, tool_removal


def adding(state: State, tool: JSON, server: JSON | None, platform: Platform) -> tuple[JSON, Head]:
    """Returns the `tool_addition` block, and the head with the tool or server that the block needs."""
    head, name = state.head, tool_name(tool)
    declared = history.declared_tools(state).get(name)
    _check(tool, history.offered_tools(state, _so_far(state)).get(name))
    if declared and same_tool(declared, tool):
        tool = declared
    elif not OFFERS[platform].inline_tools or family(tool).startswith("computer"):
        if declared or name.startswith(MCP):
            raise ConversationError(f"{name!r} cannot be defined anew here; add it under a new name")
        tool = tool | {"defer_loading": True}
        head = replace(head, late_tools=(*head.late_tools, tool))
    if name.startswith(MCP):
        head = _with_server(head, name.removeprefix(MCP), server)
    return history.addition(replace(state, head=head), tool, _so_far(state)), head


def removing(state: State, name: str) -> JSON:
    offered = history.offered_tools(state, _so_far(state))
    deferred = [name for name, tool in history.declared_tools(state).items() if is_deferred(tool)]
    key = next((key for key in (name, MCP + name) if key in offered or key in deferred), None)
    if key is None:
        raise ConversationError(f"no tool named {name!r} is on offer")
    return tool_removal(key)


def _check(tool: JSON, replaced: JSON | None) -> None:
    """Refuses a definition that the API would refuse, since it would fail every later request."""
    name = tool_name(tool)
    if family(tool) == "custom" and not isinstance(tool.get("input_schema"), dict):
        raise ConversationError(f"the tool {name!r} needs an `input_schema`")
    if replaced and family(replaced) != family(tool):
        raise ConversationError(f"a tool of another type is already named {name!r}")


def _so_far(state: State) -> list[JSON]:
    return [*changes_in(state.messages), *state.head.pending.tool_changes]


def _with_server(head: Head, name: str, server: JSON | None) -> Head:
    if server is not None:
        added = {"mcp_servers": [{"type": "url", "name": name} | server]}
        return replace(head, params=parameters.merged(head.params, added))
    if all(each.get("name") != name for each in head.params.get("mcp_servers", ())):
        raise ConversationError(f"the MCP server {name!r} is not in `mcp_servers`; pass it as `server`")
    return head
