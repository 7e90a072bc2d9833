"""From a request's bytes to its transcript, without reading the same message twice."""

from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Raw, Struct, field

from prefixkeep.rules.canonical import JSON, Malformed, encode
from prefixkeep.rules.content import (
    Message,
    System,
    Tools,
    read_message,
    read_system,
    read_tools,
    without_marker,
)
from prefixkeep.rules.prefix import ROOT, Link, Summary, Transcript, extend, resume
from prefixkeep.wire.decoding import decode_json
from prefixkeep.wire.skipping import UNSETTLED, Skipper

T = TypeVar("T")

MAX_REQUEST_BYTES = 32 * 2**20
_CACHE_BYTES = 64 * 2**20
_LINK_BYTES = 600  # about what a link and its slots cost in memory
_LONG = 24  # messages
_SETTLED = -1 - 2 * UNSETTLED  # no marker moves there, even with a system message behind each prompt
_NULL = Raw(b"null")
_NO_FOLLOWER = (None, ROOT)


class Body(Struct):
    """The fields of a Messages request that we act on. The three of the prefix stay unparsed."""

    messages: list[Raw] | None = None
    system: Raw = _NULL
    tools: Raw = _NULL
    model: str | None = None
    max_tokens: float | None = None
    stream: bool | None = None
    thinking: JSON | None = None
    tool_choice: JSON | None = None
    output_config: JSON | None = None
    output_format: JSON | None = None
    thread: JSON | None = None
    compaction: JSON | None = None
    context_management: JSON | None = None
    fallbacks: list[JSON] | str | None = None
    mcp_servers: list[JSON] | None = None
    stop_sequences: list[str] | None = None
    cache_control: JSON | None = None
    metadata: JSON | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: float | None = None
    resumption: Any = None
    anthropic_beta: list[str] | None = None
    anthropic_version: str | None = None
    # A recorded body may be decoded before it is known to be Bedrock Converse's.
    additional_fields: Any = field(default=None, name="additionalModelRequestFields")
    inference_config: Any = field(default=None, name="inferenceConfig")
    tool_config: Any = field(default=None, name="toolConfig")
    prompt_variables: Any = field(default=None, name="promptVariables")
    model_id: Any = field(default=None, name="modelId")


class _FamiliarBody(Body, forbid_unknown_fields=True):
    pass


class Request(Struct):
    body: Body  # emptied of messages, system and tools
    system: System
    tools: Tools
    tail: Link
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


_decode_familiar = msgspec.json.Decoder(_FamiliarBody).decode


def _decode_body(data: bytes) -> Body:
    try:
        return _decode_familiar(data)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        decode_json(data)  # an unknown field would be skipped unread, broken or not
        return decode_json(data, Body)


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
        return self.skipper.decode(data, _decode_body, lambda body: body.messages)

    def _forget(self) -> None:
        self._forgot_at = self._spent
        self._messages.clear()
        self._links: dict[tuple[Link, Message], Link] = {}
        # What followed each link last time. Comparing with it is far cheaper than hashing.
        self._followers: dict[Link, tuple[Raw | None, Link]] = {}
        self._replies: dict[bytes, Message] = {}  # that have not come back yet, by their sorted JSON
        self._systems, self._tools = _Heads(read_system), _Heads(read_tools)
        self._roots: dict[tuple[str, Summary], Link] = {}
        self._transcripts: dict[Link, Transcript] = {}  # by a link that the next request will have too

    def parse(self, body: Body) -> Request:
        if body.messages is None:
            raise Malformed("messages", "Field required")
        if self._spent - self._forgot_at > _CACHE_BYTES:
            self._forget()
        spent = self._spent
        system = self._head(self._systems, body.system)
        tools = self._head(self._tools, body.tools)
        link, followers = ROOT, self._followers
        for raw in body.messages:
            known, follower = followers.get(link, _NO_FOLLOWER)
            if known is not raw:
                if known != raw:
                    message, kept = self._message(raw, link.index + 1, follower.message)
                    followers[link] = (kept, follower := self._link(link, message))
                elif raw.copy() is raw:  # it is no view, so it may well come again
                    followers[link] = (raw, follower)
            link = follower
        restates = body.system != _NULL or body.tools != _NULL
        rest = msgspec.structs.replace(body, messages=None, system=_NULL, tools=_NULL)
        return Request(rest, system, tools, link, self._spent - spent, restates)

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

    def _transcript(self, system: System, tools: Tools, tail: Link) -> Transcript:
        """A long one is made from its conversation's last, which it then stands in for."""
        if tail.index < _LONG:
            return Transcript(system, tools, tail)
        link, earlier = tail, None
        while earlier is None and link.parent and link.index > tail.index - _LONG:
            link, earlier = link.parent, self._transcripts.pop(link, None)
        transcript = Transcript(system, tools, tail, earlier)
        self._transcripts[transcript.links[_SETTLED]] = transcript
        self._spent += 0 if earlier else 16 * tail.index
        return transcript

    def _relink(self, link: Link, sent: Transcript, request: Request) -> Link:
        spent = self._spent
        for original in sent.links:
            link = self._link(link, original.message)
        request.weight += self._spent - spent
        return link

    def _link(self, parent: Link, message: Message) -> Link:
        link = self._links.get((parent, message))
        if link is None:
            link = self._links[parent, message] = extend(parent, message)
            self._spent += _LINK_BYTES
        return link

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
