"""Reads from the traffic how far it went. Each node is read once, when a request first ends behind it."""

from collections import deque

from prefixkeep.findings.coverage import Coverage
from prefixkeep.history.replies import Reply
from prefixkeep.history.trace import Evidence, Trace
from prefixkeep.history.tree import Tree
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.content import MCP
from prefixkeep.rules.prefix import Node, Transcript
from prefixkeep.rules.tools import changed_name
from prefixkeep.wire.exchange import Exchange
from prefixkeep.wire.prose_hints import asks_for_summary, has_failed

_MAX_TOOLS = 2000  # a proxy runs for ever
_CALLS = frozenset({"tool_use", "server_tool_use", "mcp_tool_use"})
_EXCERPT = 40


class CoverageCounter:
    def __init__(self, tree: Tree) -> None:
        self.coverage = Coverage()
        self._turns_shown: dict[Node, int] = tree.table()  # the user turns in the history up to a node
        self._turns_trimmed: dict[Node, int] = tree.table()  # those that a request no longer showed
        self._names: dict[str, str] = tree.table()  # of calls, by id
        self._summaries: deque[str] = deque(maxlen=8)  # an excerpt of each
        self._tools: object = None

    def note(self, exchange: Exchange, transcript: Transcript, trace: Trace[Reply] | None) -> None:
        coverage, tail = self.coverage, transcript.tail
        if transcript.tools is not self._tools:
            self._tools = transcript.tools
            for name in transcript.tools.by_name:
                self._add(coverage.offered, name)
        turns = self._read_new_messages(tail)
        if trace and (trace.turn is not trace.reply.node or self._turns_trimmed):
            turns += self._trimmed(tail, trace)
        said = _said_last(tail)
        summarizes = bool(said) and asks_for_summary(said)
        if turns > coverage.user_turns and not (summarizes and _opens_turn(tail)):
            coverage.user_turns = turns
        if exchange.response and isinstance(managed := exchange.response.get("context_management"), dict):
            coverage.history_shrank |= bool(managed.get("applied_edits"))
        for block in exchange.content or ():
            kind = block.get("type")
            if kind == "text":
                if summarizes:
                    self._note_summary(str(block.get("text")))
            elif "name" in block and isinstance(kind, str) and kind in _CALLS:
                self._note_call(block)

    def _read_new_messages(self, tail: Node) -> int:
        """Returns the number of user turns that the history shows."""
        shown, new, node = self._turns_shown, [], tail
        while node.parent is not None and node not in shown:
            new.append(node)
            node = node.parent
        turns = shown.get(node, 0)
        while new:
            node = new.pop()
            turns = shown[node] = turns + (node.role == "user" and _opens_turn(node))
            self._read(node)
        return turns

    def _read(self, node: Node) -> None:
        coverage = self.coverage
        for block in node.message.blocks:
            kind = block.type
            if kind == "text":
                if self._summaries and node.index < 3 and not coverage.history_shrank:
                    coverage.history_shrank = any(each in block.data["text"] for each in self._summaries)
            elif kind == "tool_result":
                name = self._names.get(str(block.data.get("tool_use_id")))
                if name and name not in coverage.succeeded:
                    self._add(coverage.erred if has_failed(block.data) else coverage.succeeded, name)
            elif kind in _CALLS:
                self._note_call(block.data)
            elif kind == "compaction":
                coverage.history_shrank = True
            elif kind == "tool_addition":
                self._add(coverage.offered, changed_name(block.data))

    def _trimmed(self, tail: Node, trace: Trace[Reply]) -> int:
        """Returns how many user turns came before the traced reply that the request no longer shows."""
        answered, shown = trace.reply.node.parent, self._turns_shown
        if trace.evidence is Evidence.SIGNATURE and trace.turn.turn < trace.reply.node.turn:
            self.coverage.history_shrank = True
        if answered is None or not self.coverage.history_shrank:
            return 0
        then = shown.get(answered, 0) + self._turns_trimmed.get(answered, 0)
        trimmed = self._turns_trimmed[tail] = max(then - shown.get(trace.turn, 0), 0)
        return trimmed

    def _note_call(self, call: JSON) -> None:
        if isinstance(name := call.get("name"), str):
            self._names[str(call.get("id"))] = name
            if name not in self.coverage.called:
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
    """Tells whether a user speaks here. Tool results alone only go on with the turn before."""
    if node.role != "user":
        return False
    before = node.parent
    if "tool_result" in [block.type for block in node.message.blocks]:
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
