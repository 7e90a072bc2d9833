"""One request of a conversation while it is under way, with the documented recovery from a prefix 400."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from prefixkeep.conversation import history, requests, rewrites
from prefixkeep.conversation.errors import ConversationError
from prefixkeep.conversation.state import Drop, Entry, Pending, State, detached
from prefixkeep.rules.canonical import JSON, digest
from prefixkeep.rules.content import THINKING_TYPES
from prefixkeep.rules.models import Model, Models
from prefixkeep.support.compression import decompress_body
from prefixkeep.wire.errors import DIFFERENT_CONVERSATION, EXTRA_INPUT, error_message
from prefixkeep.wire.exchange import known_transformations
from prefixkeep.wire.framing import read_response

REMOVED = "removed_by_recovery"
UNBOUND = "removed_after_fallback"
log = logging.getLogger("prefixkeep")


class Turn:
    def __init__(
        self,
        state: State,
        added: list[JSON],
        params: JSON,
        options: JSON,
        model: Model,
        build: Callable[[State, list[JSON], JSON], JSON],
        remember: Callable[..., None],
    ) -> None:
        self.state, self.model = state, model
        self.reply: JSON | None = None
        self.stripped = False
        self._added, self._params, self._options = added, params, options
        self._build, self._remember = build, remember
        self._sent: JSON = {}
        self._drops: list[Drop] = []
        self._retried = False

    def arguments(self) -> JSON:
        """For `client.beta.messages.create` or `.stream`."""
        self._sent = self._build(self.state, self.state.messages + self._added, self._params)
        return self._sent | self._options

    def recover(self, error: Exception) -> bool:
        """Whether to send it again."""
        body = getattr(error, "body", None)
        if getattr(error, "status_code", None) != 400 or not isinstance(body, dict):
            return False
        message, head = error_message(body), self.state.head
        if f"block_binding: {EXTRA_INPUT}" in message and requests.sends_behavior(
            self._sent, head, self.model
        ):
            log.warning("the endpoint refuses `block_binding`; going on without it")
            self._change(sends_behavior=False)
            return True
        if DIFFERENT_CONVERSATION not in message or self._retried:
            return False
        self._retried = True
        if requests.sends_behavior(self._sent, head, self.model) and head.behavior != "drop_block":
            log.warning("this conversation holds stale thinking, and now sends drop_block: %s", message)
            self._change(behavior="drop_block")
        else:
            log.warning("this conversation holds stale thinking; removing all of its thinking: %s", message)
            self._drops += [Drop(block, path, REMOVED) for path, block in self._thinking_sent().items()]
            self.state = replace(self.state, entries=tuple(map(history.without_thinking, self.state.entries)))
            self.stripped = True
        return True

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
            blocks = self._thinking_sent()
            for entry in entries:
                path = str(entry.get("path"))
                if entry["type"] == "thinking_dropped":
                    self._drops.append(Drop(blocks.get(path, path), path, entry["reason"]))
        self.reply = reply

    def with_drops(self, known: tuple[Drop, ...]) -> tuple[Drop, ...]:
        seen = {(drop.block, drop.reason) for drop in known}
        new = [drop for drop in self._drops if (drop.block, drop.reason) not in seen]
        if new:
            log.warning(
                "%d more thinking blocks were dropped (%s)",
                len(new),
                ", ".join(sorted({d.reason for d in new})),
            )
        return (*known, *new)

    def applied_to(self, state: State, sent: Pending, models: Models) -> State:
        """`state` is the conversation's present one, which may have more pending than when this began."""
        assert self.reply is not None
        reply = {"role": "assistant", "content": self.reply["content"]}
        entries = [Entry(message) for message in self._added]
        if history.as_sent(reply)["content"]:
            entries.append(self._entry_for(reply, models.find(str(self.reply.get("model")))))
        else:  # an empty turn cannot be sent back, and no system message may stand before a user's
            entries = [entry for entry in entries if entry.message["role"] == "user"]
            sent = Pending(context=sent.context)
        pending = state.head.pending.after(sent)
        if any(block["type"] == "compaction" and block.get("content") for block in reply["content"]):
            # The model no longer reads what came before a threshold summary.
            said = history.instructions([*self.state.messages, *self._added])
            pending = replace(pending, instructions=history.without_repeats(said) + pending.instructions)
        head = replace(state.head, pending=pending)
        return replace(
            state, head=head, entries=(*self.state.entries, *entries), drops=self.with_drops(state.drops)
        )

    def _entry_for(self, reply: JSON, served_by: Model) -> Entry:
        entry = Entry(reply, self.model.checks or served_by.checks)
        messages = [*self.state.messages, *self._added]
        only_fallback_checks = served_by.checks and not self.model.checks
        if not only_fallback_checks or self._sent["messages"] == [*map(history.as_sent, messages)]:
            return entry
        # A fallback model bound its thinking to a request that is not the history, and never will be.
        blocks = _thinking_in([history.as_sent(reply)], first=len(messages))
        self._drops += [Drop(block, path, UNBOUND) for path, block in blocks.items()]
        return history.without_thinking(entry)

    def _change(self, **changes: Any) -> None:
        self._remember(**changes)
        self.state = replace(self.state, head=replace(self.state.head, **changes))

    def _thinking_sent(self) -> dict[str, str]:
        return _thinking_in(self._sent["messages"])


def _thinking_in(messages: list[JSON], first: int = 0) -> dict[str, str]:
    """A digest of each thinking block's signature, by its path."""
    return {
        f"messages.{i}.content.{j}": digest(str(block.get("signature") or block.get("data")).encode()).hex()
        for i, message in enumerate(messages, first)
        for j, block in enumerate(history.blocks_of(message))
        if block["type"] in THINKING_TYPES
    }


class Compaction(Struct):
    turn: Turn  # holds the messages to summarise
    cut: int
    rewrites: int  # how often the history had been rewritten when this began
    own_summary: object = None

    def messages(self) -> list[JSON]:
        """For a summarizer."""
        copy: list[JSON] = detached(
            [history.as_sent(history.without_thinking(e).message) for e in self.turn.state.entries]
        )
        return copy

    def outcome(self) -> tuple[JSON, bool]:
        """The message that stands for the summarised ones, and whether the kept thinking stays valid."""
        reply = self.turn.reply
        if reply is None:
            if not isinstance(self.own_summary, str) or not self.own_summary.strip():
                raise ConversationError("the summarizer should return some text")
            return rewrites.own_summary(detached(self.own_summary)), False
        message = {"role": "assistant", "content": reply["content"]}
        if not history.is_summary(message):
            raise ConversationError(f"the API wrote no summary (stop reason: {reply.get('stop_reason')})")
        return message, self.turn.model.checks and not self.turn.stripped
