"""All that the two conversations share, which is everything but waiting for the network."""

import logging
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self
from uuid import uuid4

from msgspec.structs import replace

from prefixkeep.conversation import additions, history, parameters, requests, rewrites, settings
from prefixkeep.conversation.errors import ConflictError, ConversationError
from prefixkeep.conversation.settings import Target
from prefixkeep.conversation.state import Drop, Entry, Head, Setup, Snapshot, checked, detached
from prefixkeep.conversation.tools import adding, removing
from prefixkeep.conversation.turns import Compaction, Turn
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.content import read_message, read_system, read_tools
from prefixkeep.rules.models import EFFORTS
from prefixkeep.rules.platforms import OFFERS, platform_of_client
from prefixkeep.wire.betas import split_betas

if TYPE_CHECKING:
    from prefixkeep.conversation.store import Store

log = logging.getLogger("prefixkeep")


class BaseConversation:
    _awaits = False
    _store: "Store | None"

    def __init__(
        self,
        client: Any,
        *,
        model: str,
        system: Any = None,
        tools: Iterable[Any] | None = None,
        store: str | None = None,
        id: str | None = None,
        **params: Any,
    ) -> None:
        """Starts a conversation. `params` go to every request, `max_tokens` among them."""
        self._start(client, _first_state(model, system, tools, []), store, id, params)

    @classmethod
    def from_messages(
        cls,
        client: Any,
        messages: Iterable[Any],
        *,
        model: str,
        system: Any = None,
        tools: Iterable[Any] | None = None,
        store: str | None = None,
        id: str | None = None,
        **params: Any,
    ) -> Self:
        """Adopts a history. Give the `system` and `tools` of its last successful request."""
        chat = cls.__new__(cls)
        adopted = detached([each.to_param() if hasattr(each, "to_param") else each for each in messages])
        chat._start(client, _first_state(model, system, tools, adopted), store, id, params)
        return chat

    @classmethod
    def resume(cls, client: Any, *, store: str, id: str, **params: Any) -> Self:
        """Loads a conversation, with `params` over the stored ones. Pass headers and credentials again."""
        chat, opened = cls.__new__(cls), _open(store)
        chat._attach(client, opened.load(id), opened, id, params)
        return chat

    @property
    def model(self) -> str:
        return self._state.head.model

    @property
    def messages(self) -> list[JSON]:
        """Returns a copy of the history, as sent and received."""
        copy: list[JSON] = detached(self._state.messages)
        return copy

    @property
    def drops(self) -> tuple[Drop, ...]:
        """Returns each thinking block that was dropped or removed, once for each reason."""
        return self._state.drops

    def instruct(self, text: str) -> None:
        """Adds an instruction with the authority of the system prompt, from the next request on."""
        self._need_system_messages("instruct()")
        self._queue("instructions", _text(text))

    def remind(self, text: str) -> None:
        """Adds an instruction for the next reply alone."""
        self._need_system_messages("remind()")
        self._queue("reminders", _text(text))

    def update_context(self, text: str) -> None:
        """Adds text to the next user message, with no more authority than the user has."""
        self._queue("context", _text(text))

    def add_untrusted(self, content: Any, *, tool: str = "read_source", input: JSON | None = None) -> None:
        """Adds content that others wrote. It follows the next user message, as the result of a call."""
        self._queue("untrusted", additions.untrusted(content, tool, {} if input is None else input))

    def discard_input(self) -> None:
        """Forgets what `update_context` and `add_untrusted` have left waiting."""
        with self._idle():
            self._remember(pending=replace(self._state.head.pending, context=(), untrusted=()))

    def add_turn(self, content: Any, reply: Any) -> None:
        """Adds a user message and another provider's reply, which is text and `tool_use` blocks."""
        content = additions.user_content(content)
        with self._idle():
            added = additions.foreign_turn(self._state, content, reply)
            self._commit(self._state.extended(map(Entry, added)))

    def add_tool(self, definition: Any, *, server: JSON | None = None) -> None:
        """Offers a tool, or replaces the one of that name. `server` goes into `mcp_servers`."""
        self._need_system_messages("add_tool()")
        tool = detached(definition)
        checked(read_tools, [tool])
        with self._lock:
            change, head = adding(self._state, tool, detached(server), self._platform)
            self._queue("tool_changes", change, head)

    def remove_tool(self, name: str) -> None:
        """Withdraws a tool, or an MCP server's toolset."""
        self._need_system_messages("remove_tool()")
        with self._lock:
            self._queue("tool_changes", removing(self._state, name))

    def set_effort(self, level: str) -> None:
        """Sets the effort by a message, which keeps the cache, or else by `output_config`."""
        if level not in EFFORTS:
            raise ConversationError(f"the effort should be one of {', '.join(EFFORTS)}")
        self._remember(effort=level)

    def switch_model(self, id: str) -> None:
        """Changes the model. All thinking is still sent, so that it counts again after a switch back."""
        with self._idle():
            requests.check_switch(self._state, Target.of(_text(id), self._platform))
            self._remember(model=id)
        self._note_thinking()

    def rewind(self, turns: int = 1) -> None:
        """Removes the last turns, though no summary. Their instructions and tool changes are sent again."""
        if turns < 0:
            raise ConversationError("turns cannot be negative")
        with self._idle():
            cut = history.start_of_turns(self._state.messages, turns)
            self._commit(rewrites.shortened(self._state, cut), rewrite=True)

    def fork(self, id: str | None = None) -> Self:
        """Returns an independent copy, in the same store."""
        copy = type(self).__new__(type(self))
        copy._attach(self._client, replace(self._state, revision=0), self._store, id, self._options)
        if copy._store:
            copy._store.create(copy.id, copy._state)
        return copy

    def redact(self, secret: str, replacement: str = "[redacted]") -> int:
        """Removes `secret` and all thinking from its first appearance on. Returns how often it was found."""
        with self._idle():
            state, found = rewrites.redacted(self._state, _text(secret), _text(replacement))
            self._commit(state, rewrite=bool(found))  # even if not: another writer may have added it
        if self._store:
            self._store.erase_deleted()
        return found

    def _start(self, client: Any, state: Snapshot, store: str | None, id: str | None, params: JSON) -> None:
        self._attach(client, state, None, id, params)
        if store:  # last, so that a mistake in the arguments leaves no file behind
            self._store = _open(store)
            self._store.create(self.id, self._state)
        self._note_thinking()

    def _note_thinking(self) -> None:
        asked = self._state.head.params.get("thinking") or {}
        if (sent := settings.standing_thinking(self._state.head, self._target.model)) != asked:
            instead = sent.get("type", "its default")
            log.warning("%s refuses the thinking type %s, and gets %s", self.model, asked["type"], instead)

    def _attach(
        self, client: Any, state: Snapshot, store: "Store | None", id: str | None, params: JSON
    ) -> None:
        """Takes a state on, with `params` over its own."""
        if type(client).__name__.startswith("Async") != self._awaits and "Anthropic" in type(client).__name__:
            raise ConversationError(
                "use Conversation with a synchronous client, and AsyncConversation with an async one"
            )
        self.id, self._client, self._store = id or uuid4().hex, client, store
        given, self._options = parameters.split(params)
        self._state = state.with_head(params=parameters.merged(state.head.params, given))
        self._platform = platform_of_client(" ".join(kind.__name__ for kind in type(client).__mro__))
        self._lock = threading.RLock()
        self._in_flight = False
        self._rewrites = 0
        self._finished_compaction: Compaction | None = None

    @property
    def _target(self) -> Target:
        return Target.of(self.model, self._platform)

    def _commit(self, state: Snapshot, *, rewrite: bool = False) -> None:
        """Saves the state before it takes it on, so that a failure leaves this object unchanged."""
        state = replace(state, revision=self._state.revision + 1)
        if self._store:
            self._store.save(self.id, self._state, state, rewrite=rewrite)
        self._state = state
        self._rewrites += rewrite

    def _queue(self, kind: str, item: object, head: Head | None = None) -> None:
        with self._lock:
            head = head or self._state.head
            pending = replace(head.pending, **{kind: (*getattr(head.pending, kind), item)})
            self._commit(replace(self._state, head=replace(head, pending=pending)))

    def _need_system_messages(self, method: str) -> None:
        if not self._target.model.system_messages:
            raise ConversationError(
                f"{method} needs system messages, which {self.model} does not take; try update_context()"
            )

    @contextmanager
    def _idle(self) -> Iterator[None]:
        with self._lock:
            if self._in_flight:
                raise ConflictError("a turn of this conversation is still in flight")
            yield

    def _new_turn(self, state: Snapshot, params: JSON, options: JSON) -> Turn:
        headers = {name.lower(): value for name, value in self._client.default_headers.items()}
        if isinstance(line := headers.get("anthropic-beta"), str):  # the request's own line replaces it
            params = parameters.merged(params, {"betas": sorted(split_betas([line]))})
        return Turn(state, params, options, Target.of(state.head.model, self._platform), self._remember)

    @contextmanager
    def _turn(self, content: Any, given: JSON) -> Iterator[Turn]:
        """Stores the turn if it has been given its reply by the end, and otherwise leaves no trace."""
        params, options = parameters.split(given)
        content = additions.user_content(content)
        with self._idle():
            turn = self._new_turn(self._state, params, parameters.merged(self._options, options))
            turn.add(content)
            self._in_flight = True
        try:
            yield turn
            with self._lock:
                if turn.reply is not None:
                    before, after = self._state, turn.applied_to(self._state)
                    self._commit(after, rewrite=turn.rewritten)
                    turn.commit = (before, self._state)
        finally:
            with self._lock:
                self._in_flight = False
                waiting, self._finished_compaction = self._finished_compaction, None
                try:
                    if waiting:
                        self._finish_compaction(waiting)
                except ConversationError as error:  # the turn itself has succeeded or failed on its own
                    log.warning("conversation %s: a background compaction was discarded: %s", self.id, error)

    def _take_back(self, turn: Turn) -> None:
        """Undoes a turn whose caller left while it was being stored, unless something has built on it."""
        with self._lock:
            if turn.commit and turn.commit[1] is self._state and not self._in_flight:
                self._commit(turn.commit[0], rewrite=True)

    def _remember(self, **changes: Any) -> None:
        with self._lock:
            self._commit(self._state.with_head(**changes))

    def _plan_compaction(self, keep_turns: int, own: bool, instructions: str | None) -> Compaction | None:
        if keep_turns < 0:
            raise ConversationError("keep_turns cannot be negative")
        if not own and not (OFFERS[self._platform].on_demand_compaction and self._target.model.compaction):
            raise ConversationError(
                f"{self.model} has no on-demand compaction on this platform; pass a summarizer"
            )
        with self._lock:
            state, rewritten = self._state, self._rewrites
        cut = history.find_cut(state.messages, keep_turns)
        if not cut:
            return None
        config = {"type": "summarize"} | ({"instructions": instructions} if instructions else {})
        summarised = replace(state, entries=state.entries[:cut])
        turn = self._new_turn(summarised, {"compaction": config}, self._options)
        return Compaction(turn, cut, rewritten)

    def _finish_compaction(self, compaction: Compaction) -> None:
        summary, keeps_thinking = compaction.outcome()
        with self._lock:
            if self._rewrites != compaction.rewrites:
                raise ConversationError("the history was rewritten while it was being summarised")
            if self._finished_compaction:
                raise ConversationError("another summary is already waiting to be swapped in")
            if self._in_flight:
                self._finished_compaction = compaction
                return
            state = replace(self._state, drops=compaction.turn.with_drops(self._state.drops))
            state = rewrites.compacted(state, summary, compaction.cut, keeps_thinking=keeps_thinking)
            requests.check_switch(state, self._target)  # it may have changed meanwhile
            if history.is_paused(state.messages) and state.head.pending != self._state.head.pending:
                raise ConversationError("a paused turn would go on without its instructions; finish it first")
            self._commit(state, rewrite=True)


def log_failure(compaction: Any) -> None:
    """Logs a background compaction's error, since nobody may be waiting for its result."""
    if not compaction.cancelled() and compaction.exception():
        log.warning("a background compaction failed: %s", compaction.exception())


def _first_state(model: str, system: Any, tools: Any, messages: list[JSON]) -> Snapshot:
    setup = Setup(detached(system), detached(tools or []))
    checked(read_system, setup.system)
    checked(read_tools, setup.tools)
    if setup.tools and all(tool.get("defer_loading") for tool in setup.tools):
        raise ConversationError("the API refuses `tools` that are all deferred; leave one that is not")
    for index, message in enumerate(messages):
        checked(read_message, message, f"messages.{index}")
    return Snapshot(
        setup, Head(_text(model), effort=history.last_effort(messages)), tuple(map(Entry, messages))
    )


def _open(url: str) -> "Store":
    from prefixkeep.conversation.store import Store

    return Store(url)


def _text(text: str) -> str:
    if not isinstance(text, str) or not text.strip():
        raise ConversationError(f"expected some text, not {text!r}")
    return str(detached(text))
