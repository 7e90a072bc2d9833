"""Rebuilds a history as the API saw it when it made some reply, from the records and the client's request.

Each stored request adds one step. A step is kept on the client's round that it ends with, so the next request
of the conversation rebuilds only what is new, or what the client has changed since.
"""

from itertools import chain

from msgspec import Struct
from msgspec.structs import replace

from prefixkeep.changes.change import Change
from prefixkeep.changes.diff import diff
from prefixkeep.changes.items import items_of
from prefixkeep.changes.parts import split_parts
from prefixkeep.changes.plan import may_put_back
from prefixkeep.changes.situation import Addition, lasting_text
from prefixkeep.history.parse import Request
from prefixkeep.repair import outlines, turns
from prefixkeep.repair.inputs import Readers, RepairInput
from prefixkeep.repair.records import SentRequest, SentRound, StoredReply
from prefixkeep.repair.rounds import Outgoing, Round, messages_of, prompt_digest, tool_changes_in
from prefixkeep.rules.appends import is_scoped
from prefixkeep.rules.canonical import JSON, as_blocks
from prefixkeep.wire import betas


class SentTotals(Struct):
    """What holds for all steps up to one."""

    start: SentRequest
    head: Request  # `system` and `tools` as the API first saw them
    changed: bool = False
    thinking_differs: bool = False  # from that in the client's request
    additions: frozenset[Addition] = frozenset()
    betas: tuple[str, ...] = ()
    appended_bytes: int = 0  # that the model reads
    cleared_bytes: int = 0  # that it does not
    conditions: dict[bytes, Change] = {}  # what was put back, and may stay only while requests allow it
    versions: dict[str, int] = {}  # the parts that old user messages now hold, with the first round of each
    tool_changes: tuple[JSON, ...] = ()
    defined: tuple[JSON, ...] = ()  # those among them that are ours
    declared: tuple[JSON, ...] = ()
    last_instruction: bytes = b""  # a digest of the newest lasting system text, if we have put it back

    @property
    def first_prompt(self) -> str:
        """The client's prompt at the fresh start, without the parts that were moved."""
        fixed = self.start.fixed_system
        return self.head.system.text if fixed is None else fixed

    def client_prompt(self, request: SentRequest) -> str:
        """Returns the same for a later request."""
        first, (start, end, middle) = self.first_prompt, request.client_system
        return first[:start] + middle + first[len(first) - end :]

    def add(self, addition: Addition | None, needed: list[str], size: int = 0) -> None:
        self.changed = True
        self.betas += tuple(beta for beta in needed if beta not in self.betas)
        if addition:
            self.additions |= {addition}
        if addition in (Addition.SCOPED, Addition.CLEARING):
            self.cleared_bytes += size
        else:
            self.appended_bytes += size

    def add_append(self, piece: Outgoing, needed: list[str]) -> None:
        self.add(addition_of(piece), needed, len(piece.raw or b""))
        self.defined += tool_changes_in([piece])


class SentStep(Struct, eq=False):
    previous: "SentStep | None"
    request: SentRequest
    pieces: list[Outgoing]
    totals: SentTotals

    def all_pieces(self) -> list[Outgoing]:
        lists, step = [self.pieces], self.previous
        while step:
            lists.append(step.pieces)
            step = step.previous
        return list(chain.from_iterable(reversed(lists)))


