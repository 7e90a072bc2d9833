"""Makes up replies that keep an agent going. There is no model behind them."""

import re
from itertools import count
from random import Random
from typing import Any

from prefixkeep.emulator.options import Options
from prefixkeep.emulator.replies import server_tools
from prefixkeep.emulator.replies.faults import Faults
from prefixkeep.emulator.replies.prompt import Prompt
from prefixkeep.emulator.replies.samples import UnusableSchema, sample
from prefixkeep.emulator.script import Step
from prefixkeep.emulator.validation.parameters import unsupported
from prefixkeep.rules.canonical import JSON, digest, encode
from prefixkeep.support.memo import Memo
from prefixkeep.wire.errors import ApiError

_FINAL_NAME = re.compile(
    r"final_(result|answer|output)|structured_?output|^json(_tool_call)?$", re.IGNORECASE
)
_FINAL_DESCRIPTION = ("final response", "final answer")
# Harmless calls to the tools whose schema the API holds.
_BUILT_IN_INPUTS: dict[str, JSON] = {
    "bash": {"command": "echo prefixkeep"},
    "text_editor": {"command": "view", "path": "."},
    "memory": {"command": "view", "path": "/memories"},
    "computer": {"action": "screenshot"},
}


class Responder:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._random = Random(options.seed)
        self._salt = self._random.randbytes(16)
        self._serial = count()
        self._replies = count(1)
        self._rotations: Memo[tuple[str, ...], int] = Memo(1000)
        self._faults = Faults(options.faults)

    def unique(self, history: bytes = b"") -> bytes:
        """Never the same twice; with `history`, not even when a saved run is resumed under its seed."""
        return digest(b"%b%d%b" % (self._salt, next(self._serial), history))[:12]

    def unscripted(self, prompt: Prompt) -> Step:
        """The step for a request that the script has none for."""
        return self._faults.next(prompt) or Step()

    def summary(self, prompt: Prompt) -> str:
        covered = f"{len(prompt.transcript.links)} messages, after {prompt.rounds_done()} tool rounds"
        return f"Emulated summary {next(self._replies)} of {covered}."

    def reply(self, prompt: Prompt, step: Step) -> list[JSON]:
        """The blocks of a reply, with its thinking not yet signed."""
        number, done = next(self._replies), prompt.rounds_done()
        if step.content is not None:
            return [self._completed(block, prompt, done) for block in step.content]
        opening = _thought(prompt, number, done)
        if step.stop_reason == "pause_turn":
            return [*opening, server_tools.web_search_call(self._mark(prompt))]

        searches = self._searches(prompt, step, done)
        searches += _thought(prompt, number, done) if searches else []
        calls = self._calls(prompt, step, done)
        texts = self._texts(prompt, step, number, bool(calls))
        if self._options.multi_block and not (step.text or step.tool):
            opening += [{"type": "redacted_thinking", "data": ""}] if opening else []
            if calls and not _is_single_call(prompt, calls[0]["name"]):
                calls += [*_thought(prompt, number, done), self._call(prompt, calls[0]["name"], None, done)]
            if texts and not prompt.output_schema:
                texts.append({"type": "text", "text": f"More of reply {number}."})
        return [*opening, *searches, *texts, *calls]

    def _searches(self, prompt: Prompt, step: Step, done: int) -> list[JSON]:
        last, choice = prompt.last_block, prompt.body.tool_choice or {}
        if last and last.type == "server_tool_use" and last.data["name"] == "web_search":  # a paused turn
            return server_tools.web_search_outcome(last.data["id"], self._mark(prompt))
        if step.server_tool or _forces_web_search(prompt):
            call = server_tools.web_search_call(mark := self._mark(prompt))
            return [call, *server_tools.web_search_outcome(call["id"], mark)]
        working = done < self._options.tool_rounds and choice.get("type") != "none" and step.text is None
        if prompt.hidden_tools and working:
            searchers = [
                n for n, tool in prompt.tools.items() if str(tool.get("type")).startswith("tool_search")
            ]
            if searchers:
                found = prompt.hidden_tools[0]
                prompt.tools = prompt.tools | {found: prompt.transcript.tools.by_name[found]}
                return server_tools.tool_search(searchers[0], found, self._mark(prompt))
        return []

    def _texts(self, prompt: Prompt, step: Step, number: int, calls: bool) -> list[JSON]:
        if step.text is not None:
            text = step.text
        elif schema := prompt.output_schema:
            text = "" if calls else encode(self._sample(schema, "output_config.format.schema")).decode()
        else:
            text = f"Emulated step {number}: calling a tool." if calls else f"Emulated answer {number}."
        return [{"type": "text", "text": text}] if text else []

    def _calls(self, prompt: Prompt, step: Step, done: int) -> list[JSON]:
        choice, rounds = (
            prompt.body.tool_choice or {},
            max(self._options.tool_rounds, self._options.long_loop),
        )
        if _forces_web_search(prompt):
            return []
        if forced := step.tool or (choice.get("name") if choice.get("type") == "tool" else None):
            if not isinstance(forced, str) or forced not in prompt.tools:
                chooser = "the script" if step.tool else "tool_choice"
                raise ApiError(f"{chooser} names the tool {forced!r}, which is not available")
            if not _is_callable(prompt.tools[forced]):
                raise unsupported(f"making up a call to {forced!r}; script the reply's `content`")
            return [self._call(prompt, forced, step.input, done)]
        if choice.get("type") == "none" or step.text is not None:
            return []
        names = [name for name, tool in prompt.tools.items() if _is_callable(tool)]
        finishers = [name for name in names if _ends_the_run(prompt.tools[name])]
        workers = tuple(name for name in names if name not in finishers)
        working = done < rounds and (done or not prompt.asks_for_summary)
        if workers and (working or (choice.get("type") == "any" and not finishers)):
            position = self._rotations.get(workers) or 0
            self._rotations.put(workers, position + 1)
            return [self._call(prompt, workers[position % len(workers)], None, done)]
        if finishers and (done <= rounds or choice.get("type") == "any"):
            return [self._call(prompt, finishers[0], None, done)]
        return []

    def _call(self, prompt: Prompt, name: str, arguments: JSON | None, done: int) -> JSON:
        tool = prompt.tools[name]
        if arguments is None:
            arguments = _built_in_input(tool) or self._sample(
                tool.get("input_schema"), f"the schema of {name!r}"
            )
        return {
            "type": "tool_use",
            "id": self._call_id(prompt, done),
            "name": name,
            "input": arguments if isinstance(arguments, dict) else {},
            "caller": {"type": "direct"},
        }

    def _mark(self, prompt: Prompt) -> str:
        return self.unique(prompt.transcript.tail.digest).hex()

    def _call_id(self, prompt: Prompt, done: int) -> str:
        return f"toolu_pk{done + 1}r{self._mark(prompt)}"

    def _sample(self, schema: object, at: str) -> Any:
        try:
            return sample(schema, self._random)
        except UnusableSchema as error:
            raise ApiError(f"{at}: {error}") from None

    def _completed(self, block: JSON, prompt: Prompt, done: int) -> JSON:
        kind = block["type"]
        if kind == "thinking":
            return block | {"thinking": str(block.get("thinking", ""))}
        if kind.endswith("tool_use"):
            call_id = self._call_id(prompt, done) if kind == "tool_use" else f"srvtoolu_{self._mark(prompt)}"
            return {"id": call_id, "input": {}} | block
        return dict(block)


