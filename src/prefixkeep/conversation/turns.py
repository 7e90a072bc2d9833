"""One request of a conversation while it is under way, with the documented recovery from a prefix 400."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from prefixkeep.conversation import additions, history, requests, rewrites, settings
from prefixkeep.conversation.errors import ConversationError
from prefixkeep.conversation.settings import Target
from prefixkeep.conversation.state import Drop, Entry, Pending, Snapshot, detached
from prefixkeep.rules.canonical import JSON, digest
from prefixkeep.rules.content import THINKING_TYPES, read_message
from prefixkeep.rules.echo import finished, sendable
from prefixkeep.rules.prefix import ROOT, extend
from prefixkeep.support.compression import decompress_body
from prefixkeep.wire.errors import DIFFERENT_CONVERSATION, EXTRA_INPUT, error_message, error_path, path_in
from prefixkeep.wire.exchange import known_transformations
from prefixkeep.wire.framing import read_response

REMOVED = "removed_by_recovery"
UNBOUND = "removed_after_fallback"
WITH_EFFORT = "removed_with_effort"
FOR_FIRST_TOOL = "removed_for_first_tool"
log = logging.getLogger("prefixkeep")


class Turn:
    def __init__(
        self, state: Snapshot, params: JSON, options: JSON, target: Target, remember: Callable[..., None]
    ) -> None:
        """`remember` saves a change to the head at once, so that it outlasts a turn that fails."""
        self.state, self.model = state, target.model
        self.reply: JSON | None = None
        self.rewritten = False
        self.commit: tuple[Snapshot, Snapshot] | None = None  # the conversation before and after it was kept
        self._params, self._options, self._target, self._remember = params, options, target, remember
        self._added: list[JSON] = []
        self._taken = Pending()
        self._sent: JSON = {}
        self._drops: list[Drop] = []
        self._mismatches = 0

        self._rewrite(rewrites.with_a_loaded_tool(state), FOR_FIRST_TOOL)
        if self.model.checks and not settings.takes_effort(state, target):
            entries = history.without_effort(self.state.entries, keeps_thinking=False)
            self._rewrite(replace(self.state, entries=entries), WITH_EFFORT)

    def add(self, content: Any) -> None:
        by_message = settings.takes_effort(self.state, self._target, self._params)
        effort = self.state.head.effort if by_message else None
        self._added, self._taken = additions.for_request(self.state, content, self.model, effort)

    def arguments(self) -> JSON:
        """Returns the arguments for `client.beta.messages.create` or `.stream`."""
        self._sent = requests.build(self.state, self._added, self._params, self._target)
        return self._sent | self._options

    def recover(self, error: Exception) -> bool:
        """Adapts the turn to a 400 about thinking, and returns whether to send it again."""
        body = getattr(error, "body", None)
        if getattr(error, "status_code", None) != 400 or not isinstance(body, dict):
            return False
        message, head = error_message(body), self.state.head
        sent_behavior = (
            self.model.checks and head.sends_behavior and "block_binding" in self._sent.get("thinking", ())
        )
        if f"block_binding: {EXTRA_INPUT}" in message and sent_behavior:
            log.warning("the endpoint refuses `block_binding`; going on without it")
            self._change(sends_behavior=False)
            return True
        thinking = _thinking_in(self._sent["messages"]) if DIFFERENT_CONVERSATION in message else {}
        if not thinking:
            return False
        if sent_behavior and head.behavior != "drop_block":
            log.warning("this conversation holds stale thinking, and now sends drop_block: %s", message)
            self._change(behavior="drop_block")
            return True
        # Thinking before the edit is still valid. If the error misled us about where that is, all of it goes.
        named = None if self._mismatches else _named_block(self._sent["messages"], path_in(message))
        self._mismatches += 1
        log.warning("this conversation holds stale thinking, which is now removed: %s", message)
        first = named or next(iter(thinking.values()))
        self._rewrite(rewrites.without_thinking_from(self.state, first), REMOVED)
        return self._mismatches <= 2

    @contextmanager
    def reading(self, stream: Any) -> Iterator[None]:
        """Takes the reply from the stream's bytes, since the user may change the objects that it yields."""
        from prefixkeep.wire.tee import copy_body

        bodies: list[bytes] = []
        copy_body(
            stream.response, lambda body, encoding: bodies.append(decompress_body(body, 2**27, encoding))
        )
        yield
        try:
            finished = stream.current_message_snapshot.stop_reason
        except AssertionError:  # the SDK's way of saying that nothing has been read
            return
        if finished:
            self.accept((read_response(bodies[0]) if bodies else None) or stream.current_message_snapshot)

    def accept(self, message: Any) -> None:
        reply = detached(message)
        if entries := known_transformations(reply):
            blocks = {path: _digest(block) for path, block in _thinking_in(self._sent["messages"]).items()}
            for entry in entries:
                path = str(entry.get("path"))
                if entry["type"] == "thinking_dropped":
                    self._drops.append(Drop(blocks.get(path, path), path, entry["reason"]))
        self.reply = reply

    def with_drops(self, known: tuple[Drop, ...]) -> tuple[Drop, ...]:
        seen = {(drop.block, drop.reason) for drop in known}
        new = [drop for drop in self._drops if (drop.block, drop.reason) not in seen]
        if new:
            reasons = ", ".join(sorted({drop.reason for drop in new}))
            log.warning("%d more thinking blocks were dropped (%s)", len(new), reasons)
        return (*known, *new)

    def applied_to(self, present: Snapshot) -> Snapshot:
        """Adds this turn to the present state, which may have more pending than when the turn began."""
        assert self.reply is not None
        late_tools = self.state.head.late_tools
        head = replace(present.head, late_tools=late_tools + present.head.late_tools[len(late_tools) :])
        state = replace(present, head=head, entries=self.state.entries)
        if self.reply.get("stop_reason") == "refusal":
            state = self._declined(state)
        elif sendable(self.reply["content"]):
            state = self._answered(state, self.reply)
        else:  # an empty turn cannot be sent back, and no system message may stand before a user's
            spoken = [Entry(message) for message in self._added if message["role"] != "system"]
            state = _extended(state, spoken, self._taken.input)
        return replace(state, drops=self.with_drops(state.drops))

    def _declined(self, state: Snapshot) -> Snapshot:
        """Removes the input of a declined turn, which would have every later request declined too."""
        log.warning(
            "the API declined this turn, so neither its input nor its reply is kept; "
            "if the cause lies in an earlier turn, rewind() removes it"
        )
        cut = history.start_of_input(state.messages, len(state.entries))
        self.rewritten |= cut < len(state.entries)
        return rewrites.shortened(_extended(state, [], self._taken.input), cut)

    def _answered(self, state: Snapshot, reply: JSON) -> Snapshot:
        state = _extended(state, [*map(Entry, self._added), self._entry_for(reply)], self._taken)
        if not any(block["type"] == "compaction" and block.get("content") for block in reply["content"]):
            return state
        # The model no longer reads what came before a threshold summary.
        said = Pending(instructions=history.without_repeats(history.instructions(state.messages)))
        return state.with_head(pending=said.then(state.head.pending))

    def _entry_for(self, reply: JSON) -> Entry:
        served_by = Target.of(str(reply.get("model")), self._target.platform).model
        message = {"role": "assistant", "content": finished(reply["content"])}
        entry = Entry(message, self.model.checks or served_by.checks)
        messages = [*self.state.messages, *self._added]
        as_stored = self.model.system_messages or all(each["role"] != "system" for each in messages)
        if history.last_effort(messages):
            as_stored &= settings.takes_effort(self.state, self._target, self._params)
        if as_stored or not entry.checked:
            return entry
        # Its thinking is bound to a request that is not the history, and never will be.
        reason = WITH_EFFORT if self.model.checks else UNBOUND
        blocks = _thinking_in([history.as_sent(message)], first=len(messages))
        self._drops += [Drop(_digest(block), path, reason) for path, block in blocks.items()]
        return history.without_thinking(entry)

    def _rewrite(self, state: Snapshot, reason: str) -> None:
        if state == self.state:
            return
        kept = {_digest(block) for block in _thinking_in(state.messages).values()}
        for path, block in _thinking_in([*map(history.as_sent, self.state.messages)]).items():
            if _digest(block) not in kept:
                self._drops.append(Drop(_digest(block), path, reason))
        self.state, self.rewritten = state, True

    def _change(self, **changes: Any) -> None:
        self._remember(**changes)
        self.state = self.state.with_head(**changes)


