"""What may be added to one request, given its model, its platform and what the client has put in it."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from prefixkeep.changes.repair_rules import RepairRules
from prefixkeep.history.body import Body
from prefixkeep.history.trace import last_turn
from prefixkeep.rules import appends, tools
from prefixkeep.rules.canonical import JSON, as_blocks
from prefixkeep.rules.content import Message
from prefixkeep.rules.judge import Recipient
from prefixkeep.rules.platforms import OFFERS, Platform
from prefixkeep.rules.prefix import Node, Transcript
from prefixkeep.support.json_values import objects_in
from prefixkeep.wire.exchange import Kind

CLEAR_TOOL_USES = "clear_tool_uses_20250919"
MAX_CLEARED_BYTES = 4 * 2**20
_BYTES_PER_TOKEN = 4
_SHARE_OF_WINDOW = 0.05


class Addition(StrEnum):
    """Something that the repair puts into a request. A store holds these values."""

    PROMPT = "system text"
    TOOLS = "tool changes"
    SCOPED = "turn-scoped messages"
    USER_TEXT = "user text"
    CLEARING = "clearing of tool results"


def left_alone(kind: Kind, in_thread: bool = False) -> str:
    """Returns what such calls are called if the repair leaves them alone, and otherwise nothing."""
    return "batches" if kind is Kind.BATCH else "message threads" if in_thread else ""


def lasting_text(message: Message) -> str:
    """Returns the text of a system message that stays in force."""
    if appends.is_scoped(message.data):
        return ""
    return "\n".join(block.data["text"] for block in message.blocks if block.type == "text")


@dataclass
class Situation:
    body: Body
    transcript: Transcript
    recipient: Recipient
    rules: RepairRules
    refused: Collection[str] = ()  # the additions that the API has refused in this conversation
    with_removed_calls: Iterable[Message] | None = None  # the assistant's messages, if calls are put back
    began_moving_parts: bool = True  # false if the conversation's first request did not allow that

    def __post_init__(self) -> None:
        body, recipient = self.body, self.recipient
        self.model, self.offer = recipient.model, OFFERS[recipient.platform]
        self.changes_only_turns = recipient.platform is Platform.CONVERSE
        self.budget = self.model.window * _SHARE_OF_WINDOW * _BYTES_PER_TOKEN  # for all that is appended

        self.last_spoken = self.transcript.tail
        while self.last_spoken.role == "system" and self.last_spoken.parent:
            self.last_spoken = self.last_spoken.parent
        self.ends_in_user_turn = self.last_spoken.role == "user"
        self._strategies = [
            edit.get("type") for edit in objects_in((body.context_management or {}).get("edits"))
        ]
        # A summary would end what our messages have said.
        self.compacts = body.compaction is not None or "compact_20260112" in self._strategies
        fallbacks = body.fallbacks if isinstance(body.fallbacks, list) else []
        self._models = [self.model, *(recipient.models.find(str(each.get("model"))) for each in fallbacks)]

    def can_carry(self, addition: Addition) -> bool:
        """Tells whether the request may hold such an addition from an earlier turn."""
        if addition in self.refused or self.changes_only_turns or self.compacts:
            return False
        if addition is Addition.CLEARING:
            return self.clearing is not None
        return addition is Addition.USER_TEXT or all(model.system_messages for model in self._models)

    def can_add(self, addition: Addition) -> bool:
        if not (self.ends_in_user_turn and self.can_carry(addition)):
            return False
        if addition is Addition.PROMPT:
            return not self._is_instructed(before=self.last_spoken.index)
        return addition is not Addition.USER_TEXT or not self._awaits_only_results()

    def can_move_parts(self, *, from_now_on: bool = False) -> bool:
        """Tells whether parts of `system` can go as turn-scoped messages, which outrank all before them."""
        before = self.transcript.tail.index + 1 if from_now_on else self.last_spoken.index
        heeded = all(model.heeds_reminders for model in self._models)
        return heeded and self.can_carry(Addition.SCOPED) and not self._is_instructed(before)

    def is_state_message(self, message: Message) -> bool:
        """Tells whether a rule has this system message sent turn-scoped, if it ends a request."""
        is_plain = (
            all(block.type == "text" for block in message.blocks) and "output_config" not in message.data
        )
        text = lasting_text(message) if self.rules.trailing and is_plain else ""
        return bool(text) and self.rules.names_trailing(text) and self.can_carry(Addition.SCOPED)

    def is_cleared(self, result: JSON) -> bool:
        """Tells whether a rule's marker stands in place of this tool result."""
        match as_blocks(result.get("content")):
            case [{"type": "text", "text": str(text)}]:
                return len(text) < 2000 and text.strip() in self.rules.markers
        return False

    @cached_property
    def system_messages(self) -> list[Node]:
        return [node for node in self.transcript.nodes if node.role == "system"]

    @cached_property
    def tool_changes(self) -> list[JSON]:
        return list(tools.changes_in(node.message.data for node in self.transcript.nodes))

    @cached_property
    def last_reply(self) -> int:
        """The index of the newest assistant message."""
        return last_turn(self.transcript.tail).index

    @cached_property
    def clearing(self) -> JSON | None:
        """The context edit with which the API clears just the results that the client has cleared."""
        blocks = [block for node in self.transcript.nodes for block in node.message.blocks]
        cleared = {
            block.data.get("tool_use_id")
            for block in blocks
            if block.type == "tool_result" and self.is_cleared(block.data)
        }
        own = {block.data.get("id") for block in blocks}
        if self.with_removed_calls is not None:  # the API counts those too
            blocks = [block for message in self.with_removed_calls for block in message.blocks]
        calls = [block.data for block in blocks if block.type.endswith("tool_use")]
        old = max((place + 1 for place, call in enumerate(calls) if call.get("id") in cleared), default=0)
        keep = len(calls) - old
        # Whether the API clears an old call that the client has taken out does not matter.
        older = [call for call in calls[:old] if call.get("id") in own]
        spared = {str(call.get("name")) for call in older if call.get("id") not in cleared}
        # The docs do not say whether a server's tool or an excluded one counts towards `keep`.
        unspared = [call for call in older if call.get("id") in cleared] + calls[old:]
        is_exact = all(call["type"] == "tool_use" for call in calls) and not any(
            call.get("name") in spared for call in unspared
        )
        is_free = self.offer.context_editing and CLEAR_TOOL_USES not in self._strategies
        if not (old and is_exact and is_free and len(calls) > 1):
            return None
        return {
            "type": CLEAR_TOOL_USES,
            "trigger": {"type": "tool_uses", "value": max(keep, 1)},
            "keep": {"type": "tool_uses", "value": keep},
            **({"exclude_tools": sorted(spared)} if spared else {}),
        }

    def _is_instructed(self, before: int) -> bool:
        return any(
            node.index < before
            and lasting_text(node.message)
            and not (node.index > self.last_spoken.index and self.is_state_message(node.message))
            for node in self.system_messages
        )

    def _awaits_only_results(self) -> bool:
        """The API takes no text beside results while a server's tool runs, or if code made the call."""
        turn = self.transcript.nodes[self.last_reply].message.blocks if self.last_reply >= 0 else []
        answered = {block.data.get("tool_use_id") for block in turn}
        return any(
            (block.type == "server_tool_use" and block.data.get("id") not in answered)
            or (block.type == "tool_use" and "code_execution" in str(block.data.get("caller")))
            for block in turn
        )
