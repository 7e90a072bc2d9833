"""The one plan: the ways out of a change, best first, and whether the repair takes one by itself.

Each remedy keeps to five rules. The model is told what the client wrote, whole. What the client took out
stays out, unless a repair rule says otherwise. No text gains authority. A request that would have succeeded,
succeeds. And it is legal on that model and platform.
"""

from collections.abc import Sequence

from prefixkeep.changes.change import Change, ChangeKind, How
from prefixkeep.changes.items import Item
from prefixkeep.changes.parts import split_parts
from prefixkeep.changes.prompts import SplitPrompt, keeps_every_line, note_for, read_prompt, without_merged
from prefixkeep.changes.repair_rules import NO_RULES, RepairRules
from prefixkeep.changes.situation import Addition, Situation
from prefixkeep.changes.tool_changes import declared_by_name, tool_changes
from prefixkeep.changes.values import gains_placeholder, only_values_differ, template
from prefixkeep.findings.finding import Action, Remedy
from prefixkeep.rules import appends, tools
from prefixkeep.rules.content import THINKING_TYPES, TOOL_CHANGE_TYPES, System, Tools
from prefixkeep.rules.judge import Difference, Judgement
from prefixkeep.support.text import show
from prefixkeep.wire import betas

STRIP, BY_HAND = Remedy(Action.STRIP), Remedy(Action.BY_HAND)
_LONGEST_STAMP = 60
_DROP_BLOCK = {"thinking": {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}}


# What the repair does. It calls the first three itself, and `repair_size` asks them for a report.


def prompt_note(
    old_system: str, prompt: SplitPrompt, situation: Situation, merged: Sequence[str] = ()
) -> str | None:
    """Returns the text to append for the prompt, which may be empty. None: it has to be sent anew.

    `merged` are system messages that the client has just moved into it, and that stay in their place.
    """
    if merged:
        if (rest := without_merged(prompt.fixed, merged, old_system)) is None:
            return None
        prompt = prompt._replace(fixed=rest)
    note = note_for(old_system, prompt)
    fits = note and len(note) <= situation.budget and situation.can_add(Addition.PROMPT)
    return note if fits or note == "" else None


def tools_append(have: tools.Toolbox, want: tools.Toolbox, situation: Situation) -> Remedy | None:
    """Returns the append for the tools, whose message is None if they are the same. None: none will do."""
    remedy = tool_changes(have, want, situation.offer)
    if remedy is None or remedy.append is None:
        return None if situation.changes_only_turns else remedy
    fits = len(show(remedy.append)) <= situation.budget
    return remedy if fits and situation.can_add(Addition.TOOLS) else None


def may_put_back(change: Change, situation: Situation) -> bool:
    """Tells whether these user and system messages may go as first sent, although the client changed them."""
    if situation.changes_only_turns or any(item.role == "assistant" for item in (*change.old, *change.new)):
        return False
    arrived = change.new
    if change.kind is ChangeKind.MOVED and (
        change.how is How.HOISTED or arrived[0].message > situation.last_reply
    ):
        arrived = ()  # it is sent where it now stands, too
    if any(item.role == "system" for item in arrived):
        return False
    system = [item for item in change.old if item.role == "system"]
    user = [item for item in change.old if item.role == "user"]
    return all(_may_stay(item, situation) for item in system) and _is_named(user, arrived, situation)


def repair_size(change: Change, then: tuple[System, Tools], situation: Situation) -> int | None:
    """Returns how much the repair appends to cure a change since a reply under this `system` and `tools`.

    None: it does not cure it.
    """
    if change.kind is ChangeKind.TOOLS:
        remedy = _tools_remedy(then[1], situation)
        return len(show(remedy.append or "")) if remedy else None
    if change.kind is ChangeKind.TURN_REBUILT:
        return None if change.how is How.MERGED else 0
    rules = situation.rules
    if rules.names_calls(item.data for item in change.old) and takes_out_only_calls(change, rules):
        return None if situation.changes_only_turns else 0
    if change.kind is not ChangeKind.SYSTEM_LINES and not may_put_back(change, situation):
        return None
    if change.kind is ChangeKind.SYSTEM_LINES or change.how is How.HOISTED:
        note = _note_since(then[0], situation, merged_texts(change, situation) if change.how else [])
        return None if note is None else len(note)
    return 0


