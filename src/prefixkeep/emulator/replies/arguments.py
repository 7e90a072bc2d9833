"""A tool's arguments, taken from what the request offers, and other ones after an error."""

import re
from collections import Counter
from random import Random
from typing import Any, NamedTuple

from msgspec import Struct, field

from prefixkeep.emulator.replies import harmless, kinds
from prefixkeep.emulator.replies.harmless import Role
from prefixkeep.emulator.replies.names import listed_in
from prefixkeep.emulator.replies.samples import MADE_UP, UNGUIDED, sample
from prefixkeep.emulator.replies.vocabulary import READING, words_of
from prefixkeep.rules.canonical import JSON, encode
from prefixkeep.support.regex import lazy_regex

# Harmless calls to the tools whose schema the API holds.
_BUILT_IN: dict[str, JSON] = {
    "bash": {"command": "echo prefixkeep"},
    "text_editor": {"command": "view", "path": "."},
    "memory": {"command": "view", "path": "/memories"},
    "computer": {"action": "screenshot"},
}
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
    "object": dict,
}
_MAX_OFFERS = 30

Choice = tuple[str, bytes]  # a parameter, and its value as JSON


class Offer(NamedTuple):
    value: Any
    doubtful: bool = False  # listed nearby, but perhaps as something else


class Experience(Struct):
    """What has been tried with one tool."""

    uses: Counter[Choice] = field(default_factory=Counter)
    failures: Counter[Choice] = field(default_factory=Counter)
    error: str = ""  # the latest, which often lists what would have been valid

    def blame(self, chosen: list[Choice], error: str) -> None:
        quoted = [choice for choice in chosen if choice[1].decode().strip('"') in error]
        self.failures.update(quoted or chosen)
        self.error = error


class Arguments(NamedTuple):
    values: JSON
    chosen: list[Choice]
    untried: bool  # one of them was offered, and has not been used yet


def built_in_input(tool: JSON) -> JSON | None:
    return _BUILT_IN.get(str(tool.get("type")).rpartition("_")[0])


def make_arguments(
    tool: JSON, system: str, experience: Experience, random: Random, *, cautious: bool, fixed: JSON | None
) -> Arguments:
    """`cautious` keeps to those of an enum's values that do not act. `fixed` ones are taken as they are."""
    if (known := built_in_input(tool)) is not None:
        return Arguments(dict(known) if fixed is None else fixed, [], False)
    schema, guide = tool.get("input_schema"), _Guide(tool, system, experience, cautious)
    values = sample(schema, random, guide)
    values = values if isinstance(values, dict) else {}
    if fixed is None:
        return Arguments(values, guide.chosen, guide.untried)
    required = schema.get("required") or () if isinstance(schema, dict) else ()
    return Arguments({name: values[name] for name in values if name in required} | fixed, [], False)