class SentHistory:
    def __init__(self, given: RepairInput) -> None:
        self._given, self._readers, self._rules = given, given.readers, given.situation.rules
        self._unfit: set[StoredReply] = set()

    def up_to(self, reply: StoredReply) -> SentStep | None:
        """Returns None if the client has changed that history in a way that we may not undo."""
        rounds, new, step = self._given.rounds, [], None
        each: StoredReply | None = reply
        while each and each not in self._unfit and (request := each.request) and request.end <= len(rounds):
            if (kept := rounds[request.end - 1].step) and kept.request is request:
                step = kept
                break
            new.append((each, request))
            if not request.parent:
                break
            each = self._given.known.parent_of(each)
        else:
            self._unfit.update(unfit for unfit, _ in new)
            return None
        while new:
            if (step := self._step(step, new[-1][1])) is None:
                self._unfit.update(unfit for unfit, _ in new)
                return None
            rounds[new.pop()[1].end - 1].step = step
        return step

    def _step(self, previous: SentStep | None, request: SentRequest) -> SentStep | None:
        totals = replace(previous.totals) if previous else SentTotals(request, self._readers.head_of(request))
        own_rounds = self._given.rounds[request.end - len(request.rounds) : request.end]
        pieces: list[Outgoing] = []
        for sent, own in zip(request.rounds, own_rounds, strict=True):
            turn = self._turn(sent, own, previous.request if previous else None, totals)
            if turn is None or (prompt := self._prompt(sent, own, totals)) is None:
                return None
            if sent.is_repeat:
                prompt, totals.changed = without_instructions(prompt), True
            pieces += turn + prompt
            totals.changed |= own.is_joined
        if request.user_text:
            pieces = with_user_text(pieces, request.user_text, self._readers)
            totals.add(Addition.USER_TEXT, [], sum(map(len, request.user_text)))
        appends = [self._readers.piece(raw) for raw in request.appends]
        pieces[len(pieces) - request.trailing : len(pieces) - request.trailing] = appends
        for piece in appends:
            totals.add_append(piece, request.betas)
        totals.tool_changes += tool_changes_in(pieces)
        totals.declared += tuple(request.declared)
        for piece in pieces:
            if piece.message.role == "system" and lasting_text(piece.message):
                is_put_back = piece.raw is not None and piece.place is not None
                totals.last_instruction = prompt_digest([piece.message]) if is_put_back else b""
        return SentStep(previous, request, pieces, totals)

    def _turn(
        self, sent: SentRound, own: Round, parent: SentRequest | None, totals: SentTotals
    ) -> list[Outgoing] | None:
        stored = [parent.reply] if sent.as_returned and parent else sent.turn
        if own.digests.exact == sent.digests.exact:
            return own.turn
        if stored is None and own.digests.plain == sent.digests.plain:
            turn = [turns.without_thinking(piece, self._readers) for piece in own.turn]
        elif stored and all(stored) and own.digests.visible == sent.digests.visible:
            turn = turns.restored(stored, own.turn, self._readers)
        else:
            return None
        totals.changed = totals.thinking_differs = True
        return turn

    def _prompt(self, sent: SentRound, own: Round, totals: SentTotals) -> list[Outgoing] | None:
        if own.prompt_digest == sent.prompt:
            return own.prompt
        now, situation = messages_of(own.prompt), self._given.situation
        start = (own.turn[-1].place or 0) + 1 if own.turn else 0
        then = outlines.rebuilt(sent.outline, now, self._rules) if sent.outline or self._rules else None
        last = start + max(len(now) - 1, 0)
        pieces = [self._readers.piece(each, min(start + at, last)) for at, each in enumerate(then or ())]
        if not pieces or prompt_digest(messages_of(pieces)) != sent.prompt:
            return None
        self._readers.parser.tree.weight += sum(len(piece.raw or b"") for piece in pieces)
        for change in diff(items_of(messages_of(pieces), start), items_of(now, start)):
            if not may_put_back(change, situation):
                return None
            self._note_put_back(change, totals)
        parts, old_parts = (outlines.parts_in(each, self._rules) for each in (now, messages_of(pieces)))
        if parts and parts != old_parts:
            totals.versions = {"\n".join(parts): own.number} | totals.versions
        return pieces

    def _note_put_back(self, change: Change, totals: SentTotals) -> None:
        totals.changed = True
        for item in change.old:
            if item.type == "tool_result":
                totals.add(Addition.CLEARING, [betas.CONTEXT_EDITING], len(str(item.data)))
            elif item.role == "user":
                totals.add(Addition.USER_TEXT, [], len("".join(split_parts(item.text, self._rules)[1])))
            elif item.is_scoped:
                totals.add(Addition.SCOPED, [betas.CLEAR_AT], len(item.text))
            elif item.type.startswith("tool_"):
                totals.add(Addition.TOOLS, [betas.TOOL_CHANGES])
            else:
                totals.add(None, [betas.MESSAGE_EFFORT] if item.settings.get("output_config") else [])
                totals.conditions = totals.conditions | {item.digest: replace(change, old=(item,), new=())}


def addition_of(append: Outgoing) -> Addition:
    if is_scoped(append.message.data):
        return Addition.SCOPED
    return Addition.PROMPT if lasting_text(append.message) else Addition.TOOLS


def without_instructions(prompt: list[Outgoing]) -> list[Outgoing]:
    return [piece for piece in prompt if not (piece.message.role == "system" and lasting_text(piece.message))]


def with_user_text(pieces: list[Outgoing], texts: list[str], readers: Readers) -> list[Outgoing]:
    """Returns the pieces with these texts at the end of the last user message."""
    at = max(place for place, piece in enumerate(pieces) if piece.message.role == "user")
    data, blocks = pieces[at].message.data, [{"type": "text", "text": text} for text in texts]
    longer = readers.piece(data | {"content": [*as_blocks(data["content"]), *blocks]}, pieces[at].place)
    return [*pieces[:at], longer, *pieces[at + 1 :]]
