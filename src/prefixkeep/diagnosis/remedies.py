"""The ways out of a cause, best first, as data. `advice` words them, and the repair applies them.

Each keeps to five rules. The model ends up told what the client meant. What the client took out stays
out. No text gains authority. Structure survives. The API accepts it.
"""

from collections.abc import Collection, Mapping

from msgspec.structs import replace

from prefixkeep.changes.change import Change, How, Kind
from prefixkeep.changes.items import Item
from prefixkeep.changes.visible_content import visible
from prefixkeep.diagnosis.causes import Cause
from prefixkeep.diagnosis.excerpts import plain_text
from prefixkeep.diagnosis.prompts import Revision, revise
from prefixkeep.diagnosis.values import gains_placeholder, is_redacted, only_numbers_differ
from prefixkeep.findings.catalog import Rule
from prefixkeep.findings.finding import Action, Remedy
from prefixkeep.history.parse import Request
from prefixkeep.rules import appends, tools
from prefixkeep.rules.binding import Origin
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.content import MCP, Tools, is_deferred, tool_name
from prefixkeep.rules.judge import Judgement, Part, judge
from prefixkeep.rules.platforms import OFFERS, Offer, Platform
from prefixkeep.rules.prefix import Transcript
from prefixkeep.support.text import sentences, show
from prefixkeep.wire import betas
from prefixkeep.wire.exchange import Kind as CallKind

_LARGE_APPEND = 2048
_DROP_BLOCK = {"thinking": {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}}


def stale_paths(judgement: Judgement) -> list[str]:
    """The blocks without which the request passes, whatever the account."""
    transcript, recipient = judgement.transcript, judgement.recipient
    if recipient.lets_through and judgement.failing:
        records = [ruling.record for ruling in judgement.rulings]
        judgement = judge(transcript, replace(recipient, lets_through=False), lambda _: records)
    flawed = min((slot.turn for _, slot in judgement.flaws), default=len(transcript.nodes))
    return [ruling.slot.path for ruling in judgement.rulings if ruling.parts or ruling.slot.turn >= flawed]


def instruction_for(revision: Revision, system: str, may_stay: Collection[int] = ()) -> str | None:
    """What to append for a changed `system`. None if it has to be sent anew. `may_stay` numbers old lines."""
    if any(line.number not in may_stay for line in revision.withdrawn):
        return None
    text = revision.message()
    return None if len(text) > max(_LARGE_APPEND, len(system) / 2) else text


def tool_changes_for(
    declared: Mapping[str, JSON], have: Mapping[str, JSON], want: Mapping[str, JSON], offer: Offer
) -> Remedy | None:
    """From the tools that the API has on offer to those wanted. A reference can name `declared`."""
    wanted = {name: _undeferred(tool) for name, tool in want.items()}
    added, removed, redefined = tools.difference(
        {name: _undeferred(tool) for name, tool in have.items()}, wanted
    )
    remedy = Remedy(Action.APPEND, paths=["tools"])
    blocks = [tools.tool_removal(name) for name in removed]
    for name in added + redefined:
        tool = wanted[name]
        if name in declared and tools.same_tool(declared[name], tool):
            blocks.append(tools.tool_addition(name))
            continue
        if name in declared and (
            tools.family(declared[name]) != tools.family(tool)
            or gains_placeholder(_wording(declared[name]), _wording(tool))
            or _statements(tool) < _statements(declared[name])  # something was taken out, and nothing came
        ):
            return None
        if offer.inline_tools and tool.get("type", "custom") in ("custom", "mcp_toolset"):
            blocks.append(tools.tool_addition(name, tool))
            remedy.betas += [betas.MCP_LISTING] if name.startswith(MCP) else []
        elif (
            offer.deferred_tools
            and name not in declared
            and "input_schema" in tool
            and not all(map(is_deferred, declared.values()))
        ):
            remedy.declare.append(tool | {"defer_loading": True})
            blocks.append(tools.tool_addition(name))
        else:
            return None
    if blocks:
        remedy.append = appends.instruction(blocks)
        remedy.betas = [
            betas.INLINE_TOOLS if offer.inline_tools else betas.TOOL_CHANGES,
            *dict.fromkeys(remedy.betas),
        ]
    return remedy


