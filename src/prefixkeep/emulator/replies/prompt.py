"""What the responder needs to know about the request that it answers."""

import re
from itertools import takewhile

from msgspec import Struct

from prefixkeep.emulator.replies import tags
from prefixkeep.rules.canonical import JSON
from prefixkeep.rules.content import Block
from prefixkeep.rules.models import Model
from prefixkeep.rules.prefix import Transcript
from prefixkeep.support.regex import lazy_regex
from prefixkeep.wire.cues import asks_for_summary, ends_of
from prefixkeep.wire.request import Body

# A summary hides the earlier rounds of a tool loop, so our calls' ids and our summaries carry the count.
_ROUND_IN_ID = lazy_regex(r"toolu_pk(\d{1,9})r")
_ROUND_IN_SUMMARY = lazy_regex(r"after (\d{1,9}) tool rounds")
_NO_TOOLS = lazy_regex(r"\b(?:do not|don't) (?:attempt to )?(?:call|use) any (?:more )?tools", re.IGNORECASE)
_MAX_SYSTEM = 50_000


class Prompt(Struct):
    body: Body
    model: Model
    transcript: Transcript
    tools: dict[str, JSON]  # those that are available now
    hidden_tools: list[str]  # deferred, and neither loaded nor withdrawn
    _instructions: list[str] | None = None
    _results: list[JSON] | None = None
    _opening: str | None = None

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
    def opening(self) -> str:
        """The system prompt, and what the user said before the first reply."""
        if self._opening is None:
            links = takewhile(lambda link: link.role != "assistant", self.transcript.links)
            said = _texts([block for link in links for block in link.message.blocks])
            self._opening = "\n".join([ends_of(self.transcript.system.text), *said])
        return self._opening

    def results(self) -> list[JSON]:
        if self._results is None:
            self._results = [block.data for block in self.last_user_turn() if block.type == "tool_result"]
        return self._results

    def instructions(self) -> list[str]:
        """The texts since the last reply, from the user or in a system message."""
        if self._instructions is None:
            links = list(takewhile(lambda link: link.role != "assistant", reversed(self.transcript.links)))
            self._instructions = _texts([block for link in reversed(links) for block in link.message.blocks])
        return self._instructions

    @property
    def asks_for_summary(self) -> bool:
        # An agent's system prompt may well speak of summaries. One without tools is the summariser's own.
        system = [] if self.tools or self.transcript.slots else [self.transcript.system.text]
        return any(map(asks_for_summary, self.instructions() + system))

    @property
    def forbids_calls(self) -> bool:
        return self.asks_for_summary or any(map(_NO_TOOLS.search, self.instructions()[-1:]))

    @property
    def one_call_only(self) -> bool:
        return bool((self.body.tool_choice or {}).get("disable_parallel_tool_use"))

    @property
    def answer_tags(self) -> tuple[str, ...]:
        texts = [*reversed(self.instructions()), self.transcript.system.text[:_MAX_SYSTEM]]
        return next(filter(None, map(tags.asked_for, texts)), ())

    @property
    def output_schema(self) -> object:
        output_format = (self.body.output_config or {}).get("format") or self.body.output_format
        return output_format.get("schema") if isinstance(output_format, dict) else None

    def rounds_done(self) -> int:
        """How many tool rounds there have been since the last new user message."""
        results = [result["tool_use_id"] for result in self.results()]
        if rounds := [int(match[1]) for match in map(_ROUND_IN_ID.search, results) if match]:
            return max(rounds)
        if not results:
            last = self.last_block
            summaries = [*self.instructions(), str(last.data.get("content")) if last else ""]
            noted = _ROUND_IN_SUMMARY.findall("\n".join(summaries))
            return int(noted[-1]) if noted else 0
        done = 0  # the client has replaced our ids, so what it shows is all there is
        for link in reversed(self.transcript.links):
            if link.role == "user":
                if done and not any(block.type == "tool_result" for block in link.message.blocks):
                    break
                done += 1
        return done


def _texts(blocks: list[Block]) -> list[str]:
    return [ends_of(block.data["text"]) for block in blocks if block.type == "text"]
