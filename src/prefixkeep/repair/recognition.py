"""Which of the replies that we know a request goes on from."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from operator import attrgetter
from typing import NamedTuple

from prefixkeep.diagnosis.edits import vanished_part
from prefixkeep.diagnosis.keeping import named_lines, only_named_lines_are_gone
from prefixkeep.history.body import decode_json
from prefixkeep.repair.replies import Chain, Reply, View, signature_key
from prefixkeep.repair.rounds import Piece, Round, trail_along
from prefixkeep.rules.binding import Binding
from prefixkeep.rules.content import TOOL_CHANGE_TYPES, Block, Message, read_message
from prefixkeep.rules.prefix import Slot, Summary

_signature_key = lru_cache(maxsize=20_000)(signature_key)


class Known(NamedTuple):
    """The replies of one account that a request may hold."""

    by_key: Mapping[bytes, Sequence[Reply]]  # newest first
    by_id: Mapping[bytes, Reply]
    bindings: Mapping[bytes, Binding]  # those of all of them

    def bindings_of(self, slots: Sequence[Slot]) -> list[Binding | None]:
        return list(map(self.bindings.get, map(_signature_key, map(attrgetter("signature"), slots))))

    def summary(self, signature: str) -> Summary | None:
        return next((each.summary for each in self.by_key.get(signature_key(signature), ())), None)

    def in_rounds(self, rounds: Sequence[Round]) -> list[Reply]:
        found = self.by_key.get
        return list({reply: None for each in rounds for key in each.read.keys for reply in found(key, ())})

    def first_in_turn(self, each: Round) -> Reply | None:
        return next((found[0] for key in each.read.keys if (found := self.by_key.get(key))), None)

    def newest_in(self, rounds: Sequence[Round]) -> Reply | None:
        return next(filter(None, map(self.first_in_turn, reversed(rounds))), None)

    def chain(self, reply: Reply) -> Chain:
        """From the fresh start to `reply`. Empty if any of them has lost its content."""
        links: Chain = []
        link: Reply | None = reply
        while link and link.view:
            links.append((link, link.view))
            if not link.view.parent:
                return links[::-1]
            link = self.by_id.get(link.view.parent)
        return []


class Recognition:
    def __init__(
        self,
        rounds: list[Round],
        plain_keys: list[bytes],
        known: Known,
        system: str,
        keep: Sequence[re.Pattern[str]],
        told_at: Callable[[View, View], str],
    ) -> None:
        """`told_at` takes a fresh start and a view that was built on it, and gives the client's `system`."""
        self._rounds, self._plain_keys, self._known = rounds, plain_keys, known
        self._system, self._keep, self._told_at = system, keep, told_at
        self._fits: dict[Reply, bool] = {}
        self._hoisted: dict[Reply, list[str]] = {}
        self.certain = known.in_rounds(rounds)

    def candidates(self) -> Iterator[tuple[Chain, bool]]:
        """The chains whose history is unchanged, newest first, and whether each is surely this client's."""
        certain = {reply.id for reply in self.certain}
        for number in reversed(range(1, len(self._rounds))):
            marked = self._known.in_rounds([self._rounds[number]])
            alike = () if marked else self._known.by_key.get(self._plain_keys[number], ())
            for reply in marked or alike:
                if not reply.view or reply.view.end != number or self._fits.get(reply) is False:
                    continue
                chain = self._known.chain(reply)
                if chain and self._all_fit(chain) and not self._may_be_a_siblings(chain, alike, certain):
                    yield chain, any(link.id in certain or view.witness in certain for link, view in chain)

    def hoisted(self, chain: Chain) -> list[str]:
        """The texts of its system messages that the client has moved into `system` since its last reply."""
        if not self._hoisted:
            return []
        texts = [text for reply, _ in chain for text in self._hoisted.get(reply, ())]
        told = self._told_at(chain[0][1], chain[-1][1])
        return [text for text in texts if not _times_said(text, told)]

    def _may_be_a_siblings(self, chain: Chain, alike: Sequence[Reply], certain: set[bytes]) -> bool:
        """Forks of one opening can say and hear the same under different prompts."""
        if all(_story(self._known.chain(other)) == _story(chain) for other in alike):
            return False
        for reply, view in reversed(chain):
            if reply.id in certain:
                return False
            is_own = view.betas == [] and self._told_at(chain[0][1], view) == self._system
            if not view.parent or (view.appends and not is_own):
                return bool(view.parent or view.witness)  # without a witness it must be anybody's
        return False

    def _all_fit(self, chain: Chain) -> bool:
        trail = trail_along(chain, self._rounds)
        fits, parent = True, trail.views[-1] if trail else None
        for reply, view in chain[len(trail.views) :] if trail else chain:
            if reply not in self._fits:
                self._fits[reply] = fits and self._fit(reply, view, chain[0][1], parent)
            fits, parent = fits and self._fits[reply], view
        return fits

    def _fit(self, reply: Reply, view: View, root: View, parent: View | None) -> bool:
        for sent, own in zip(view.rounds, self._rounds[view.end - len(view.rounds) : view.end], strict=False):
            if sent.turn is None and not sent.as_returned:
                same_turn = own.read.marks.plain == sent.marks.plain
            elif sent.as_returned and parent and not parent.reply:
                same_turn = own.read.marks.exact == sent.marks.exact
            else:
                same_turn = own.read.marks.visible == sent.marks.visible
            if not same_turn:
                return False
            if own.prompt_digest != sent.prompt:
                hoisted = self._put_back(sent.copy, own.prompt, partial(self._told_at, root, view))
                if hoisted is None:
                    return False
                self._hoisted.setdefault(reply, []).extend(hoisted)
        return True

    def _put_back(
        self, copy: list[bytes] | None, prompt: list[Piece], told: Callable[[], str]
    ) -> list[str] | None:
        """The texts that have moved into `system`. None unless all else that differs is named by the user."""
        if copy is None:
            return None
        present, hoisted = [(piece.message, block) for piece in prompt for block in piece.message.blocks], []
        for message in (read_message(decode_json(raw)) for raw in copy):
            lasting = message.role == "system" and message.data.get("clear_at") != "next_user_message"
            for block in message.blocks:
                text = block.data["text"].strip() if block.type == "text" else ""
                if present and (
                    present[0][1].digest == block.digest or self._lost_part(message, block, *present[0])
                ):
                    del present[0]
                elif _only_names_a_tool(block):  # an append will bring the tools up to date
                    continue
                elif text and lasting and _times_said(text, self._system) > _times_said(text, told()):
                    hoisted.append(text)
                # An instruction that was left in place would stay in force.
                elif not text or lasting or not only_named_lines_are_gone(text, "", self._keep):
                    return None
        return None if present else hoisted

    def _lost_part(self, message: Message, block: Block, own_message: Message, own: Block) -> bool:
        if (message.role, own_message.role, block.type, own.type) != ("user", "user", "text", "text"):
            return False
        before, after = str(block.data["text"]), str(own.data["text"])
        part = vanished_part(before, after)
        return only_named_lines_are_gone(part or before, "" if part else after, self._keep)