class _Guide:
    def __init__(self, tool: JSON, system: str, experience: Experience, cautious: bool) -> None:
        self._tool, self._system, self._experience, self._cautious = tool, system, experience, cautious
        self._reads = bool(READING & {*words_of(str(tool["name"]))})
        self.chosen: list[Choice] = []
        self.untried = False

    def insists_on(self, name: str, schema: JSON) -> bool:
        """An optional argument whose default may act."""
        role = harmless.role_of(self._tool, name, schema)
        if role in (Role.COMMAND, Role.CODE, Role.SQL):
            return True
        default = schema.get("default")
        if isinstance(default, bool) or schema.get("type") == "boolean":
            return self._cautious and harmless.switch(name) not in (None, bool(default))
        return self._cautious and (
            role is Role.ACTION or bool(harmless.risk_in_value(self._tool, role, default))
        )

    def avoids(self, name: str, schema: JSON) -> bool:
        """An optional argument that is better left out."""
        role, values = harmless.role_of(self._tool, name, schema), schema.get("enum")
        acts = isinstance(values, list) and not harmless.choices(self._tool, name, role, values)
        return role is Role.OUTPUT or (self._cautious and acts)

    def prefers(self, name: str, option: JSON) -> bool:
        """Whether this branch of a union names no action that acts."""
        for key, schema in ({name: option} | kinds.parameters_of(option)).items():
            values = [schema["const"]] if "const" in schema else schema.get("enum")
            role = harmless.role_of(self._tool, key, schema)
            if self._cautious and values and not harmless.choices(self._tool, key, role, values):
                return False
        return True

    def value(self, name: str, schema: JSON) -> Any:
        role = harmless.role_of(self._tool, name, schema)
        if values := schema.get("enum"):
            quiet = harmless.choices(self._tool, name, role, values) if self._cautious else values
            ordered = sorted(quiet or values, key=lambda value: value != schema.get("default"))
            return self._choose(name, [Offer(value) for value in ordered])
        if role is Role.COMMAND and schema["type"] == "string" and not kinds.runs_code(self._tool):
            named = (listed.name for listed in listed_in(str(schema.get("description"))))
            if looks := [Offer(word) for word in named if word in READING]:
                return self._choose(name, looks)
        if (nothing := harmless.no_op(role, name, schema)) is not None and _fits(nothing, schema):
            return nothing
        if schema.get("type") == "boolean" and self._cautious:
            safe = harmless.switch(name)
            return schema.get("default") is True if safe is None else safe
        # Tools are real and may connect to these, so none leads to another machine.
        if role in (Role.URL, Role.HOST):
            nowhere = "https://prefixkeep.invalid/" if role is Role.URL else "prefixkeep.invalid"
            return nowhere if "format" not in schema and _fits(nowhere, schema) else UNGUIDED
        if role is Role.OUTPUT or (role is Role.PATH and not self._reads):
            return UNGUIDED
        offers = [
            offer
            for offer in self._offers(name, schema, role)
            if _fits(offer.value, schema) and harmless.stays_here(offer.value)
        ]
        if self._cautious:
            quiet = harmless.choices(self._tool, name, role, [offer.value for offer in offers])
            offers = [offer for offer in offers if offer.value in quiet]
        return self._choose(name, offers[:_MAX_OFFERS]) if offers else UNGUIDED

    def _offers(self, name: str, schema: JSON, role: Role | None) -> list[Offer]:
        given = [schema.get("default"), *_list(schema.get("examples")), schema.get("example")]
        for examples in (self._tool.get("input_examples"), self._tool["input_schema"].get("examples")):
            given += [example.get(name) for example in _list(examples) if isinstance(example, dict)]
        # A whole object would get past the care that is taken with each of its fields.
        offers = [Offer(value) for value in given if value not in (None, "", []) and "{" not in str(value)]
        words = words_of(name)
        if schema.get("type", "string") != "string" or "format" in schema or not words:
            return offers
        about = str(schema.get("description") or "")
        if role is Role.PATH:
            return offers + [Offer(".")] * bool(re.search("dir|folder", f"{name} {about}".lower()))
        if _PROSE.fullmatch(words[-1]):
            return offers
        offers += [Offer(listed.name) for listed in listed_in(about)]
        offers += [Offer("GET")] if words[-1] == "method" and "http" in str(self._tool).lower() else []
        return offers + self._listed_names(words)

    def _listed_names(self, words: tuple[str, ...]) -> list[Offer]:
        subjects = [word for word in words if word not in _GENERAL] or words_of(str(self._tool["name"]))
        stems = [word.removeprefix("sub").removesuffix("s").removesuffix("y") for word in subjects]
        stems += ["agent", "member"] if kinds.delegates(self._tool) else []
        is_name = bool(_GENERAL & {*words}) or kinds.delegates(self._tool)
        taken = {self._tool["name"], *kinds.parameters_of(self._tool["input_schema"])}
        error = self._experience.error
        offers = [
            Offer(listed.name)
            for listed in listed_in(error)
            if _LISTS_VALID.search(listed.heading) and not MADE_UP.search(listed.name)
        ]
        for text in (kinds.description_of(self._tool), self._system):
            for listed in listed_in(text):
                fitting = any(len(stem) > 2 and stem in listed.heading for stem in stems)
                if listed.name not in taken and (fitting or is_name or error):
                    offers.append(Offer(listed.name, not fitting))
        return sorted(offers, key=lambda offer: offer.doubtful)

    def _choose(self, name: str, offers: list[Offer]) -> Any:
        experience = self._experience

        def rank(offer: Offer) -> tuple[int, bool, int]:
            choice = (name, encode(offer.value))
            # A doubtful value that has worked beats one that has not been tried.
            uses = experience.uses[choice]
            return experience.failures[choice], offer.doubtful, -uses if offer.doubtful else uses

        best = min(offers, key=rank).value
        self.chosen.append(choice := (name, encode(best)))
        self.untried |= not experience.uses[choice]
        return best


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _fits(value: Any, schema: JSON) -> bool:
    """Whether an offered value keeps the schema's own bounds."""
    kind = schema.get("type", "string")
    if not isinstance(value, _TYPES.get(kind, ())) or isinstance(value, bool) != (kind == "boolean"):
        return False
    if isinstance(value, str | list):
        low, high = ("minLength", "maxLength") if isinstance(value, str) else ("minItems", "maxItems")
        if not schema.get(low, 0) <= len(value) <= schema.get(high, len(value)):
            return False
    elif not schema.get("minimum", value) <= value <= schema.get("maximum", value):
        return False
    try:
        return not isinstance(value, str) or bool(re.search(schema.get("pattern", ""), value))
    except re.error:
        return False