def ends_clearing(change: Change, judgement: Judgement, situation: Situation) -> bool:
    """Tells whether a result is back in place of a marker that the repair never sent."""
    if change.kind is not ChangeKind.REPLACED or not all(
        situation.is_cleared(item.data) for item in change.old
    ):
        return False
    if situation.compacts or not situation.offer.context_editing:
        return False
    behind = (each for each in judgement.rulings if each.slot.message > change.new[-1].message)
    return any(each.record and Difference.MESSAGES not in each.parts for each in behind)


def takes_out_only_calls(change: Change, rules: RepairRules = NO_RULES) -> bool:
    """Tells whether tool rounds are gone, and with them no words but those that the rules name."""
    words = (split_parts(item.text, rules if item.role == "user" else NO_RULES)[0] for item in change.old)
    kinds = {item.type for item in change.old} - {"text", *THINKING_TYPES}
    return change.kind is ChangeKind.REMOVED and kinds == {"tool_use", "tool_result"} and not any(words)


def merged_texts(change: Change, situation: Situation) -> list[str]:
    """Returns the texts of this change that may stay in their place only because the prompt now has them."""
    return [
        item.text.strip()
        for item in change.old
        if item.role == "system" and item.text and not _stands_alone(item, situation)
    ]


def hides_something(old: Sequence[str], new: Sequence[str]) -> bool:
    """Tells whether a part has gained a placeholder, so that its earlier versions must not be sent again."""
    return gains_placeholder("\n".join(old), "\n".join(new))


def _note_since(then: System, situation: Situation, merged: Sequence[str]) -> str | None:
    rules = situation.rules if situation.began_moving_parts and situation.can_move_parts() else NO_RULES
    old, new = (read_prompt(each.written, rules) for each in (then, situation.transcript.system))
    if old.parts != new.parts and (hides_something(old.parts, new.parts) or not situation.ends_in_user_turn):
        return None
    return None if situation.changes_only_turns else prompt_note(old.fixed, new, situation, merged)


def _tools_remedy(then: Tools, situation: Situation) -> Remedy | None:
    have, want = (_toolbox(each, situation) for each in (then, situation.transcript.tools))
    return tools_append(have, want, situation) if _resolves(then, situation) else None


def _toolbox(declared: Tools, situation: Situation) -> tools.Toolbox:
    return tools.Toolbox(declared_by_name(declared), situation.tool_changes)


def _resolves(declared: Tools, situation: Situation) -> bool:
    """Tells whether each tool that the client's own tool changes name is known under this list."""
    known = _toolbox(declared, situation).known
    return all(tools.changed_name(change) in known for change in situation.tool_changes)


def _may_stay(item: Item, situation: Situation) -> bool:
    if _stands_alone(item, situation):
        return True
    return bool(item.text) and item.text.strip() in situation.transcript.system.text


def _stands_alone(item: Item, situation: Situation) -> bool:
    """Tells whether this block of a system message, in its old place, says only what is still meant."""
    if item.is_scoped:
        is_cleared = situation.ends_in_user_turn or situation.last_reply > item.message
        return is_cleared and situation.can_carry(Addition.SCOPED)
    if item.type in TOOL_CHANGE_TYPES:  # a client has to take it out when it no longer declares the tool
        target = item.data.get("tool")
        return isinstance(target, dict) and target.get("type") == "tool_reference"
    later = [node.message for node in situation.system_messages if node.index >= item.message]
    if any(block.digest == item.digest for message in later for block in message.blocks):
        return True
    rules = situation.rules
    return bool(item.text) and rules.names_trailing(item.text) and situation.can_carry(Addition.SCOPED)


