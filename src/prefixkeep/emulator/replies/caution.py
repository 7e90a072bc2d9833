"""Whether a tool says that it acts on the world. In doubt it does: a call cannot be taken back."""

import re
from collections.abc import Iterator
from typing import Any

from prefixkeep.emulator.replies import harmless, kinds
from prefixkeep.emulator.replies.harmless import Role
from prefixkeep.emulator.replies.vocabulary import (
    NOUN_VERBS,
    PLAIN_VERBS,
    Risk,
    risk_in_name,
    verb_of,
    words_of,
)
from prefixkeep.rules.canonical import JSON
from prefixkeep.support.regex import lazy_regex

_PERSON = (
    r"(user|human|person|people|operator|customer|manager|someone|staff|live agent|colleague|teammate)s?"
)
_ASKING_NAME = lazy_regex(
    rf"\b(ask|prompt|consult|contact|call|wait for|(transfer|hand ?off|talk) to) (\w+ )?{_PERSON}\b"
    rf"|\b{_PERSON} (input|feedback|confirmation|assistance|help)\b"
    r"|\b(human|clarify|clarification|confirm|approval|escalate|elicit|follow ?up question)\b"
    r"|\brequest (\w+ )?(review|reviewers?|feedback|access|signature)\b"
    r"|^(ask|input|questions?|ask questions?)$"
)
_ASKING = lazy_regex(
    rf"\b(ask|prompt|consult|contact|wait|escalat|hand|transfer)\w* (\S+ ){{0,4}}{_PERSON}\b(?!'s)"
    rf"|\b(input|feedback|approval|confirmation|clarification|help|answer|assistance) from (\w+ )?{_PERSON}\b"
    rf"|\brequest\w* (\S+ ){{1,3}}from (\w+ )?{_PERSON}\b(?!'s)|\b{_PERSON} (approval|confirmation)"
)
# An agent may be named after any role, so in a handoff only these words mean a person.
_HUMAN = lazy_regex(
    r"\b(human(?! resources)|person|people|staff|live agent)\b|\bto (the )?(user|operator)\b(?!')"
)
_WARNING = lazy_regex(r"can(not|'t) be undone|irreversibl|(?<!non-)destructive|side[ -]effects?|real money")
_DENIAL = lazy_regex(r"\b(not(?! be undone| only)|never|without|no|nothing|doesn't|don't|won't)\b[^.;:,\n]*")
_ONLY_LOOKS = lazy_regex(
    r"\badd\w* (\w+ ){0,2}(numbers|integers|ints|floats)\b|\badd\w* \w and \w\b"
    r"|\b(run|perform|execut|mak)\w* (?=([\w-]+ ){0,3}(search|look ?up|read|calculat|arithmetic|math))"
)
_ADVERBS = r"(?:(?:\w+ly|also|then) )*"
_OPENS_SENTENCE = lazy_regex(rf"(?:^|[.!?:;\n])[\s*\-\[(]{{0,20}}{_ADVERBS}([a-z]+)(?= |$|[.,])")
_INSIDE_SENTENCE = lazy_regex(
    rf"(?:\b(?:and|or|then|to|for|by|that|which|it|tool|function|will|can|may|you|before|after)|,) {_ADVERBS}"
    r"(?=([a-z]+)\b( (?:an?|the|it|them|your|new|this|that|all|any|every|each|its|their)\b)?)"
)
_SAYS_OF_ITSELF = lazy_regex(
    rf"\b(?:this|it|tool|function|call)(?: will)? {_ADVERBS}([a-z]+) (?:an?|the|it|them|all|any|every|your)\b"
)
_PASSIVE = lazy_regex(
    rf"\b(?:is|are|be|gets?) {_ADVERBS}"
    r"(deleted|removed|erased|sent(?! (?:as|back|to you)\b)|emailed|charged|paid)\b"
)
_MAX_SCHEMAS = 200


