"""Makes up replies that keep an agent going. There is no model behind them."""

from itertools import count
from random import Random

from prefixkeep.emulator.features.toolbox import hidden_tools
from prefixkeep.emulator.options import Options
from prefixkeep.emulator.replies import server_tools
from prefixkeep.emulator.replies.context_padding import Padding
from prefixkeep.emulator.replies.planner import Planner, is_callable
from prefixkeep.emulator.replies.progress import Progress, ProgressKeeper
from prefixkeep.emulator.replies.prompt import Question
from prefixkeep.emulator.replies.samples import UnusableSchema, sample
from prefixkeep.emulator.script import Step
from prefixkeep.rules.canonical import JSON, encode
from prefixkeep.wire.errors import ApiError, unsupported


class Responder:
    def __init__(self, options: Options, progress: Progress) -> None:
        self._options, self.progress = options, progress
        self._random = Random(options.seed)
        self._ids = Random(self._random.randbytes(16))  # apart, so that ids do not change the arguments
        self._replies = count(1)
        self.padding = Padding(options)
        self._recorder = ProgressKeeper(progress, options.multi_block)
        self._planner = Planner(options, self._random, progress)

    def unique(self, history: bytes = b"") -> bytes:
        """Returns new bytes. With a digest as `history` they are new even in a run that repeats a seed."""
        return (self._ids.getrandbits(96) ^ int.from_bytes(history[:12])).to_bytes(12)

    def summary(self, prompt: Question) -> str:
        # A client may quote the history as one text, in which no round shows.
        quoted = not (prompt.transcript.slots or prompt.tools) and self.progress.open_calls
        rounds = prompt.rounds or (self.progress.rounds_in_turn + 1 if quoted else 0)
        covered = f"{len(prompt.transcript.nodes)} messages, after {rounds} tool rounds"
        return f"Emulated summary {next(self._replies)} of {covered}."

    def reply(self, prompt: Question, step: Step) -> list[JSON]:
        """Returns the blocks of a reply, with its thinking not yet signed."""
        self._planner.learn(prompt)
        self._recorder.note_request(prompt)
        blocks = self._blocks(prompt, step, next(self._replies))
        if step.cut_after is None:
            self._recorder.note_reply(prompt, blocks, self._planner.finishers)
        return blocks

    def _blocks(self, prompt: Question, step: Step, number: int) -> list[JSON]:
        if step.content is not None:
            return [self._completed(block, prompt) for block in step.content]
        opening = _thought(prompt, number)
        if step.stop_reason == "pause_turn":
            return [*opening, server_tools.web_search_call(self._mark(prompt))]

        searches = self._searches(prompt, step)
        if searches:
            searches += _thought(prompt, number)
        calls = self._calls(prompt, step)
        texts = self._texts(prompt, step, number, bool(calls))
        if self._options.multi_block and not (step.text or step.tool):
            if opening:
                opening.append({"type": "redacted_thinking", "data": ""})
            if calls and not (prompt.one_call_only or calls[0]["name"] in self._planner.finishers):
                calls += [*_thought(prompt, number), self._call(prompt, calls[0]["name"], None)]
            if texts and not prompt.output_schema:
                texts.append({"type": "text", "text": f"More of reply {number}."})
        return [*opening, *searches, *texts, *calls]

    def _searches(self, prompt: Question, step: Step) -> list[JSON]:
        last = prompt.last_block
        if last and last.type == "server_tool_use" and last.data["name"] == "web_search":  # a paused turn
            return server_tools.web_search_outcome(last.data["id"], self._mark(prompt))
        if step.server_tool or _forces_web_search(prompt):
            call = server_tools.web_search_call(mark := self._mark(prompt))
            return [call, *server_tools.web_search_outcome(call["id"], mark)]
        hidden = hidden_tools(prompt.transcript.tools, prompt.accepted.outline)
        if not hidden or step.text is not None or prompt.choice.get("type") == "none":
            return []
        searchers = [
            name for name, tool in prompt.tools.items() if str(tool.get("type")).startswith("tool_search")
        ]
        if not searchers or prompt.rounds >= self._options.tool_rounds:
            return []
        prompt.tools = prompt.tools | {hidden[0]: prompt.transcript.tools.by_name[hidden[0]]}
        return server_tools.tool_search(searchers[0], hidden[0], self._mark(prompt))

    def _texts(self, prompt: Question, step: Step, number: int, calls: bool) -> list[JSON]:
        if step.text is not None:
            text = step.text
        elif schema := prompt.output_schema:
            try:
                text = "" if calls else encode(sample(schema, self._random)).decode()
            except UnusableSchema as error:
                raise ApiError(f"output_config.format.schema: {error}") from None
        elif calls:
            text = f"Emulated step {number}: calling a tool.{self.padding.text(prompt, calls)}"
        else:
            text = self.summary(prompt) if prompt.asks_for_summary else f"Emulated answer {number}."
            tagged = "\n".join(f"<{tag}>{text}</{tag}>" for tag in prompt.answer_tags)
            text = tagged or text + self.padding.text(prompt, calls)
        return [{"type": "text", "text": text}] if text else []

    def _calls(self, prompt: Question, step: Step) -> list[JSON]:
        choice = prompt.choice
        if _forces_web_search(prompt):
            return []
        if forced := step.tool or (choice.get("name") if prompt.forces_a_tool else None):
            if not isinstance(forced, str) or forced not in prompt.tools:
                chooser = "the script" if step.tool else "tool_choice"
                raise ApiError(f"{chooser} names the tool {forced!r}, which is not available")
            if not is_callable(prompt.tools[forced]):
                raise unsupported(f"making up a call to {forced!r}; script the reply's `content`")
            return [self._call(prompt, forced, step.input)]
        if choice.get("type") == "none" or step.text is not None:
            return []
        fills = self.padding.needs_rounds(self.progress.loop_rounds)
        return [self._call(prompt, name, None) for name in self._planner.choose(prompt, fills)]

    def _call(self, prompt: Question, name: str, arguments: JSON | None) -> JSON:
        call_id = self._call_id(prompt)
        try:
            arguments = self._planner.arguments(prompt, name, call_id) if arguments is None else arguments
        except UnusableSchema as error:
            raise ApiError(f"the schema of {name!r}: {error}") from None
        return {
            "type": "tool_use",
            "id": call_id,
            "name": name,
            "input": arguments,
            "caller": {"type": "direct"},
        }

    def _mark(self, prompt: Question) -> str:
        return self.unique(prompt.transcript.tail.digest).hex()

    def _call_id(self, prompt: Question) -> str:
        return f"toolu_pk{prompt.rounds + 1}r{self._mark(prompt)}"

    def _completed(self, block: JSON, prompt: Question) -> JSON:
        kind = block["type"]
        if kind == "thinking":
            return block | {"thinking": str(block.get("thinking", ""))}
        if kind.endswith("tool_use"):
            call_id = self._call_id(prompt) if kind == "tool_use" else f"srvtoolu_{self._mark(prompt)}"
            return {"id": call_id, "input": {}} | block
        return dict(block)


def _thought(prompt: Question, number: int) -> list[JSON]:
    config = prompt.body.thinking or {}
    kind = config.get("type", "adaptive" if prompt.model.thinks_unasked else "disabled")
    if kind == "disabled" or (kind == "between_tools" and not prompt.rounds):
        return []
    shown = config.get("display") not in (None, "omitted")
    text = f"Emulated reasoning for reply {number}." if shown else ""
    return [{"type": "thinking", "thinking": text, "signature": ""}]


def _forces_web_search(prompt: Question) -> bool:
    return prompt.choice.get("name") == "web_search" and "type" in prompt.tools.get("web_search", {})