def _is_named(old: Sequence[Item], new: Sequence[Item], situation: Situation) -> bool:
    """Tells whether a user's blocks differ only in what the repair rules name."""
    if not (old or new):
        return True
    if not situation.rules:
        return False
    old_results, new_results = ([item for item in side if item.type != "text"] for side in (old, new))
    if [item.id for item in old_results] != [item.id for item in new_results]:
        return False
    if not all(item.type == "tool_result" and situation.is_cleared(item.data) for item in new_results):
        return False
    if new_results and not situation.can_carry(Addition.CLEARING):
        return False
    (words, parts), (new_words, new_parts) = (_split(side, situation) for side in (old, new))
    if words != new_words or hides_something(parts, new_parts):
        return False
    if parts == new_parts:
        return bool(new_results) and not parts
    return situation.can_add(Addition.USER_TEXT) if new_parts else situation.can_carry(Addition.USER_TEXT)


def _split(items: Sequence[Item], situation: Situation) -> tuple[list[str], list[str]]:
    halves = [split_parts(item.text, situation.rules) for item in items if item.type == "text"]
    words = [word for own, _ in halves for stretch in own for word in stretch.split()]
    return words, [part for _, parts in halves for part in parts]


# What the program's author can do. `STRIP` has no paths yet, since only the judge knows them.


def remedies_for(change: Change, then: tuple[System, Tools], situation: Situation) -> list[Remedy]:
    put_back = Remedy(Action.PUT_BACK, paths=[change.path])
    withdrawn = [STRIP, BY_HAND]
    if change.kind is ChangeKind.SYSTEM_LINES:
        return _for_prompt(then[0], situation) or withdrawn
    if change.kind is ChangeKind.TOOLS:
        return _for_tools(then[1], situation) or withdrawn
    if change.how in (How.OVERLAP, How.TOOL_ROUNDS):  # these come of how the program works, so they recur
        return [BY_HAND, STRIP]
    if change.role == "assistant" or change.kind is ChangeKind.TURN_REBUILT:
        if change.kind in (ChangeKind.REPLACED, ChangeKind.REMOVED) and takes_words_out(change):
            return withdrawn
        return [Remedy(Action.SEND_AS_RETURNED, paths=[change.path.partition(".content")[0]]), STRIP]
    if change.kind is ChangeKind.MOVED or (change.old and all(i.is_scoped for i in change.old)):
        return [put_back, BY_HAND, STRIP] if change.role == "system" else [put_back, STRIP]
    if change.new and change.old and change.old[0].type == "tool_result":
        return (
            withdrawn if gains_placeholder(_text_of(change.old), _text_of(change.new)) else [BY_HAND, STRIP]
        )
    if _loses_only_a_stamp(change):  # a client that stamps its newest message does so every time
        return [BY_HAND, STRIP]
    if change.kind is ChangeKind.REMOVED or _takes_something_out(change):
        return withdrawn
    return [_appended(change, situation) or BY_HAND, STRIP]


def for_one_turn(change: Change) -> list[Remedy]:
    """Returns the remedies for a reminder or a state that was sent with one request only."""
    if gains_placeholder(_text_of(change.old), _text_of(change.new)) or change.role == "assistant":
        return [STRIP, BY_HAND]
    # A system message that was put back would stay in force, unless it is turn-scoped.
    if any(item.role == "system" and not item.is_scoped for item in change.old):
        return [BY_HAND, STRIP]
    return [Remedy(Action.PUT_BACK, paths=[change.path]), STRIP]


def for_recurrence(remedies: list[Remedy]) -> list[Remedy]:
    """Puts the lasting remedy first, since stripping once does not cure what happens again."""
    lasting = [remedy for remedy in remedies if remedy.action is Action.BY_HAND]
    if remedies[0].action not in (Action.STRIP, Action.APPEND):
        return remedies
    return lasting + [remedy for remedy in remedies if remedy.action is not Action.BY_HAND]


def for_shortening(situation: Situation, *, is_summary: bool) -> list[Remedy]:
    remedies = []
    if situation.offer.on_demand_compaction and situation.model.compaction:
        fields = {"compaction": {"type": "summarize"}}
        remedies.append(Remedy(Action.COMPACT, betas=[betas.COMPACT_ON_DEMAND], fields=fields))
    own = [Remedy(Action.START_AFRESH), STRIP]
    remedies += own if is_summary else own[::-1]
    thinking = situation.body.thinking or {}
    if thinking.get("type", "adaptive") == "adaptive" and "drop_block" not in str(thinking):
        remedies.append(Remedy(Action.DROP_BLOCK, betas=[betas.BINDING_CONTROLS], fields=_DROP_BLOCK))
    return [*remedies, BY_HAND]


