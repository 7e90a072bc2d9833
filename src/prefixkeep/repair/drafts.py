"""The request that is being put together, message by message, and the record of it that will be stored."""

from collections.abc import Sequence
from copy import copy
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from prefixkeep.changes.situation import Addition
from prefixkeep.history.body import NULL, decode_json
from prefixkeep.repair import markers, outlines, turns
from prefixkeep.repair.inputs import RepairInput
from prefixkeep.repair.records import SentRequest, SentRound, StoredReply
from prefixkeep.repair.rounds import Outgoing, Round, messages_of, prompt_digest, turn_digests
from prefixkeep.repair.sent_history import (
    SentStep,
    SentTotals,
    addition_of,
    with_user_text,
    without_instructions,
)
from prefixkeep.rules import appends
from prefixkeep.rules.canonical import JSON, as_blocks
from prefixkeep.rules.content import is_deferred
from prefixkeep.rules.judge import Judgement
from prefixkeep.support.text import shared_ends
from prefixkeep.wire import betas


class _NewRound(NamedTuple):
    turn: range  # among the pieces
    prompt: list[Outgoing]  # before we add anything to it
    is_returned: bool  # its turn is the reply that the request goes on from, as that was returned


class Draft:
    judgement: Judgement  # on what is sent, as of the last call of `judge`

    def __init__(
        self, given: RepairInput, base: StoredReply | None = None, step: SentStep | None = None
    ) -> None:
        """Begins at the `step` that led to `base`, or afresh, and adds the client's newer rounds."""
        self.given, self.base, self._readers, self._step = given, base, given.readers, step
        self.prompt = given.request.system.text  # the client's, without the parts that are moved
        self.record = SentRequest(b"", len(given.rounds), [], [], 0, [], [], b"", b"", (0, 0, ""), merged=[])
        self.totals = replace(step.totals) if step else SentTotals(self.record, given.request)
        self.pieces = step.all_pieces() if step else []
        self.first_new = len(self.pieces)
        self.fields: JSON = {}  # those of the body that we set, apart from `messages`
        self.appends: list[JSON] = []
        self.new_additions: set[Addition] = set()
        self.stripped: list[str] = []  # the signatures that this request is the first to go without
        self._new_rounds: list[_NewRound] = []
        self._is_repeat = False
        for own in given.rounds[step.request.end if step else 0 :]:
            self._add_round(own, step.request if step and not self._new_rounds else None)
        self.trailing = given.request.tail.index - given.situation.last_spoken.index

    @property
    def changed(self) -> bool:
        return self.totals.changed or bool(self.fields)

    def scope_state_messages(self) -> None:
        """Makes turn-scoped the system messages at the request's end that a rule names."""
        prompt = self._new_rounds[-1].prompt
        for back in range(1, min(self.trailing, len(prompt)) + 1):
            piece = prompt[-back]
            if self.given.situation.is_state_message(piece.message):
                scoped = markers.unmarked_message(piece.message.data) | {
                    "clear_at": appends.NEXT_USER_MESSAGE
                }
                self.pieces[-back] = prompt[-back] = self._readers.piece(scoped, piece.place)
                self._add(Addition.SCOPED, [betas.CLEAR_AT], 0)

    def leave_out_repeat(self) -> None:
        """Leaves out a system message that the client has moved to the end, if its first place has it."""
        own = self.pieces[len(self.pieces) - self.trailing :]
        others = without_instructions(own)
        said = prompt_digest(piece.message for piece in own if piece not in others)
        if said == self.totals.last_instruction and len(self._new_rounds) == 1:
            self.pieces[len(self.pieces) - self.trailing :] = others
            self.trailing, self._is_repeat = len(others), True

    def append(self, message: JSON, needed: Sequence[str] = ()) -> None:
        """Adds a message before the client's own trailing system messages, so that those outrank it."""
        piece = self._readers.piece(message)
        self.pieces.insert(len(self.pieces) - self.trailing, piece)
        self.appends.append(message)
        self.record.appends.append(bytes(piece.raw or b""))
        self.record.betas += needed
        self.totals.add_append(piece, list(needed))
        self.new_additions.add(addition_of(piece))

    def add_user_text(self, texts: list[str]) -> None:
        self.pieces[self.first_new :] = with_user_text(self.pieces[self.first_new :], texts, self._readers)
        self.record.user_text = texts
        self._add(Addition.USER_TEXT, [], sum(map(len, texts)))

    def strip(self, paths: Sequence[str]) -> None:
        """Takes out the thinking at these paths of what would be sent now, and judges the rest."""
        doomed: dict[int, set[int]] = {}
        for path in paths:
            _, number, _, block = path.split(".")
            doomed.setdefault(int(number), set()).add(int(block))
        sent = [position for position, piece in enumerate(self.pieces) if piece.raw is not turns.NOT_SENT]
        for message, blocks in doomed.items():
            piece = self.pieces[sent[message]]
            self.stripped += [each.signature or "" for each in piece.message.blocks if each.index in blocks]
            self.pieces[sent[message]] = turns.without_thinking(piece, self._readers, blocks)
            self.totals.changed = self.totals.thinking_differs = True
        self.judge()

    def without(self, paths: Sequence[str]) -> "Draft":
        """Returns a copy without the thinking at these paths."""
        other = copy(self)
        other.pieces, other.stripped, other.totals = [*self.pieces], [*self.stripped], replace(self.totals)
        other.strip(paths)
        return other

    def sent(self) -> list[Outgoing]:
        """Returns the messages to send. Each of the client's cache markers is at its place or just before."""
        pieces = [piece for piece in self.pieces if piece.raw is not turns.NOT_SENT]
        if not self.totals.changed:
            return pieces
        for place, _, marker in self.given.request.markers:
            for at in reversed(range(len(pieces))):
                piece = pieces[at]
                if piece.place is None or piece.place > place:
                    continue
                if piece.raw is None and piece.place == place:
                    break
                if marked := markers.marked_message(decode_json(self.raw(piece)), marker):
                    pieces[at] = self._readers.piece(marked, piece.place)
                    break
        return pieces

    def raw(self, piece: Outgoing) -> Raw:
        return piece.raw or (self.given.situation.body.messages or [])[piece.place or 0]

    def judge(self) -> None:
        request, body = self.given.request, self.given.situation.body
        if self.changed:
            own: Any = body.messages
            messages = [
                own[piece.place] if piece.raw is None else piece.raw
                for piece in self.pieces
                if piece.raw is not turns.NOT_SENT
            ]
            head = {name: _as_raw(self.fields[name]) for name in ("system", "tools") if name in self.fields}
            request = self._readers.parser.parse(replace(body, messages=messages, **head))
        self.judgement = self.given.judge(request)

    def finished_record(self) -> SentRequest:
        request, record, first, prompt = (
            self.given.request,
            self.record,
            self.totals.first_prompt,
            self.prompt,
        )
        record.parent, record.trailing = self.base.id if self.base else b"", self.trailing
        record.rounds = [self._sent_round(each) for each in self._new_rounds]
        record.rounds[-1].is_repeat = self._is_repeat
        start, end = (len(first), 0) if first == prompt else shared_ends(first, prompt)
        record.client_system = start, end, prompt[start : len(prompt) - end]
        if not self.base:
            # The API strips an attribution block, and it changes with every request.
            blocks = as_blocks(self.fields.get("system", request.system.declared) or [])
            attributed = len(as_blocks(request.system.declared or [])) - len(request.system.written)
            record.system = msgspec.json.encode(markers.unmarked(blocks[attributed:]))
            loaded = [tool for tool in request.tools.declared if not is_deferred(tool)]
            record.tools = msgspec.json.encode(markers.unmarked(loaded))
        return record

    def _add(self, addition: Addition, needed: list[str], size: int) -> None:
        self.totals.add(addition, needed, size)
        self.new_additions.add(addition)

    def _add_round(self, own: Round, base: SentRequest | None) -> None:
        turn, is_returned = own.turn, base is not None and own.digests.exact == base.reply_digests.exact
        if base and not is_returned and base.reply and own.digests.visible == base.reply_digests.visible:
            returned = turns.restored([base.reply], own.turn, self._readers)
            # A turn that differs only after its last thinking needs no repair.
            if turns.up_to_last_thinking(returned) not in ([], turns.up_to_last_thinking(own.turn)):
                turn, is_returned = returned, True
                self.totals.changed = self.totals.thinking_differs = True
        start = len(self.pieces)
        self._new_rounds.append(_NewRound(range(start, start + len(turn)), list(own.prompt), is_returned))
        self.pieces += turn + own.prompt
        self.totals.changed |= own.is_joined

    def _sent_round(self, new: _NewRound) -> SentRound:
        turn = [
            piece for piece in self.pieces[new.turn.start : new.turn.stop] if piece.raw is not turns.NOT_SENT
        ]
        returned = self._step.request.reply_digests if self._step and new.is_returned else None
        digests = returned if returned and not self.stripped else turn_digests(messages_of(turn))
        as_returned = returned is not None and returned.exact == digests.exact
        stored = None
        if not as_returned and digests.exact != digests.plain:
            stored = [msgspec.json.encode(markers.unmarked_message(piece.message.data)) for piece in turn]
        prompt = messages_of(new.prompt)
        rules = self.given.situation.rules
        blocks = (block.data for piece in turn for block in piece.message.blocks)
        is_named = bool(rules.calls) and rules.names_calls(blocks)
        outline = outlines.outline_of(prompt, rules, keeps_results=is_named or bool(rules.markers))
        return SentRound(digests, stored, as_returned, prompt_digest(prompt), outline)


def _as_raw(value: Any) -> Raw:
    return Raw(msgspec.json.encode(value)) if value else NULL