def declared_by_name(declared: Tools) -> dict[str, JSON]:
    return {tool_name(tool): tool for tool in declared.declared}


def _statements(tool: JSON) -> set[str]:
    return {
        each for line in str(tool.get("description", "")).splitlines() for each in sentences(line) if each
    }


def _wording(value: object) -> str:
    """Each text in a tool's definition, on a line of its own."""
    if isinstance(value, dict | list):
        return "\n".join(map(_wording, value.values() if isinstance(value, dict) else value))
    return value if isinstance(value, str) else ""


def _undeferred(tool: JSON) -> JSON:
    return {key: value for key, value in tool.items() if key not in ("defer_loading", "cache_control")}


class Remedies:
    """For the causes of one request."""

    def __init__(self, request: Request, judgement: Judgement) -> None:
        self._request, self._judgement, self._transcript = request, judgement, judgement.transcript
        self._model, self._offer = judgement.recipient.model, OFFERS[judgement.recipient.platform]
        spoken = [link.role for link in self._transcript.nodes if link.role != "system"]
        self._can_append = spoken[-1:] == ["user"]
        self._can_instruct = (
            self._can_append and self._model.system_messages and self._offer.final_system_message
        )
        self._stale: list[str] | None = None

    def of(self, cause: Cause) -> list[Remedy]:
        origin, edit = cause.origin, cause.change
        match cause.rule:
            case Rule.SYSTEM_CHANGED if origin:
                return self._for_system(origin)
            case Rule.TOOLS_CHANGED if origin and cause.part is Part.TOOLS:
                return self._for_tools(origin)
            case Rule.FIRST_MESSAGE_CHANGED | Rule.MESSAGE_CHANGED if edit:
                return self._for_changed_message(edit)
            case Rule.CONTENT_INSERTED if edit:
                return self._for_insertion(edit)
            case Rule.CONTENT_REMOVED if edit:
                return self._for_removal(cause, edit)
            case Rule.HISTORY_TRIMMED | Rule.HISTORY_SUMMARIZED:
                return self._for_shortening(cause)
            case Rule.TOOL_RESULT_CHANGED if edit and self._is_redaction(edit):
                return [self._strip()]
            case Rule.ASSISTANT_TURN_CHANGED if (
                edit and not cause.after_fallback and self._is_rewritten(edit)
            ):
                return [self._strip(), _as_returned(cause)]
            case Rule.ASSISTANT_TURN_CHANGED | Rule.THINKING_GAP | Rule.THINKING_RUN_BROKEN:
                return [_as_returned(cause), self._strip()]
            case Rule.THINKING_LOST:
                return [_as_returned(cause), *self._showing_thinking(cause)]
            case Rule.REPLAY_ALTERED:
                return [_as_returned(cause)]
            case Rule.SYSTEM_MESSAGE_MOVED:
                return [Remedy(Action.PUT_BACK, paths=[cause.path]), Remedy(Action.BY_HAND), self._strip()]
            case Rule.FOREIGN_BLOCK:
                return [Remedy(Action.LEAVE_OUT, paths=self._stale_paths())]
            case Rule.THINKING_RESTORED:
                return [Remedy(Action.LEAVE_OUT, paths=self._restored_paths()), self._strip()]
            case Rule.BAD_SIGNATURE if cause.unsigned:
                return [Remedy(Action.LEAVE_OUT, paths=self._stale_paths() or [cause.path])]
            case Rule.BAD_SIGNATURE if self._judgement.flaws:
                return [_as_returned(cause), Remedy(Action.LEAVE_OUT, paths=self._stale_paths())]
        return [Remedy(Action.BY_HAND), *([self._strip()] if cause.part else [])]

    def _stale_paths(self) -> list[str]:
        if self._stale is None:
            self._stale = stale_paths(self._judgement)
        return self._stale

    def _strip(self) -> Remedy:
        return Remedy(Action.STRIP, paths=self._stale_paths())

    def _for_system(self, origin: Origin) -> list[Remedy]:
        new = self._transcript.system.text
        revision = revise(origin.system.text, new).without(_told_since(self._transcript, origin))
        if revision.is_empty:
            return [Remedy(Action.PUT_BACK, paths=["system"]), self._strip()]
        safe = instruction_for(revision, new) is not None
        if not self._can_append or not (safe or revision.withdrawn):
            return [self._strip(), Remedy(Action.BY_HAND)]
        messages = [appends.instruction(revision.message())] if self._can_instruct else []
        messages += [{"role": "user", "content": revision.message()}] if safe or not messages else []
        appending = [Remedy(Action.APPEND, append=message, paths=["system"]) for message in messages]
        return [*appending, self._strip()] if safe else [self._strip(), *appending]

    def _for_tools(self, origin: Origin) -> list[Remedy]:
        old, new = declared_by_name(origin.tools), declared_by_name(self._transcript.tools)
        if not new and self._offer.tool_choice_none:
            forbid = {"tool_choice": {"type": "none"}}
            return [Remedy(Action.PUT_BACK, paths=["tools"], fields=forbid), self._strip()]
        own = list(tools.changes_in(link.message.data for link in self._transcript.nodes))
        have, want = tools.Toolbox(old, own), tools.Toolbox(new, own)
        resolved = all(tools.changed_name(change) in have.known for change in own)
        remedy = tool_changes_for(have.known, have.offered, want.offered, self._offer) if resolved else None
        if remedy and remedy.append is None:
            return [Remedy(Action.PUT_BACK, paths=["tools"]), self._strip()]
        if remedy and self._can_instruct:
            return [remedy, self._strip()]
        return [self._strip(), Remedy(Action.BY_HAND)]

    def _for_changed_message(self, edit: Change) -> list[Remedy]:
        before, after = plain_text(edit.old), plain_text(edit.new)
        revision = revise(before, after)
        if edit.how is How.REORDERED or (before and revision.is_empty):
            return [Remedy(Action.PUT_BACK, paths=[edit.path]), self._strip()]
        if not (before and after) or revision.withdrawn:
            return [self._strip(), Remedy(Action.BY_HAND)]
        role = edit.new[0].role
        if only_numbers_differ(before, after) or not self._can_say(role) or edit.old[0].role != role:
            return [Remedy(Action.BY_HAND), self._strip()]
        message = {"role": role, "content": revision.message()}
        return [Remedy(Action.APPEND, append=message, paths=[edit.path]), self._strip()]

    def _for_insertion(self, edit: Change) -> list[Remedy]:
        text, roles = plain_text(edit.new), {unit.role for unit in edit.new}
        lasting = all("clear_at" not in (unit.settings or {}) for unit in edit.new)
        if edit.how is How.OVERLAP or not (
            text and len(roles) == 1 and lasting and self._can_say(edit.new[0].role)
        ):
            return [Remedy(Action.BY_HAND), self._strip()]
        message = {"role": edit.new[0].role, "content": text}
        return [Remedy(Action.APPEND, append=message, paths=[unit.path for unit in edit.new]), self._strip()]

    def _for_removal(self, cause: Cause, edit: Change) -> list[Remedy]:
        put_back = Remedy(Action.PUT_BACK, paths=[edit.path])
        if edit.kind is Kind.MOVED or all(_is_cleared(unit) for unit in edit.old):
            return [put_back, self._strip()]
        # Context that a client adds to one request only. What has lasted longer was taken out on purpose.
        for_one_turn = (
            {unit.role for unit in edit.old} == {"user"} and plain_text(edit.old) and not cause.lasted
        )
        if for_one_turn and not self._is_redaction(edit):
            return [put_back, self._strip()]
        return [self._strip(), Remedy(Action.BY_HAND)]

    def _for_shortening(self, cause: Cause) -> list[Remedy]:
        if cause.part is Part.SUMMARY:
            return [Remedy(Action.BY_HAND), self._strip()]
        compacts = self._offer.on_demand_compaction and self._model.compaction
        compact = Remedy(
            Action.COMPACT, betas=[betas.COMPACT_ON_DEMAND], fields={"compaction": {"type": "summarize"}}
        )
        remedies = [compact] if compacts else []
        own = [Remedy(Action.START_AFRESH), self._strip()]
        remedies += own if cause.rule is Rule.HISTORY_SUMMARIZED else own[::-1]
        thinks = (self._request.body.thinking or {}).get("type", "adaptive") == "adaptive"
        if thinks and self._request.behavior != "drop_block":
            remedies.append(Remedy(Action.DROP_BLOCK, betas=[betas.BINDING_CONTROLS], fields=_DROP_BLOCK))
        return [*remedies, Remedy(Action.BY_HAND)]

    def _showing_thinking(self, cause: Cause) -> list[Remedy]:
        """Some frameworks drop only the blocks whose text is empty."""
        thinking = self._request.body.thinking or {"type": "adaptive"}
        if thinking.get("display") not in (None, "omitted") or not cause.empty:
            return []
        return [Remedy(Action.BY_HAND, fields={"thinking": thinking | {"display": "summarized"}})]

    def _restored_paths(self) -> list[str]:
        """All but the chain that the first failing block was made behind, and what follows that unbroken."""
        rulings = [ruling for ruling in self._judgement.rulings if ruling.binding and ruling.binding.checked]
        first = next(position for position, ruling in enumerate(rulings) if ruling.parts)
        bindings = [ruling.binding for ruling in rulings if ruling.binding]
        kept, wanted, room = {first}, bindings[first].chain.last, bindings[first].chain.length
        for position in reversed(range(first)):
            if room and bindings[position].id == wanted:
                kept.add(position)
                wanted, room = bindings[position].chain.last, room - 1
        for position in range(first + 1, len(rulings)):
            made = bindings[position].chain
            if made.last == bindings[max(kept)].id and len(kept) <= made.length:
                kept.add(position)
        return [ruling.slot.path for position, ruling in enumerate(rulings) if position not in kept]

    def _can_say(self, role: str) -> bool:
        return self._can_instruct if role == "system" else self._can_append

    def _is_redaction(self, edit: Change) -> bool:
        before, after = (show([unit.content for unit in side]) for side in (edit.old, edit.new))
        partial = len(after) > len(before) / 2 + 100
        return (is_redacted(after) and not is_redacted(before)) or (
            partial and gains_placeholder(before, after)
        )

    def _is_rewritten(self, edit: Change) -> bool:
        """The client has put other words in the model's mouth, or taken its words out."""
        if edit.kind in (Kind.TURN_REBUILT, Kind.MOVED) or not edit.new:
            return False
        old, new = (visible(unit.content for unit in side) for side in (edit.old, edit.new))
        return self._is_redaction(edit) or bool(edit.old and old[0] != new[0] and old[0] and new[0])


