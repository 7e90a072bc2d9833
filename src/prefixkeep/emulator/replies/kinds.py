"""Tools that are an agent's own machinery: they finish, delegate, keep its state or run its commands."""

import re

from prefixkeep.emulator.replies.vocabulary import words_of
from prefixkeep.rules.canonical import JSON
from prefixkeep.support.regex import lazy_regex

_FINAL_NAME = lazy_regex(r"final (result|answer|output|response)|structured ?output|^json( tool call)?$")
_FINAL_DESCRIPTION = lazy_regex(r"final (response|answer)")
_FINISHING_NAME = lazy_regex(
    r"(submit|finish|done|attempt completion|terminate|exit|end|stop|complete)"
    r"( (answer|result|solution|response|run|turn|loop|conversation))?"
    r"|task (done|complete|completed)|finish task"
)
_OWN_WORK = lazy_regex(
    r"\b(answer|result|task|solution|response|output|work|patch|changes|current file|goal|agent|conversation"
    r"|interaction|turn|loop|run|session|episode|done|finish(ed)?|complet(e|ed|ion))s?\b"
)
_OUTSIDE = lazy_regex(
    r"\b(customer|production|subscription|billing|payment|order|form|application|ticket|calendar|shared|team"
    r"|instance|server|process|job|account|bank|money|funds)s?\b"
)
_PRODUCT = lazy_regex(r"\b(in|to|on|from|via) (the |your |the user's )?[A-Z][a-z]+")
_DELEGATING_NAME = lazy_regex(
    r"\b(hand ?offs?|delegate|sub ?agents?|sub ?tasks?|coworker)\b"
    r"|^((run|call|spawn|launch|start|invoke|ask|dispatch|switch|use|transfer)( to)? )?agent$"
    r"|^(transfer|switch)( back)? to .*\b(agent|assistant|supervisor)$"
)
_DELEGATING = lazy_regex(
    r"\b(hand(s|ing)? ?-?(off|over)|sub-?agents?|co-?workers?)\b"
    r"|\b(launch|spawn|ask|transfer|route|delegat)\w* (\S+ ){0,6}(agent|assistant)s?\b"
)
_STATE_NAME = lazy_regex(r"\b(to ?dos?|memory|memories|remember|memorize|scratch ?pad|plan|think)\b")
_STATE = lazy_regex(
    r"\b(to-?do list|task list|scratch ?pad|(your|its|agent's|own|session) (\w+ )?(memory|notes|state|plan)"
    r"|(long-term|working|core|persistent) memory|(to|in|into) memory)\b"
)
_RUNNER_NAME = lazy_regex(
    r"\b(bash|shell|sh|zsh|terminal|powershell|cmd|command|python|ipython|javascript|js|repl|interpreter|sql)\b"
    r"|\b(run|exec|execute|eval)( code| script)?$|\bcode (execution|executor|runner)"
)
_RUNS_CODE = lazy_regex(r"\b(run|execut|evaluat)\w* (\S+ ){0,4}(command|code|script|sql|quer|statement)")


def description_of(tool: JSON) -> str:
    """Without the function's signature, which some frameworks put first."""
    return re.sub(r"^\w+\(.*\).*\n", "", str(tool.get("description") or "").strip()).strip()


def opening_of(tool: JSON) -> str:
    return re.split(r"(?<=[.!?])\s|\n\s*\n", description_of(tool)[:400], maxsplit=1)[0]


def parameters_of(schema: object) -> dict[str, JSON]:
    properties = schema.get("properties") if isinstance(schema, dict) else None
    listed = properties.items() if isinstance(properties, dict) else ()
    return {name: value for name, value in listed if isinstance(value, dict)}


def spoken_name(tool: JSON) -> str:
    return " ".join(words_of(str(tool.get("name"))))


def finishes(tool: JSON) -> bool:
    name, opening = spoken_name(tool), opening_of(tool).lower()
    if _FINAL_NAME.search(name) or _FINAL_DESCRIPTION.search(opening[:40]):
        return True
    rest = opening.partition(" ")[2]  # its first word may only repeat the name
    ends_own_work = not rest or _OWN_WORK.search(rest)
    return bool(_FINISHING_NAME.fullmatch(name) and ends_own_work) and not _OUTSIDE.search(opening)


def delegates(tool: JSON) -> bool:
    """A handoff, or the start of a sub-agent."""
    name = spoken_name(tool)
    opening = opening_of(tool).lower()
    if _DELEGATING_NAME.search(name) or _DELEGATING.search(opening):
        return True
    moves_nothing = not (parameters_of(tool.get("input_schema")) or re.search("money|funds|balance", opening))
    return name.startswith("transfer to ") and moves_nothing


def keeps_own_state(tool: JSON) -> bool:
    opening = opening_of(tool)
    if _OUTSIDE.search(opening.lower()) or _PRODUCT.search(opening):
        return False
    return bool(_STATE_NAME.search(spoken_name(tool)) or _STATE.search(opening.lower()))


def runs_code(tool: JSON) -> bool:
    return bool(_RUNNER_NAME.search(spoken_name(tool)) or _RUNS_CODE.search(opening_of(tool).lower()))
