"""Makes up replies that keep an agent going. There is no model behind them."""

import re
from collections.abc import Callable
from itertools import count
from random import Random
from typing import Any

from msgspec import Struct

from prefixkeep.emulator.options import Options
from prefixkeep.emulator.samples import UnusableSchema, sample
from prefixkeep.emulator.script import Step
from prefixkeep.rules.canonical import JSON, digest, encode
from prefixkeep.rules.content import THINKING_TYPES, Block
from prefixkeep.rules.memo import Memo
from prefixkeep.rules.models import Model
from prefixkeep.rules.prefix import Transcript
from prefixkeep.wire.errors import ApiError
from prefixkeep.wire.request import Body

# The round is in the id, because a client that summarises hides the earlier rounds from us.
_ROUND_IN_ID = re.compile(r"toolu_pk(\d{1,9})r")
_ENDS_THE_RUN = re.compile(
    r"final_(result|answer|output)|structured_?output|^json(_tool_call)?$", re.IGNORECASE
)
_ASKS_FOR_SUMMARY = re.compile(
    r"summari[sz]e (\w+ ){0,3}(conversation|transcript|history|session)"
    r"|(write|create|provide) an? (\w+ ){0,3}summary of",
    re.IGNORECASE,
)
# Harmless calls to the tools whose schema the API holds.
_BUILT_IN_INPUTS: dict[str, JSON] = {
    "bash": {"command": "echo prefixkeep"},
    "text_editor": {"command": "view", "path": "."},
    "memory": {"command": "view", "path": "/memories"},
    "computer": {"action": "screenshot"},
}


class Prompt(Struct):
    body: Body
    model: Model
    transcript: Transcript
    tools: dict[str, JSON]

    def last_user_turn(self) -> list[Block]:
        blocks: list[Block] = []
        for link in reversed(self.transcript.links):
            if link.role == "assistant":
                break
            blocks[:0] = link.message.blocks if link.role == "user" else []
        return blocks

    @property
    def text(self) -> str:
        blocks = self.last_user_turn()
        return "\n".join(str(block.data.get("text") or block.data.get("content") or "") for block in blocks)


