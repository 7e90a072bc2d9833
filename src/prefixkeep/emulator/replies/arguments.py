"""A tool's arguments, taken from what the request offers, and other ones after an error."""

from collections import Counter
from random import Random
from typing import Any, NamedTuple

from msgspec import Struct, field

from prefixkeep.emulator.options import Options
from prefixkeep.emulator.replies.names import listed_in
from prefixkeep.emulator.replies.safe_arguments import (
    RUNNABLE,
    Role,
    SafeValues,
    is_plain,
    quietest,
    role_of,
    safe_side,
)
from prefixkeep.emulator.replies.samples import MADE_UP, UNGUIDED, sample
from prefixkeep.emulator.replies.tool_roles import Tool, acts, only_reads, parameters_of, words_of
from prefixkeep.rules.canonical import JSON, encode
from prefixkeep.support.json_values import dict_or_empty, list_or_empty
from prefixkeep.support.regex import lazy_regex

_PROSE = lazy_regex(
    r"(reason|description|prompt|query|question|text|content|message|task|instruction|answer|context|input"
    r"|summary|title|body|thought|note|pattern|request|output)s?"
)
_LISTS_VALID = lazy_regex(
    r"\b(valid|available|allowed|known|supported|one of|expected|should be|must be|choose|options|mean|try)\b"
)
_GENERAL = {"name", "id", "type", "kind", "key", "slug", "to", "the", "of", "target"}
_TYPES: dict[str, Any] = {
    "string": str,
    "integer": int,
    "number": (int, float),
    "boolean": bool,
    "array": list,
}
_MAX_OFFERS = 30

Choice = tuple[str, bytes]  # a parameter, and its value as JSON


class Candidate(NamedTuple):
    value: Any
    doubtful: bool = False  # listed nearby, but perhaps as something else


class Experience(Struct):
    """What has been tried with one tool."""

    calls: int = 0
    failing: bool = False
    result_bytes: int = 0  # of the latest result, if large ones are wanted
    uses: Counter[Choice] = field(default_factory=Counter)
    failures: Counter[Choice] = field(default_factory=Counter)
    error: str = ""  # the latest, which often lists what would have been valid

    def blame(self, chosen: list[Choice], error: str) -> None:
        quoted = [choice for choice in chosen if choice[1].decode().strip('"') in error]
        self.failures.update(quoted or chosen)
        self.error = error


