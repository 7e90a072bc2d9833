"""Turns a request's bytes into a path in the tree, without reading the same message twice."""

from collections.abc import Callable
from typing import Any

from msgspec import Raw, Struct
from msgspec.structs import replace

from prefixkeep.history.body import NULL, Body, decode_body, decode_json
from prefixkeep.history.shortcuts import Shortcuts
from prefixkeep.history.tree import Follower, Marker, Tree
from prefixkeep.rules.canonical import Malformed
from prefixkeep.rules.content import THINKING_TYPES, TOOL_CHANGE_TYPES, Message, System, Tools, read_message
from prefixkeep.rules.prefix import ROOT, Node, Summary, Transcript, resume

_LONG = 32  # messages
_NEWEST = 3  # a faithful request adds a reply, its answer and perhaps a system message
_KEEPS_MARKER = (*THINKING_TYPES, *TOOL_CHANGE_TYPES)


class Request(Struct):
    body: Body  # emptied of messages, system and tools
    system: System
    tools: Tools
    tail: Node
    weight: int = 0  # the bytes of memory that no earlier request shares
    restates_prefix: bool = False  # it has `system` or `tools`
    markers: tuple[Marker, ...] = ()  # those that were taken out of its messages

    @property
    def behavior(self) -> str | None:
        binding = (self.body.thinking or {}).get("block_binding")
        if not isinstance(binding, dict):
            return None
        value = binding.get("prefix_mismatch_behavior") or binding.get("mismatch_behavior")
        return value if isinstance(value, str) else None

    @property
    def continues(self) -> str | None:
        thread = self.body.thread
        return str(thread.get("previous_message_id")) if thread and thread.get("type") == "continue" else None


_NOTHING: Follower = (None, ROOT, ())


class Parser:
    def __init__(self, tree: Tree | None = None) -> None:
        self.tree = tree = tree or Tree()
        self.shortcuts = Shortcuts(tree)
        self._messages: dict[bytes, Message] = tree.table()
        self._roots: dict[tuple[str, Summary], Node] = tree.table()
        self._latest: tuple[Request, Transcript] | None = None

    def decode(self, data: bytes) -> Body:
        return self.shortcuts.decode(data, decode_body, lambda body: body)

    def parse(self, body: Body) -> Request:
        if body.messages is None:
            raise Malformed("messages", "Field required")
        tree, followers = self.tree, self.tree.followers
        tree.make_room()
        weight = tree.weight
        system, tools = self.shortcuts.systems.read(body.system), self.shortcuts.tools.read(body.tools)
        node, is_long = ROOT, len(body.messages) > _LONG
        markers: tuple[Marker, ...] = ()
        for raw in body.messages:
            known, follower, own = followers.get(node, _NOTHING)
            if known is not raw:
                if known != raw:
                    _, follower, own = self._read(node, raw, len(body.messages))
                elif is_long and raw.copy() is raw:  # it is no view, so the same object will come again
                    followers[node] = (raw, follower, own)
            node = follower
            if own:
                markers += own
        restates = body.system != NULL or body.tools != NULL
        rest = replace(body, messages=None, system=NULL, tools=NULL)
        return Request(rest, system, tools, node, tree.weight - weight, restates, markers)

    def message(self, data: bytes) -> Message:
        """Reads a message that has no place yet. It keeps its cache markers."""
        message = self._messages.get(data)
        if message is None:
            message = self._messages[data] = read_message(decode_json(data))
            self.tree.weight += 2 * len(data) + 1000
        return message

    def as_sent(self, request: Request) -> Transcript:
        """Returns the request's own messages. Callers share the latest transcript, and so its lists."""
        if self._latest is None or self._latest[0] is not request:
            self._latest = (request, Transcript(request.system, request.tools, request.tail))
        return self._latest[1]

    def transcript(
        self, request: Request, summary_of: Callable[[str], Summary | None], thread: Transcript | None = None
    ) -> Transcript:
        """Returns the whole conversation: behind the `thread` that it continues, or behind its summary."""
        sent = self.as_sent(request)
        if thread is not None:
            return Transcript(thread.system, thread.tools, self._behind(thread.tail, sent, request))
        block = sent.summary_block
        if block is None or not block.signature or (summary := summary_of(block.signature)) is None:
            return sent
        root = self._roots.setdefault((block.signature, summary), resume(block.signature, summary))
        return Transcript(sent.system, sent.tools, self._behind(root, sent, request))

    def _behind(self, node: Node, sent: Transcript, request: Request) -> Node:
        weight = self.tree.weight
        for own in sent.nodes:
            node = self.tree.graft(node, own)
        request.weight += self.tree.weight - weight
        return node

    def _read(self, parent: Node, raw: Raw, count: int) -> Follower:
        """Reads one of `count` messages. The newest are not looked up, since they are seldom known."""
        tree, weight, index = self.tree, self.tree.weight, parent.index + 1
        data = bytes(raw) if index == 0 or index < count - _NEWEST else b""
        if data and (copy := tree.copy_of(parent, data)):
            return copy
        message = decode_json(raw)
        markers = _take_markers(message, index)
        try:
            node = tree.child(parent, message)
        except Malformed as error:
            raise error.under(f"messages.{index}") from None
        # A new message is expected back without its markers, so only one that kept them is noted as sent.
        if markers and tree.weight > weight:
            return raw, node, markers
        if data:
            tree.share(data, node, markers)
        follower = tree.followers[parent] = raw.copy(), node, markers
        return follower


def _take_markers(message: Any, index: int) -> tuple[Marker, ...]:
    """Takes the cache markers off a message's blocks. One stays where the API may refuse it."""
    content = message.get("content") if type(message) is dict else None
    if type(content) is not list:
        return ()
    markers = []
    for position, block in enumerate(content):
        if type(block) is dict and "cache_control" in block:
            if block.get("type") in _KEEPS_MARKER or message.get("clear_at") == "next_user_message":
                continue
            if (value := block.pop("cache_control")) is not None:
                markers.append(Marker(index, position, value))
    return tuple(markers)
