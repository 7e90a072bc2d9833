"""From a request's bytes to its transcript, without reading the same message twice."""

from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Raw, Struct

from prefixkeep.history.body import NULL, Body, decode_body, decode_json
from prefixkeep.history.shortcuts import UNSETTLED, Skipper
from prefixkeep.rules.canonical import Malformed, encode
from prefixkeep.rules.content import (
    Message,
    System,
    Tools,
    read_message,
    read_system,
    read_tools,
    without_marker,
)
from prefixkeep.rules.prefix import ROOT, Node, Summary, Transcript, extend, resume

T = TypeVar("T")

_CACHE_BYTES = 64 * 2**20
_LINK_BYTES = 600  # about what a node and its slots cost in memory
_LONG = 24  # messages
_SETTLED = -1 - 2 * UNSETTLED  # no marker moves there, even with a system message behind each prompt
_NO_FOLLOWER = (None, ROOT)


class Request(Struct):
    body: Body  # emptied of messages, system and tools
    system: System
    tools: Tools
    tail: Node
    weight: int  # the bytes of memory that no earlier request shares
    restates_prefix: bool  # it has `system` or `tools`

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


class _Heads(Generic[T]):
    """The system prompts, or the tool lists, that have been read."""

    def __init__(self, read: Callable[[Any], T]) -> None:
        self.read = read
        self.known: dict[bytes, T] = {}
        self.latest: tuple[Raw, T] | None = None  # comparing with it is far cheaper than hashing


def _kept(messages: dict[bytes, tuple[Message, Raw]], raw: Raw) -> Raw:
    """Our own copy where we have one, which `parse` then knows without comparing."""
    known = messages.get(bytes(raw)) if messages else None
    return known[1] if known else raw.copy()


