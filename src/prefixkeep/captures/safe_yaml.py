"""YAML from strangers: no code, bounded aliases and nesting, and text that stays text."""

import re
from base64 import b64decode
from typing import Any, ClassVar

import yaml

MAX_ALIASED_BYTES = 64 * 2**20
MAX_DEPTH = 160
_NODE_BYTES = 32


class YamlError(ValueError):
    pass


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    # Recorders write YAML 1.1 and 1.2. Only what both read as a number or a boolean is one here,
    # so that an unquoted `2026-12-31` or `no` is still the text that was sent.
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        for key, _ in getattr(node, "value", ()) if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode) and not key.tag.endswith(":merge"):
                key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)  # type: ignore[no-any-return]


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"-?(?:0|[1-9][0-9]*)",
    "float": r"-?[0-9]+\.[0-9]+(?:[eE][-+][0-9]+)?",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(rf"(?:{_pattern})\Z"), None)
_Loader.add_constructor("!binary", lambda loader, node: b64decode(loader.construct_scalar(node)))
_Loader.add_constructor(
    "tag:yaml.org,2002:python/unicode", lambda loader, node: loader.construct_scalar(node)
)


def load_documents(data: bytes) -> list[Any]:
    try:
        _check_limits(data)
        return list(yaml.load_all(data, _Loader))
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise YamlError(f"{line}not valid YAML: {error.problem}") from None
    except YamlError:
        raise
    except (yaml.YAMLError, ValueError, KeyError, AttributeError, IndexError) as error:
        raise YamlError(f"not valid YAML: {' '.join(str(error).split())}") from None


def _check_limits(data: bytes) -> None:
    """Works on the events, because building the tree is what would exhaust the stack or memory."""
    size = aliased = 0
    anchors: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(data, _Loader):
        place = f"line {event.start_mark.line + 1 if event.start_mark else 1}"
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, size))
            anchors.pop(event.anchor, None)
            size += _NODE_BYTES
            if len(opened) > MAX_DEPTH:
                raise YamlError(f"{place}: YAML is nested more than {MAX_DEPTH} levels deep")
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            anchors[anchor] = size - start
        elif isinstance(event, yaml.ScalarEvent):
            anchors[event.anchor] = _NODE_BYTES + len(event.value)
            size += anchors[event.anchor]
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise YamlError(f"{place}: a YAML alias refers to itself or to nothing")
            size += anchors[event.anchor]
            aliased += anchors[event.anchor]
            if aliased > MAX_ALIASED_BYTES:
                raise YamlError(f"{place}: YAML aliases expand to more than {MAX_ALIASED_BYTES >> 20} MB")