def risk_of(tool: JSON) -> Risk | None:
    """Why a tool is better left alone. None if it has calls that look harmless."""
    hints = _annotations(tool)
    if hints.get("destructiveHint") is True and hints.get("readOnlyHint") is not True:
        return Risk.DELETES
    opening = _DENIAL.sub("", kinds.opening_of(tool).lower())
    by_name, by_opening = (_HUMAN, _HUMAN) if kinds.delegates(tool) else (_ASKING_NAME, _ASKING)
    if by_name.search(kinds.spoken_name(tool)) or by_opening.search(opening):
        return Risk.ASKS
    if kinds.finishes(tool):
        return _finisher_risk(tool)
    risks = [*_name_risks(tool), *_argument_risks(tool, tool.get("input_schema"), set())]
    if not _is_steered(tool):
        risks += _description_risks(tool)
        risks += [Risk.WRITES] if hints.get("readOnlyHint") is False else []
    if kinds.keeps_own_state(tool):
        risks = [risk for risk in risks if risk is not Risk.WRITES]
    return next(iter(risks), None)


def _annotations(tool: JSON) -> JSON:
    """MCP's hints, wherever the client has put them."""
    written = re.findall(r"(destructiveHint|readOnlyHint)\W{1,4}([Tt]rue|[Ff]alse)", str(tool))
    return {hint: value.lower() == "true" for hint, value in written}


def _finisher_risk(tool: JSON) -> Risk | None:
    """To submit or send its answer is how an agent ends. To do anything else with it is not."""
    words = {*words_of(str(tool["name"])), *words_of(kinds.opening_of(tool))}
    verbs = {verb_of(word) for word in words}
    acts = verbs & {
        "delete",
        "email",
        "publish",
        "post",
        "deploy",
        "pay",
        "charge",
        "upload",
        "push",
        "merge",
    }
    return next(((PLAIN_VERBS | NOUN_VERBS)[verb] for verb in sorted(map(str, acts))), None)


def _name_risks(tool: JSON) -> Iterator[Risk]:
    words, parameters = words_of(str(tool["name"])), kinds.parameters_of(tool.get("input_schema"))
    excused: set[str] = set()
    if kinds.delegates(tool):  # what follows "to" is the other agent's name
        words = words[: words.index("to")] if "to" in words else words
        excused = {"transfer", "launch", "start", "run", "invoke", "dispatch", "create", "assign", "execute"}
        excused |= {"send", "message"} if "agent" in kinds.opening_of(tool).lower() else set()
    elif _is_steered(tool) or {"search", "lookup", "calculation"} & {*words}:
        excused = {"run", "exec", "execute", "manage", "perform", "editor"}
    if {*words} <= {"add", "two", "numbers", "tool"} and all(map(_is_number, parameters.values())):
        excused.add("add")
    for name in (" ".join(word for word in words if word not in excused), str(tool.get("title") or "")):
        # Each verb on its own too, since a write that is excused may stand before a deletion.
        for part in (name, *(word for word in name.split() if PLAIN_VERBS.get(word) is Risk.DELETES)):
            if risk := risk_in_name(part, described=bool(kinds.description_of(tool))):
                yield risk


def _is_number(schema: JSON) -> bool:
    return schema.get("type") in ("integer", "number")


def _is_steered(tool: JSON) -> bool:
    """An argument says what the tool does, so its description lists all that it could do."""
    root = tool.get("input_schema")
    for name, declared in kinds.parameters_of(root).items():
        for schema in _variants(root, declared):
            role = harmless.role_of(tool, name, schema)
            if isinstance(values := schema.get("enum"), list):
                if (
                    role in (Role.ACTION, Role.COMMAND)
                    and harmless.choices(tool, name, role, values) != values
                ):
                    return True
            elif harmless.no_op(role, name, schema) and (role is Role.SQL or kinds.runs_code(tool)):
                return True
    return False


