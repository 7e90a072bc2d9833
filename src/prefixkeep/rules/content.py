"""Messages, the system prompt and the tool list, each reduced once to what the judge compares.

Most blocks are never compared, so the common kinds work out their digest on first use. A block that could
turn out to be malformed does so at once, while the fault can still be reported as the request's.
"""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from prefixkeep.rules.canonical import (
    DIRECT_CALLER,
    JSON,
    Malformed,
    as_blocks,
    canonical_block,
    canonical_tool,
    digest,
    encode,
    plain,
)

THINKING_TYPES = ("thinking", "redacted_thinking")
TOOL_CHANGE_TYPES = ("tool_addition", "tool_removal")
MCP = "mcp:"  # marks an MCP server's name where tool names and URLs stand too
_REFERENCE_SETS = 256
_SCALARS = frozenset({str, int, float, bool, type(None)})
_SALTS = {"user": b"user", "assistant": b"assistant", "system": b"system"}
_ATTRIBUTION = "x-anthropic-billing-header:"


class Mentions(Struct):
    """What a block draws in from outside the message list."""

    references: list[str] = []
    urls: list[str] = []
    toolsets: list[str] = []
    listings: list[str] = []


class Block(Struct, eq=False, gc=False):
    index: int
    type: str
    data: JSON
    salt: bytes  # its message's role and settings, which go into its digest
    signature: str | None = None
    mentions: Mentions | None = None
    with_effort: bytes = b""  # `digest` with its message's effort level, which only `--strict` compares
    never_clears: bool = False  # its message spells out the default `clear_at`
    _caller: bytes = b""  # a default `caller` that it spells out
    _digest: bytes | None = None
    _size: int = 0
    item: Any = None  # kept here for `changes/items.py`

    @property
    def digest(self) -> bytes:
        """The digest of its role and canonical form. For thinking it is that of the text."""
        return self._reduce() if self._digest is None else self._digest

    @property
    def exact(self) -> bytes:
        """The digest, together with what only `--strict` compares."""
        own = self.digest  # which also finds the caller
        return (self.with_effort or own) + self._caller + (b"never" if self.never_clears else b"")

    @property
    def size(self) -> int:
        if self._digest is None:
            self._reduce()
        return self._size

    def _reduce(self, form: JSON | None = None) -> bytes:
        if self.type in THINKING_TYPES:
            text = self.data.get("thinking")
            encoded = text.encode() if isinstance(text, str) else b""
        else:
            form = form or canonical_block(self.data) or {}
            if form.get("caller") == DIRECT_CALLER:
                self._caller = encode(form.pop("caller"))
            encoded = encode(form)
        self._size = len(encoded)
        self._digest = digest(self.salt + encoded) if encoded else b""
        return self._digest

    @property
    def is_summary(self) -> bool:
        return self.type == "compaction" and self.signature is not None


class Message(Struct, eq=False, frozen=True, gc=False):
    role: str
    blocks: list[Block]
    data: JSON

    @property
    def only_sets_effort(self) -> bool:
        return [block.type for block in self.blocks] == ["settings"] and not _without_effort(
            self.blocks[0].data
        )


class System(Struct, eq=False):
    blocks: list[JSON]  # without a leading attribution block, which the API strips
    declared: Any
    digest: bytes
    size: int
    text: str
    attributed: bytes = b""  # the digest with that block, if there is one
    cache_point: Any = None  # kept here for `history/cache_points.py`

    @property
    def written(self) -> list[JSON]:
        """Its blocks as the client wrote them, without an attribution block."""
        blocks: list[JSON] = as_blocks(self.declared or [])
        return blocks[bool(self.attributed) :]


class Tools(Struct, eq=False):
    by_name: dict[str, JSON]
    declared: list[JSON]
    deferred: dict[str, bytes]
    digest: bytes  # of those that are not deferred
    size: int
    unpinned: frozenset[str]  # MCP toolsets whose list the API has to fetch
    whole: bytes  # a digest that covers the deferred ones too
    _digests: dict[frozenset[bytes], bytes] = {}
    cache_point: Any = None

    def digest_with(self, references: frozenset[bytes]) -> bytes:
        if not references or not self.deferred:
            return self.digest
        if references not in self._digests:
            if len(self._digests) > _REFERENCE_SETS:
                self._digests.clear()
            loaded = sorted(tool for name, tool in self.deferred.items() if reference_key(name) in references)
            self._digests[references] = digest(self.digest + b"".join(loaded)) if loaded else self.digest
        return self._digests[references]

    def bound(self, references: frozenset[bytes]) -> dict[str, JSON]:
        """Returns the tools that are part of the prefix once these have been referred to."""
        return {
            name: tool
            for name, tool in self.by_name.items()
            if name not in self.deferred or reference_key(name) in references
        }


