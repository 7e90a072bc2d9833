"""What a tool is for: it reads, ends the agent's work, starts another agent or runs code."""

from functools import lru_cache

from prefixkeep.rules.canonical import JSON
from prefixkeep.support.json_values import dict_or_empty
from prefixkeep.support.regex import lazy_regex

_READING = (
    "get list ls read search find grep glob look lookup view show describe inspect fetch retrieve count query"
)
# A conjunction counts as acting, since the verb after it may be one that is missing here.
_ACTING = (
    "and or then delete del remove rm rmdir unlink erase destroy purge wipe drop truncate clear clean prune "
    "discard reset kill terminate cancel revoke uninstall forget evict send notify publish broadcast invite "
    "submit upload push post forward reply subscribe unsubscribe pay buy sell purchase charge refund "
    "transfer withdraw reserve renew redeem deploy provision install restart reboot shutdown rollback "
    "migrate run execute exec eval invoke launch apply trigger upgrade start stop activate deactivate enable "
    "disable suspend write overwrite rewrite save create add insert upsert update edit modify replace "
    "patch fix append set put move mv copy cp rename mkdir chmod chown alter assign approve reject accept "
    "register lock unlock ban revert restore sync toggle click download rotate commit merge archive pop"
)
_READING_VERBS, _ACTING_VERBS = frozenset(_READING.split()), frozenset(_ACTING.split())
_WORD = lazy_regex(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SIGNATURE = lazy_regex(r"^\w+\(.*\n")
_SENTENCE_END = lazy_regex(r"(?<=[.!?])\s|\n\s*\n")
_OPENING_LENGTH = 400

_ANSWERS = lazy_regex(r"final (result|answer|output|response)|structured ?output|json( tool call)?$")
_FINISHES = lazy_regex(
    r"(submit|finish|done|complete|terminate)( (answer|result|solution|response))?|attempt completion"
    r"|(finish|exit|end|stop) (run|turn|loop|conversation)|task (done|complete|completed)|finish task"
)
_DELEGATING_NAME = lazy_regex(
    r"\b(hand ?offs?|delegate|sub ?agents?|sub ?tasks?|coworker)\b|^(transfer|switch)( back)? to "
    r"|^((run|call|spawn|launch|start|invoke|ask|dispatch|switch|use)( to)? )?agent$"
)
_DELEGATING = lazy_regex(
    r"\b(hand(s|ing)? ?-?(off|over)|sub-?agents?|co-?workers?)\b"
    r"|\b(launch|spawn|ask|transfer|route|delegat)\w* (\S+ ){0,6}(agent|assistant)s?\b"
)
_RUNNER_NAME = lazy_regex(
    r"\b(bash|shell|sh|zsh|terminal|powershell|cmd|command|python|ipython|javascript|js|repl|interpreter|sql)\b"
    r"|\b(run|exec|execute|eval)( code| script)?$|\bcode (execution|executor|runner)"
)
_RUNS_CODE = lazy_regex(r"\b(run|execut|evaluat)\w* (\S+ ){0,4}(command|code|script|sql|quer|statement)")


class Tool:
    """A tool's definition, with what its name and first sentence say about it."""

    def __init__(self, definition: JSON) -> None:
        self.definition, self.name = definition, str(definition["name"])
        self.schema = definition.get("input_schema")
        # Some frameworks put the function's signature first.
        self.description = _SIGNATURE.sub("", str(definition.get("description") or "").strip()).strip()
        self.opening = _SENTENCE_END.split(self.description[:_OPENING_LENGTH], maxsplit=1)[0].lower()
        # Clients put `mcp__SERVER__` before the name that an MCP server gave its tool.
        own_name = self.name.split("__", 2)[-1] if self.name.startswith("mcp__") else self.name
        self.words = words_of(own_name)
        spoken = " ".join(self.words)
        self.only_reads, self.acts = only_reads(own_name), acts(own_name)
        self.answers = bool(_ANSWERS.match(spoken) and not self.acts)  # its input is the agent's answer
        self.finishes = self.answers or bool(_FINISHES.fullmatch(spoken))
        self.delegates = bool(_DELEGATING_NAME.search(spoken) or _DELEGATING.search(self.opening))
        self.runs_code = bool(_RUNNER_NAME.search(spoken) or _RUNS_CODE.search(self.opening))


@lru_cache(maxsize=1024)
def words_of(name: str) -> tuple[str, ...]:
    """Splits a name into lower-case words: `mail_sendDraft` is mail, send, draft."""
    return tuple(word.lower() for word in _WORD.findall(name))


def acts(name: str) -> bool:
    return not _ACTING_VERBS.isdisjoint(words_of(name))


def only_reads(name: str) -> bool:
    """Tells whether a name begins with a reading verb and holds no acting verb."""
    return name.isascii() and not _READING_VERBS.isdisjoint(words_of(name)[:1]) and not acts(name)


def parameters_of(schema: object) -> dict[str, JSON]:
    properties = dict_or_empty(dict_or_empty(schema).get("properties"))
    return {name: value for name, value in properties.items() if isinstance(value, dict)}