class Parser:
    """Remembers what it has read, up to a bound, and starts afresh when that is reached."""

    def __init__(self) -> None:
        self._messages: dict[bytes, tuple[Message, Raw]] = {}
        self.kept = partial(_kept, self._messages)  # a method would leave all to the collector
        self.skipper = Skipper(self.kept)
        self._latest: tuple[Request, Transcript] | None = None
        self._spent = 0
        self._forget()

    def decode(self, data: bytes) -> Body:
        return self.skipper.decode(data, decode_body, lambda body: body.messages)

    def _forget(self) -> None:
        self._forgot_at = self._spent
        self._messages.clear()
        self._nodes: dict[tuple[Node, Message], Node] = {}
        # What followed each node last time. Comparing with it is far cheaper than hashing.
        self._followers: dict[Node, tuple[Raw | None, Node]] = {}
        self._replies: dict[bytes, Message] = {}  # that have not come back yet, by their sorted JSON
        self._systems, self._tools = _Heads(read_system), _Heads(read_tools)
        self._roots: dict[tuple[str, Summary], Node] = {}
        self._transcripts: dict[Node, Transcript] = {}  # by a node that the next request will have too

    def parse(self, body: Body) -> Request:
        if body.messages is None:
            raise Malformed("messages", "Field required")
        if self._spent - self._forgot_at > _CACHE_BYTES:
            self._forget()
        spent = self._spent
        system = self._head(self._systems, body.system)
        tools = self._head(self._tools, body.tools)
        node, followers = ROOT, self._followers
        for raw in body.messages:
            known, follower = followers.get(node, _NO_FOLLOWER)
            if known is not raw:
                if known != raw:
                    message, kept = self._message(raw, node.index + 1, follower.message)
                    followers[node] = (kept, follower := self._link(node, message))
                elif raw.copy() is raw:  # it is no view, so it may well come again
                    followers[node] = (raw, follower)
            node = follower
        restates = body.system != NULL or body.tools != NULL
        rest = msgspec.structs.replace(body, messages=None, system=NULL, tools=NULL)
        return Request(rest, system, tools, node, self._spent - spent, restates)

    def message(self, data: bytes) -> Message:
        return self._message(Raw(data), 0)[0]

    def expect(self, reply: Message) -> None:
        """A reply that has been read need not be read again when it comes back."""
        try:
            key = encode(reply.data)
        except (TypeError, ValueError, RecursionError):  # a cassette can hold what JSON cannot
            return
        self._replies[key] = reply
        self._spent += 2 * len(key) + _LINK_BYTES * (1 + len(reply.blocks))

    def as_sent(self, request: Request) -> Transcript:
        """Remembered for the latest request only: many that wait would hold the square of a history."""
        if self._latest is None or self._latest[0] is not request:
            self._latest = (request, self._transcript(request.system, request.tools, request.tail))
        return self._latest[1]

    def transcript(
        self, request: Request, summary_of: Callable[[str], Summary | None], thread: Transcript | None = None
    ) -> Transcript:
        """The whole conversation: behind the `thread` that it continues, or behind its summary."""
        sent = self.as_sent(request)
        if thread is not None:
            return self._transcript(thread.system, thread.tools, self._relink(thread.tail, sent, request))
        signature = sent.summary_block.signature if sent.summary_block else None
        summary = summary_of(signature) if signature else None
        if not signature or summary is None:
            return sent
        root = self._roots.setdefault((signature, summary), resume(signature, summary))
        return self._transcript(sent.system, sent.tools, self._relink(root, sent, request))

    def _transcript(self, system: System, tools: Tools, tail: Node) -> Transcript:
        """A long one is made from its conversation's last, which it then stands in for."""
        if tail.index < _LONG:
            return Transcript(system, tools, tail)
        node, earlier = tail, None
        while earlier is None and node.parent and node.index > tail.index - _LONG:
            node, earlier = node.parent, self._transcripts.pop(node, None)
        transcript = Transcript(system, tools, tail, earlier)
        self._transcripts[transcript.nodes[_SETTLED]] = transcript
        self._spent += 0 if earlier else 16 * tail.index
        return transcript

    def _relink(self, node: Node, sent: Transcript, request: Request) -> Node:
        spent = self._spent
        for original in sent.nodes:
            node = self._link(node, original.message)
        request.weight += self._spent - spent
        return node

    def _link(self, parent: Node, message: Message) -> Node:
        node = self._nodes.get((parent, message))
        if node is None:
            node = self._nodes[parent, message] = extend(parent, message)
            self._spent += _LINK_BYTES
        return node

    def _message(self, raw: Raw, index: int, earlier: Message = ROOT.message) -> tuple[Message, Raw]:
        """`earlier` stood at its place last time."""
        data = bytes(raw)
        known = self._messages.get(data)
        if known is None:
            value = decode_json(data)
            message = self._expected(value, earlier)
            if message is None:
                try:
                    message = read_message(value)
                except Malformed as error:
                    raise error.under(f"messages.{index}") from None
                self._spent += len(data) + _LINK_BYTES * (1 + len(message.blocks))
            known = self._messages[data] = (message, Raw(data))
            self._spent += len(data)
        return known

    def _expected(self, value: Any, earlier: Message) -> Message | None:
        """Compared as JSON, since Python takes `true` for `1`."""
        try:
            if (unmarked := without_marker(earlier)) and encode(unmarked.data) == encode(value):
                return unmarked
            if self._replies and isinstance(value, dict) and value.get("role") == "assistant":
                return self._replies.pop(encode(value), None)
        except RecursionError:
            pass
        return None

    def _head(self, heads: _Heads[T], raw: Raw) -> T:
        if heads.latest and heads.latest[0] == raw:
            return heads.latest[1]
        data = bytes(raw)
        value = heads.known.get(data)
        if value is None:
            value = heads.known[data] = heads.read(decode_json(data))
            self._spent += 6 * len(data) + _LINK_BYTES
        heads.latest = (Raw(data), value)
        return value