def not_repaired(kind: CallKind, platform: Platform, in_thread: bool = False) -> str:
    """What such calls are called, if the repair leaves them alone. Else empty."""
    if kind is CallKind.BATCH:
        return "batches"
    if platform is Platform.CONVERSE:
        return "Bedrock Converse"
    return "message threads" if in_thread else ""


def is_repairable(cause: Cause, first: Remedy) -> bool:
    """Whether the repair applies this remedy by itself."""
    if cause.rule in (Rule.SYSTEM_CHANGED, Rule.TOOLS_CHANGED):
        return first.action is Action.PUT_BACK or (first.append or {}).get("role") == "system"
    return cause.restorable or cause.how is How.HOISTED


def _as_returned(cause: Cause) -> Remedy:
    return Remedy(Action.SEND_AS_RETURNED, paths=[cause.path.partition(".content")[0]])


def _is_cleared(unit: Item) -> bool:
    return (unit.settings or {}).get("clear_at") == "next_user_message"


def _told_since(transcript: Transcript, origin: Origin) -> list[str]:
    """The client's own newest system message, if it came after this block."""
    messages = [link.message for link in transcript.nodes[origin.node.index :] if link.role == "system"]
    lasting = [message for message in messages if "clear_at" not in message.data]
    return [
        block.data["text"] for message in lasting[-1:] for block in message.blocks if block.type == "text"
    ]
