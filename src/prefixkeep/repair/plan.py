"""From the client's request, and the replies that we know, to what the API is sent. No I/O.

Start from the newest reply whose earlier history is unchanged and whose `system` has lost no line, and
append what has changed since. If there is none, send the client's content. Either way the judge has the
last word, and whatever it finds invalid is taken out.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Raw, Struct
from msgspec.structs import replace

from prefixkeep.diagnosis.lines import lines_of
from prefixkeep.diagnosis.remedies import stale_paths
from prefixkeep.diagnosis.values import gains_placeholder, template
from prefixkeep.history.body import Body
from prefixkeep.history.parse import Request
from prefixkeep.repair import heads, markers
from prefixkeep.repair.drafts import Draft, Reading
from prefixkeep.repair.recognition import Known, Recognition
from prefixkeep.repair.replies import Chain, Reply
from prefixkeep.repair.rounds import Round
from prefixkeep.rules import appends
from prefixkeep.rules.canonical import JSON, encode
from prefixkeep.rules.judge import Flaw, Judgement, Recipient, Ruling, Validity
from prefixkeep.rules.platforms import OFFERS
from prefixkeep.rules.prefix import Slot, Transcript
from prefixkeep.support.text import sentences

_BASES_TRIED = 50  # each costs a diff of `system`


class Question(NamedTuple):
    body: Body
    request: Request
    rounds: list[Round]
    plain_keys: list[bytes]
    recipient: Recipient
    keep: Sequence[re.Pattern[str]]
    reading: Reading

    @property
    def known(self) -> Known:
        return self.reading.known


class Plan(Struct):
    draft: Draft
    judgement: Judgement  # on what is sent
    chain: list[Reply] = []  # what it goes on from
    obsolete: list[Reply] = []  # they hold what the client has taken out
    rewrites_base: bool = False  # so the base's own reply may hold that too

    @property
    def base(self) -> Reply | None:
        return self.chain[-1] if self.chain else None


def plan(question: Question) -> Plan:
    system = question.request.system.text
    recognition = Recognition(
        question.rounds, question.plain_keys, question.known, system, question.keep, question.reading.told_at
    )
    chosen, chain = None, set[Reply]()
    for _, (candidate, is_certain) in zip(range(_BASES_TRIED), recognition.candidates(), strict=False):
        if (is_certain or _is_anybodys(question, candidate)) and (
            chosen := _from(question, candidate, recognition)
        ):
            chain = set(chosen.chain)
            break
    if chosen is None or (chosen.draft.changed and _needs_no_repair(question, chosen)):
        chosen = afresh(question)
    abandoned = [reply for reply in recognition.certain if reply not in chain]
    if abandoned and not _is_side_request(question, abandoned[-1]):
        chosen.obsolete = _obsolete(question.known, abandoned, chain)
    base = chosen.base
    if base and base.view and base.view.reply:
        chosen.rewrites_base = (
            question.rounds[base.view.end].read.marks.visible != base.view.reply_marks.visible
        )
    return chosen


def as_sent(question: Question) -> Judgement:
    return question.reading.judge(question.reading.transcript(question.request), question.recipient)


def untouched(question: Question) -> Plan:
    return Plan(_own_draft(question), as_sent(question))


def afresh(question: Question, *, without_thinking: bool = False) -> Plan:
    draft = _own_draft(question)
    if without_thinking:
        draft.strip([slot.path for slot in draft.judge(question.recipient).transcript.slots])
    return Plan(draft, _made_sound(draft, question.recipient, 0))


def everything(question: Question) -> list[Reply]:
    """All that is kept of this conversation, for when it is to start afresh."""
    return _obsolete(question.known, question.known.in_rounds(question.rounds), set())


def withdrawn(question: Question) -> list[Reply]:
    """For a model without the check. What the client takes out now must not return after a switch back."""
    maker = next((each.model for each in question.known.bindings.values() if each.checked), None)
    if maker is None:
        return everything(question)
    recipient = question.recipient
    model = recipient.models.find(maker).on(recipient.platform)
    return plan(question._replace(recipient=replace(recipient, model=model))).obsolete


def _own_draft(question: Question) -> Draft:
    draft = Draft(question.body, question.request, question.reading)
    draft.add_rounds(question.rounds)
    return draft


def _from(question: Question, chain: Chain, recognition: Recognition) -> Plan | None:
    reading, request, view = question.reading, question.request, chain[-1][1]
    first = reading.head_of(chain[0][1])
    own = [message for each in question.rounds for message in each.instructions]
    lasting = [
        block.data["text"]
        for each in own
        if "clear_at" not in each.data
        for block in each.blocks
        if block.type == "text"
    ]
    told = heads.told_text(first.system.text, view.told)
    text = heads.instruction(told, request.system.text, recognition.hoisted(chain), lasting, question.keep)
    if text is None:
        return None

    draft = Draft(question.body, request, reading, first)
    draft.follow(chain, question.rounds)
    after_base = len(draft.pieces)
    draft.add_rounds(question.rounds[view.end :], view)
    declared = [tool for _, each in chain for tool in each.declared]
    tools = heads.tools_to_send(
        first.tools, declared, draft.appended_changes(), request.tools, draft.own_changes
    )
    if tools is None:
        return None
    changes = draft.tool_changes(tools.value, OFFERS[question.recipient.platform])
    if changes is None:
        return None
    system = heads.system_to_send(first.system, request.system)
    new = [
        _appended(appends.instruction(text) if text else None, system.markers),
        _appended(changes.append, tools.markers),
    ]
    draft.append([message for message in new if message], changes)
    if draft.has_appends and not _takes_appends(question, draft):
        return None
    draft.set_head(_placed(system), _placed(tools._replace(value=[*tools.value, *changes.declare])))

    judgement = draft.judge(question.recipient)
    if any(ruling.parts and ruling.slot.message < after_base for ruling in _checkable(judgement)):
        return None
    judgement = _made_sound(draft, question.recipient, after_base, judgement)
    if not any(ruling.binding for ruling in judgement.rulings):
        return None
    return Plan(draft, judgement, [reply for reply, _ in chain])


def _needs_no_repair(question: Question, repaired: Plan) -> bool:
    """A block that we do not know may be one that the API has refused before."""
    if repaired.draft.restored or _fails_at_once(question):
        return False
    own, sent = as_sent(question), {ruling.slot.signature for ruling in repaired.judgement.rulings}
    is_sound = not (_flaws(own) or _shows_an_edit(own))
    return is_sound and all(ruling.binding or ruling.slot.signature in sent for ruling in own.rulings)


def _fails_at_once(question: Question) -> bool:
    """As sent. Most edits show at the oldest block, which spares judging the rest."""
    sent = question.reading.transcript(question.request)
    if not sent.slots:
        return False
    opening = Transcript(sent.system, sent.tools, sent.nodes[sent.slots[0].message])
    return _shows_an_edit(question.reading.judge(opening, question.recipient))


def _shows_an_edit(judgement: Judgement) -> bool:
    """Also at a block that this model does not read, since the client may switch back."""
    return any(ruling.parts for ruling in judgement.flagged)


def _made_sound(
    draft: Draft, recipient: Recipient, start: int, judgement: Judgement | None = None
) -> Judgement:
    """Takes out the invalid thinking, from the message `start` on."""
    judgement = judgement or draft.judge(recipient)
    # A block that we never saw being made is bound to the client's view, and to that before any edit.
    distrusted = draft.has_appends or not _is_sound(judgement)
    while paths := _to_strip(judgement, start, distrusted):
        draft.strip(paths)
        judgement = draft.judge(recipient)
    return judgement


def _to_strip(judgement: Judgement, start: int, distrusted: bool) -> list[str]:
    stale = set() if _is_sound(judgement) else set(stale_paths(replace(judgement, flaws=_flaws(judgement))))
    return [
        ruling.slot.path
        for ruling in judgement.rulings
        if ruling.slot.path in stale or (distrusted and not ruling.binding and ruling.slot.message >= start)
    ]


def _is_sound(judgement: Judgement) -> bool:
    return not (_flaws(judgement) or any(ruling.parts for ruling in _checkable(judgement)))


def _checkable(judgement: Judgement) -> list[Ruling]:
    """The flagged blocks that the API will check, or may."""
    return [ruling for ruling in judgement.flagged if ruling.validity is not Validity.MODEL]


def _flaws(judgement: Judgement) -> list[tuple[Flaw, Slot]]:
    return [(flaw, slot) for flaw, slot in judgement.flaws if flaw is not Flaw.TEXT]


def _is_anybodys(question: Question, chain: Chain) -> bool:
    """Nothing shows that this chain is the client's own, so it must hold nothing that the client lacks."""
    first, request = question.reading.head_of(chain[0][1]), question.request
    return (
        bool(question.recipient.account)
        and (first.system.digest, first.tools.digest) == (request.system.digest, request.tools.digest)
        and not any(view.appends or view.told[2] for _, view in chain)
    )


