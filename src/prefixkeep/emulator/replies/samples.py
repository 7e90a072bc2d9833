"""Values that satisfy a JSON schema, so that agents really run their tools."""

import json
import math
from collections.abc import Callable
from contextlib import suppress
from fractions import Fraction
from random import Random
from typing import Any, Protocol
from uuid import UUID

from prefixkeep.rules.canonical import JSON
from prefixkeep.support.json_values import objects_in
from prefixkeep.support.regex import lazy_regex

_OPTIONAL_DEPTH = 3  # deeper than this only what is required, so that recursive schemas end
_MAX_DEPTH = 40
_MAX_VALUES = 5000
_MAX_LENGTH = 10_000
_CONSTRAINT = lazy_regex(r", ([a-zA-Z]+): ")
_WORDS = ("amber", "birch", "cedar", "delta", "ember", "fjord", "grove", "heron")
MADE_UP = lazy_regex(rf"\b(?:{'|'.join(_WORDS)})-\d+")
UNGUIDED = object()
_FORMATS: dict[str, Callable[[Random], str]] = {
    "date": lambda r: f"2030-01-{r.randint(10, 28)}",
    "date-time": lambda r: f"2030-01-{r.randint(10, 28)}T09:30:00Z",
    "time": lambda r: f"09:{r.randint(10, 59)}:00Z",
    "duration": lambda r: f"P{r.randint(1, 9)}D",
    "email": lambda r: f"{r.choice(_WORDS)}@example.com",
    # Tools are real and may connect to these, so none leads to another machine.
    "hostname": lambda r: "localhost",
    "uri": lambda r: f"https://{r.choice(_WORDS)}.invalid/",
    "ipv4": lambda r: "127.0.0.1",
    "ipv6": lambda r: "::1",
    "uuid": lambda r: str(UUID(int=r.getrandbits(128), version=4)),
}
_FORMATS |= {"url": _FORMATS["uri"], "uri-reference": _FORMATS["uri"], "uuid4": _FORMATS["uuid"]}


class UnusableSchema(ValueError):
    pass


class Guide(Protocol):
    """Knows more of a named property than its schema says."""

    def value(self, name: str, schema: JSON) -> Any:
        """Returns the property's value, or `UNGUIDED` where any valid one will do."""

    def insists_on(self, name: str, schema: JSON) -> bool:
        """Tells whether an optional property must be given, since its default may do harm."""

    def avoids(self, name: str, schema: JSON) -> bool:
        """Tells whether an optional property is better left out."""

    def prefers(self, name: str, option: JSON) -> bool:
        """Tells whether this branch of a union is a good one to take."""


def made_up_word(random: Random) -> str:
    number, word = divmod(random.randrange(999 * len(_WORDS)), len(_WORDS))
    return f"{_WORDS[word]}-{number + 1}"


def sample(schema: Any, random: Random, guide: Guide | None = None) -> Any:
    try:
        return _Sampler(schema, random, guide).value(schema, 0)
    except UnusableSchema:
        raise
    except Exception as error:  # a schema is the client's input, and any keyword may hold anything
        raise UnusableSchema(f"JSON schema is invalid ({error})") from None


def _described_constraints(schema: JSON) -> JSON:
    """In a strict schema the SDK moves constraints to the description's end: `{minimum: 0, maximum: 1}`."""
    note = str(schema.get("description", "")).rpartition("\n\n")[2]
    if not (note.startswith("{") and note.endswith("}")):
        return {}
    parts = _CONSTRAINT.split(f", {note[1:-1]}")[1:]
    constraints: JSON = {}
    for name, value in zip(parts[::2], parts[1::2], strict=True):
        if name in ("pattern", "format"):
            constraints[name] = value
        elif name.startswith(("min", "max", "exclusive", "multipleOf", "uniqueItems")):
            with suppress(ValueError):
                constraints[name] = json.loads(value.lower())
    return constraints


