"""A drafted rule, and how it is added to the rules file."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from prefixkeep.changes.repair_rules import VERSION, Part, RepairRules, ToolCalls, TrailingMessage
from prefixkeep.changes.values import split_values
from prefixkeep.support.text import shared_ends

_LONGEST_OPENING = 60
_HEADER = f"""\
# Repair rules for prefixkeep. Each names text that is changing state of your own, and that you wrote.
# Retrieved pages and files belong in a tool result. Review each rule; an update keeps your edits.
version = {VERSION}

"""


class Drafted(NamedTuple):
    rule: Part | TrailingMessage | ToolCalls | str  # a string is the marker of a cleared tool result
    example: str  # text that it names
    above: Sequence[str] = ()  # the lines before that text
    below: Sequence[str] = ()  # and the one after it

    def added_to(self, rules: RepairRules) -> RepairRules:
        rule = self.rule
        if isinstance(rule, str):
            return replace(rules, markers=(*rules.markers, rule))
        if isinstance(rule, ToolCalls):
            return replace(rules, calls=(*rules.calls, *rule.removed))
        if isinstance(rule, TrailingMessage):
            return replace(rules, trailing=(*rules.trailing, rule))
        if rule.within == "system":
            return replace(rules, system_parts=(*rules.system_parts, rule))
        return replace(rules, user_parts=(*rules.user_parts, rule))


def updated_file(text: str | None, drafts: Sequence[Drafted]) -> str:
    """Returns the rules file with these added. All that it held stays, comments too."""
    import tomlkit

    document = tomlkit.parse(text.removesuffix("\n") + "\n" if text else _HEADER)
    for rule, *_ in drafts:
        if isinstance(rule, str):
            table = document.setdefault("tool_results", tomlkit.table())
            known = table.get("cleared", [])
            markers = [*([known] if isinstance(known, str) else known), rule]
            table["cleared"] = markers if len(markers) > 1 else rule
        elif isinstance(rule, ToolCalls):
            table = document.setdefault("tool_calls", tomlkit.table())
            table["removed"] = [*table.get("removed", []), *rule.removed]
        else:
            keys = {name: value for name, value in msgspec.to_builtins(rule).items() if value}
            name = "part" if isinstance(rule, Part) else "trailing_message"
            document.setdefault(name, tomlkit.aot()).append(keys)
    return tomlkit.dumps(document)


def common_start(texts: Sequence[str]) -> str:
    return min(texts)[: shared_ends(min(texts), max(texts))[0]]


def opening_of(text: str) -> str:
    """Returns the words that begin a text and are least likely to vary: those before any value or colon."""
    line = split_values(text.lstrip().partition("\n")[0][:_LONGEST_OPENING])[0][0]
    label, colon, _ = line.partition(":")
    if colon or line == text.strip().partition("\n")[0] != text.strip():
        return (label + colon).strip()
    return re.sub(r"(?<!\w)\w+$", "", line).strip()
