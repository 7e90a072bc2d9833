"""YAML from strangers, read as a stream: no code, bounded aliases and nesting, and text that stays text.

Values are built straight from the parser's events, since a tree of nodes takes fifty times the file's size.
No message quotes the file.
"""

import io
from base64 import b64decode
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import yaml

from prefixkeep.support.regex import lazy_regex

MAX_HELD_BYTES = 256 * 2**20
MAX_ALIASED_BYTES = 64 * 2**20
MAX_DEPTH = 160
_NODE_BYTES = 128  # about what a value takes in memory
_ALIASED_NODE_BYTES = 32
_ALIASED_PER_BYTE = 10  # what a long file may add to its allowance for aliases

# Recorders write YAML 1.1 and 1.2. Only what both read as a number or a boolean is one here,
# so that an unquoted `2026-12-31` or `no` is still the text that was sent.
_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_NUMBER = lazy_regex(r"-?(?:0|[1-9][0-9]{0,999})|(?P<float>-?[0-9]+\.[0-9]+(?:[eE][-+][0-9]+)?)")
_STANDARD = "tag:yaml.org,2002:"
_COLLECTION_TAGS = (None, "!", f"{_STANDARD}map", f"{_STANDARD}seq")


def _plain(text: str) -> Any:
    if number := _NUMBER.fullmatch(text):
        return float(text) if number["float"] else int(text)
    return _WORDS.get(text, text)


_SCALAR_TAGS: dict[str, Callable[[str], Any]] = {
    "!": str,
    "!binary": b64decode,
    f"{_STANDARD}binary": b64decode,
    f"{_STANDARD}str": str,
    f"{_STANDARD}python/unicode": str,
    f"{_STANDARD}int": int,
    f"{_STANDARD}float": float,
    f"{_STANDARD}bool": _plain,
    f"{_STANDARD}null": _plain,
}


class YamlError(ValueError):
    def __init__(self, problem: str, line: int | None = None) -> None:
        super().__init__(f"line {line}: {problem}" if line else problem)
        self.problem, self.line = problem, line


class YamlPart(NamedTuple):
    """An item of the list under `key`, or with no key what remains of a document."""

    key: str | None
    value: Any
    line: int
    foreign_tag: int | None  # the line of the first tag that is not plain data; such values are None


def load_documents(data: bytes) -> list[Any]:
    documents = []
    for part in YamlStream(io.BytesIO(data).read).parts():
        if part.foreign_tag:
            raise YamlError("not valid YAML: only plain data is read, and this tag is not", part.foreign_tag)
        documents.append(part.value)
    return documents


