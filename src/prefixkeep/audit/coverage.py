"""Reads from the traffic how far it went, looking only at the messages that each request adds."""

from collections import deque
from operator import attrgetter

from msgspec import Struct

from prefixkeep.findings.coverage import Coverage
from prefixkeep.history.replies import ConversationId
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.content import MCP
from prefixkeep.rules.prefix import Node, Transcript
from prefixkeep.rules.tools import changed_name
from prefixkeep.support.memo import Memo
from prefixkeep.wire.exchange import Exchange, Kind
from prefixkeep.wire.prose_hints import asks_for_summary, has_failed

_REMEMBERED = 20_000
_MAX_TOOLS = 2000  # a proxy runs for ever
_CALLS = ("tool_use", "server_tool_use", "mcp_tool_use")
_EXCERPT = 40
_TYPE = attrgetter("type")


class _Place(Struct, gc=False):
    """Where a thinking block first stood. A trimmed history no longer shows that."""

    message: int
    user_turns: int


class CoverageCounter:
    def __init__(self) -> None:
        self.coverage = Coverage()
        self._turns_up_to: Memo[bytes, int] = Memo(_REMEMBERED)
        self._places: Memo[tuple[int, int], _Place] = Memo(_REMEMBERED)
        self._names: Memo[str, str] = Memo(_REMEMBERED)  # of calls, by id
        self._summaries: deque[str] = deque(maxlen=8)  # an excerpt of each
        self._tools: object = None

    def note(self, exchange: Exchange, transcript: Transcript, conversation: ConversationId) -> None:
        if exchange.kind is Kind.COUNT or not transcript.nodes:
            return
        coverage, tail = self.coverage, transcript.tail
        if transcript.tools is not self._tools:
            self._tools = transcript.tools
            for name in transcript.tools.by_name:
                self._add(coverage.offered, name)
        turns = max(self._read_new_messages(transcript), self._turns_by_thinking(transcript, conversation))
        summarizes = _asks_for_summary(tail)
        if not (summarizes and _opens_turn(tail)):
            coverage.user_turns = max(coverage.user_turns, turns)
        if transcript.slots and (newest := transcript.slots[-1]).message == tail.index - 1:
            key = (conversation.number, hash(newest.signature))
            if self._places.get(key) is None:  # its response was not recorded
                self._places.put(key, _Place(newest.turn, turns - _opens_turn(tail)))
        managed = (exchange.response or {}).get("context_management")
        coverage.history_shrank |= isinstance(managed, dict) and bool(managed.get("applied_edits"))
        place = _Place(tail.turn if tail.role == "assistant" else tail.index + 1, turns)
        for block in exchange.content or ():
            kind = block.get("type")
            if kind == "thinking":
                self._places.put((conversation.number, hash(str(block.get("signature")))), place)
            elif kind in _CALLS:
                self._note_call(block)
            elif kind == "text" and summarizes:
                self._note_summary(str(block.get("text")))

    def _read_new_messages(self, transcript: Transcript) -> int:
        """Returns the number of user turns that the history shows."""
        new, turns = [], None
        for node in reversed(transcript.nodes):
            if (turns := self._turns_up_to.get(node.exact)) is not None:
                break
            new.append(node)
        turns = turns or 0
        for node in reversed(new):
            turns += _opens_turn(node)
            self._read(node)
        self._turns_up_to.put(transcript.tail.exact, turns)
        return turns

    def _read(self, node: Node) -> None:
        coverage = self.coverage
        for block in node.message.blocks:
            kind, data = block.type, block.data
            if kind == "tool_result":
                name = self._names.get(str(data.get("tool_use_id")))
                if name and name not in coverage.succeeded:
                    self._add(coverage.erred if has_failed(data) else coverage.succeeded, name)
            elif kind in _CALLS:
                self._note_call(data)
            elif kind == "compaction":
                coverage.history_shrank = True
            elif kind == "tool_addition":
                self._add(coverage.offered, changed_name(data))
            elif kind == "text" and self._summaries and node.index < 3 and not coverage.history_shrank:
                coverage.history_shrank = any(excerpt in str(data.get("text")) for excerpt in self._summaries)

    def _turns_by_thinking(self, transcript: Transcript, conversation: ConversationId) -> int:
        """The user turns so far, with those that were trimmed away; 0 where that is not known."""
        if not transcript.slots:
            return 0
        for slot in (transcript.slots[0], transcript.slots[-1]):
            place = self._places.get((conversation.number, hash(slot.signature)))
            if place and slot.turn < place.message:
                self.coverage.history_shrank = True
        if place is None or not self.coverage.history_shrank:
            return 0
        return place.user_turns + sum(map(_opens_turn, transcript.nodes[slot.message :]))

    def _note_call(self, call: JSON) -> None:
        name, call_id = call.get("name"), str(call.get("id"))
        if isinstance(name, str) and self._names.get(call_id) != name:
            self._names.put(call_id, name)
            self._add(self.coverage.called, name)

    def _note_summary(self, text: str) -> None:
        # The longest line, since clients strip the tags and headings around a summary.
        line = max(text.replace("<", "\n").replace(">", "\n").split("\n"), key=len).strip()
        if len(line) >= _EXCERPT // 2:
            self._summaries.append(line[:_EXCERPT])

    def _add(self, names: set[str], name: str) -> None:
        if name not in names and name and len(names) < _MAX_TOOLS and not name.startswith(MCP):
            names.add(name)


def _opens_turn(node: Node) -> bool:
    """A user speaks, where tool results alone only go on with the turn before."""
    if node.role != "user":
        return False
    before = node.parent
    if "tool_result" in map(_TYPE, node.message.blocks):
        # A program's own reminder is tagged, or the same each time.
        if not (said := _said_last(node)) or said.startswith(("<", "[")):
            return False
        while before and before.role != "user":
            before = before.parent
        return not (before and said == _said_last(before))
    while before and before.role == "system":
        before = before.parent
    return before is None or before.role != "user"


def _said_last(node: Node) -> str:
    blocks = node.message.blocks
    return str(blocks[-1].data.get("text")).strip() if blocks and blocks[-1].type == "text" else ""


def _asks_for_summary(node: Node) -> bool:
    return bool(said := _said_last(node)) and asks_for_summary(said)