class Responder:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._random = Random(options.seed)
        self._salt = self._random.randbytes(16)
        self._serial = count()
        self._replies = count(1)
        self._rotations: Memo[tuple[str, ...], int] = Memo(1000)

    def unique(self, history: bytes = b"") -> bytes:
        """Never the same twice; with `history`, not even when a saved run is resumed under its seed."""
        return digest(b"%b%d%b" % (self._salt, next(self._serial), history))[:12]

    def summary(self, transcript: Transcript) -> str:
        return f"Emulated summary {next(self._replies)} of {len(transcript.links)} messages."

    def reply(self, prompt: Prompt, step: Step) -> list[JSON]:
        """The blocks of a reply, with its thinking not yet signed."""
        number, turn = next(self._replies), prompt.last_user_turn()
        results = [block.data["tool_use_id"] for block in turn if block.type == "tool_result"]
        done = _rounds_done(results, prompt.transcript)
        if step.content is not None:
            return [self._completed(block, prompt, done) for block in step.content]

        thought = self._thought(prompt, number, bool(results))
        calls = self._calls(prompt, step, done, turn)
        texts = self._texts(prompt, step, number, bool(calls))
        search = self._web_search(prompt, thought) if step.server_tool else []
        if not self._options.multi_block or step.text or step.tool:
            return [*thought(), *search, *texts, *calls]
        hidden: list[JSON] = [{"type": "redacted_thinking", "data": ""}] if thought() else []
        if calls and not _is_single_call(prompt, calls[0]["name"]):
            calls += [*thought(), self._call(prompt, calls[0]["name"], None, done)]
        if texts and not _output_schema(prompt.body):
            texts.append({"type": "text", "text": f"More of reply {number}."})
        return [*thought(), *hidden, *search, *texts, *calls]

    def _thought(self, prompt: Prompt, number: int, after_results: bool) -> Callable[[], list[JSON]]:
        config = prompt.body.thinking or {}
        kind = config.get("type", "adaptive" if prompt.model.thinks_unasked else "disabled")
        thinks = kind != "disabled" and (kind != "between_tools" or after_results)
        text = (
            f"Emulated reasoning for reply {number}."
            if config.get("display") not in (None, "omitted")
            else ""
        )
        return lambda: [{"type": "thinking", "thinking": text, "signature": ""}] if thinks else []

    def _texts(self, prompt: Prompt, step: Step, number: int, calls: bool) -> list[JSON]:
        if step.text is not None:
            text = step.text
        elif schema := _output_schema(prompt.body):
            text = "" if calls else encode(self._sample(schema, "output_config.format.schema")).decode()
        else:
            text = f"Emulated step {number}: calling a tool." if calls else f"Emulated answer {number}."
        return [{"type": "text", "text": text}] if text else []

    def _calls(self, prompt: Prompt, step: Step, done: int, turn: list[Block]) -> list[JSON]:
        choice = prompt.body.tool_choice or {}
        if forced := step.tool or (choice.get("name") if choice.get("type") == "tool" else None):
            if not isinstance(forced, str) or forced not in prompt.tools:
                raise ApiError(
                    f"{'the script' if step.tool else 'tool_choice'} names the tool {forced!r}, which is "
                    "not available"
                )
            return [self._call(prompt, forced, step.input, done)]
        if choice.get("type") == "none" or step.text is not None:
            return []
        names = [name for name, tool in prompt.tools.items() if _is_callable(tool)]
        finishers = [name for name in names if _ENDS_THE_RUN.search(name)]
        workers = tuple(name for name in names if name not in finishers) if finishers else tuple(names)
        wants_summary = not done and any(
            b.type == "text" and _ASKS_FOR_SUMMARY.search(b.data["text"][:2000]) for b in turn
        )
        working = done < self._options.tool_rounds and not wants_summary
        if workers and (working or (choice.get("type") == "any" and not finishers)):
            position = self._rotations.get(workers) or 0
            self._rotations.put(workers, position + 1)
            return [self._call(prompt, workers[position % len(workers)], None, done)]
        if finishers and (done <= self._options.tool_rounds or choice.get("type") == "any"):
            return [self._call(prompt, finishers[0], None, done)]
        return []

    def _call(self, prompt: Prompt, name: str, arguments: JSON | None, done: int) -> JSON:
        tool = prompt.tools[name]
        if arguments is None:
            arguments = _built_in_input(tool) or self._sample(
                tool.get("input_schema"), f"the schema of {name!r}"
            )
        arguments = arguments if isinstance(arguments, dict) else {}
        call = {"type": "tool_use", "id": self._call_id(prompt, done), "name": name, "input": arguments}
        return call | {"caller": {"type": "direct"}}

    def _call_id(self, prompt: Prompt, done: int) -> str:
        return f"toolu_pk{done + 1}r{self.unique(prompt.transcript.tail.digest).hex()}"

    def _sample(self, schema: object, at: str) -> Any:
        try:
            return sample(schema, self._random)
        except UnusableSchema as error:
            raise ApiError(f"{at}: {error}") from None

    def _completed(self, block: JSON, prompt: Prompt, done: int) -> JSON:
        if block["type"] in THINKING_TYPES:
            return (
                block | {"thinking": str(block.get("thinking", ""))}
                if block["type"] == "thinking"
                else dict(block)
            )
        if block["type"].endswith("tool_use"):
            return {"id": self._call_id(prompt, done), "input": {}} | block
        return block

    def _web_search(self, prompt: Prompt, thought: Callable[[], list[JSON]]) -> list[JSON]:
        mark = self.unique(prompt.transcript.tail.digest).hex()
        page = {"url": "https://example.com/", "title": "Example"}
        result = {"type": "web_search_result", **page, "encrypted_content": mark, "page_age": None}
        citation = {
            "type": "web_search_result_location",
            **page,
            "encrypted_index": mark,
            "cited_text": "Example",
        }
        return [
            {
                "type": "server_tool_use",
                "id": f"srvtoolu_{mark}",
                "name": "web_search",
                "input": {"query": "example"},
            },
            {"type": "web_search_tool_result", "tool_use_id": f"srvtoolu_{mark}", "content": [result]},
            {"type": "text", "text": "An emulated finding.", "citations": [citation]},
            *thought(),
        ]


def _rounds_done(results: list[str], transcript: Transcript) -> int:
    if rounds := [int(match[1]) for match in map(_ROUND_IN_ID.search, results) if match]:
        return max(rounds)
    done = 0  # the client has replaced our ids, so what it shows is all there is
    for link in reversed(transcript.links if results else []):
        if link.role == "user":
            if not any(block.type == "tool_result" for block in link.message.blocks) and done:
                break
            done += 1
    return done


def _output_schema(body: Body) -> object:
    output_format = (body.output_config or {}).get("format") or body.output_format
    return output_format.get("schema") if isinstance(output_format, dict) else None


def _built_in_input(tool: JSON) -> JSON | None:
    return _BUILT_IN_INPUTS.get(str(tool.get("type")).rpartition("_")[0])


def _is_callable(tool: JSON) -> bool:
    callers = tool.get("allowed_callers")
    direct = not isinstance(callers, list) or "direct" in callers
    return direct and "name" in tool and ("type" not in tool or _built_in_input(tool) is not None)


def _is_single_call(prompt: Prompt, name: str) -> bool:
    return bool(
        (prompt.body.tool_choice or {}).get("disable_parallel_tool_use") or _ENDS_THE_RUN.search(name)
    )