class _Sampler:
    def __init__(self, root: Any, random: Random, guide: Guide | None) -> None:
        self._root, self._random, self._guide = root, random, guide
        self._budget = _MAX_VALUES

    def value(self, schema: Any, depth: int, name: str = "") -> Any:
        self._budget -= 1
        if depth > _MAX_DEPTH or self._budget < 0:
            raise UnusableSchema("the emulator cannot make a value this large or this deep")
        if not isinstance(schema, dict):
            return self._string({})
        if "$ref" in schema or "allOf" in schema:
            parts = [self._resolve(schema["$ref"])] if "$ref" in schema else []
            parts = parts + schema.get("allOf", [])
            return self.value(self._merged(schema, parts, "$ref", "allOf"), depth + 1, name)
        if "description" in schema:
            schema = _described_constraints(schema) | schema
        if "const" in schema:
            return schema["const"]
        for keyword in ("anyOf", "oneOf"):
            if (options := schema.get(keyword)) and not schema.get("enum"):
                option = self._pick(self._preferred(options, name), depth)
                return self.value(self._merged(schema, [option], keyword), depth + 1, name)
        kind = schema.get("type") or (
            "object" if "properties" in schema else "array" if "items" in schema else "string"
        )
        if isinstance(kind, list):
            kind = self._pick([{"type": each} for each in kind], depth)["type"]
        guided = self._guide.value(name, schema | {"type": kind}) if self._guide and name else UNGUIDED
        if guided is not UNGUIDED:
            return guided
        if schema.get("enum"):
            return self._random.choice(schema["enum"])
        match kind:
            case "object":
                return self._object(schema, depth)
            case "array":
                return self._array(schema, depth, name)
            case "integer" | "number":
                return self._number(schema, whole=kind == "integer")
            case "boolean":
                return self._random.random() < 0.5
            case "null":
                return None
        return self._string(schema)

    def _resolve(self, pointer: str) -> Any:
        target = self._root
        for step in pointer.removeprefix("#").split("/")[1:]:
            key = int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")
            target = target[key]
        return target

    def _merged(self, schema: JSON, parts: list[Any], *spent: str) -> JSON:
        merged = {key: value for key, value in schema.items() if key not in spent}
        for part in objects_in(parts):
            if "$ref" in part and len(parts) > 1:
                part = self._merged(part, [self._resolve(part["$ref"])], "$ref")
            properties = merged.get("properties", {}) | part.get("properties", {})
            required = merged.get("required", []) + part.get("required", [])
            merged = part | merged | {"required": required}
            if properties:
                merged["properties"] = properties
        return merged

    def _preferred(self, options: list[Any], name: str) -> list[Any]:
        if not (guide := self._guide):
            return options
        return [option for option in options if guide.prefers(name, self._shown(option))] or options

    def _shown(self, schema: Any) -> JSON:
        """Returns the schema merged with the one that it refers to."""
        if not isinstance(schema, dict):
            return {}
        return self._merged(schema, [self._resolve(schema["$ref"])], "$ref") if "$ref" in schema else schema

    def _pick(self, options: list[Any], depth: int) -> Any:
        real = [option for option in options if option != {"type": "null"}]
        if depth > 2 * _OPTIONAL_DEPTH:
            return min(options, key=lambda option: (option != {"type": "null"}, "$ref" in str(option)))
        # Where a string may stand for a number, as for a decimal, not every string will do.
        numbers = [option for option in real if isinstance(option, dict) and option.get("type") == "number"]
        return self._random.choice(numbers or real or options)

    def _object(self, schema: JSON, depth: int) -> JSON:
        properties = schema.get("properties") or {}
        names = list(dict.fromkeys(schema.get("required") or []))
        spare = [name for name in properties if name not in names]
        if spare and (guide := self._guide):
            spare = [name for name in spare if not guide.avoids(name, self._shown(properties[name]))]
            names += [name for name in spare if guide.insists_on(name, self._shown(properties[name]))]
            spare = [name for name in spare if name not in names]
        if not names and depth < _OPTIONAL_DEPTH:
            names, spare = spare[:1], spare[1:]
        missing = min(schema.get("minProperties", 0), _MAX_VALUES) - len(names)
        if missing > 0:
            names += (spare + [f"key{number}" for number in range(missing)])[:missing]
        other = schema.get("additionalProperties")
        return {str(name): self.value(properties.get(name, other), depth + 1, str(name)) for name in names}

    def _array(self, schema: JSON, depth: int, name: str) -> list[Any]:
        items, fixed = schema.get("items"), schema.get("prefixItems", [])
        fixed, items = (items, None) if isinstance(items, list) else (fixed, items)
        values = [self.value(item, depth + 1) for item in fixed]
        wanted: int = max(schema.get("minItems", 0), int(depth < 2 * _OPTIONAL_DEPTH and not fixed))
        while len(values) < min(wanted, int(schema.get("maxItems", wanted))):
            repeats = bool(values and schema.get("uniqueItems"))  # a guide would give the same again
            value = self.value(items, depth + 1, "" if repeats else name)
            if not (schema.get("uniqueItems") and value in values):
                values.append(value)
        return values

    def _number(self, schema: JSON, whole: bool) -> float:
        def bounds(name: str) -> list[Fraction]:
            value = schema.get(name)
            return [] if value is None or isinstance(value, bool) else [Fraction(str(value))]

        if multiple := next(iter(bounds("multipleOf")), None):
            steps = [Fraction(multiple.numerator) if whole else multiple]
        else:
            steps = [Fraction(1, 10**places) for places in range(1 if whole else 12)]
        for step in steps:  # the bounds are counted in steps, from the coarsest to the finest
            lows = [math.ceil(each / step) for each in bounds("minimum")]
            lows += [math.floor(each / step) + 1 for each in bounds("exclusiveMinimum")]
            highs = [math.floor(each / step) for each in bounds("maximum")]
            highs += [math.ceil(each / step) - 1 for each in bounds("exclusiveMaximum")]
            low = max(lows, default=min([1, *highs]))
            high = min([low + 8, *highs])
            if low <= high:
                value = self._random.randint(low, high) * step
                return int(value) if value.denominator == 1 else float(value)
        raise UnusableSchema("no number lies within the bounds")

    def _string(self, schema: JSON) -> str:
        shortest, longest = min(schema.get("minLength", 0), _MAX_LENGTH), schema.get("maxLength", _MAX_LENGTH)
        if make := _FORMATS.get(schema.get("format", "")):
            return make(self._random)
        if pattern := schema.get("pattern"):
            from prefixkeep.emulator.replies.patterns import matching

            if (text := matching(pattern, shortest, longest, self._random)) is not None:
                return text
        return made_up_word(self._random).ljust(shortest, "x")[:longest]
