"""Which tools are on offer after a history's tool changes, and how two lists of tools differ."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from prefixkeep.rules.canonical import JSON, Malformed, as_blocks, canonical_tool, encode
from prefixkeep.rules.content import MCP, TOOL_CHANGE_TYPES, is_deferred, referenced_name, tool_name


class Toolbox:
    """Tools by name. `known` are those that a reference can name."""

    def __init__(self, declared: Mapping[str, JSON], changes: Iterable[JSON] = ()) -> None:
        self.known = dict(declared)
        self.offered = {name: tool for name, tool in declared.items() if not is_deferred(tool)}
        for change in changes:
            self.apply(change)

    def apply(self, change: JSON) -> None:
        """Passes over a malformed change and a reference to an unknown tool, which the API refuses."""
        name, adding = changed_name(change), change.get("type") == "tool_addition"
        if not name:
            return
        if adding and change["tool"].get("type") == "tool_definition":
            self.known[name] = change["tool"]["definition"]
        if adding and name in self.known:
            self.offered[name] = self.known[name]
        elif change["tool"].get("type") != "mcp_tool_reference":  # one tool leaves its toolset in place
            self.offered.pop(name, None)


def difference(old: Mapping[str, JSON], new: Mapping[str, JSON]) -> tuple[list[str], list[str], list[str]]:
    """Returns the names of the tools that were added, removed and redefined."""
    added = [name for name in new if name not in old]
    removed = [name for name in old if name not in new]
    redefined = [name for name in new if name in old and _compared(old[name]) != _compared(new[name])]
    return added, removed, redefined


def family(tool: JSON) -> str:
    """Returns the tool's type, less the date of its version."""
    return re.sub(r"_\d{8}$", "", str(tool.get("type") or "custom"))


def same_tool(one: JSON, other: JSON) -> bool:
    """Tells whether two definitions are the same, apart from being deferred."""
    return _compared(one | {"defer_loading": False}) == _compared(other | {"defer_loading": False})


def changes_in(messages: Iterable[JSON]) -> Iterator[JSON]:
    """Yields the `tool_addition` and `tool_removal` blocks, with those that a summary carries."""
    for message in messages:
        for block in as_blocks(message.get("content", [])):
            if block["type"] in TOOL_CHANGE_TYPES:
                yield block
            elif block["type"] == "compaction" and isinstance(carried := block.get("tool_changes"), list):
                yield from (change for change in carried if isinstance(change, dict))


def changed_name(change: JSON) -> str:
    """Returns the name of the tool that a change is about, or nothing if it is malformed."""
    match change.get("tool"):
        case {"type": "tool_definition", "definition": definition}:
            with suppress(Malformed):
                return tool_name(definition)
        case dict(reference):
            return referenced_name(reference) or ""
    return ""


def tool_addition(name: str, definition: JSON | None = None) -> JSON:
    """Builds an addition that refers to the tool, or that defines it if a definition is given."""
    tool = _reference(name) if definition is None else {"type": "tool_definition", "definition": definition}
    return {"type": "tool_addition", "tool": tool}


def tool_removal(name: str) -> JSON:
    return {"type": "tool_removal", "tool": _reference(name)}


def _reference(name: str) -> JSON:
    if name.startswith(MCP):
        return {"type": "mcp_toolset_reference", "server_name": name.removeprefix(MCP)}
    return {"type": "tool_reference", "name": name}


def _compared(tool: JSON) -> bytes:
    return encode(canonical_tool(tool))  # as bytes, since `True == 1`