def may_be_put_back(prompt: list[Piece], keep: Sequence[re.Pattern[str]]) -> bool:
    """Whether a copy of these messages could be needed."""
    for piece in prompt:
        texts = [block.data["text"] for block in piece.message.blocks if block.type == "text"]
        if texts and (piece.message.role == "system" or (keep and any(named_lines(t, keep) for t in texts))):
            return True
        if piece.tool_changes and any(map(_only_names_a_tool, piece.message.blocks)):
            return True
    return False


def _only_names_a_tool(block: Block) -> bool:
    """A client has to take such a change out when it no longer declares the tool."""
    target = block.data.get("tool") if block.type in TOOL_CHANGE_TYPES else None
    return isinstance(target, dict) and target.get("type") == "tool_reference"


def _story(chain: Chain) -> list[object]:
    """All in it that a client's history does not show."""
    return [(view.system, view.tools, view.appends) for _, view in chain if view.appends or not view.parent]


def _times_said(text: str, system: str) -> int:
    """As whole lines or sentences, and not quoted or as the beginning of something else."""
    opening, ending = r"(?:^[ \t]*|(?<=[.!?>]) ?|(?<=\] ))", r"(?=[ \t]*(?:$|</)|(?<=[.!?]) |(?<=[.!?])[A-Z])"
    return len(re.findall(opening + re.escape(text) + ending, system, re.MULTILINE))