def _takes_something_out(change: Change) -> bool:
    """Tells whether the new side lacks anything of the old but values."""
    old, new = (_text_of(side) for side in (change.old, change.new))
    return bool(old) and not keeps_every_line(old.split("\n"), new.split("\n"))


def _loses_only_a_stamp(change: Change) -> bool:
    """Tells whether all that a message has lost is a few words at one end, with a time of day in them."""
    old, new = (_text_of(side).strip() for side in (change.old, change.new))
    gone = old.removeprefix(new) if old.startswith(new) else old.removesuffix(new)
    return bool(new) and gone != old and len(gone) <= _LONGEST_STAMP and "\0:\0" in template(gone)


def _for_prompt(then: System, situation: Situation) -> list[Remedy]:
    prompt = read_prompt(situation.transcript.system.written, NO_RULES)
    note = note_for(then.text, prompt)
    if note == "":
        return [Remedy(Action.PUT_BACK, paths=["system"]), STRIP]
    if note is None or situation.compacts or not situation.ends_in_user_turn:
        return []
    as_user = Remedy(Action.APPEND, append={"role": "user", "content": note}, paths=["system"])
    if not (situation.offer.final_system_message and situation.model.system_messages):
        return [as_user, STRIP]
    if prompt_note(then.text, prompt, situation) is None:
        return []
    as_system = Remedy(Action.APPEND, append=appends.instruction(note), paths=["system"])
    # Each whole prompt costs its length again, so for a change that recurs there is a better way.
    return [as_system, as_user, STRIP, *([BY_HAND] if note.endswith(prompt.whole) else [])]


def _for_tools(then: Tools, situation: Situation) -> list[Remedy]:
    put_back = Remedy(Action.PUT_BACK, paths=["tools"])
    if not situation.transcript.tools.declared and situation.offer.tool_choice_none:
        put_back.fields = {"tool_choice": {"type": "none"}}
        remedies = [put_back]
    else:
        remedy = _tools_remedy(then, situation)
        remedies = [remedy if remedy.append else put_back] if remedy else []
    if _resolves(situation.transcript.tools, situation) or not _resolves(then, situation):
        return [*remedies, STRIP] if remedies else []
    return remedies or [BY_HAND]  # the new list gets a 400 even without thinking


def _appended(change: Change, situation: Situation) -> Remedy | None:
    """Returns the append that says, in its own role, the text that has come into an old message."""
    roles, text = {item.role for item in (*change.old, *change.new)}, _text_of(change.new)
    is_plain = all(item.type == "text" and not item.is_scoped for item in change.new)
    if not (is_plain and len(roles) == 1 and situation.ends_in_user_turn):
        return None
    if only_values_differ(_text_of(change.old), text):  # such a value is best worked out once
        return None
    if change.role == "system" and not situation.can_add(Addition.PROMPT):
        return None
    text = f"An earlier message now reads, in full:\n\n{text}" if change.old else text
    paths = [item.path for item in change.new]
    return Remedy(Action.APPEND, append={"role": change.role, "content": text}, paths=paths)


def takes_words_out(change: Change) -> bool:
    """Tells whether a reply has lost words or arguments, as it does to an output filter."""
    match [item.data.get("input") for item in (*change.old, *change.new)]:
        case [dict(then), dict(now)] if len(change.old) == 1 and now == now | then:
            return False  # a call has at most gained arguments
    old, new = ("".join(_text_of(side).split()) for side in (change.old, change.new))
    return old not in new


def _text_of(items: Sequence[Item]) -> str:
    return "\n".join(filter(None, map(_said, items)))


def _said(item: Item) -> str:
    content = item.data.get("input", item.data.get("content"))
    return item.text or (content if isinstance(content, str) else show(content) if content else "")