def reference_key(name: str) -> bytes:
    """Returns a digest of a tool's name, since signatures and the shared ledger hold no names."""
    return digest(name.encode())[:8]


def read_message(data: Any) -> Message:
    if not isinstance(data, dict):
        raise Malformed("", "Input should be a valid dictionary")
    role = data.get("role")
    if role not in ("user", "assistant", "system"):
        require(data, "role")
        raise Malformed("role", "Input should be 'user', 'assistant' or 'system'")
    if "content" not in data and role != "system":
        raise Malformed("content", "Field required")
    content = data.get("content", [])
    if not isinstance(content, list) and not isinstance(content := as_blocks(content), list):
        raise Malformed("content", "Input should be a valid list")
    if role == "system" and (settings := _system_settings(data)):
        blocks = _blocks_with_settings(content, settings)
    else:
        blocks = _read_blocks(content, _SALTS[role])
    if blocks and data.get("clear_at") == "never":
        blocks[0].never_clears = True
    return Message(role, blocks, data)


def _blocks_with_settings(content: list[Any], settings: JSON) -> list[Block]:
    """Reads a system message. Its settings count as part of each block, or as one where it has none."""

    def read(counted: JSON) -> list[Block]:
        salt = b"system" + (encode(counted) if counted else b"")
        return _read_blocks(content, salt) or [Block(0, "settings", settings, salt, _digest=digest(salt))]

    blocks = read(counted := _without_effort(settings))
    if counted != settings:
        for block, leveled in zip(blocks, read(settings), strict=True):
            block.with_effort = leveled.digest
    return blocks


def _read_blocks(content: list[Any], salt: bytes) -> list[Block]:
    blocks = []
    for index, item in enumerate(content):
        kind = item.get("type") if isinstance(item, dict) else None
        if kind in THINKING_TYPES:
            signature = item.get("signature" if kind == "thinking" else "data")
            blocks.append(Block(index, kind, item, b"", signature if isinstance(signature, str) else ""))
        elif kind == "text" and type(text := item.get("text")) is str and (len(item) == 2 or _is_flat(item)):
            if text and not text.isspace():
                blocks.append(Block(index, kind, item, salt))
        elif (kind == "tool_use" or (kind == "tool_result" and type(item.get("content")) is str)) and (
            _is_flat(item)
        ):
            blocks.append(Block(index, kind, item, salt))
        else:
            try:
                blocks += _read_now(index, item, salt)
            except Malformed as error:
                raise error.under(f"content.{index}") from None
    return blocks


def _is_flat(block: JSON) -> bool:
    """Tells whether it holds only scalars and objects of scalars, so that it cannot be nested too deep."""
    for value in block.values():
        kind = type(value)
        if kind not in _SCALARS and not (kind is dict and _SCALARS.issuperset(map(type, value.values()))):
            return False
    return True


def read_system(value: Any) -> System:
    content = as_blocks(value) if value is not None else []
    if not isinstance(content, list):
        raise Malformed("system", "Input should be a valid list")
    blocks = []
    for index, item in enumerate(content):
        try:
            _block_type(item)
            block = canonical_block(item)
        except Malformed as error:
            raise error.under(f"system.{index}") from None
        if block:
            blocks.append(block)
    attributed = b""
    if content and content[0]["type"] == "text" and content[0]["text"].startswith(_ATTRIBUTION):
        attributed, blocks = digest(encode(blocks)), blocks[1:]
    encoded = encode(blocks)
    text = "\n".join([str(block.get("text", "")) for block in blocks])
    return System(blocks, value, digest(encoded), len(encoded), text, attributed)


