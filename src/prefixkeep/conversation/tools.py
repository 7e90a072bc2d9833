"""The tools that a conversation offers, and the blocks that change them."""

from msgspec.structs import replace

from prefixkeep.conversation import parameters
from prefixkeep.conversation.errors import ConversationError
from prefixkeep.conversation.state import Head, Snapshot
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.content import MCP, is_deferred, tool_name
from prefixkeep.rules.platforms import OFFERS, Platform
from prefixkeep.rules.tools import (
    Toolbox,
    changed_name,
    changes_in,
    family,
    same_tool,
    tool_addition,
    tool_removal,
)


class ToolSet:
    """The tools by name, after the changes in `messages`, or else after all that are sent or waiting."""

    def __init__(self, state: Snapshot, messages: list[JSON] | None = None) -> None:
        waiting = state.head.pending.tool_changes if messages is None else ()
        self.changes = [*changes_in(state.messages if messages is None else messages), *waiting]
        self.declared = {tool_name(tool): tool for tool in (*state.setup.tools, *state.head.late_tools)}
        self.offered = Toolbox(self.declared, self.changes).offered
        removed = {changed_name(change) for change in self.changes if change["type"] == "tool_removal"}
        # Unlike a deferred tool, one that was withdrawn cannot be found by a search.
        self.withdrawn = [name for name in self.declared if name in removed and name not in self.offered]

    def addition(self, tool: JSON) -> JSON:
        """Returns the block that adds a tool, by reference if its name stands for this very definition."""
        name = tool_name(tool)
        redefined = any(changed_name(each) == name for each in self.changes if "definition" in each["tool"])
        return tool_addition(name, None if self.declared.get(name) == tool and not redefined else tool)

    def changes_to(self, wanted: "ToolSet") -> tuple[JSON, ...]:
        gone = [
            name for name in dict.fromkeys([*self.offered, *wanted.withdrawn]) if name not in wanted.offered
        ]
        new = [tool for name, tool in wanted.offered.items() if self.offered.get(name) != tool]
        return (
            *(tool_removal(name) for name in gone if name not in self.withdrawn),
            *map(self.addition, new),
        )

    def as_list(self) -> list[JSON]:
        """Returns the `tools` of a request that offers the same without any change in its messages."""
        loaded = [{k: v for k, v in tool.items() if k != "defer_loading"} for tool in self.offered.values()]
        searchable = [
            tool
            for name, tool in self.declared.items()
            if is_deferred(tool) and name not in self.offered and name not in self.withdrawn
        ]
        return loaded + searchable if loaded else []  # with none loaded, nothing can search


def adding(state: Snapshot, tool: JSON, server: JSON | None, platform: Platform) -> tuple[JSON, Head]:
    """Returns the `tool_addition` block, and the head with the tool or server that the block needs."""
    head, name, tools = state.head, tool_name(tool), ToolSet(state)
    declared = tools.declared.get(name)
    _check(tool, tools.offered.get(name))
    if declared and same_tool(declared, tool):
        tool = declared
    elif not OFFERS[platform].inline_tools or family(tool).startswith("computer"):
        if declared or name.startswith(MCP):
            raise ConversationError(f"{name!r} cannot be defined anew here; add it under a new name")
        tool = tools.declared[name] = tool | {"defer_loading": True}
        head = replace(head, late_tools=(*head.late_tools, tool))
    if name.startswith(MCP):
        head = _with_server(head, name.removeprefix(MCP), server)
    return tools.addition(tool), head


def removing(state: Snapshot, name: str) -> JSON:
    tools = ToolSet(state)
    for key in (name, MCP + name):
        if key in tools.offered or is_deferred(tools.declared.get(key, {})):
            return tool_removal(key)
    raise ConversationError(f"no tool named {name!r} is on offer")


def _check(tool: JSON, replaced: JSON | None) -> None:
    """Refuses a definition that the API would refuse, since it would fail every later request."""
    name = tool_name(tool)
    if family(tool) == "custom" and not isinstance(tool.get("input_schema"), dict):
        raise ConversationError(f"the tool {name!r} needs an `input_schema`")
    if replaced and family(replaced) != family(tool):
        raise ConversationError(f"a tool of another type is already named {name!r}")


def _with_server(head: Head, name: str, server: JSON | None) -> Head:
    if server is not None:
        added = {"mcp_servers": [{"type": "url", "name": name} | server]}
        return replace(head, params=parameters.merged(head.params, added))
    if all(each.get("name") != name for each in head.params.get("mcp_servers", ())):
        raise ConversationError(f"the MCP server {name!r} is not in `mcp_servers`; pass it as `server`")
    return head
