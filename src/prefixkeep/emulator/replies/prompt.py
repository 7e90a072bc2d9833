"""What the responder needs to know about the request that it answers."""

import re

from prefixkeep.emulator.replies import tags
from prefixkeep.emulator.validation.validator import Accepted
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.content import Block
from prefixkeep.rules.prefix import Node
from prefixkeep.support.regex import lazy_regex
from prefixkeep.wire.prose_hints import asks_for_summary, ends_of

# A summary hides the earlier rounds of a tool loop, so our calls' ids and our summaries carry the count.
_ROUND_IN_ID = lazy_regex(r"toolu_pk(\d{1,9})r")
_ROUND_IN_SUMMARY = lazy_regex(r"after (\d{1,9}) tool rounds")
_NO_TOOLS = lazy_regex(r"\b(?:do not|don't) (?:attempt to )?(?:call|use) any (?:more )?tools", re.IGNORECASE)
_MAX_SYSTEM = 50_000
_LABEL_TOKENS = 256  # a request that allows no more wants a title or a label


class Question:
    def __init__(self, accepted: Accepted) -> None:
        self.accepted, self.transcript = accepted, accepted.transcript
        self.body, self.model, self.tools = accepted.request.body, accepted.model, accepted.tools
        self.choice = self.body.tool_choice or {}
        self.forces_a_tool = self.choice.get("type") == "tool"
        self.one_call_only = bool(self.choice.get("disable_parallel_tool_use"))
        self.callers: tuple[str, ...] = ()  # the tools inside whose calls its agent runs
        self.results: list[JSON] = []  # this and the next two are since the last reply
        self.instructions: list[str] = []  # the texts, from the user or in a system message
        self._since_reply: list[Node] = []
        node = self.transcript.tail
        while node.parent is not None and node.role != "assistant":
            self._since_reply.append(node)
            node = node.parent
        self._since_reply.reverse()
        self.last_reply = node.message.blocks
        for node in self._since_reply:
            for block in node.message.blocks:
                if block.type == "text":
                    self.instructions.append(ends_of(block.data["text"]))
                elif block.type == "tool_result" and node.role == "user":
                    self.results.append(block.data)
        # An agent's system prompt may well speak of summaries. One without tools is the summariser's own.
        system = [] if self.tools or self.transcript.slots else [self.transcript.system.text]
        self.asks_for_summary = any(map(asks_for_summary, self.instructions + system))
        self.rounds = self._rounds_done()

    @property
    def last_block(self) -> Block | None:
        node = self.transcript.tail
        while node.parent is not None and (node.message.role == "system" or not node.message.blocks):
            node = node.parent
        return node.message.blocks[-1] if node.message.blocks else None

    @property
    def text(self) -> str:
        blocks = (block for node in self._since_reply if node.role == "user" for block in node.message.blocks)
        said = (block.data.get("text") or block.data.get("content") or "" for block in blocks)
        return "\n".join(map(str, said))

    def opening(self) -> list[str]:
        """Returns the system prompt, and what the user said before the first reply."""
        nodes = (self.accepted.outline.before_replies or self.transcript.tail).path()
        said = [block.data["text"] for node in nodes for block in node.message.blocks if block.type == "text"]
        return [self.transcript.system.text, *said]

    @property
    def forbids_calls(self) -> bool:
        return self.asks_for_summary or bool(self.instructions and _NO_TOOLS.search(self.instructions[-1]))

    @property
    def wants_a_label(self) -> bool:
        return (self.body.max_tokens or 0) <= _LABEL_TOKENS

    @property
    def answer_tags(self) -> tuple[str, ...]:
        texts = [*reversed(self.instructions), self.transcript.system.text[:_MAX_SYSTEM]]
        return next(filter(None, map(tags.asked_for, texts)), ())

    @property
    def output_schema(self) -> object:
        output_format = (self.body.output_config or {}).get("format") or self.body.output_format
        return output_format.get("schema") if isinstance(output_format, dict) else None

    def _rounds_done(self) -> int:
        """Returns how many tool rounds there have been since the last new user message."""
        for result in reversed(self.results):
            if match := _ROUND_IN_ID.search(result["tool_use_id"]):
                return int(match[1])
        if not self.results:
            last = self.last_block
            summaries = [*self.instructions, str(last.data.get("content")) if last else ""]
            noted = _ROUND_IN_SUMMARY.findall("\n".join(summaries))
            return int(noted[-1]) if noted else 0
        done = 0  # the client has replaced our ids, so what it shows is all there is
        for node in reversed(self.transcript.nodes):
            if node.role == "user":
                if done and not any(block.type == "tool_result" for block in node.message.blocks):
                    break
                done += 1
        return done