def _is_side_request(question: Question, newest: Reply) -> bool:
    """One for a title, a summary or a critique has a prompt of its own, and takes nothing back."""
    if not (chain := question.known.chain(newest)):
        return False
    told, system = question.reading.told_at(chain[0][1], chain[-1][1]), question.request.system.text
    old, new = (
        {template(each) for line in lines_of(text) for each in sentences(line.text)}
        for text in (told, system)
    )
    is_related = told == system or (bool(old & new) and 2 * len(old & new) >= min(len(old), len(new)))
    return bool(old) and not is_related and not gains_placeholder(told, system)


def _takes_appends(question: Question, draft: Draft) -> bool:
    body, recipient = question.body, question.recipient
    fallbacks = body.fallbacks if isinstance(body.fallbacks, list) else []
    models = [recipient.model, *(recipient.models.find(str(each.get("model"))) for each in fallbacks)]
    edits = (body.context_management or {}).get("edits") or []
    # A summary ends what the system messages before it have said.
    compacts = body.compaction is not None or any(edit.get("type") == "compact_20260112" for edit in edits)
    return all(model.system_messages for model in models) and not compacts and draft.is_well_placed


def _appended(message: JSON | None, left_over: list[object]) -> JSON | None:
    """A marker whose block has become an append moves there. One that lasts longer may not come last."""
    if message and left_over and "ttl" not in encode(left_over[-1]).decode():
        return markers.mark_message(message, left_over.pop())
    return message


def _placed(head: heads.Head) -> Raw | None:
    value = markers.mark_last(head.value, head.markers[-1]) if head.markers else head.value
    return Raw(encode(value)) if value else None


def _obsolete(known: Known, recognised: list[Reply], chain: set[Reply]) -> list[Reply]:
    seen, obsolete = set(chain), []
    for newest in recognised:
        reply: Reply | None = newest
        while reply and reply.view and reply not in seen:
            seen.add(reply)
            obsolete.append(reply)
            reply = known.by_id.get(reply.view.parent)
    return obsolete
