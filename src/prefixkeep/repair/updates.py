"""Brings a draft that goes on from an earlier reply up to date with the client's request."""

from typing import Any

from prefixkeep.changes import plan
from prefixkeep.changes.prompts import SplitPrompt, read_prompt
from prefixkeep.changes.repair_rules import NO_RULES
from prefixkeep.changes.situation import Addition
from prefixkeep.history.body import decode_json
from prefixkeep.repair import markers, outlines
from prefixkeep.repair.drafts import Draft
from prefixkeep.repair.inputs import RepairInput
from prefixkeep.repair.records import SentRequest, key_of
from prefixkeep.repair.rounds import messages_of
from prefixkeep.repair.tool_updates import update_tools
from prefixkeep.rules import appends
from prefixkeep.rules.canonical import JSON, as_blocks
from prefixkeep.rules.content import System
from prefixkeep.wire import betas

# Without these words, the part of an old message would pass for that of the newest.
_IN_FIRST = "A part of the first message has changed. There, it now reads:"
_IN_EARLIER = "A part of an earlier message has changed. There, it now reads:"


def prompt_of(given: RepairInput, start: SentRequest) -> SplitPrompt:
    """Returns the client's prompt. Its parts are taken out only if they were at this fresh `start`."""
    rules = NO_RULES if start.fixed_system is None else given.situation.rules
    return read_prompt(given.request.system.written, rules)


def bring_up_to_date(draft: Draft, base: SentRequest) -> bool:
    """Returns False if some change cannot be made by adding to what the API saw."""
    given, totals = draft.given, draft.totals
    situation, prompt = given.situation, prompt_of(given, totals.start)
    draft.prompt = prompt.fixed
    if not all(plan.may_put_back(change, situation) for change in totals.conditions.values()):
        return False
    draft.scope_state_messages()
    note = _note(draft, base, prompt)
    if note is None or not (_add_versions(draft, base) and update_tools(draft)):
        return False
    if note:
        draft.append(appends.instruction(note))
    if not _move_parts(draft, base, prompt):
        return False
    if totals.last_instruction and not (note or prompt.parts):
        draft.leave_out_repeat()
    if totals.head.system.digest != given.request.system.digest:
        draft.fields["system"] = _system_to_send(totals.head.system.written, given.request.system)
    if Addition.CLEARING in totals.additions:
        own = situation.body.context_management or {}
        draft.fields["context_management"] = own | {"edits": [*(own.get("edits") or ()), situation.clearing]}
    return all(map(situation.can_carry, totals.additions))


def begin_rules(draft: Draft) -> None:
    """Begins to move the parts of `system`, at a fresh start that leaves no thinking to lose."""
    situation, system = draft.given.situation, draft.given.request.system
    has_parts = situation.rules.system_parts or situation.rules.patterns
    if has_parts and situation.ends_in_user_turn and situation.can_move_parts(from_now_on=True):
        prompt = read_prompt(system.written, situation.rules)
        draft.prompt = draft.record.fixed_system = prompt.fixed
        if prompt.parts:
            draft.fields["system"] = _system_to_send(prompt.blocks, system)
            draft.append(prompt.scoped_message, [betas.CLEAR_AT])


def _note(draft: Draft, base: SentRequest, prompt: SplitPrompt) -> str | None:
    old_system, situation = draft.totals.client_prompt(base), draft.given.situation
    merged = [
        text for each in draft.totals.conditions.values() for text in plan.merged_texts(each, situation)
    ]
    draft.record.merged = list(map(key_of, merged))
    if base.merged is None:  # a record of version 1
        new = [text for text in merged if text not in old_system]
    else:
        new = [text for text in merged if key_of(text) not in base.merged]
    return plan.prompt_note(old_system, prompt, situation, new)


def _move_parts(draft: Draft, base: SentRequest, prompt: SplitPrompt) -> bool:
    if draft.totals.start.fixed_system is None:
        return True
    given, last = draft.given, decode_json(base.appends[-1]) if base.appends else {}
    earlier = [block["text"] for block in last["content"]] if appends.is_scoped(last) else []
    if not given.situation.ends_in_user_turn:  # nothing may follow, but nothing has cleared the last one
        return prompt.parts == earlier and (not earlier or given.rounds[base.end :][0].prompt == [])
    if not prompt.parts:
        return True
    if plan.hides_something(earlier, prompt.parts) or not given.situation.can_move_parts():
        return False
    draft.append(prompt.scoped_message, [betas.CLEAR_AT])
    return True


def _add_versions(draft: Draft, base: SentRequest) -> bool:
    """Adds to the newest user turn each version of an old part that the model has not been told."""
    given, wanted = draft.given, draft.totals.versions
    if not (wanted or base.versions):
        return True

    def parts_of(number: int) -> str:
        return "\n".join(outlines.parts_in(messages_of(given.rounds[number].prompt), given.situation.rules))

    draft.record.versions = {number: key_of(text) for text, number in wanted.items()}
    present = {parts_of(number): number for number in base.versions} | wanted
    told = {"", *(parts_of(number) for number in range(base.end, len(given.rounds)))}
    texts = [
        f"{_IN_EARLIER if number else _IN_FIRST}\n{text}"
        for text, number in present.items()
        if text not in told and key_of(text) not in base.versions.values()
    ]
    if texts and not given.situation.can_add(Addition.USER_TEXT):
        return False
    if texts:
        draft.add_user_text(texts)
    return True


def _system_to_send(blocks: list[JSON], current: System) -> Any:
    """Returns the blocks with the current cache markers and attribution block."""
    marked = markers.carried(current.written, markers.unmarked(blocks), "text")
    if isinstance(current.declared, str) and len(marked) == 1:
        return marked[0]["text"]
    own = as_blocks(current.declared or [])
    return [*own[: len(own) - len(current.written)], *marked]