def _thought(prompt: Prompt, number: int, done: int) -> list[JSON]:
    config = prompt.body.thinking or {}
    kind = config.get("type", "adaptive" if prompt.model.thinks_unasked else "disabled")
    if kind == "disabled" or (kind == "between_tools" and not done):
        return []
    shown = config.get("display") not in (None, "omitted")
    return [
        {"type": "thinking", "thinking": f"Emulated reasoning for reply {number}." * shown, "signature": ""}
    ]


def _built_in_input(tool: JSON) -> JSON | None:
    return _BUILT_IN_INPUTS.get(str(tool.get("type")).rpartition("_")[0])


def _is_callable(tool: JSON) -> bool:
    callers = tool.get("allowed_callers")
    direct = not isinstance(callers, list) or "direct" in callers
    return direct and "name" in tool and ("type" not in tool or _built_in_input(tool) is not None)


def _ends_the_run(tool: JSON) -> bool:
    description = str(tool.get("description"))[:40].lower()
    return bool(_FINAL_NAME.search(tool["name"])) or any(words in description for words in _FINAL_DESCRIPTION)


def _forces_web_search(prompt: Prompt) -> bool:
    forced = (prompt.body.tool_choice or {}).get("name") == "web_search"
    return forced and "type" in prompt.tools.get("web_search", {})


def _is_single_call(prompt: Prompt, name: str) -> bool:
    return bool((prompt.body.tool_choice or {}).get("disable_parallel_tool_use")) or _ends_the_run(
        prompt.tools[name]
    )
