"""What the emulator needs to know of a history beside its prefix, worked out once for each message."""

from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from prefixkeep.emulator.validation.cache_markers import markers_in
from prefixkeep.emulator.validation.messages import check_message, refuse_empty, refuse_placement
from prefixkeep.history.cache_points import BYTES_PER_TOKEN, MAX_IMAGE_TOKENS, THINKING_TOKENS
from prefixkeep.history.tree import Marker, Tree
from prefixkeep.rules.appends import may_follow
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.content import MCP, THINKING_TYPES, TOOL_CHANGE_TYPES, Block
from prefixkeep.rules.prefix import Node
from prefixkeep.support.json_values import dict_or_empty, objects_in
from prefixkeep.wire.errors import ApiError

_PLAIN_TYPES = frozenset(("text", "thinking", "tool_use"))


class Feature(StrEnum):
    """Something in `messages` that not every request may hold."""

    SYSTEM_MESSAGE = "system message"
    CLEAR_AT = "clear_at"
    EFFORT = "output_config"
    TOOL_CHANGE = "tool change"
    INLINE_TOOL = "inline tool"
    MCP_LISTING = "MCP listing"
    SUMMARY = "signed compaction block"
    THRESHOLD = "compaction block"
    FILE = "file source"
    URL = "URL source"


class Outline(Struct, gc=False):
    tokens: int = 0
    transient_tokens: int = 0  # of turn-scoped messages that are not cleared yet
    features: dict[Feature, str] = {}  # where each first appears
    tool_changes: tuple[tuple[str, JSON], ...] = ()
    listings: dict[str, list[JSON]] = {}
    files: tuple[str, ...] = ()
    spoke: str = ""  # the role of the last message that is not a system message
    last_block: str = ""  # and the type of its last block
    spoke_at: int = -1
    prompt: int = -1  # the last user message that holds no tool result
    before_replies: Node | None = None  # the parent of the first assistant message
    instructed: bool = False  # a system message with content has come since `spoke_at`
    misplaced: bool = False  # and it may not stand there
    cache_markers: tuple[Marker, ...] = ()
    server_calls: dict[str, str] = {}  # the names of the last assistant turn's unanswered ones, by id
    programmatic: bool = False  # code made a call of the last assistant turn
    results: bool = False  # the user's turn since then holds a tool result
    beside_results: bool = False  # and something else
    open_calls: tuple[str, ...] = ()
    running_calls: frozenset[str] = frozenset()  # answered for now, and open to later results
    caller: int = 0
    unpaired: str | None = None  # the first error in the pairing of calls and results


def block_tokens(block: Block) -> int:
    if block.type in THINKING_TYPES:
        return THINKING_TOKENS
    if block.type == "fallback":
        return 0
    tokens = block.size // BYTES_PER_TOKEN
    return min(tokens, MAX_IMAGE_TOKENS) if block.type == "image" else tokens


class Outlines:
    def __init__(self, tree: Tree) -> None:
        self._known: dict[Node, Outline] = tree.table()

    def of(self, tail: Node) -> Outline:
        """Raises `ApiError` for a message that no request may hold."""
        new: list[Node] = []
        node = tail
        while node not in self._known and node.parent is not None:
            new.append(node)
            node = node.parent
        outline = self._known.get(node) or Outline()
        for child in reversed(new):
            outline = self._known[child] = _advance(outline, node, child)
            node = child
        if outline.misplaced:
            refuse_placement(outline.spoke_at + 1, outline.spoke or "nothing")
        return outline


def _advance(before: Outline, parent: Node, node: Node) -> Outline:
    message, outline = node.message, replace(before)
    if parent.role == "assistant" and not parent.message.data["content"]:
        refuse_empty(f"messages.{parent.index}")
    check_message(message, f"messages.{node.index}")
    if b"cache_control" in node.text or not node.text:  # which is far quicker than a look at each block
        outline.cache_markers += markers_in(message.data.get("content"), node.index)
    for block in message.blocks:
        if block.type not in _PLAIN_TYPES:
            _note_block(outline, block, node)
        outline.tokens += block_tokens(block)
    if message.role == "system":
        _note_system_message(outline, before, node)
        return outline
    if before.misplaced:
        refuse_placement(before.spoke_at + 1, before.spoke or "nothing")
    if message.role == "user":
        _note_user_message(outline, node)
    else:
        _note_assistant_message(outline, node)
    outline.spoke, outline.spoke_at, outline.instructed = node.role or "summary", node.index, False
    outline.last_block = message.blocks[-1].type if message.blocks else ""
    return outline


def _use(outline: Outline, feature: Feature, path: str) -> None:
    if feature not in outline.features:
        outline.features = outline.features | {feature: path}


def _note_system_message(outline: Outline, before: Outline, node: Node) -> None:
    data, at = node.message.data, f"messages.{node.index}"
    _use(outline, Feature.SYSTEM_MESSAGE, at)
    for feature in (Feature.CLEAR_AT, Feature.EFFORT):
        if data.get(feature.value) is not None:
            _use(outline, feature, at)
    if data.get("clear_at") == "next_user_message":
        outline.transient_tokens += outline.tokens - before.tokens
    if data.get("content"):
        role = "user" if before.spoke == "summary" else before.spoke
        text_only = all(block.type == "text" for block in node.message.blocks)
        if not may_follow(role, before.last_block):
            outline.misplaced = True
        elif not may_follow(role, before.last_block, text_only=text_only):
            raise ApiError(f"{at}: role 'system' supports only text blocks after a server tool result")
        outline.instructed = True


