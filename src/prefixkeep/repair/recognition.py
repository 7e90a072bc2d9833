"""Which of the replies that we know a request goes on from."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from prefixkeep.diagnosis.edits import vanished_part
from prefixkeep.repair.replies import Reply, View
from prefixkeep.repair.rounds import Piece, Round
from prefixkeep.rules.content import Block, Message, read_message
from prefixkeep.wire.decoding import decode_json


class Known(NamedTuple):
    """The replies of one account that a request may hold."""

    by_key: Mapping[bytes, Sequence[Reply]]  # newest first
    by_id: Mapping[bytes, Reply]

    def in_turn(self, each: Round) -> list[Reply]:
        return list(dict.fromkeys(reply for key in each.read.keys for reply in self.by_key.get(key, ())))

    def first_in_turn(self, each: Round) -> Reply | None:
        return next((found[0] for key in each.read.keys if (found := self.by_key.get(key))), None)

    def newest_in(self, rounds: Sequence[Round]) -> Reply | None:
        return next(filter(None, map(self.first_in_turn, reversed(rounds))), None)

    def chain(self, reply: Reply) -> list[tuple[Reply, View]]:
        """From the fresh start to `reply`. Empty if any of them has lost its content."""
        links: list[tuple[Reply, View]] = []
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
    ) -> None:
        self._rounds, self._plain_keys, self._known = rounds, plain_keys, known
        self._system, self._keep = system, keep
        self._fits: dict[Reply, bool] = {}
        self.certain = [
            (number, reply) for number, each in enumerate(rounds) for reply in known.in_turn(each)
        ]
        self.hoisted: list[str] = []  # the texts of system messages that are now in `system`

    def candidates(self) -> Iterator[tuple[list[tuple[Reply, View]], bool]]:
        """The chains whose history is unchanged, newest first, and whether each is surely this client's."""
        certain = {reply.id for _, reply in self.certain}
        for number in reversed(range(1, len(self._rounds))):
            replies = self._known.in_turn(self._rounds[number]) or self._known.by_key.get(
                self._plain_keys[number], ()
            )
            for reply in replies:
                if not reply.view or reply.view.end != number or self._fits.get(reply) is False:
                    continue
                chain = self._known.chain(reply)
                if chain and self._all_fit(chain):
                    yield chain, any(link.id in certain or view.witness in certain for link, view in chain)

    def _all_fit(self, chain: list[tuple[Reply, View]]) -> bool:
        fits = True
        for reply, view in chain:
            fits = self._fits[reply] = fits and self._fits.get(reply, True) and self._fit(view)
        return fits

    def _fit(self, view: View) -> bool:
        for sent, own in zip(view.rounds, self._rounds[view.end - len(view.rounds) : view.end], strict=False):
            if sent.turn is None and not sent.as_returned:
                same_turn = own.read.marks.plain == sent.marks.plain
            else:
                same_turn = own.read.marks.visible == sent.marks.visible
            if not same_turn or (
                own.prompt_digest != sent.prompt and not self._may_put_back(sent.copy, own.prompt)
            ):
                return False
        return True

    def _may_put_back(self, copy: list[bytes] | None, prompt: list[Piece]) -> bool:
        """Whether all that differs is text that has moved into `system`, or that the user has named."""
        if copy is None:
            return False
        present = [(piece.message, block) for piece in prompt for block in piece.message.blocks]
        for message in (read_message(decode_json(raw)) for raw in copy):
            for block in message.blocks:
                if present and (
                    present[0][1].digest == block.digest or self._lost_part(message, block, *present[0])
                ):
                    del present[0]
                elif not self._may_stay(message, block):
                    return False
        return not present

    def _may_stay(self, message: Message, block: Block) -> bool:
        text = block.data["text"].strip() if block.type == "text" else ""
        lasting = message.role == "system" and message.data.get("clear_at") != "next_user_message"
        if text and lasting and text in self._system:
            self.hoisted.append(text)
            return True
        # An instruction that was left in place would stay in force.
        return bool(text) and not lasting and self._is_named(text)

    def _lost_part(self, message: Message, block: Block, own_message: Message, own: Block) -> bool:
        if (message.role, own_message.role, block.type, own.type) != ("user", "user", "text", "text"):
            return False
        before, after = str(block.data["text"]), str(own.data["text"])
        if part := vanished_part(before, after):
            return self._is_named(part)
        kept = [line for line in before.split("\n") if line in after.split("\n") or not self._is_named(line)]
        return "\n".join(kept).split() == after.split()

    def _is_named(self, text: str) -> bool:
        return any(pattern.search(text) for pattern in self._keep)


def may_be_put_back(prompt: list[Piece], keep: Sequence[re.Pattern[str]]) -> bool:
    """Whether a copy of these messages could be needed."""
    for piece in prompt:
        texts = [block.data["text"] for block in piece.message.blocks if block.type == "text"]
        if piece.message.role == "system" and texts:
            return True
        if any(
            pattern.search(part) for pattern in keep for text in texts for part in (text, *text.split("\n"))
        ):
            return True
    return False