class YamlStream:
    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read = read
        self._bytes = self._nodes = 0  # what has been read
        self._released = 0  # how much of its weight is held no longer
        self._expanded = self._aliased = self._anchored = 0  # sizes with every alias written out
        self._last_byte = b"\n"
        self._awaits_value = False
        self._anchors: dict[str, tuple[Any, int, int | None]] = {}
        self._foreign_tag: int | None = None

    @property
    def ends_abruptly(self) -> bool:
        """Tells, once all is read, whether the file stops within a line or where a value should follow."""
        return self._last_byte not in b"\r\n" or self._awaits_value

    def parts(self, lists: Collection[str] = (), kept: Collection[str] = ()) -> Iterator[YamlPart]:
        """Yields the top-level `lists` an item at a time. The name "" stands for a document that is a list.

        The items of those that the caller has `kept` go on counting towards the limit on memory.
        """
        self._parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)(self)
        try:
            while not isinstance(event := self._parser.get_event(), yaml.StreamEndEvent):
                if isinstance(event, yaml.NodeEvent):
                    yield from self._document(event, lists, kept)
        except yaml.MarkedYAMLError as error:
            why = f": {error.problem}" if yaml.__with_libyaml__ else ""  # the other parser quotes the text
            raise YamlError(
                f"not valid YAML{why}", error.problem_mark.line + 1 if error.problem_mark else None
            ) from None
        except yaml.YAMLError:
            raise YamlError("not valid YAML: it holds control characters, or is not UTF-8") from None

    def read(self, size: int = 2**14, /) -> bytes:
        """Gives the parser its next bytes."""
        if self._weight() - self._released > MAX_HELD_BYTES:
            raise YamlError(f"more than {MAX_HELD_BYTES >> 20} MB of YAML would have to be held at once")
        data = self._read(size)
        self._bytes += len(data)
        self._last_byte = data[-1:] or self._last_byte
        return data

    def _weight(self) -> int:
        return self._bytes + self._nodes * _NODE_BYTES

    def _document(self, start: Any, lists: Collection[str], kept: Collection[str]) -> Iterator[YamlPart]:
        self._anchors, self._anchored, self._foreign_tag = {}, 0, None
        value: Any = {}
        if "" in lists and _is_plain(start, yaml.SequenceStartEvent):
            yield from self._items("", release=True)
            return
        if lists and _is_plain(start, yaml.MappingStartEvent):
            while not isinstance(event := self._parser.get_event(), yaml.MappingEndEvent):
                key = self._key(event, 1)
                event = self._parser.get_event()
                if key in lists and _is_plain(event, yaml.SequenceStartEvent):
                    value[key] = []
                    yield from self._items(key, release=key not in kept)
                else:
                    value[key] = self._value(event, 1)
        else:
            value = self._value(start, 0)
        yield YamlPart(None, value, _line(start), self._foreign_tag)
        if lists:
            self._released = self._weight()

    def _items(self, key: str, *, release: bool) -> Iterator[YamlPart]:
        outer_tag = self._foreign_tag
        held = self._weight() - self._released - self._anchored
        while not isinstance(event := self._parser.get_event(), yaml.SequenceEndEvent):
            self._foreign_tag = None
            value = self._value(event, 2)
            yield YamlPart(key, value, _line(event), self._foreign_tag)
            if release:
                self._released = self._weight() - held - self._anchored
        self._foreign_tag = outer_tag

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        if event.anchor is None:
            return self._build(event, depth)
        self._anchors.pop(event.anchor, None)
        before, outer_tag, self._foreign_tag = self._expanded, self._foreign_tag, None
        value = self._build(event, depth)
        self._anchors[event.anchor] = value, self._expanded - before, self._foreign_tag
        self._anchored += self._expanded - before
        self._foreign_tag = outer_tag or self._foreign_tag
        return value

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise YamlError("a YAML alias refers to itself or to nothing", _line(event))
        value, size, foreign_tag = self._anchors[event.anchor]
        self._expanded += size
        self._aliased += size
        if self._aliased > MAX_ALIASED_BYTES + _ALIASED_PER_BYTE * self._bytes:
            raise YamlError(f"YAML aliases expand to more than {MAX_ALIASED_BYTES >> 20} MB", _line(event))
        self._foreign_tag = self._foreign_tag or foreign_tag
        self._awaits_value = False
        return value

    def _build(self, event: Any, depth: int) -> Any:
        self._nodes += 1
        self._expanded += _ALIASED_NODE_BYTES
        if isinstance(event, yaml.ScalarEvent):
            return self._scalar(event)
        if depth >= MAX_DEPTH:
            raise YamlError(f"YAML is nested more than {MAX_DEPTH} levels deep", _line(event))
        self._awaits_value = False
        is_list = isinstance(event, yaml.SequenceStartEvent)
        value = self._list(depth + 1) if is_list else self._mapping(depth + 1)
        return value if event.tag in _COLLECTION_TAGS else self._left_out(event)

    def _scalar(self, event: Any) -> Any:
        text = event.value
        self._expanded += len(text)
        self._awaits_value = not text and event.style not in ("'", '"')
        if event.tag is None:
            return text if event.style else _plain(text)
        if event.tag not in _SCALAR_TAGS:
            return self._left_out(event)
        try:
            return _SCALAR_TAGS[event.tag](text)
        except ValueError:
            raise YamlError("not valid YAML: a value does not fit its tag", _line(event)) from None

    def _list(self, depth: int) -> list[Any]:
        items = []
        while not isinstance(event := self._parser.get_event(), yaml.SequenceEndEvent):
            items.append(self._value(event, depth))
        return items

    def _mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        while not isinstance(event := self._parser.get_event(), yaml.MappingEndEvent):
            key = self._key(event, depth)
            value = self._value(self._parser.get_event(), depth)
            merged = (value if isinstance(value, list) else [value]) if key == "<<" else []
            if merged and not getattr(event, "style", None) and all(isinstance(one, dict) for one in merged):
                for defaults in merged:
                    mapping = defaults | mapping
            else:
                mapping[key] = value
        return mapping

    def _key(self, event: Any, depth: int) -> str:
        """Returns a key as text, as JSON has it."""
        key = self._value(event, depth)
        return str(event.value if isinstance(event, yaml.ScalarEvent) else key)

    def _left_out(self, event: Any) -> Any:
        self._foreign_tag = self._foreign_tag or _line(event)
        return None


def _is_plain(event: Any, kind: type[Any]) -> bool:
    return isinstance(event, kind) and event.tag in _COLLECTION_TAGS and event.anchor is None


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1