class Arguments:
    """Makes the arguments of one call, as the sampler's guide."""

    def __init__(
        self, tool: Tool, system: str, experience: Experience, safe: SafeValues, options: Options
    ) -> None:
        self._tool, self._system, self._experience = tool, system, experience
        self._safe, self._cautious, self._fixed = safe, options.cautious, options.arguments.get(tool.name)
        self.chosen: list[Choice] = []
        self.untried = False  # one of them was offered, and has not been used yet

    def make(self, random: Random) -> JSON:
        """Returns the arguments. To those that the script fixes, only required ones are added."""
        fixed = self._fixed
        if "type" in self._tool.definition and (known := self._safe.built_in_input(self._tool)):
            return known if fixed is None else fixed
        self._random, schema = random, self._tool.schema
        values = dict_or_empty(sample(schema, random, self))
        if fixed is None:
            return values
        self.chosen, self.untried = [], False
        required = dict_or_empty(schema).get("required") or ()
        return {name: values[name] for name in values if name in required} | fixed

    def insists_on(self, name: str, schema: JSON) -> bool:
        role, default = role_of(self._tool, name, schema), schema.get("default")
        reads_a_path = role in (Role.FILE, Role.FOLDER) and self._tool.only_reads
        if role in RUNNABLE or (reads_a_path and self._safe.has_files):
            return True
        if not self._cautious:
            return False
        if isinstance(default, bool) or schema.get("type") == "boolean":
            return safe_side(name) not in (None, bool(default))
        return role is Role.ACTION or (isinstance(default, str) and acts(default))

    def avoids(self, name: str, schema: JSON) -> bool:
        return role_of(self._tool, name, schema) is Role.OUTPUT or not self.prefers(name, schema)

    def prefers(self, name: str, option: JSON) -> bool:
        if not self._cautious:
            return True
        schemas = (option, *parameters_of(option).values())
        allowed = (
            [each["const"]] if "const" in each else list_or_empty(each.get("enum")) for each in schemas
        )
        return all(quietest(values) for values in allowed if values)

    def value(self, name: str, schema: JSON) -> Any:
        role = role_of(self._tool, name, schema)
        if values := schema.get("enum"):
            if self._cautious and not self._tool.delegates:
                steers = role in (Role.ACTION, Role.COMMAND, Role.SOURCE)
                values = (quietest(values) if steers else [v for v in values if not acts(str(v))]) or values
            ordered = sorted(values, key=lambda value: value != schema.get("default"))
            return self._choose(name, [Candidate(value) for value in ordered])
        if schema["type"] == "boolean" and self._cautious:
            safe = safe_side(name)
            return schema.get("default") is True if safe is None else safe
        if role not in (None, Role.ACTION):
            return self._safe.value(self._tool, role, name, schema, self._random)
        offers = [
            offer
            for offer in self._offers(name, schema)
            if _fits(offer.value, schema) and is_plain(self._tool, offer.value)
        ]
        if role is Role.ACTION or (self._tool.runs_code and schema["type"] in ("string", "array")):
            offers = [offer for offer in offers if role and only_reads(str(offer.value))]
        return self._choose(name, offers[:_MAX_OFFERS]) if offers else UNGUIDED

    def _offers(self, name: str, schema: JSON) -> list[Candidate]:
        tool, words = self._tool.definition, words_of(name)
        given = [schema.get("default"), *list_or_empty(schema.get("examples")), schema.get("example")]
        for examples in (tool.get("input_examples"), tool["input_schema"].get("examples")):
            given += [example.get(name) for example in list_or_empty(examples) if isinstance(example, dict)]
        offers = [Candidate(value) for value in given if value not in (None, "", [])]
        # No name is tried against the schema's pattern, since that match could take any time.
        is_free = schema["type"] == "string" and "format" not in schema and "pattern" not in schema
        if not (is_free and words) or _PROSE.fullmatch(words[-1]):
            return offers
        offers += [Candidate(listed.name) for listed in listed_in(str(schema.get("description") or ""))]
        if words[-1] == "method" and "http" in str(tool).lower():
            offers.append(Candidate("GET"))
        return offers + self._listed_names(words)

    def _listed_names(self, words: tuple[str, ...]) -> list[Candidate]:
        tool, error = self._tool, self._experience.error
        subjects = [word for word in words if word not in _GENERAL] or tool.words
        stems = [word.removeprefix("sub").removesuffix("s").removesuffix("y") for word in subjects]
        stems += ["agent", "member"] if tool.delegates else []
        is_name = bool(_GENERAL & {*words}) or tool.delegates
        taken = {tool.name, *parameters_of(tool.schema)}
        offers = [
            Candidate(listed.name)
            for listed in listed_in(error)
            if _LISTS_VALID.search(listed.heading) and not MADE_UP.search(listed.name)
        ]
        for text in (tool.description, self._system):
            for listed in listed_in(text):
                fitting = any(len(stem) > 2 and stem in listed.heading for stem in stems)
                if listed.name not in taken and (fitting or is_name or error):
                    offers.append(Candidate(listed.name, not fitting))
        return sorted(offers, key=lambda offer: offer.doubtful)

    def _choose(self, name: str, offers: list[Candidate]) -> Any:
        experience = self._experience

        def rank(offer: Candidate) -> tuple[int, bool, int]:
            choice = (name, encode(offer.value))
            # A doubtful value that has worked beats one that has not been tried.
            uses = experience.uses[choice]
            return experience.failures[choice], offer.doubtful, -uses if offer.doubtful else uses

        best = min(offers, key=rank).value
        self.chosen.append(choice := (name, encode(best)))
        self.untried |= not experience.uses[choice]
        return best


def _fits(value: Any, schema: JSON) -> bool:
    """Tells whether an offered value keeps the schema's own bounds."""
    kind = schema["type"]
    if not isinstance(value, _TYPES.get(kind, ())) or isinstance(value, bool) != (kind == "boolean"):
        return False
    if isinstance(value, str | list):
        low, high = ("minLength", "maxLength") if isinstance(value, str) else ("minItems", "maxItems")
        return bool(schema.get(low, 0) <= len(value) <= schema.get(high, len(value)))
    return bool(schema.get("minimum", value) <= value <= schema.get("maximum", value))
