"""The request that is being put together, message by message, and the view of it that will be stored."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from msgspec import Raw
from msgspec.structs import replace

from prefixkeep.findings.finding import Action, Remedy
from prefixkeep.history.body import Body, decode_json
from prefixkeep.history.parse import Parser, Request
from prefixkeep.history.shortcuts import UNSETTLED
from prefixkeep.repair import heads, markers
from prefixkeep.repair.recognition import Known, may_be_put_back
from prefixkeep.repair.replies import Chain, SentRound, View
from prefixkeep.repair.rounds import Piece, Round, Rounds, Trail, piece_of, prompt_digest, trail_along
from prefixkeep.rules.canonical import JSON, as_blocks, encode
from prefixkeep.rules.content import THINKING_TYPES, is_deferred
from prefixkeep.rules.judge import Judgement, Recipient, judge
from prefixkeep.rules.platforms import Offer
from prefixkeep.rules.prefix import Transcript
from prefixkeep.wire.betas import TOOL_CHANGES

_NULL = Raw(b"null")
_UNSETTLED_ROUNDS = UNSETTLED // 2 + 1  # the next request may have other cache markers in these


class Reading(NamedTuple):
    """How requests are read and judged. Both readers only remember what they have worked out."""

    parser: Parser
    rounds: Rounds
    known: Known

    def transcript(self, request: Request) -> Transcript:
        return self.parser.transcript(request, self.known.summary)

    def judge(self, transcript: Transcript, recipient: Recipient) -> Judgement:
        return judge(transcript, recipient, self.known.bindings_of)

    def head_of(self, root: View) -> Request:
        return self.parser.parse(Body([], Raw(root.system), Raw(root.tools)))

    def told_at(self, root: View, view: View) -> str:
        return heads.told_text(self.head_of(root).system.text, view.told)

    def piece(self, raw: bytes, place: int | None = None) -> Piece:
        return piece_of(Raw(raw), self.parser.message(raw), place)


class _Span(NamedTuple):
    """Where one of the new rounds stands among the pieces."""

    turn: range
    prompt: range
    returned: bytes | None  # the exact digest of the reply that its turn was, if that was as returned


class Draft:
    def __init__(self, body: Body, request: Request, reading: Reading, first: Request | None = None) -> None:
        """`first` holds `system` and `tools` as the API first saw them, unless this is a fresh start."""
        self.body, self._request, self._reading, self._first = (
            replace(body),
            request,
            reading,
            first or request,
        )
        self.pieces: list[Piece] = []
        self.own_changes: list[JSON] = []  # of tools, by the client
        self.appends: list[JSON] = []
        self.betas: list[str] = []
        self.restored = 0  # turns that got thinking back
        self.stripped: list[str] = []  # signatures that this request is the first to go without
        self.has_appends = self.changed = False
        self.is_well_placed = True
        self._spans: list[_Span] = []
        self._remedy: Remedy | None = None
        self._end = self._trailing = 0

    def follow(self, chain: Chain, rounds: list[Round]) -> None:
        """Adds the history as the API saw it when it made the last reply of `chain`."""
        views = [view for _, view in chain]
        done = self._resume(trail) if (trail := trail_along(chain, rounds)) else 0
        settled = bisect_right(views, len(rounds) - _UNSETTLED_ROUNDS, lo=done, key=attrgetter("end"))
        puts_back = self._follow(views, range(done, settled), rounds)
        if settled > done and not puts_back:  # whether it may depends on `system`
            rounds[1].trail = self._trail(views[:settled], rounds[self._end - 1])
        self._follow(views, range(settled, len(views)), rounds)

    def add_rounds(self, rounds: list[Round], base: View | None = None) -> None:
        """Adds the client's newer rounds. The first begins with the reply in `base`."""
        for own in rounds:
            start, stored = len(self.pieces), base if not self._spans else None
            as_returned = stored is not None and own.read.marks.exact == stored.reply_marks.exact
            if stored and not as_returned and self._needs_restoring(own, stored):
                as_returned = True
                self._restore_turn(own, [stored.reply])
            else:
                self.pieces += own.turn
            middle = len(self.pieces)
            self.pieces += own.prompt
            returned = stored.reply_marks.exact if stored and as_returned else None
            self._spans.append(_Span(range(start, middle), range(middle, len(self.pieces)), returned))
        self._end += len(rounds)
        self._note_own(rounds)
        last = rounds[-1].prompt
        spoken = [place for place, piece in enumerate(last) if piece.message.role != "system"]
        self._trailing = len(last) - spoken[-1] - 1 if spoken else -1

    def appended_changes(self) -> Iterator[JSON]:
        """Those of tools that we have made."""
        return (change for piece in self.pieces if piece.place is None for change in piece.tool_changes)

    def tool_changes(self, sent: list[JSON], offer: Offer) -> Remedy | None:
        cut = len(self.pieces) - max(self._trailing, 0)
        earlier, trailing = (
            [change for piece in pieces if piece.tool_changes for change in piece.tool_changes]
            for pieces in (self.pieces[:cut], self.pieces[cut:])
        )
        if not (earlier or trailing) and self._first.tools.digest == self._request.tools.digest:
            return Remedy(Action.APPEND)
        return heads.tool_changes(sent, earlier, trailing, self._request.tools, self.own_changes, offer)

    def append(self, messages: list[JSON], remedy: Remedy) -> None:
        self.appends, self._remedy = messages, remedy
        self._need(remedy.betas)
        if messages:
            self.is_well_placed = self._trailing >= 0  # nothing may follow a turn that is to go on
            self._insert([self._reading.piece(encode(each)) for each in messages], max(self._trailing, 0))

    def set_head(self, system: Raw | None, tools: Raw | None) -> None:
        if self._first.system.digest != self._request.system.digest:
            self.body.system, self.changed = system or _NULL, True
        if self._first.tools.digest != self._request.tools.digest or self.betas:
            self.body.tools, self.changed = tools or _NULL, True

    def strip(self, paths: Sequence[str]) -> None:
        """By their paths in what would be sent now."""
        doomed: dict[int, set[int]] = {}
        for path in paths:
            _, number, _, block = path.split(".")
            doomed.setdefault(int(number), set()).add(int(block))
        sent = [position for position, piece in enumerate(self.pieces) if piece.raw]
        for message, blocks in doomed.items():
            piece = self.pieces[sent[message]]
            self.stripped += [
                block.signature or "" for block in piece.message.blocks if block.index in blocks
            ]
            self.pieces[sent[message]] = self._without(piece, blocks)

    def sent(self) -> list[Piece]:
        return [piece for piece in self.pieces if piece.raw]

    def judge(self, recipient: Recipient) -> Judgement:
        self.body.messages = list(filter(None, [piece.raw for piece in self.pieces]))
        return self._reading.judge(self._reading.transcript(self._reading.parser.parse(self.body)), recipient)

    def view(self, parent: bytes, keep: Sequence[re.Pattern[str]]) -> View:
        pieces = list(self.pieces)
        trailing = max(self._trailing, 0)
        del pieces[len(pieces) - trailing - len(self.appends) : len(pieces) - trailing]
        first, request, remedy = self._first, self._request, self._remedy
        return View(
            parent=parent,
            end=self._end,
            rounds=[self._sent_round(pieces, span, keep) for span in self._spans],
            appends=[encode(markers.unmarked_message(message)) for message in self.appends],
            trailing=trailing,
            betas=remedy.betas if remedy else [],
            declared=remedy.declare if remedy else [],
            system=b"" if parent else encode(heads.system_to_store(request.system)),
            tools=b""
            if parent
            else encode(markers.unmarked([t for t in request.tools.declared if not is_deferred(t)])),
            told=heads.told_delta(first.system.text, request.system.text),
        )

    def _follow(self, views: list[View], numbers: range, rounds: list[Round]) -> bool:
        """Whether it has put back something that the client's prompts lack."""
        start, puts_back = self._end, False
        for number in numbers:
            view = views[number]
            for sent, own in zip(view.rounds, rounds[self._end : view.end], strict=True):
                stored = [views[number - 1].reply] if sent.as_returned and number else sent.turn
                if stored is None:
                    self.pieces += self._without_thinking(own.turn) if own.read.thinks else own.turn
                elif own.read.marks.exact == sent.marks.exact:
                    self.pieces += own.turn
                else:
                    self._restore_turn(own, stored)
                if own.prompt_digest == sent.prompt:
                    self.pieces += own.prompt
                else:
                    self._restore_prompt(own, sent.copy or [])
                    puts_back = True
            if view.appends:
                self._insert([self._reading.piece(raw) for raw in view.appends], view.trailing)
                self._need(view.betas)
            self._end = view.end
        self._note_own(rounds[start : self._end])
        return puts_back

    def _trail(self, views: list[View], last: Round) -> Trail:
        return Trail(
            views,
            last,
            pieces=list(self.pieces),
            own_changes=list(self.own_changes),
            betas=list(self.betas),
            restored=self.restored,
            has_appends=self.has_appends,
            changed=self.changed,
        )

    def _resume(self, trail: Trail) -> int:
        """Returns how many views that has followed."""
        self.pieces += trail.pieces
        self.own_changes += trail.own_changes
        self.betas += trail.betas
        self.restored, self.has_appends, self.changed = trail.restored, trail.has_appends, trail.changed
        self._end = trail.views[-1].end
        return len(trail.views)

    def _sent_round(self, pieces: list[Piece], span: _Span, keep: Sequence[re.Pattern[str]]) -> SentRound:
        turn = [piece for piece in pieces[span.turn.start : span.turn.stop] if piece.raw]
        prompt = pieces[span.prompt.start : span.prompt.stop]
        read = self._reading.rounds.read(tuple(piece.message for piece in turn))
        as_returned = span.returned == read.marks.exact
        return SentRound(
            marks=read.marks,
            turn=_copy(turn) if read.thinks and not as_returned else None,
            as_returned=as_returned,
            prompt=prompt_digest(prompt),
            copy=_copy(prompt) if may_be_put_back(prompt, keep) else None,
        )

    def _needs_restoring(self, own: Round, stored: View) -> bool:
        """A turn that differs only after its last thinking needs no repair."""
        if not stored.reply or own.read.marks.visible != stored.reply_marks.visible:
            return False
        returned = _up_to_last_thinking([self._reading.piece(stored.reply)])
        return bool(returned) and returned != _up_to_last_thinking(own.turn)

    def _restore_turn(self, own: Round, stored: list[bytes]) -> None:
        pieces = self._instead_of(own.turn, [_with_own_thinking(raw, own.turn) for raw in stored])
        self.restored += bool(_signed(pieces) - _signed(own.turn))
        self.pieces += pieces

    def _restore_prompt(self, own: Round, stored: list[bytes]) -> None:
        pieces = self._instead_of(own.prompt, stored)
        self.pieces += pieces
        if sum(len(piece.tool_changes) for piece in pieces) > sum(
            len(each.tool_changes) for each in own.prompt
        ):
            self.has_appends = True  # and the client may no longer send their beta
            self._need([TOOL_CHANGES])

    def _need(self, betas: list[str]) -> None:
        self.betas += [beta for beta in betas if beta not in self.betas]

    def _insert(self, pieces: list[Piece], trailing: int) -> None:
        at = len(self.pieces) - trailing
        self.pieces[at:at] = pieces
        self.has_appends = self.changed = True

    def _note_own(self, rounds: list[Round]) -> None:
        for own in rounds:
            self.changed |= own.rejoined
            self.own_changes += own.tool_changes

    def _instead_of(self, own: list[Piece], stored: list[bytes]) -> list[Piece]:
        self.changed = True
        pieces = [self._reading.piece(raw, own[0].place if own else None) for raw in stored]
        marks = markers.markers_in([decode_json(piece.raw) for piece in own])
        takers = [
            place
            for place, piece in enumerate(pieces)
            if "clear_at" not in piece.message.data and piece.message.data.get("content")
        ]
        if marks and takers:
            piece = pieces[takers[-1]]
            pieces[takers[-1]] = self._reading.piece(
                encode(markers.mark_message(piece.message.data, marks[-1])), piece.place
            )
        return pieces

    def _without_thinking(self, turn: list[Piece]) -> list[Piece]:
        return [
            self._without(
                piece, {block.index for block in piece.message.blocks if block.type in THINKING_TYPES}
            )
            for piece in turn
        ]

    def _without(self, piece: Piece, blocks: set[int]) -> Piece:
        """A message that has nothing left keeps its place here, and is not sent."""
        if not blocks:
            return piece
        self.changed = True
        data = decode_json(piece.raw)
        content = [block for index, block in enumerate(as_blocks(data["content"])) if index not in blocks]
        left = self._reading.piece(encode(data | {"content": content}), piece.place)
        return left if left.message.blocks else replace(left, raw=Raw())


def _copy(pieces: list[Piece]) -> list[bytes]:
    return [encode(markers.unmarked_message(piece.message.data)) for piece in pieces]


def _with_own_thinking(stored: bytes, turn: list[Piece]) -> bytes:
    """The client may have scrubbed the text of a thinking block."""
    blocks = [block for piece in turn for block in piece.message.blocks]
    own = {block.signature: block.data["thinking"] for block in blocks if block.data.get("thinking")}
    if not own:
        return stored
    message = decode_json(stored)
    for block in as_blocks(message["content"]):
        if block.get("signature") in own:
            block["thinking"] = own[block["signature"]]
    return encode(message)


def _signed(pieces: list[Piece]) -> set[str | None]:
    return {block.signature for piece in pieces for block in piece.message.blocks} - {None}


def _up_to_last_thinking(pieces: list[Piece]) -> list[object]:
    blocks = [block for piece in pieces for block in piece.message.blocks]
    while blocks and blocks[-1].type not in THINKING_TYPES:
        blocks.pop()
    return [
        (block.type, block.signature, bool(block.size)) if block.signature is not None else block.digest
        for block in blocks
    ]