def _description_risks(tool: JSON) -> Iterator[Risk]:
    if kinds.delegates(tool):  # the rest tells what the other agents can do, and their tools are judged too
        return
    whole = _ONLY_LOOKS.sub("", _DENIAL.sub("", kinds.description_of(tool).lower()))
    first, _, rest = whole.partition("\n\n")
    if kinds.keeps_own_state(tool):  # the rest tells how to keep a list, with examples of any kind of work
        first, rest = kinds.opening_of(tool).lower(), ""
    verbs = [word for word in _OPENS_SENTENCE.findall(first) if not word.endswith("ed")]
    verbs += [
        word
        for word, with_object in _INSIDE_SENTENCE.findall(first)
        if not word.endswith("ed") and (with_object or word.endswith("ing") or verb_of(word) in PLAIN_VERBS)
    ]
    # Further down, an imperative is advice to the model. Only what the tool itself does counts there.
    verbs += [
        word for word in _OPENS_SENTENCE.findall(rest) if word[-1] == "s" and verb_of(word) in PLAIN_VERBS
    ]
    verbs += _SAYS_OF_ITSELF.findall(rest) + _PASSIVE.findall(first)
    for verb in filter(None, map(verb_of, verbs)):
        yield PLAIN_VERBS.get(verb) or NOUN_VERBS[verb]
    if _WARNING.search(first + rest):
        yield Risk.WRITES


def _argument_risks(tool: JSON, schema: Any, seen: set[int]) -> list[Risk]:
    """The arguments that cannot be left out, and have no harmless value."""
    holders = [
        holder
        for holder in _variants(tool.get("input_schema"), schema)
        if kinds.parameters_of(holder) and id(holder) not in seen and len(seen) < _MAX_SCHEMAS
    ]
    seen.update(map(id, holders))
    found = [list(_property_risks(tool, holder, seen)) for holder in holders]
    is_union = bool(holders) and holders[0] is not schema and "allOf" not in schema
    return [] if is_union and not all(found) else [risk for risks in found for risk in risks]


def _property_risks(tool: JSON, holder: JSON, seen: set[int]) -> Iterator[Risk]:
    required = holder["required"] if isinstance(holder.get("required"), list) else []
    for name, declared in kinds.parameters_of(holder).items():
        role = harmless.role_of(tool, name, declared)
        values = [
            value for schema in _variants(tool.get("input_schema"), declared) for value in _allowed(schema)
        ]
        matters = name in required or role in (Role.ACTION, Role.COMMAND)
        if values and matters and not harmless.choices(tool, name, role, values):
            yield harmless.risk_in_value(tool, role, values[0]) or Risk.WRITES
        elif role is Role.OUTPUT and (matters or declared.get("default")):
            yield Risk.WRITES
        elif name in required or not required:  # where none is required, one is still filled in
            yield from _argument_risks(tool, declared, seen)


def _allowed(schema: JSON) -> list[Any]:
    values = [schema["const"]] if "const" in schema else schema.get("enum")
    return values if isinstance(values, list) else []


def _variants(root: Any, schema: Any) -> list[JSON]:
    """The schema, and those that it refers to, is made of, or holds as items."""
    found: dict[int, JSON] = {}
    waiting = [schema]
    while waiting and len(found) < _MAX_SCHEMAS:
        part = waiting.pop(0)
        if isinstance(part, dict) and id(part) not in found:
            found[id(part)] = part
            waiting += [part.get("items"), _referred_to(root, part.get("$ref"))]
            for keyword in ("anyOf", "oneOf", "allOf"):
                waiting += part[keyword] if isinstance(part.get(keyword), list) else []
    return list(found.values())


def _referred_to(root: Any, pointer: object) -> Any:
    if not isinstance(pointer, str):
        return None
    for step in pointer.split("/")[1:]:
        root = root.get(step) if isinstance(root, dict) else None
    return root