def _note_block(outline: Outline, block: Block, node: Node) -> None:
    data = block.data
    if block.type == "tool_result" and isinstance(data.get("content"), str) and "source" not in data:
        return
    at = f"messages.{node.index}.content.{block.index}"
    if block.type in TOOL_CHANGE_TYPES:
        inline = data["tool"].get("type") == "tool_definition"
        _use(outline, Feature.INLINE_TOOL if inline else Feature.TOOL_CHANGE, at)
        outline.tool_changes += ((at, data),)
    elif block.is_summary:
        if node.index or block.index:
            twice = Feature.SUMMARY in outline.features
            problem = "only one signed block may be sent" if twice else "it must come first in `messages`"
            code = "compaction_block_ambiguous" if twice else "compaction_block_misplaced"
            raise ApiError(f"{at}: misplaced `compaction` block: {problem}", code=code)
        _use(outline, Feature.SUMMARY, at)
        if changes := data.get("tool_changes"):
            _use(outline, Feature.INLINE_TOOL, at)
            outline.tool_changes += tuple((at, change) for change in changes)
    elif block.type == "compaction":
        _use(outline, Feature.THRESHOLD, at)
        if block.index == node.restart:
            outline.tokens, outline.transient_tokens, outline.open_calls = 0, 0, ()
    elif block.type == "mcp_tool_listing":
        _use(outline, Feature.MCP_LISTING, at)
        outline.listings = outline.listings | {f"{MCP}{data.get('mcp_server_name')}": data["tools"]}
    else:
        _note_sources(outline, block, at)


def _note_sources(outline: Outline, block: Block, at: str) -> None:
    for item in (block.data, *objects_in(block.data.get("content"))):
        if (source := dict_or_empty(item.get("source"))).get("type") == "file":
            _use(outline, Feature.FILE, at)
            outline.files += (str(source.get("file_id")),)
    if block.mentions is None:
        return
    if block.mentions.urls:
        _use(outline, Feature.URL, at)
    for name in block.mentions.references:  # what a tool search found
        found = {"type": "tool_addition", "tool": {"type": "tool_reference", "name": name}}
        outline.tool_changes += ((at, found),)


def _note_assistant_message(outline: Outline, node: Node) -> None:
    """Notes the calls that the turn makes, and what it leaves running."""
    if outline.open_calls and outline.spoke == "user":
        outline.unpaired = outline.unpaired or unanswered_calls(outline)
    if outline.spoke != "assistant":
        outline.server_calls, outline.programmatic = {}, False
    if outline.before_replies is None and node.role:
        outline.before_replies = node.parent
    outline.results = outline.beside_results = False
    calls = []
    for block in node.message.blocks:
        if block.type == "tool_use":
            calls.append(block.data["id"])
            if isinstance(caller := block.data.get("caller"), dict):
                outline.programmatic |= str(caller.get("type")).startswith("code_execution")
        elif block.type == "server_tool_use":
            outline.server_calls = outline.server_calls | {block.data["id"]: block.data["name"]}
        elif outline.server_calls and block.type.endswith("_tool_result"):
            answered = block.data.get("tool_use_id")
            outline.server_calls = {id: name for id, name in outline.server_calls.items() if id != answered}
    if calls:
        outline.open_calls, outline.caller = (*outline.open_calls, *calls), node.index


def _note_user_message(outline: Outline, node: Node) -> None:
    """Pairs its results with the open calls. It also clears the turn-scoped messages before it."""
    if outline.instructed:
        refuse_placement(node.index - 1, "user")
    outline.tokens, outline.transient_tokens = outline.tokens - outline.transient_tokens, 0
    waiting = dict.fromkeys(outline.open_calls, True)
    for block in node.message.blocks:
        if block.type != "tool_result":
            outline.beside_results = True
            continue
        outline.results, call = True, block.data["tool_use_id"]
        if not (waiting.pop(call, False) or call in outline.running_calls):
            outline.unpaired = outline.unpaired or (
                f"messages.{node.index}.content.{block.index}: unexpected `tool_use_id` found in "
                f"`tool_result` blocks: {call}. Each `tool_result` block must have a corresponding "
                "`tool_use` block in the previous message."
            )
        if block.data.get("status") == "running":
            outline.running_calls |= {call}
        elif outline.running_calls:
            outline.running_calls -= {call}
    outline.open_calls = tuple(waiting)
    if not outline.results:
        outline.prompt = node.index


def unanswered_calls(outline: Outline) -> str:
    return (
        f"messages.{outline.caller}: `tool_use` ids were found without `tool_result` blocks immediately "
        f"after: {', '.join(outline.open_calls)}. Each `tool_use` block must have a corresponding "
        "`tool_result` block in the next message."
    )