def read_tools(value: Any) -> Tools:
    declared = value if value is not None else []
    if not isinstance(declared, list):
        raise Malformed("tools", "Input should be a valid list")
    by_name: dict[str, JSON] = {}
    for index, tool in enumerate(declared):
        try:
            name = tool_name(tool)
            by_name[name] = canonical_tool(tool)
        except Malformed as error:
            raise error.under(f"tools.{index}") from None
    deferred = {name: digest(encode(tool)) for name, tool in by_name.items() if is_deferred(tool)}
    encoded = encode({name: tool for name, tool in by_name.items() if name not in deferred})
    unpinned = frozenset(name for name, tool in by_name.items() if _is_unpinned(tool))
    loaded = digest(encoded)
    whole = digest(loaded + b"".join(deferred.values()))
    return Tools(by_name, declared, deferred, loaded, len(encoded), unpinned, whole)


def tool_name(tool: Any) -> str:
    if not isinstance(tool, dict):
        raise Malformed("", "Input should be a valid dictionary")
    if tool.get("type") == "mcp_toolset":
        return MCP + require(tool, "mcp_server_name")
    # Toolsets that the API itself defines have a type and no name.
    nameless = "name" not in tool and tool.get("type") not in (None, "custom")
    return require(tool, "type" if nameless else "name")


def is_deferred(tool: JSON) -> bool:
    config = tool.get("default_config", tool)
    return isinstance(config, dict) and config.get("defer_loading") is True


def referenced_name(reference: JSON) -> str | None:
    kind = reference.get("type")
    if kind == "tool_reference":
        return str(reference.get("tool_name") or reference.get("name"))
    if kind in ("mcp_tool_reference", "mcp_toolset_reference"):
        return f"{MCP}{reference.get('server_name')}"
    return None


def require(data: JSON, key: str, within: str = "") -> str:
    value = data.get(key)
    if not isinstance(value, str):
        problem = "Input should be a valid string" if key in data else "Field required"
        raise Malformed(f"{within}.{key}" if within else key, problem)
    return value


def _block_type(item: Any) -> str:
    if not isinstance(item, dict):
        raise Malformed("", "Input should be a valid dictionary")
    kind = item.get("type")
    if not isinstance(kind, str):
        return require(item, "type")
    if kind == "text" and not isinstance(item.get("text"), str):
        require(item, "text", kind)
    return kind


def _read_now(index: int, item: Any, salt: bytes) -> list[Block]:
    """Returns the block with its digest, or nothing if the API ignores it."""
    kind = _block_type(item)
    form = canonical_block(item)
    if form is None:
        return []
    block = Block(index, kind, item, salt)
    if kind not in ("text", "tool_use") and not (
        kind == "tool_result" and isinstance(item.get("content"), str)
    ):
        _collect(form, mentions := Mentions())
        block.mentions = mentions if mentions != Mentions() else None
    if kind == "compaction" and "signature" in form:
        block.signature = require(form, "signature", kind)
    block._reduce(form)
    return [block]


def _collect(form: JSON, mentions: Mentions) -> None:
    """Notes what `form` mentions, and takes URLs out of it: they count by their bytes."""
    kind, source = form.get("type"), form.get("source")
    if name := referenced_name(form):
        mentions.references.append(name)
    elif kind in ("image", "document") and isinstance(source, dict) and source.get("type") == "url":
        mentions.urls.append(str(source.pop("url", "")))
    elif kind == "mcp_tool_listing":
        mentions.listings.append(f"{MCP}{form.get('mcp_server_name')}")
    elif _is_unpinned(form):
        mentions.toolsets.append(f"{MCP}{form.get('mcp_server_name')}")
    for child in _children(form):
        _collect(child, mentions)


def _children(form: JSON) -> Iterator[JSON]:
    for key in ("content", "source", "tool", "definition", "tool_references", "tool_changes"):
        value = form.get(key)
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, dict):
                yield child


def _is_unpinned(tool: JSON) -> bool:
    return tool.get("type") == "mcp_toolset" and "tools" not in tool


def _system_settings(data: JSON) -> JSON:
    settings: JSON = {}
    if data.get("clear_at") not in (None, "never"):
        settings["clear_at"] = plain(data["clear_at"])
    config = plain(data.get("output_config"))
    if isinstance(config, dict):
        config = {key: value for key, value in config.items() if value is not None}
    if config:
        settings["output_config"] = config
    return settings


def _without_effort(settings: JSON) -> JSON:
    config = settings.get("output_config")
    if not isinstance(config, dict):
        return settings
    rest = {key: value for key, value in config.items() if key != "effort"}
    return {key: value for key, value in (settings | {"output_config": rest}).items() if value != {}}