def _extended(state: Snapshot, entries: list[Entry], sent: Pending) -> Snapshot:
    return state.extended(entries).with_head(pending=state.head.pending.after(sent))


def _thinking_in(messages: list[JSON], first: int = 0) -> dict[str, JSON]:
    """Returns each thinking block by its path."""
    return {
        f"messages.{i}.content.{j}": block
        for i, message in enumerate(messages, first)
        for j, block in enumerate(history.blocks_of(message))
        if block["type"] in THINKING_TYPES
    }


def _digest(block: JSON) -> str:
    return digest(str(block.get("signature") or block.get("data")).encode()).hex()


def _named_block(messages: list[JSON], path: str) -> JSON | None:
    """Returns the thinking block that a 400 names. The API numbers messages in its own way."""
    tail = ROOT
    for message in messages:
        tail = extend(tail, read_message(message))
    nodes = tail.path()
    slots = (slot for node in nodes for slot in node.slots)
    return next((slot.block.data for slot in slots if error_path(nodes, slot) == path), None)


class Compaction(Struct):
    turn: Turn  # holds the messages to summarise
    cut: int
    rewrites: int  # how often the history had been rewritten when this began
    own_summary: object = None

    def messages(self) -> list[JSON]:
        """Returns the messages for a summarizer, without their thinking."""
        entries = map(history.without_thinking, self.turn.state.entries)
        copy: list[JSON] = detached([history.as_sent(entry.message) for entry in entries])
        return copy

    def outcome(self) -> tuple[JSON, bool]:
        """Returns the message that replaces the summarised ones, and whether kept thinking stays valid."""
        reply = self.turn.reply
        if reply is None:
            if not isinstance(self.own_summary, str) or not self.own_summary.strip():
                raise ConversationError("the summarizer should return some text")
            return rewrites.own_summary(detached(self.own_summary)), False
        message = {"role": "assistant", "content": reply["content"]}
        if not history.is_summary(message):
            raise ConversationError(f"the API wrote no summary (stop reason: {reply.get('stop_reason')})")
        return message, self.turn.model.checks and not self.turn.rewritten
