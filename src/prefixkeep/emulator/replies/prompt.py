"""What the responder needs to know about the request that it answers."""

import re

from msgspec import Struct

from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.content import Block
from prefixkeep.rules.models import Model
from prefixkeep.rules.prefix import Transcript
from prefixkeep.wire.request import Body

# A summary hides the earlier rounds of a tool loop, so our calls' ids and our summaries carry the count.
_ROUND_IN_ID = re.compile(r"toolu_pk(\d{1,9})r")
_ROUND_IN_SUMMARY = re.compile(r"after (\d{1,9}) tool rounds")
_ASKS_FOR_SUMMARY = re.compile(
    r"(?:summari[sz]e|(?:write|create|provide) an? (?:\w+ ){0,3}summary of) (?:\w+ ){0,3}"
    r"(?:conversation|transcript|history|session)",
    re.IGNORECASE,
)


class Prompt(Struct):
    body: Body
    model: Model
    transcript: Transcript
    tools: dict[str, JSON]  # those that are available now
    hidden_tools: list[str]  # deferred, and neither loaded nor withdrawn

    def last_user_turn(self) -> list[Block]:
        blocks: list[Block] = []
        for link in reversed(self.transcript.links):
            if link.role == "assistant":
                break
            blocks[:0] = link.message.blocks if link.role == "user" else []
        return blocks

    @property
    def last_block(self) -> Block | None:
        spoken = (link for link in reversed(self.transcript.links) if link.message.role != "system")
        return next((link.message.blocks[-1] for link in spoken if link.message.blocks), None)

    @property
    def text(self) -> str:
        blocks = self.last_user_turn()
        return "\n".join(str(block.data.get("text") or block.data.get("content") or "") for block in blocks)

    @property
    def asks_for_summary(self) -> bool:
        texts = (block.data["text"][:2000] for block in self.last_user_turn() if block.type == "text")
        return any(map(_ASKS_FOR_SUMMARY.search, texts))

    @property
    def output_schema(self) -> object:
        output_format = (self.body.output_config or {}).get("format") or self.body.output_format
        return output_format.get("schema") if isinstance(output_format, dict) else None

    def rounds_done(self) -> int:
        """How many tool rounds there have been since the last new user message."""
        results = [
            block.data["tool_use_id"] for block in self.last_user_turn() if block.type == "tool_result"
        ]
        if rounds := [int(match[1]) for match in map(_ROUND_IN_ID.search, results) if match]:
            return max(rounds)
        if not results:
            last = self.last_block
            noted = _ROUND_IN_SUMMARY.search(str(last.data.get("content"))) if last else None
            return int(noted[1]) if noted else 0
        done = 0  # the client has replaced our ids, so what it shows is all there is
        for link in reversed(self.transcript.links):
            if link.role == "user":
                if done and not any(block.type == "tool_result" for block in link.message.blocks):
                    break
                done += 1
        return done
