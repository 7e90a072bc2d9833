"""Puts back the calls that a rule names, with their results, where the client has taken them out.

Such a client either leaves the whole reply out, or joins what remains of it to the next one. The result is
the rounds as the API saw them, from which the repair goes on as from any others.
"""

import dataclasses
from collections.abc import Sequence
from itertools import pairwise

from msgspec.structs import replace

from prefixkeep.changes.visible_content import visible
from prefixkeep.history.body import decode_json
from prefixkeep.repair.inputs import RepairInput
from prefixkeep.repair.records import SentRequest, StoredReply, key_of
from prefixkeep.repair.rounds import Marks, Outgoing, Round, make_round, marks_in
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.prefix import ROOT, extend


def with_calls_put_back(given: RepairInput, newest: StoredReply) -> RepairInput | None:
    """Returns None if no such call is missing before the `newest` reply, or one cannot be put back."""
    requests = {each.request.end: each.request for each in given.known.ancestry(newest) if each.request}
    rounds: list[Round] = []
    for own in given.rounds:
        previous = rounds[-1] if rounds else None
        reply = given.known.newest_in([own])
        request = reply.request if reply else None
        end = request.end if request and requests.get(request.end) is request else 0
        missing = [requests.get(number) for number in range(len(rounds), end + 1)]
        if previous is own.previous and len(missing) < 2:
            rounds.append(own)
            continue
        if not (own.put_back and own.put_back[:2] == (previous, missing)):
            new = _rounds_for(own, previous, missing, reply, given)
            if new is None:
                return None
            own.put_back = previous, missing, new
        rounds += own.put_back[2]
    if len(rounds) <= len(given.rounds):
        return None
    messages = (piece.message for each in rounds for piece in each.turn)
    situation = dataclasses.replace(given.situation, with_removed_calls=messages)
    return replace(given, rounds=rounds, situation=situation)


def _rounds_for(
    own: Round,
    previous: Round | None,
    requests: Sequence[SentRequest | None],
    reply: StoredReply | None,
    given: RepairInput,
) -> list[Round] | None:
    """Returns the rounds that `own` stands for. `requests` made the missing replies, and last `reply`."""
    if len(requests) < 2 or reply is None:
        return [replace(make_round(previous, own.turn, own.prompt, own.marks), is_joined=own.is_joined)]
    rounds, said = [], list[JSON]()
    piece, place = given.readers.piece, own.turn[0].place
    for request, following in pairwise(requests):
        if not (request and request.reply and following and following.rounds[-1].outline):
            return None
        blocks, results = decode_json(request.reply)["content"], following.rounds[-1].outline
        if not given.situation.rules.names_calls(blocks) or not all(map(_is_whole, results)):
            return None
        said += [block for block in blocks if block["type"] != "tool_use"]
        turn = [piece(request.reply, place)]
        previous = make_round(previous, turn, [piece(raw, place) for raw in results], _marks(turn))
        previous.is_joined = True
        rounds.append(previous)
    blocks = [block for each in own.turn for block in each.message.blocks]
    start = next(
        (at for at, block in enumerate(blocks) if key_of(block.signature or "") in reply.bindings), 0
    )
    # Words that the client has taken out are not put back with the call.
    if visible(block.data for block in blocks[:start]) != visible(said):
        return None
    rest = [block.data for block in blocks[start:]]
    turn = [piece({"role": "assistant", "content": rest}, place)] if start else own.turn
    return [*rounds, make_round(previous, turn, own.prompt, _marks(turn))]


def _marks(turn: list[Outgoing]) -> Marks:
    return marks_in(extend(ROOT, each.message) for each in turn)


def _is_whole(outline: bytes) -> bool:
    return all(isinstance(block, dict) for block in decode_json(outline)["content"])
